"""The operators around a layer of experts that need no other rank, against formulas."""

from functools import partial
from pathlib import Path

import pytest
import torch

import torch_npu
from formulas import (
    assert_matches,
    check,
    check_gradients,
    int8,
    ints,
    pack_int4,
    per_row,
    randn,
    scales,
)
from helpers import faults, on_npu, run_python

pytestmark = pytest.mark.filterwarnings("ignore:softnpu")
COUNTS, EXPERTS = ints(2, 0, 4, dtype=torch.int64), [0, 0, 2, 2, 2, 2]


def by_expert(rows, weights):
    return torch.einsum("tk,tkn->tn", rows.double(), weights.double()[EXPERTS])


def in_nz(weight):
    return torch_npu.npu_format_cast(weight.npu(), 29)


def test_float8_and_float4_on_the_950():
    folder = str(Path(__file__).parent)
    program = f"import sys; sys.path.insert(0, {folder!r}); import minifloat_expert_programs"
    run_python(program, SOFTNPU_SOC="Ascend950PR_9599")


@pytest.mark.parametrize("group_type", [None, -1, 0])
def test_a_python_list_of_groups_cuts_rows_whatever_the_group_type(group_type):
    x, weights = randn(6, 16), randn(3, 16, 8)
    operator = partial(
        on_npu, torch_npu.npu_grouped_matmul, [x], list(weights), group_list=[2, 2, 6]
    )
    for split_item in range(4):
        parts = operator(split_item=split_item, group_type=group_type)
        assert len(parts) == (3 if split_item < 2 else 1)
        assert_matches(torch.cat(parts), by_expert(x, weights))


def test_only_a_tensor_of_groups_needs_a_group_type():
    x, weights = randn(2, 6, 16), randn(2, 16, 8)
    parts = on_npu(torch_npu.npu_grouped_matmul, list(x), list(weights), group_list=[])
    assert_matches(torch.stack(parts), x.double() @ weights.double())
    with pytest.raises(RuntimeError, match="Requires manual passing group_type"):
        on_npu(torch_npu.npu_grouped_matmul, [x[0]], [weights], group_list=COUNTS[1:], split_item=2)


def test_compute_expert_tokens():
    operator = partial(torch_npu.npu_moe_compute_expert_tokens, num_expert=4)
    check(operator, lambda ids: (ids <= torch.arange(4)[:, None]).sum(1), ints(0, 0, 2, 3, 3, 4))
    with faults("sorted_expert_for_source_row must be sorted"):
        operator(ints(1, 0).npu()).cpu()


@pytest.mark.parametrize("cumulative", [False, True])
def test_re_routing(cumulative):
    tokens, factors, counts = int8(7, 4), scales(7), ints([1, 0, 2], [2, 1, 1])
    order = torch.tensor([0, 3, 4, 5, 1, 2, 6])
    options = {"expert_token_num_type": int(not cumulative), "idx_type": int(cumulative)}
    results = on_npu(
        torch_npu.npu_moe_re_routing, tokens, counts, per_token_scales=factors, **options
    )
    notes = (order.argsort(), ints(3, 4, 7)) if cumulative else (order, ints(3, 1, 3))
    for ours, expected in zip(results, (tokens[order], factors[order], *notes), strict=True):
        assert ours.tolist() == expected.tolist()
    with faults("expert_token_num_per_rank must add up"):
        on_npu(torch_npu.npu_moe_re_routing, tokens, counts + 1)[0].cpu()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"local_rank_id": 3, "world_size": 8}, [[7, 5], [1, 5], [5, 7], [1, 7]]),
        ({"local_rank_id": 7, "world_size": 8}, [[7, 6], [2, 6], [6, 7], [2, 7]]),
        ({"balance_mode": 1}, [[7, 4], [2, 5], [6, 7], [2, 7]]),
    ],
)
def test_update_expert(options, expected):
    ids, table = (
        ints([0, 2], [1, 2], [2, 0], [1, 0]),
        ints([1, 7, 0, 0], [2, 1, 2, 0], [3, 4, 5, 6]),
    )
    pruning = {
        "expert_scales": torch.tensor([[3.0, 1], [7, 1], [1, 1], [1, 1]]),
        "pruning_threshold": torch.tensor([0.6, 0.25]),
        "active_mask": torch.arange(4) < 3,
    }
    balanced, active = on_npu(torch_npu.npu_moe_update_expert, ids, table, **pruning, **options)
    assert balanced.tolist() == expected
    assert active.tolist() == [[True, True], [True, False], [False, True], [False, False]]


