"""ATB's multi-head latent attention: its prolog, its prefill in rings, and its decoding."""

import pytest
import torch

import torch_npu
from attention_reference import attention, hidden_by_mode
from formulas import NARROW, assert_matches, check, int8, ints, randn, scales
from torch_npu import atb

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")

HEADS, DEPTH, ROPE, BLOCK = 4, 64, 16, 16
TABLE, KEYS = ints([4, 0, 2], [1, 5, 3]), [37, 16]


def in_runs(rows, run=16):
    """From (..., rows, columns) to (..., columns / run, rows, run)."""
    return rows.unflatten(-1, (-1, run)).transpose(-3, -2).contiguous()


def whole_attention(q_nope, q_rope, k_nope, k_rope, value, hidden=None):
    tensors = torch.cat([q_nope, q_rope], -1), torch.cat([k_nope, k_rope], -1), value
    out, lse = attention(*(one.transpose(0, 1) for one in tensors), 0.1, hidden)
    return out.transpose(0, 1), lse


def ring_tensors(queries, keys, dtype=torch.float16):
    shapes = [(queries, HEADS, DEPTH), (queries, HEADS, ROPE), (keys, 2, DEPTH), (keys, 2, ROPE)]
    return [randn(*shape, dtype=dtype) for shape in (*shapes, (keys, 2, 24))]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize("keys", [[3, 20], [5, 30]])
def test_the_first_ring_is_causal_from_the_first_key(dtype, keys):
    lengths = ints(3, 20) if keys == [3, 20] else ints([3, 20], keys)

    def operator(*tensors):
        return atb.npu_ring_mla(
            *tensors, lengths, HEADS, 2, qk_scale=0.1, mask_type="mask_type_triu"
        )

    def formula(*tensors):
        parts = [one.split([3, 20]) for one in tensors[:2]] + [
            one.split(keys) for one in tensors[2:5]
        ]
        outs, sums = zip(
            *(
                whole_attention(*rows, hidden_by_mode(2, len(rows[0]), len(rows[2])))
                for rows in zip(*parts, strict=True)
            ),
            strict=True,
        )
        return torch.cat(outs), torch.cat(sums, 1)

    check(
        operator, formula, *ring_tensors(23, sum(keys), dtype), torch.ones(8, 8).triu(1).to(dtype)
    )


def test_rings_merged_in_place_give_attention_over_all_keys():
    """The first sequence has no keys in the second ring."""
    tensors = ring_tensors(7, 40)
    queries, cached = [one.npu() for one in tensors[:2]], [one.npu() for one in tensors[2:]]

    def ring(rows, keys, **options):
        given = *queries, *(one[rows] for one in cached), cached[0], ints([3, 4], keys)
        return atb.npu_ring_mla(*given, HEADS, 2, qk_scale=0.1, **options)

    out, lse = ring(slice(25), [10, 15])
    merged = {"pre_out": out, "prev_lse": lse, "output": out, "softmax_lse": lse}
    ring(slice(25, 40), [0, 15], calc_type="calc_type_default", **merged)
    for rows, keys in ((slice(3), slice(10)), (slice(3, 7), slice(10, 40))):
        parts = *(one[rows] for one in tensors[:2]), *(one[keys] for one in tensors[2:])
        expected, expected_lse = whole_attention(*parts)
        assert_matches(out[rows], expected, roundings=2)
        assert_matches(lse[:, rows], expected_lse)


def test_a_ring_compiles_with_its_lengths_on_the_host():
    def ring(*tensors):
        return atb.npu_ring_mla(*tensors, HEADS, 2, qk_scale=0.1)

    tensors = ring_tensors(7, 7)
    given = *(one.npu() for one in tensors), randn(8, 8).npu(), ints(7)
    out, _ = torch.compile(ring, backend="aot_eager", fullgraph=True)(*given)
    assert_matches(out, whole_attention(*tensors)[0])


