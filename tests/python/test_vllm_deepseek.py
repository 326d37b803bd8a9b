"""vllm-ascend's operators for quantised DeepSeek models and sparse attention, as it calls them."""

import math

import pytest
import torch
from torch.nn.functional import silu
from torch.utils._pytree import tree_map_only

import softnpu.vllm.extension  # noqa: F401
import torch_npu
from formulas import NARROW, assert_matches, check, int8, ints, pack_int4, per_row, randn, scales
from operator_samples.sparse_attention import packed_rows
from operator_samples.vllm_deepseek import prolog_call
from test_atb_latent import in_runs
from test_sparse_attention import (
    LENGTHS,
    PAGED,
    SCALE,
    TABLE,
    TOTALS,
    attend_paged,
    causal,
    choices,
    index_scores,
)

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")
ops = torch.ops._C_ascend
COUNTS = ints(2, 0, 5, dtype=torch.int64)
EXPERT_OF_ROW = torch.arange(3).repeat_interleave(COUNTS)


def on_device(arguments):
    return tree_map_only(torch.Tensor, torch.Tensor.npu, arguments)


def nz(tensor):
    return torch_npu.npu_format_cast(tensor.npu(), 29)


def limited_halves(products, limit):
    gate, linear = products.chunk(2, -1)
    limit = limit or math.inf
    return gate.clamp(max=limit), linear.clamp(-limit, limit)


def assert_quantized_swiglu(results, products, limit):
    gate, linear = limited_halves(products, limit)
    for ours, wanted in zip(results[:2], per_row(silu(gate) * linear), strict=True):
        assert_matches(ours, wanted)


@pytest.mark.parametrize(("limit", "alpha", "beta"), [(0.0, 1.0, 0.0), (2.0, 1.7, 1.0)])
def test_swiglu_mode_1_splits_in_halves_and_may_have_no_limit(limit, alpha, beta):
    def operator(x, by_column, by_row):
        options = {"clamp_limit": limit, "glu_alpha": alpha, "glu_bias": beta, "swiglu_mode": 1}
        options |= {"activate_left": True, "quant_mode": 1}
        return ops.npu_dequant_swiglu_quant(
            x, weight_scale=by_column, activation_scale=by_row, **options
        )

    def formula(x, by_column, by_row):
        gate, linear = limited_halves(x * by_column * by_row, limit)
        return per_row(gate * (alpha * gate).sigmoid() * (linear + beta))

    check(operator, formula, 2000 * int8(5, 48).int(), scales(48), scales(5, 1))


@pytest.mark.parametrize("limit", [0.0, 1.5])
@pytest.mark.parametrize("as_list", [False, True])
def test_int8_experts_in_nz(internal_formats, as_list, limit):
    x, weight, by_column, by_row = int8(7, 64), int8(3, 64, 96), scales(3, 96), scales(7)
    rows = {"x_scale": by_row.npu(), "group_list": COUNTS.cumsum(0).npu(), "swiglu_limit": limit}
    if as_list:
        experts = [nz(one) for one in weight], list(by_column.npu())
        results = ops.grouped_matmul_swiglu_quant_weight_nz_tensor_list(x.npu(), *experts, **rows)
    else:
        experts = nz(weight), by_column.npu()
        results = ops.grouped_matmul_swiglu_quant_weight_nz(x.npu(), *experts, **rows)
    sums = torch.einsum("tk,tkn->tn", x.double(), weight[EXPERT_OF_ROW].double())
    assert_quantized_swiglu(results, sums * by_column[EXPERT_OF_ROW] * by_row[:, None], limit)


@pytest.mark.parametrize("as_list", [False, True])
def test_int4_experts_whose_bytes_are_in_nz(internal_formats, as_list):
    x, numbers, by_column = int8(7, 64), int8(3, 64, 128, bound=8), 16 * scales(3, 128)
    by_row, scaled = scales(7), numbers.double() * by_column[:, None]
    stored = nz(pack_int4(numbers).view(torch.int8))
    weight, scale, assist = (
        [one.clone() for one in whole] if as_list else [whole]
        for whole in (
            stored,
            *on_device((by_column.view(torch.int32).long(), 8 * scaled.sum(1).float())),
        )
    )
    results = ops.grouped_matmul_swiglu_quant_v2(
        *(x.npu(), [one.view(torch.int32) for one in weight], scale, by_row.npu(), COUNTS.npu()),
        weight_assist_matrix=assist,
        group_list_type=1,
    )
    sums = torch.einsum("tk,tkn->tn", x.double(), scaled[EXPERT_OF_ROW])
    assert_quantized_swiglu(results, sums * by_row[:, None], 0)


def test_int4_experts_with_scales_by_group():
    x, numbers, by_group = int8(7, 64), int8(3, 64, 32, bound=8), 16 * scales(3, 2, 32)
    by_row, scaled = scales(7), numbers.double() * by_group.repeat_interleave(32, 1)
    given = x, pack_int4(numbers), by_group, by_row, COUNTS.cumsum(0)
    results = ops.grouped_matmul_swiglu_quant(
        *on_device(given), bias=8 * scaled.sum(1).float().npu()
    )
    sums = torch.einsum("tk,tkn->tn", x.double(), scaled[EXPERT_OF_ROW])
    assert_quantized_swiglu(results, sums * by_row[:, None], 0)


def normed(x, gamma):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gamma


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_norm_that_quantises(dtype):
    x, gamma = randn(2, 3, 33, dtype=dtype), randn(33, dtype=dtype)
    check(ops.npu_rms_norm_dynamic_quant, lambda *given: per_row(normed(*given)), x, gamma)


