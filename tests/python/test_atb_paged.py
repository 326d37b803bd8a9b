"""The variants of ATB's paged attention, and its reads and writes of a paged cache."""

import pytest
import torch

import torch_npu
from attention_reference import attention, hidden_by_mode
from formulas import NARROW, assert_matches, check, int8, ints, randn, scales
from torch_npu import atb

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")

HEADS, KEY_HEADS, DEPTH, BLOCK = 4, 2, 32, 16
SIZES = {"num_heads": HEADS, "num_kv_heads": KEY_HEADS, "scale_value": 0.2}
CACHE = (6, BLOCK, KEY_HEADS, DEPTH)
TABLE, KEYS = ints([4, 0, 2], [1, 5, 3]), [37, 16]


def sequences_in(cache):
    """Each sequence's rows, as (heads, tokens, depth)."""
    return [
        cache[row].flatten(0, 1)[:n].transpose(0, 1) for row, n in zip(TABLE, KEYS, strict=True)
    ]


def over_pages(query, keys, values, queries=(1, 1), biases=(None, None)):
    parts = query.split(queries), sequences_in(keys), sequences_in(values), biases
    results = []
    for rows, key, value, bias in zip(*parts, strict=True):
        hidden = hidden_by_mode(3, len(rows), key.shape[1])
        results.append(attention(rows.transpose(0, 1), key, value, 0.2, hidden, bias)[0])
    return torch.cat(results, 1).transpose(0, 1)


def test_values_are_the_first_channels_of_the_keys():
    def operator(query, cache, table):
        out = query.new_empty(2, HEADS, 24)
        pages = {"block_table": table, "context_lens": ints(*KEYS)}
        torch_npu._npu_paged_attention_mla(
            query, cache, **SIZES, **pages, mla_vheadsize=24, out=out
        )
        return out

    def formula(query, cache, _):
        return over_pages(query, cache, cache[..., :24])

    check(operator, formula, randn(2, HEADS, DEPTH), randn(*CACHE), TABLE)


@pytest.mark.parametrize("leading", [None, (HEADS,), (2, HEADS)])
def test_decoding_with_alibi(leading):
    def operator(query, keys, values, table, mask):
        options = {"value_cache": values, "out": torch.empty_like(query), **SIZES}
        options |= {"mask": mask, "mask_type": 2} if leading else {}
        workspace = atb._npu_paged_attention_v2_get_workspace(query, keys, table, KEYS, **options)
        return atb._npu_paged_attention_v2(query, keys, table, KEYS, workspace=workspace, **options)

    def formula(query, keys, values, _, mask):
        masks = mask.expand(2, HEADS, 1, 40) * bool(leading)
        biases = [one[..., :n] for one, n in zip(masks, KEYS, strict=True)]
        return over_pages(query, keys, values, biases=biases)

    mask = randn(*leading or (), 1, 40)
    check(operator, formula, randn(2, HEADS, DEPTH), *randn(2, *CACHE), TABLE, mask)


def qlens(query, keys, values, table, mask):
    out, lengths = torch.empty_like(query), (ints(21, 3), ints(*KEYS))
    torch_npu._npu_flash_attention_qlens(
        query, keys, values, table, mask, *lengths, **SIZES, out=out
    )
    return out


def prefix_with_merged_heads(query, keys, values, table, mask):
    tensors, out = [one.flatten(-2) for one in (query, keys, values)], torch.empty_like(query)
    atb._npu_flash_attention_prefix_v2(
        *tensors, table, mask, [21, 3], KEYS, **SIZES, out=out.flatten(-2)
    )
    return out


def encoder(query, keys, values, table, _, **output):
    sizes = [21, 3], KEYS, HEADS, 0.2, KEY_HEADS
    return atb.npu_self_attention_prefix_encoder(query, keys, values, table, *sizes, **output)


def encoder_into_output(query, *others):
    return encoder(query, *others, output=torch.empty_like(query))


@pytest.mark.parametrize(
    "operator", [qlens, prefix_with_merged_heads, encoder, encoder_into_output]
)
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_new_tokens_see_their_prefix_and_each_other(operator, dtype):
    tensors = randn(24, HEADS, DEPTH, dtype=dtype), *randn(2, *CACHE, dtype=dtype)
    mask = torch.ones(8, 8, dtype=dtype).triu(1)
    check(operator, lambda *given: over_pages(*given[:3], (21, 3)), *tensors, TABLE, mask)


def decode_quantized(quant_type):
    def operator(query, keys, values, table, *descales):
        out = torch.empty_like(query, dtype=torch.float16)
        pages = table, ints(*KEYS)
        torch_npu._npu_paged_attention_quant(
            query, keys, values, KEY_HEADS, HEADS, 0.2, *pages, quant_type, 1, *descales, out
        )
        return out

    return operator


def test_int8_caches_with_a_scale_for_each_channel():
    def formula(query, keys, values, _, key_scale, value_scale):
        shape = KEY_HEADS, DEPTH
        return over_pages(query, keys * key_scale.view(shape), values * value_scale.view(shape))

    tensors = randn(2, HEADS, DEPTH), *int8(2, *CACHE), TABLE, *scales(2, KEY_HEADS * DEPTH)
    check(decode_quantized(1), formula, *tensors)


def test_int8_queries_round_their_weights_too():
    def formula(query, keys, values, _, key_scale, value_scale):
        results = []
        for row, *cached in zip(query, sequences_in(keys), sequences_in(values), strict=True):
            key, value = (one.double().repeat_interleave(2, 0) for one in cached)
            scores = torch.einsum("hd,hkd,h->hk", row.double(), key, key_scale) * 0.2
            weights = (scores - scores.amax(1, keepdim=True)).exp()
            rounded = (weights * 127).round() / 127 / weights.sum(1, keepdim=True)
            results.append(torch.einsum("hk,hkd,h->hd", rounded, value, value_scale))
        return torch.stack(results)

    tensors = int8(2, HEADS, DEPTH, bound=8), *int8(2, *CACHE), TABLE, *scales(2, HEADS)
    check(decode_quantized(3), formula, *tensors)


def test_writing_keys_alone():
    def operator(key, cache, slots):
        cache = cache.clone()
        torch_npu._npu_reshape_and_cache_siso(key, cache, slots)
        return cache

    def formula(key, cache, _):
        cache[2, 1], cache[0, 5] = key[0], key[2]
        return cache

    check(operator, formula, randn(3, KEY_HEADS, DEPTH), randn(*CACHE), ints(33, -1, 5))


@pytest.mark.parametrize(("lengths", "cumsum"), [((20, 16), False), ((0, 20, 36), True)])
def test_loading_sequences_from_the_blocks_where_they_start(lengths, cumsum):
    caches = randn(*CACHE), int8(6, BLOCK, 1, 32)
    given = [one.npu() for one in (*caches, TABLE, ints(*lengths))]
    options = {"seq_starts": ints(BLOCK + 3, 0).npu(), "cumsum": cumsum}
    loaded = atb.npu_paged_cache_load(*given, **options)
    key, value = map(torch.zeros_like, loaded)
    assert atb.npu_paged_cache_load(*given, **options, key=key, value=value)[1] is value
    for cache, *results in zip(caches, loaded, (key, value), strict=True):
        for ours in results:
            assert_matches(ours, torch.cat([cache[0], cache[2, :4], cache[1]]))


def test_each_name_is_only_where_upstream_has_it():
    assert not hasattr(atb, "_npu_paged_attention")
    with pytest.raises(AttributeError, match=r"it is in torch_npu\.atb"):
        _ = torch_npu.npu_ring_mla