@pytest.mark.parametrize("renorm", [0, 1])
def test_gating_top_k_softmax_v2(renorm):
    def operator(x, finished):
        return torch_npu.npu_moe_gating_top_k_softmax_v2(
            x, k=3, finished=finished, renorm=renorm, output_softmax=True
        )

    def formula(x, finished):
        weights, experts = x.softmax(-1).topk(3)
        if renorm:
            weights /= weights.sum(-1, keepdim=True)
        everything = x.new_empty(0) if renorm else x.softmax(-1)
        return weights, experts.masked_fill(finished[..., None], 9), everything

    check(operator, formula, torch.randn(2, 4, 9), torch.rand(2, 4) < 0.3)


@pytest.mark.parametrize("weights_are", ["int8", "NZ", "int4"])
def test_grouped_matmul_finalize_routing(weights_are):
    x, weight, scale, x_scale = int8(6, 64), int8(3, 64, 32, bound=8), scales(3, 32), scales(6)
    tokens, logit = ints(3, 0, 1, 3, 0, 2, dtype=torch.int64), torch.rand(6)
    shared, matrices = randn(2, 32, dtype=torch.bfloat16), weight.double() * scale[:, None]
    options = {"scale": scale, "pertoken_scale": x_scale, "logit": logit, "row_index": tokens}
    options |= {"shared_input": shared, "shared_input_weight": 0.5, "shared_input_offset": 1}
    if weights_are == "int4":
        offset = torch.randn(3, 1, 32) / 100
        options |= {"scale": scale.view(torch.int32).long()[:, None], "offset": offset}
        options["bias"] = 8 * matrices.sum(1).float()
        matrices += offset
    stored = {"int8": torch.clone, "NZ": in_nz, "int4": pack_int4}[weights_are](weight)
    operator = torch_npu.npu_grouped_matmul_finalize_routing
    out = on_npu(operator, x, stored, COUNTS, output_bs=4, **options)
    terms = by_expert(x, matrices) * (x_scale * logit)[:, None]
    expected = torch.zeros(4, 32, dtype=torch.float64).index_add(0, tokens, terms)
    expected[1:3] += shared / 2
    assert_matches(out, expected)


@pytest.mark.parametrize("mode", ["pertoken", "pertensor"])
def test_quant_grouped_matmul_dequant(mode):
    x, smooth, weight, scale = randn(6, 64), randn(64), int8(3, 32, 64), scales(3, 32)
    values, x_scale = per_row(x.double() * smooth)
    options = {"smooth_scale": smooth, "quant_mode": mode}
    if mode == "pertensor":
        options["x_scale"] = x_scale = torch.tensor([1 / 64])
        values = (x.double() * smooth * 64).clamp(-128, 127)
    operator = torch_npu.npu_quant_grouped_matmul_dequant
    out = on_npu(operator, x, in_nz(weight), scale, COUNTS.cumsum(0), **options)
    assert_matches(out, by_expert(values.round(), weight.mT) * scale[EXPERTS] * x_scale[:, None])


