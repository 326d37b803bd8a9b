"""MLA's prolog, and the other operators that fill caches or prepare a decoding step."""

from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_map_only

import torch_npu
from float8_chip import EIGHT_BITS, count_passed_on_a_950, needs_float8
from formulas import assert_matches, check, int8, ints, randn, scales
from operator_samples.mla import DEPTH, HEADS, LATENT, ROPE, brain, longs, prolog, prolog_modes

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")
FLOAT8 = torch.float8_e4m3fn


def on_device(call):
    return tree_map_only(torch.Tensor, torch.Tensor.npu, call)


def norm(x, gamma, epsilon):
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gamma


def turn_halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def turn_pairs(x, cos, sin):
    return turn_halves(torch.cat([x[..., ::2], x[..., 1::2]], -1), cos, sin)


def real(numbers, factors):
    """Rows of quantised numbers as what they stand for."""
    if factors is None:
        return numbers.double()
    factors = factors.float().double()
    return numbers.double() * factors.repeat_interleave(numbers.shape[-1] // factors.shape[-1], -1)


def weight_of(call, name):
    factors = call.get(f"dequant_scale_w_{name}")
    if factors is not None and factors.dtype == torch.float32:
        factors = factors.T
    return real(call[f"weight_{name}"].T, factors).T


def compressed(call, query_factor=1.0, key_factor=1.0):
    """The compressed query, the latent and the key's rope, before any quantisation."""
    x = real(call["token_x"].flatten(0, -2), call.get("dequant_scale_x"))
    query = norm(x @ weight_of(call, "dq"), call["rmsnorm_gamma_cq"], 1e-5) * query_factor
    latent, rope = (x @ weight_of(call, "dkv_kr")).split([LATENT, ROPE], -1)
    angles = (call[name].flatten(0, -2) for name in ("rope_cos", "rope_sin"))
    latent = norm(latent, call["rmsnorm_gamma_ckv"], 1e-5) * key_factor
    return query * call.get("smooth_scales_cq", 1), latent, turn_pairs(rope, *angles)


def queries(call, compressed_query):
    heads = (compressed_query @ weight_of(call, "uq_qr")).unflatten(1, (HEADS, -1))
    angles = (call[name].flatten(0, -2)[:, None] for name in ("rope_cos", "rope_sin"))
    absorbed = torch.einsum("tnd,ndl->tnl", heads[..., :DEPTH], call["weight_uk"].double())
    return absorbed, turn_pairs(heads[..., DEPTH:], *angles)


def assert_stored(ours, expected):
    """As assert_matches, with room for float8's coarse steps near zero."""
    if ours.dtype != FLOAT8:
        return assert_matches(ours, expected)
    return torch.testing.assert_close(ours.cpu().double(), expected, rtol=1 / 16, atol=2**-10)


def assert_near(ours, expected, dtype):
    """Two roundings to bfloat16, and one to `dtype` under a scale for the largest number."""
    step = 1 / 16 if dtype == FLOAT8 else 0
    slack = expected.abs().max().item() * (0.012 if dtype == torch.int8 else 0.008)
    torch.testing.assert_close(ours.double(), expected, rtol=step, atol=slack)


@pytest.mark.parametrize(
    ("weights", "caches"),
    [(0, 0), (1, 0), (1, 2), (1, 3), (2, 0), (2, 1), (2, 3)]
    + [
        pytest.param(one, two, marks=needs_float8, id=f"float8-{one}-{two}")
        for one in (3, 4)
        for two in (0, 1, 3)
    ],
)
def test_prolog_in_each_quantisation(weights, caches, internal_formats):
    call = prolog(2, 3, weights=weights, caches=caches)
    given = on_device(call)
    for name in ("weight_dq", "weight_uq_qr", "weight_dkv_kr"):
        given[name] = torch_npu.npu_format_cast(given[name], 29)
    results = torch_npu.npu_mla_prolog_v3(
        **given, **prolog_modes(weights, caches), qc_qr_scale=2.0, kc_scale=0.5
    )
    query, rope, query_scale, normed, normed_scale = (one.cpu() for one in results)
    wanted_norm, latent, key = compressed(call, 2.0, 0.5)
    our_norm = real(normed.flatten(0, 1), normed_scale if weights else None)
    if weights == 3:  # MX scales are rounded down, so that the largest numbers may saturate.
        top = 448 * normed_scale.float().double()
        wanted_norm = wanted_norm.clamp(-top, top)
    assert_near(our_norm, wanted_norm, normed.dtype)

    # The rest starts from the operator's own quantised query, so that no rounding counts twice.
    wanted_query, wanted_rope = queries(call, our_norm)
    if caches == 1:
        wanted_rope *= call["quant_scale_ckv"] / query_scale
        assert query.float().abs().amax(-1).unique().tolist() == [127 if weights == 2 else 448]
    our_query = real(query.flatten(0, 1), query_scale if caches == 1 else None)
    assert_near(our_query, wanted_query, query.dtype)
    assert_near(rope.flatten(0, 1), wanted_rope, rope.dtype)

    slots = call["cache_index"].flatten()
    rows, ropes = (
        torch.stack([given[name].cpu().view(16, -1)[slot] for slot in slots.tolist()])
        for name in ("kv_cache", "kr_cache")
    )
    if caches == 3:
        rows, ropes, factors = (part.clone() for part in rows.split([LATENT, 2 * ROPE, 8], 1))
        assert_near(real(rows, factors.view(torch.float32)), latent, rows.dtype)
        assert_matches(ropes.view(torch.bfloat16), key)
    else:
        assert_stored(rows, latent * call.get("quant_scale_ckv", 1))
        assert_matches(ropes, key * call.get("quant_scale_ckr", 1))


@pytest.mark.parametrize(
    ("mode", "tokens", "index", "slots"),
    [
        ("PA_BSND", (3,), [7, -1, 2], [7, -1, 2]),
        ("PA_NZ", (1, 3), [[7, 15, 2]], [7, 15, 2]),
        ("PA_BLK_BSND", (2, 5), [[3, 0], [1, 2]], [12, 13, 14, 15, 0, 4, 5, 6, 7, 8]),
        ("PA_BLK_NZ", (6,), [2, 0, 3], [8, 0, 1, 2, 3, 12]),
        ("BSND", (4, 4), None, range(16)),
        ("TND", (16,), None, range(16)),
    ],
)
def test_prolog_in_each_cache_mode(mode, tokens, index, slots):
    call = prolog(*tokens) | {"cache_index": index and longs(*index), "actual_seq_len": ints(1, 6)}
    shape = (*tokens, 1, -1) if index is None else (4, 4, 1, -1)
    call |= {name: call[name].view(shape) for name in ("kv_cache", "kr_cache")}
    given = on_device(call)
    *_, kv_cache, kr_cache = torch_npu.npu_mla_prolog_v3_functional(**given, cache_mode=mode)

    def by_slot(cache):
        in_order = cache.view(4, -1, 4, 16).transpose(1, 2) if mode.endswith("NZ") else cache
        return in_order.reshape(16, -1)

    _, latent, key = compressed(call)
    for name, ours, rows in (("kv_cache", kv_cache, latent), ("kr_cache", kr_cache, key)):
        expected = by_slot(call[name]).double()
        for slot, row in zip(slots, rows, strict=True):
            if slot >= 0:
                expected[slot] = row
        assert_matches(by_slot(ours.cpu()), expected)
        assert torch.equal(given[name].cpu(), call[name])


@pytest.mark.parametrize(("weights", "caches"), [(0, 0), (1, 2), (2, 0), (2, 1)])
def test_the_earlier_prologs_find_their_modes(weights, caches):
    call = prolog(3, weights=weights, caches=caches)
    modes = prolog_modes(weights, caches)
    query, rope, scale, _, _, *written = torch_npu.npu_mla_prolog_v3_functional(
        **on_device(call), **modes
    )
    if caches == 1:
        call["quant_scale_ckv"] = call["quant_scale_ckv"].repeat(1, LATENT)
    expected = [query, rope, *written, scale if caches == 1 else torch.zeros(1).npu()]
    for operator in [torch_npu.npu_mla_prolog_v2] + [torch_npu.npu_mla_prolog] * (weights < 2):
        given = on_device(call)
        results = operator(**given)
        assert results[2].data_ptr() == given["kv_cache"].data_ptr()
        torch.testing.assert_close(list(results), expected[: len(results)], rtol=0, atol=0)


def test_prolog_replays_and_has_shapes_on_fake_tensors():
    call = prolog(5)

    def formula(tensors):
        return *queries(tensors, compressed(tensors)[0]), None, None, None

    check(lambda tensors: torch_npu.npu_mla_prolog_v3(**tensors), formula, call, roundings=5)


def test_prolog_with_no_tokens_or_no_cache():
    assert torch_npu.npu_mla_prolog_v3(**on_device(prolog(0)))[0].shape == (0, HEADS, LATENT)
    call = on_device(prolog(2))
    usual = torch_npu.npu_mla_prolog_v3(**call)[0]
    call |= {name: call[name][:0] for name in ("kv_cache", "kr_cache")}
    assert torch.equal(torch_npu.npu_mla_prolog_v3(**call)[0], usual)


def test_prolog_says_that_it_cannot_clip():
    call = prolog(2, weights=2, caches=3) | {"k_nope_clip_alpha": torch.tensor([0.5])}
    with pytest.raises(RuntimeError, match="k_nope_clip_alpha other than 1"):
        torch_npu.npu_mla_prolog_v3(**on_device(call), **prolog_modes(2, 3))
        torch.npu.synchronize()


@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_kv_rmsnorm_rope_cache_v2(dtype):
    kv, gamma, cos, sin = brain(2, 1, 1, 48), brain(32), brain(2, 1, 1, 16), brain(2, 1, 1, 16)
    caches = [torch.ones(2, 4, 1, 16).bfloat16(), torch.ones(2, 4, 1, 32).to(dtype)]
    factors = 2000 * scales(32)
    rope = turn_pairs(kv[..., 32:].double(), cos, sin)
    latent = norm(kv[..., :32].double(), gamma, 1e-5)
    expected = [cache.double() for cache in caches]
    for cache, rows in zip(expected, (rope, latent * factors), strict=True):
        cache.view(8, -1)[[6, 1]] = rows.view(2, -1)

    given = on_device([kv, gamma, cos, sin, longs(6, 1), *caches])
    options = {"c_kv_scale": factors.npu(), "cache_mode": "PA"}
    from_copies = torch_npu.npu_kv_rmsnorm_rope_cache_v2_functional(*given, **options)
    assert (given[-1].cpu().float() == 1).all()
    in_place = (*torch_npu.npu_kv_rmsnorm_rope_cache_v2(*given, **options), *given[-2:])
    for results in (from_copies, in_place):
        for ours, wanted in zip(results, (rope, latent, *expected), strict=True):
            assert_stored(ours, wanted)


@pytest.mark.parametrize("angles", [2, 6])
def test_qkv_rms_norm_rope_cache(angles):
    def operator(*tensors):
        *inputs, scale, offset = tensors
        return torch_npu.npu_qkv_rms_norm_rope_cache_functional(
            *inputs, [2, 3, 7, 32], [3, 2, 2], k_scale=scale, k_offset=offset, is_output_qkv=True
        )

    def formula(qkv, q_gamma, k_gamma, cos, sin, index, q_out, k_cache, v_cache, scale, offset):
        q, k, v = qkv.view(6, 7, 32).split([3, 2, 2], 1)
        cos, sin = (one.repeat_interleave(6 // angles, 0)[:, None] for one in (cos, sin))
        q = turn_halves(norm(q, q_gamma, 1e-6), cos, sin)
        k = turn_halves(norm(k, k_gamma, 1e-6), cos, sin)
        k_cache = k_cache.double()
        for cache, rows in ((k_cache, k / scale + offset), (v_cache, v)):
            for slot, row in zip(index[:5], rows[:5], strict=True):
                cache[slot // 4, :, slot % 4] = row.reshape(cache.shape[1], -1)
        return q.flatten(1), k.flatten(1), v.flatten(1), q.flatten(1), k_cache, v_cache

    inputs = randn(6, 224), randn(32), randn(32), randn(angles, 32), randn(angles, 32)
    written = randn(6, 96), int8(2, 2, 4, 32), randn(2, 4, 4, 16)
    factors = 5 * scales(2, 32), torch.randn(2, 32)
    check(operator, formula, *inputs, longs(7, 0, 2, 5, 3, -1), *written, *factors)


def test_scatter_pa_cache():
    def formula(key, slots, cache):
        cache.view(12, 2, 8)[[9, 2]] = key[[0, 2]]
        return cache

    def operator(key, slots, cache):
        return torch_npu.npu_scatter_pa_cache(key, slots, key_cache=cache)

    check(operator, formula, randn(3, 2, 8), ints(9, -1, 2), randn(3, 4, 2, 8))


def advanced(state, sampled, table, *sizes, **drafts):
    tokens, *others = state = on_device([longs(*one) for one in state])
    torch_npu.npu_advance_step_flashattn(
        tokens, longs(*sampled).npu(), *others, longs(*table).npu(), *sizes, **on_device(drafts)
    )
    return [one.tolist() for one in state]


def test_advance_step():
    state = [1, 1, 1], [2, 5, 9], [3, 6, 9], [8, 8, 8]
    found = advanced(state, [[70], [80]], [[5, 7], [1, 2], [0, 0]], 3, 2, 4)
    assert found == [[70, 80, 0], [3, 6, 0], [4, 7, 9], [5 * 4 + 3, (7 + 2) * 4 + 2, -1]]


def test_advance_step_with_drafts():
    state = [0] * 4, [2, 3, 0, 1], [0] * 4, [0] * 4
    drafts = {"spec_token": longs([50], [60]), "accepted_num": longs(0, 1)}
    found = advanced(state, [[10, -1], [20, 21]], [[5, 7], [1, 2]], 2, 2, 4, **drafts)
    assert found == [[10, 50, 21, 60], [3, 4, 2, 3], [4, 5, 3, 4], [23, 28, 6, 7]]


def test_the_cases_that_need_a_950():
    here = Path(__file__)
    assert count_passed_on_a_950(here, here.with_name("test_sparse_attention.py")) == 11
