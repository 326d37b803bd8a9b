"""The ATB library's attention of whole sequences, and in the forms that the 310P needs."""

import pytest
import torch

import torch_npu
from formulas import assert_matches, check, ints, randn

HEADS, KEY_HEADS, DEPTH, BLOCK = 4, 2, 32, 16
SIZES = {"num_heads": HEADS, "num_kv_heads": KEY_HEADS, "scale_value": 0.2}


def attention(query, key, value, bias):
    key, value = (one.double().repeat_interleave(HEADS // KEY_HEADS, 1) for one in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.double(), key) * 0.2 + bias
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value)


def in_runs(mask):
    return torch_npu.npu_format_cast(
        mask.unflatten(1, (-1, 16)).transpose(0, 1)[None].contiguous().npu(), 29
    )


@pytest.mark.parametrize("arrange", [torch.Tensor.npu, in_runs])
def test_sequences_attend_to_themselves(internal_formats, arrange):
    lengths, mask = [3, 0, 20], randn(32, 32) + torch.full((32, 32), -torch.inf).triu(1).half()
    query, (key, value) = randn(23, HEADS, DEPTH), randn(2, 23, KEY_HEADS, DEPTH)
    out, tensors = torch.empty_like(query).npu(), (query.npu(), key.npu(), value.npu())
    torch_npu._npu_flash_attention(*tensors, arrange(mask), ints(*lengths), **SIZES, out=out)
    parts = zip(*(one.split(lengths) for one in (query, key, value)), lengths, strict=True)
    assert_matches(out, torch.cat([attention(*rows, mask[:n, :n]) for *rows, n in parts]))


@pytest.mark.parametrize(("version", "options"), [("", {}), ("_v2", {"kernel_type": 2})])
def test_sequences_attend_to_themselves_with_no_mask(version, options):
    lengths, query, (key, value) = [3, 20], randn(23, HEADS, DEPTH), randn(2, 23, KEY_HEADS, DEPTH)
    out, tensors = torch.empty_like(query).npu(), (query.npu(), key.npu(), value.npu())
    operator = getattr(torch_npu, f"_npu_flash_attention_unpad{version}")
    operator(*tensors, ints(*lengths), **SIZES, **options, out=out)
    parts = zip(*(one.split(lengths) for one in (query, key, value)), strict=True)
    assert_matches(out, torch.cat([attention(*rows, 0) for rows in parts]))


def triangle(size):
    return torch.full((size, size), -torch.inf).triu(1).half()


def each_with_itself(query, key, value, lengths, biases):
    parts = zip(*(one.split(lengths) for one in (query, key, value)), lengths, biases, strict=True)
    return torch.cat([attention(*rows, bias[..., :n, :n]) for *rows, n, bias in parts])


def test_a_one_in_a_bfloat16_mask_hides_its_key():
    query = randn(23, HEADS, DEPTH, dtype=torch.bfloat16)
    key, value = randn(2, 23, KEY_HEADS, DEPTH, dtype=torch.bfloat16)
    out, tensors = torch.empty_like(query).npu(), (query.npu(), key.npu(), value.npu())
    mask = torch.ones(32, 32).triu(1).bfloat16().npu()
    torch_npu._npu_flash_attention(*tensors, mask, ints(3, 20), **SIZES, out=out)
    assert_matches(out, each_with_itself(query, key, value, [3, 20], [triangle(32)] * 2))


@pytest.mark.parametrize("make", [triangle, lambda size: torch.zeros(size, size).half()])
def test_a_compressed_mask_serves_longer_sequences(internal_formats, make):
    query, (key, value) = randn(43, HEADS, DEPTH), randn(2, 43, KEY_HEADS, DEPTH)
    out, tensors = torch.empty_like(query).npu(), (query.npu(), key.npu(), value.npu())
    torch_npu._npu_flash_attention_v3(
        *tensors, in_runs(make(16)), ints(3, 40), **SIZES, mask_type=3, out=out
    )
    assert_matches(out, each_with_itself(query, key, value, [3, 40], [make(40)] * 2))


@pytest.mark.parametrize(
    ("mask_type", "leading", "merged"),
    [(1, (), True), (1, (2,), False), (2, (HEADS,), False), (2, (2, HEADS), True)],
)
def test_masks_for_each_sequence_and_head(mask_type, leading, merged):
    def operator(*tensors):
        *tensors, mask = tensors
        tensors = [one.flatten(1) if merged else one for one in tensors]
        options = {"mask": mask, "mask_type": mask_type, "out": torch.empty_like(tensors[0])}
        out = torch_npu.atb._npu_flash_attention_v2(*tensors, [3, 20], **SIZES, **options)
        return out.view(23, HEADS, DEPTH)

    def formula(query, key, value, mask):
        masks = mask if leading[:1] == (2,) else [mask] * 2
        return each_with_itself(query, key, value, [3, 20], masks)

    tensors = randn(23, HEADS, DEPTH), *randn(2, 23, KEY_HEADS, DEPTH)
    check(operator, formula, *tensors, randn(*leading, 24, 24) + triangle(24))


@pytest.mark.parametrize(("queries", "compressed"), [(1, False), (5, False), (5, True)])
def test_pages_of_an_nz_cache(internal_formats, queries, compressed):
    shape, table, keys = (4, KEY_HEADS * DEPTH // 16, BLOCK, 16), ints([3, 0, 2]), 37
    caches = [torch_npu.npu_format_cast(randn(*shape).npu(), 29) for _ in "kv"]
    query, (key, value) = randn(queries, HEADS, DEPTH), randn(2, keys, KEY_HEADS, DEPTH)
    slots = (table.T * BLOCK + torch.arange(BLOCK)).flatten()[:keys].int()
    torch_npu._npu_reshape_and_cache(key.npu(), value.npu(), *caches, slots.npu())
    out, mask = torch.empty_like(query).npu(), randn(16, 48) * (queries > 1)
    pages = {"block_table": table.npu(), "context_lens": ints(keys).npu(), "out": out, **SIZES}
    if queries == 1:
        torch_npu._npu_paged_attention(query.npu(), *caches, **pages)
    elif compressed:
        mask = triangle(keys)[-queries:]
        chunks = {"mask": triangle(16).npu(), "seq_len": ints(queries), "mask_type": 5}
        torch_npu._npu_paged_attention_splitfuse_v2(query.npu(), *caches, **chunks, **pages)
    else:
        chunks = {"mask": in_runs(mask), "seq_len": ints(queries)}
        torch_npu._npu_paged_attention_splitfuse(query.npu(), *caches, **chunks, **pages)
    assert_matches(out, attention(query, key, value, mask[:queries, :keys]))