def prolog(call):
    given = tree_map_only(torch.Tensor, torch.Tensor.double, call)

    def projected(x, n, weight):
        x = (x / given[f"quant_scale{n}"] + given[f"quant_offset{n}"]).round().clamp(-128, 127)
        return (x @ given[weight].T + given[f"bias{n}"]) * given[f"descale{n}"]

    def rotated(x):
        left, right = x.chunk(2, -1)
        return x * given["cos"][:, 0] + torch.cat([-right, left], -1) * given["sin"][:, 0]

    def written(cache, rows):
        return given[cache].flatten(0, 1).index_copy(0, call["slotmapping"], rows).view(2, 4, -1)

    latent, key_rope, low = projected(given["input"], 0, "wdqkv")[:, None].split([48, 32, 64], -1)
    low = normed(low[:, 0], given["gamma1"]) + given["beta1"]
    query, query_rope = projected(low, 1, "wuq").view(3, 2, -1).split([16, 32], -1)
    return {
        "q_out0": torch.einsum("thd,hdl->thl", query, given["wuk"]),
        "q_out1": rotated(query_rope),
        "inner_out": low,
        "kv_cache_out0": written("kv_cache", normed(latent, given["gamma2"])),
        "kv_cache_out1": written("kv_cache_rope", rotated(key_rope)),
    }


@pytest.mark.parametrize("layout", ["plain", "headless", "runs", "runs in a plain shape"])
def test_the_prolog_gives_queries_and_fills_the_caches(internal_formats, layout):
    def arranged(cache):
        tiled = in_runs(cache) if "runs" in layout else cache
        return tiled.view(2, 4, 1, -1) if "plain" in layout else tiled

    call = prolog_call(tokens=3, hidden=96, compressed=64, latent=48, rope=32, head_size=16)
    expected, given = prolog(call), on_device(call)
    given |= {name: nz(in_runs(call[name], 32)[None]) for name in ("wdqkv", "wuq")}
    given |= {"wuk": nz(call["wuk"]), "cache_mode": "nzcache" if "runs" in layout else "krope_ctkv"}
    for cache, out in ("kv_cache", "kv_cache_out0"), ("kv_cache_rope", "kv_cache_out1"):
        given[cache] = given[out] = arranged(call[cache].squeeze(2)).npu()
        expected[out] = arranged(expected[out])
    ops.mla_preprocess(**given)
    for name, wanted in expected.items():
        assert_matches(given[name], wanted)


def test_each_head_is_multiplied_by_its_matrix():
    def operator(x, weight):
        ops.batch_matmul_transpose(x, weight, out := x.new_empty(5, 3, 7))
        return out

    check(
        operator,
        lambda *given: torch.einsum("thk,hkn->thn", *given),
        randn(5, 3, 9),
        randn(3, 9, 7),
    )


def test_a_scatter_skips_padding():
    cache, rows = randn(6, 4), randn(3, 4)
    ops.npu_scatter_nd_update_v2(ours := cache.npu(), ints([4], [-1], [0]).npu(), rows.npu())
    cache[[4, 0]] = rows[[0, 2]]
    assert torch.equal(ours.cpu(), cache)


@pytest.mark.parametrize("quantized", [False, True])
def test_the_indexer_picks_the_best_keys(quantized):
    query, key, weights = int8(5, 8, 16), int8(6, 8, 1, 16), randn(5, 8)
    options = {"actual_seq_lengths_query": TOTALS, "actual_seq_lengths_key": LENGTHS}
    options |= {"block_table": TABLE, "layout_query": "TND", "layout_key": "PA_BSND"}
    options = on_device(options | {"sparse_count": 4})
    if quantized:
        factors = scales(5, 8), scales(6, 8, 1)
        given = on_device((query, key, weights, *factors))
        found = ops.npu_lightning_indexer_quant(*given, **options)
        query, key = query * factors[0][..., None], key * factors[1][..., None]
    else:
        given = on_device((query.half(), key.half(), weights))
        found, _ = ops.npu_lightning_indexer(*given, **options)
    for rows, blocks, length in zip((slice(0, 3), slice(3, 5)), TABLE, LENGTHS, strict=True):
        keys = key[blocks].flatten(0, 1)[:length].double()
        scores = index_scores(query[rows].double(), keys, weights[rows])
        best = scores.masked_fill(~causal(*scores.shape), -math.inf).topk(4).indices
        assert_matches(found[rows, 0], best)


@pytest.mark.parametrize("quantized", [False, True])
def test_sparse_attention_gives_its_softmax(quantized):
    numbers, rope, factors = int8(6, 8, 1, 32), randn(6, 8, 1, 8), scales(6, 8, 1, 2)
    query, indices = randn(5, 4, 40), choices(5, count=5, among=8)
    latents = (numbers * factors.repeat_interleave(16, -1)).half()
    options = {"actual_seq_lengths_query": TOTALS, "actual_seq_lengths_kv": LENGTHS, **PAGED}
    options |= {"block_table": TABLE, "return_softmax_lse": True, "scale_value": SCALE}
    if quantized:
        operator, given = ops.npu_kv_quant_sparse_flash_attention, query
        cache = packed_rows(numbers, rope, factors)
        options |= {"key_quant_mode": 2, "value_quant_mode": 2, "tile_size": 16, "rope_head_dim": 8}
    else:
        operator, given = ops.npu_sparse_flash_attention, query[..., :32]
        cache = latents
        options |= {"query_rope": query[..., 32:], "key_rope": rope}
    results = operator(*on_device((given, cache, cache, indices)), **on_device(options))
    keys = torch.cat([latents, rope], -1).double()
    out, highest, sums = attend_paged(query.double(), keys, latents.double(), indices)
    for ours, wanted in zip(results, (out, highest[None], sums[None]), strict=True):
        assert_matches(ours, wanted)
