"""Cases for the rules of expert parallelism."""

import contextlib

import torch
from torch import bfloat16, float16, float32, int8, int32, int64

import torch_npu
from rule_cases import case, hcom, ints, t


@contextlib.contextmanager
def alone():
    """The group has one rank. A call for more passes the rules, and then its task says so."""
    try:
        yield
        torch.npu.synchronize()
    except RuntimeError as error:
        if "this is rank 0 of 1" not in str(error) and "the group has 1 ranks" not in str(error):
            raise


def vary(call, rule, argument, valid, broken, chip=None, **fixed):
    case(rule, lambda value: call(**fixed, **{argument: value}), valid, broken, chip)


def dispatch(tokens=2, hidden=1024, choices=1, ranks=1, experts=32, version="_v2", **options):
    ids = ints([list(range(choices))] * tokens)
    if options.get("quant_mode"):
        options["scales"] = t(experts, hidden, dtype=float32)
    operator = getattr(torch_npu, f"npu_moe_distribute_dispatch{version}")
    with alone():
        operator(t(tokens, hidden), ids, hcom(), ranks, 0, experts, **options)


vary(dispatch, "dispatch-hidden-size-on-a2", "hidden", 7168, 7200)
vary(dispatch, "dispatch-hidden-size-on-a3", "hidden", 1024, 512)
vary(dispatch, "dispatch-tokens-on-a2", "tokens", 256, 257)
vary(dispatch, "dispatch-tokens-on-a3", "tokens", 512, 513)
vary(dispatch, "dispatch-expert-counts", "choices", 16, 17)
vary(dispatch, "dispatch-quant-mode", "quant_mode", 2, 1)
vary(dispatch, "dispatch-hierarchy-ranks", "ranks", 16, 8, comm_alg="hierarchy")
vary(dispatch, "first-dispatch-ranks", "ranks", 16, 2, version="")
vary(dispatch, "no-shared-experts-on-a2", "shared_expert_rank_num", 0, 1, ranks=2)


def combine_and_norm(dtype):
    notes = (ints([[0]]), ints([0]), ints([1]), t(1, 1, dtype=float32))
    norm = (t(1, 1, 1024, dtype=dtype), t(1024, dtype=dtype))
    torch_npu.npu_moe_distribute_combine_add_rms_norm(
        t(1, 1024, dtype=dtype), *notes, *norm, hcom(), 1, 0, 1
    )


def alltoallv(experts=1, ranks=8):
    counts = [1] * experts * ranks
    with alone():
        torch_npu.npu_alltoallv_gmm(
            t(len(counts), 16), t(experts, 16, 16), hcom(), ranks, counts, counts
        )


def all_to_all(dtype):
    with alone():
        torch_npu.npu_matmul_all_to_all(t(2, 16), t(16, 16), hcom(), 2, t(16, dtype=dtype))


case("combine-and-norm-dtype", combine_and_norm, bfloat16, float16)
vary(alltoallv, "alltoallv-product-counts", "experts", 32, 33, chip="A3")
vary(alltoallv, "alltoallv-product-ranks", "ranks", 8, 2)
case("all-to-all-product-bias", all_to_all, float16, float32)


def weights(in_nz):
    plain = t(1, 32, 32, dtype=int8)
    return torch_npu.npu_format_cast(plain, 29) if in_nz else plain


def reduce_sum(in_nz):
    factors = {"x1_scale": t(1, 2, dtype=float32), "x2_scale": t(32, dtype=bfloat16)}
    torch_npu.npu_quant_matmul_reduce_sum(t(1, 2, 32, dtype=int8), weights(in_nz), **factors)


def finalizing_product(in_nz):
    options = {"scale": t(1, 32, dtype=float32), "row_index": ints([0, 1], int64)}
    torch_npu.npu_grouped_matmul_finalize_routing(
        t(2, 32, dtype=int8), weights(in_nz), ints([2], int64), **options
    )


def re_routing(hidden=16, **options):
    torch_npu.npu_moe_re_routing(t(2, hidden), ints([[1, 1]]), **options)


def expert_tokens(count):
    torch_npu.npu_moe_compute_expert_tokens(ints([0]), count)


def update_expert(tokens):
    torch_npu.npu_moe_update_expert(t(tokens, 1, dtype=int32), ints([[1, 0]]), balance_mode=1)


case("reduce-sum-weight-format", reduce_sum, True, False)
case("finalizing-product-weight-format", finalizing_product, True, False)
vary(re_routing, "re-routing-modes", "idx_type", 0, 1)
vary(re_routing, "re-routing-hidden-size", "hidden", 16383, 16384)
case("expert-tokens-count", expert_tokens, 2048, 2049)
case("update-expert-sizes", update_expert, 512, 513)
