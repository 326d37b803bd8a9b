"""ATB's paged attention, and the operators that fill its cache."""

import pytest
import torch

import torch_npu
from attention_reference import assert_near, attention, paginate
from helpers import faults, held_stream


def paged_call(depth=32, value_depth=32, dtype=torch.float16, lengths=(130, 0, 1, 517)):
    query = torch.randn(len(lengths), 6, depth).to(dtype)
    pairs = [
        tuple(torch.randn(2, length, size).to(dtype) for size in (depth, value_depth))
        for length in lengths
    ]
    table, keys, values = (tensor.npu() for tensor in paginate(pairs, 128))
    expected = [
        attention(one[:, None], *pair, 0.1)[0][:, 0] for one, pair in zip(query, pairs, strict=True)
    ]
    out = torch.empty(len(lengths), 6, value_depth, dtype=dtype, device="npu")
    arguments = {
        "query": query.npu(), "key_cache": keys, "value_cache": values, "num_kv_heads": 2,
        "num_heads": 6, "scale_value": 0.1, "block_table": table,
        "context_lens": torch.tensor(lengths).int(), "out": out,
    }  # fmt: skip
    return arguments, torch.stack(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("depths", [(128, 128), (288, 96), (23, 7)])
def test_paged_attention(isa, dtype, depths):
    arguments, expected = paged_call(*depths, dtype)
    workspace = torch_npu._npu_paged_attention_get_workspace(**arguments)
    torch_npu._npu_paged_attention(**arguments, workspace=workspace)
    assert_near(arguments["out"], expected)


def test_host_lengths_are_read_at_the_call():
    arguments, expected = paged_call()
    with held_stream():
        torch_npu._npu_paged_attention(**arguments)
        arguments["context_lens"].zero_()
    assert_near(arguments["out"], expected)


def test_lengths_past_the_table():
    arguments, _ = paged_call()
    lengths = arguments.pop("context_lens") + 1000
    with pytest.raises(RuntimeError, match="context_lens must lie in"):
        torch_npu._npu_paged_attention(**arguments, context_lens=lengths)
    with faults("context_lens must lie in"):
        torch_npu._npu_paged_attention(**arguments, context_lens=lengths.npu())
        torch.npu.synchronize()


SLOTS = torch.tensor([40, -1, 3, 63, 16], dtype=torch.int32)


def tokens_and_caches():
    tokens = [torch.randn(5, 2, depth).half() for depth in (32, 16)]
    before = [torch.randn(4, 16, 2, depth).half() for depth in (32, 16)]
    after = [cache.clone() for cache in before]
    for cache, rows in zip(after, tokens, strict=True):
        cache.flatten(0, 1)[SLOTS[SLOTS >= 0]] = rows[SLOTS >= 0]
    return [rows.npu() for rows in tokens], before, after


def in_runs(cache):
    return cache.view(4, 16, -1, 16).transpose(1, 2).contiguous()


@pytest.mark.parametrize("nz", [False, True])
def test_reshape_and_cache(internal_formats, nz):
    tokens, before, after = tokens_and_caches()
    caches = [
        torch_npu.npu_format_cast(in_runs(cache).npu(), 29) if nz else cache.npu()
        for cache in before
    ]
    torch_npu._npu_reshape_and_cache(*tokens, *caches, SLOTS.npu())
    for cache, expected in zip(caches, after, strict=True):
        assert torch.equal(cache.cpu(), in_runs(expected) if nz else expected)


@pytest.mark.parametrize(
    ("options", "arrange"),
    [
        ({"cache_mode": "Norm"}, lambda cache: cache),
        ({"cache_mode": None}, lambda cache: cache.mT.contiguous().mT),
        ({}, in_runs),
        ({}, lambda cache: in_runs(cache).unflatten(1, (2, -1))),
    ],
)
def test_scatter(options, arrange):
    tokens, before, after = tokens_and_caches()
    caches = [arrange(cache).npu() for cache in before]
    copies = torch_npu.npu_scatter_pa_kv_cache_functional(*tokens, *caches, SLOTS.npu(), **options)
    assert torch.equal(caches[0].cpu(), arrange(before[0]))
    torch_npu.npu_scatter_pa_kv_cache(*tokens, *caches, SLOTS.long().npu(), **options)
    for cache, expected in zip([*caches, *copies], after * 2, strict=True):
        assert torch.equal(cache.cpu(), arrange(expected))


def test_a_slot_past_the_cache_writes_nothing():
    tokens, before, _ = tokens_and_caches()
    caches = [cache.npu() for cache in before]
    with faults("slot_indices holds 64"):
        torch_npu._npu_reshape_and_cache(*tokens, *caches, SLOTS.npu() + 1)
        torch.npu.synchronize()
    assert torch.equal(caches[0].cpu(), before[0])


def test_a_cache_of_the_wrong_width():
    tokens, before, _ = tokens_and_caches()
    with pytest.raises(RuntimeError, match="key_cache must hold 64 channels"):
        torch_npu._npu_reshape_and_cache(*tokens, before[1].npu(), before[1].npu(), SLOTS.npu())