def decoded(q_nope, q_rope, latents, ropes, keys=KEYS):
    outs, sums = [], []
    for number, count in enumerate(keys):
        latent, rope = (one[TABLE[number]].flatten(0, 1)[:count] for one in (latents, ropes))
        out, lse = whole_attention(q_nope[[number]], q_rope[[number]], latent, rope, latent)
        outs.append(out)
        sums.append(lse)
    return torch.cat(outs), torch.stack(sums)


def decoding_tensors():
    queries = [randn(2, HEADS, size) for size in (DEPTH, ROPE)]
    return *queries, *(randn(6, BLOCK, 1, size) for size in (DEPTH, ROPE))


@pytest.mark.parametrize("cache_mode", ["krope_ctkv", "nzcache"])
@pytest.mark.parametrize("into_given", [False, True])
def test_decoding_with_its_log_sum_exp(cache_mode, into_given):
    def operator(q_nope, q_rope, latents, ropes, table):
        if cache_mode == "nzcache":
            latents, ropes = in_runs(latents.squeeze(2)), in_runs(ropes.squeeze(2))
        given = q_nope, q_rope, latents, ropes, table, KEYS, HEADS, 0.1, 1, True
        options = {"cache_mode": cache_mode, "calc_type": "calc_type_ring"}
        options["workspace"] = atb._npu_multi_head_latent_attention_get_workspace(*given, **options)
        if into_given:
            lse = q_nope.new_empty(2, HEADS, 1, dtype=torch.float32)
            options |= {"output": torch.empty_like(q_nope), "lse": lse}
        return atb.npu_multi_head_latent_attention(*given, **options)

    check(operator, lambda *given: decoded(*given[:4]), *decoding_tensors(), TABLE)


def test_an_lse_that_is_not_asked_for_is_none():
    given = [one.npu() for one in (*decoding_tensors(), TABLE)]
    assert atb.npu_multi_head_latent_attention(*given, KEYS, HEADS, 0.1, 1, False)[1] is None


def test_decoding_from_an_int8_cache():
    def operator(q_nope, q_rope, latents, ropes, table, qk_descale, pv_descale):
        caches = in_runs(latents.squeeze(2), 32), in_runs(ropes.squeeze(2))
        options = {"qk_descale": qk_descale, "pv_descale": pv_descale, "cache_mode": "int8_nzcache"}
        return atb.npu_multi_head_latent_attention(
            q_nope, q_rope, *caches, table, KEYS, HEADS, 0.1, 1, **options
        )

    def formula(q_nope, q_rope, latents, ropes, _, qk_descale, pv_descale):
        out, _ = decoded(q_nope * qk_descale[:, None], q_rope, latents.double(), ropes)
        return out * pv_descale[:, None]

    _, q_rope, _, ropes = decoding_tensors()
    q_nope, latents = int8(2, HEADS, DEPTH, bound=8), int8(6, BLOCK, 1, DEPTH)
    check(operator, formula, q_nope, q_rope, latents, ropes, TABLE, *scales(2, HEADS))


def test_a_graph_update_changes_the_lengths():
    tensors = decoding_tensors()
    given = [one.npu() for one in (*tensors, TABLE)]
    graph, out = torch.npu.NPUGraph(), torch.empty_like(given[0])
    with torch.npu.graph(graph, auto_dispatch_capture=True):
        atb.npu_multi_head_latent_attention(*given, [1, 1], HEADS, 0.1, 1, output=out)
    graph.update([{"context_lens": KEYS}])
    graph.replay()
    assert_matches(out, decoded(*tensors)[0])


HIDDEN, COMPRESSED, HEAD_SIZE, SLOTS = 96, 32, 8, [17, 2, 30]


def projection(number, depth, width, per_token):
    step = {"gamma": randn(depth), "beta": randn(depth), "descale": scales(width) / 10}
    if not per_token:
        step |= {"quant_scale": torch.tensor([0.04]).half(), "quant_offset": int8(1, bound=8)}
        step |= {"bias": int8(width).int() * 20}
    return {f"{name}{number}": value for name, value in step.items()}