def test_quant_matmul_reduce_sum():
    x1, x2, x1_scale, x2_scale = (
        int8(3, 5, 64),
        int8(3, 64, 32),
        scales(3, 5),
        scales(32).bfloat16(),
    )
    operator = torch_npu.npu_quant_matmul_reduce_sum
    out = on_npu(operator, x1, in_nz(x2), x1_scale=x1_scale, x2_scale=x2_scale)
    assert_matches(out, (x1.double() @ x2.double() * x1_scale[..., None]).sum(0) * x2_scale)


def test_grouped_matmul_add():
    sums, x, grad = torch.randn(3 * 8, 4), randn(6, 8), randn(6, 4)
    outers = x.double()[:, :, None] * grad.double()[:, None]
    expected = sums.double().view(3, 8, 4).index_add(0, torch.tensor(EXPERTS), outers)
    out = on_npu(torch_npu.npu_grouped_matmul_add, sums, x, grad, COUNTS, group_list_type=1)
    assert_matches(out, expected.flatten(0, 1))
    target = sums.view(3, 8, 4).npu()
    assert on_npu(torch_npu.npu_grouped_matmul_add_, target, x, grad, COUNTS.cumsum(0)) is target
    assert_matches(target, expected)


FLAGS = torch.tensor([[0, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 1, 1]], dtype=torch.bool)
# For each permuted row, its token and its expert; then sorted_indices.
MAPPED = {
    False: (
        [1, 3, 0, 1, 2, 4, 0, 2, 3, 4],
        [0, 0, 1, 1, 1, 1, 2, 2, 2, 2],
        [2, 6, 0, 3, 4, 7, 1, 8, 5, 9],
    ),
    True: ([1, 3, 0, 0, 1, 2, 0, 2, 3], [0, 0, 0, 1, 1, 1, 2, 2, 2], [1, 3, 0, 0, 1, 2, 0, 2, 3]),
}


@pytest.mark.parametrize("padded", [False, True])
def test_permute_with_routing_map(padded):
    tokens, experts, indices = MAPPED[padded]

    def operator(x, probs):
        return torch_npu.npu_moe_token_permute_with_routing_map(
            x, FLAGS.npu(), probs=probs, num_out_tokens=10, drop_and_pad=padded
        )

    def weighted(x, probs):
        rows, weights, _ = operator(x, probs)
        return rows * weights[:, None]

    x, probs = torch.randn(5, 4), torch.rand(5, 3)
    rows, nothing, ours = operator(x.npu(), None)
    assert (rows.tolist(), nothing, ours.tolist()) == (x[tokens].tolist(), None, indices)
    check_gradients(weighted, lambda x, probs: x[tokens] * probs[tokens, experts, None], x, probs)
    check_gradients(lambda x: operator(x, None)[0], lambda x: x[tokens], x)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("has_probs", [False, True])
def test_unpermute_with_routing_map(padded, has_probs):
    tokens, experts, indices = MAPPED[padded]

    def operator(rows, indices, flags, probs=None):
        return torch_npu.npu_moe_token_unpermute_with_routing_map(
            rows, indices, [5, 4], probs=probs, routing_map=flags, drop_and_pad=padded
        )

    def formula(rows, indices, flags, probs=None):
        terms = rows if probs is None else rows * probs[tokens, experts, None]
        return rows.new_zeros(5, 4).index_add(0, torch.tensor(tokens), terms)

    arguments = [randn(len(tokens), 4), ints(*indices), FLAGS] + [randn(5, 3)] * has_probs
    check(operator, formula, *arguments)
    check_gradients(operator, formula, *arguments)


def test_routing_takes_the_dtype_of_its_int8_tokens():
    x, factors, ids = int8(3, 8), scales(3), ints([1], [0], [1])
    options = {"scale": factors, "expert_num": 2, "x_dtype": torch.int8}
    rows, _, _, moved = on_npu(torch_npu.npu_moe_init_routing_v2, x, ids, **options)
    assert torch.equal(rows.cpu(), x[[1, 0, 2]])
    assert torch.equal(moved.cpu(), factors[[1, 0, 2]])