def prolog(given):
    """Returns the queries, the latents, and the rotated parts of the queries and the keys."""
    given = {name: value.double() for name, value in given.items()}

    def normed(x, gamma):
        return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * given[gamma]

    def projected(x, n, weight):
        x = normed(x, f"gamma{n}") + given[f"beta{n}"]
        if f"bias{n}" in given:
            x = (x / given[f"quant_scale{n}"] + given[f"quant_offset{n}"]).round().clamp(-128, 127)
            return (x @ given[weight].T + given[f"bias{n}"]) * given[f"descale{n}"]
        step = x.abs().amax(-1, keepdim=True) / 127
        return (x / step).round() @ given[weight].T * step * given[f"descale{n}"]

    def rotated(x):
        turned = torch.cat([-x[..., ROPE // 2 :], x[..., : ROPE // 2]], -1)
        return x * given["cos"][:, None] + turned * given["sin"][:, None]

    latent, k_rope, low = projected(given["input"], 0, "wdqkv").split([DEPTH, ROPE, COMPRESSED], 1)
    query, q_rope = projected(low, 1, "wuq").view(3, HEADS, -1).split([HEAD_SIZE, ROPE], 2)
    query = torch.einsum("thd,hdl->thl", query, given["wuk"])
    return query, normed(latent, "gamma2"), rotated(q_rope), rotated(k_rope[:, None])[:, 0]


@pytest.mark.parametrize(("per_token", "nz"), [(True, False), (False, True)])
def test_the_prolog_gives_queries_and_fills_the_caches(internal_formats, per_token, nz):
    down, up = DEPTH + ROPE + COMPRESSED, HEADS * (HEAD_SIZE + ROPE)
    given = {"input": randn(3, HIDDEN), "wdqkv": int8(down, HIDDEN), "wuq": int8(up, COMPRESSED)}
    given |= projection(0, HIDDEN, down, per_token) | projection(1, COMPRESSED, up, per_token)
    given |= {"gamma2": randn(DEPTH), "cos": randn(3, ROPE), "sin": randn(3, ROPE)}
    given |= {"wuk": randn(HEADS, HEAD_SIZE, DEPTH), "slotmapping": ints(*SLOTS)}
    expected = list(prolog(given))

    def arranged(rows):
        return in_runs(rows.view(2, BLOCK, -1)) if nz else rows.view(2, BLOCK, 1, -1)

    for name, position, size in (("kv_cache", 1, DEPTH), ("kv_cache_rope", 3, ROPE)):
        rows = randn(2 * BLOCK, size)
        given[name] = arranged(rows)
        expected[position] = arranged(
            rows.double().index_copy(0, torch.tensor(SLOTS), expected[position])
        )
    options = {} if per_token else {"quant_mode": "per_tensor_quant_asymm"}
    given = {name: value.npu() for name, value in given.items()}
    if nz:
        given |= {name: in_runs(given[name], 32)[None] for name in ("wdqkv", "wuq")}
        given["wuk"] = in_runs(given["wuk"])
        for name in ("wdqkv", "wuq", "wuk", "kv_cache", "kv_cache_rope"):
            given[name] = torch_npu.npu_format_cast(given[name], 29)
        options["cache_mode"] = "nzcache"

    fresh = atb.npu_mla_preprocess(**given, **options)
    outs = {"q_out0": torch.zeros_like(fresh[0]), "kv_cache_out0": given["kv_cache"]}
    outs |= {"q_out1": torch.zeros_like(fresh[2]), "kv_cache_out1": given["kv_cache_rope"]}
    atb.npu_mla_preprocess(**given, **options, **outs)
    for new, written, wanted in zip(fresh, outs.values(), expected, strict=True):
        assert_matches(new, wanted)
        assert_matches(written, wanted)
