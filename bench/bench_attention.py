"""Attention for prefill and for decode, and the memory that it needs."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import torch_npu
from compare import Shape, against_cpu, call_on, memory, random_tensor
from figures import speed_row
from measure import measure
from worker import Side, Work, resident_mib

_DECODE_SHAPES: list[Shape] = [(4, 32, 1, 128), (4, 8, 4096, 128), (4, 8, 4096, 128)]


def _contiguous_decode() -> Work:
    attend = partial(
        torch_npu.npu_fused_infer_attention_score,
        num_heads=32, num_key_value_heads=8, input_layout="BNSD", scale=128**-0.5,
    )  # fmt: skip
    return call_on(attend, _DECODE_SHAPES, "npu", torch.float16)


def _paged_decode() -> Work:
    shapes = [(4, 32, 128), (128, 128, 8, 128), (128, 128, 8, 128)]
    query, keys, values = (random_tensor(shape, "npu", torch.float16) for shape in shapes)
    table, lengths = torch.randperm(128).int().view(4, 32).to("npu"), torch.full([4], 4096).int()
    arguments = query, keys, values, 8, 32, 128**-0.5, table, lengths, query.clone()
    return partial(torch_npu._npu_paged_attention, *arguments)


def _extra_memory(length: int) -> Work:
    """Reports how far one causal attention raises the peak memory, including its result."""
    tensor = torch.ones(1, 2, length, 128, dtype=torch.float16, device="npu")
    start = tensor[:, :, :8]
    sdpa(start, start, start).cpu()
    before = resident_mib("VmRSS")
    sdpa(tensor, tensor, tensor, is_causal=True)
    return lambda: resident_mib() - before


def rows() -> Iterator[str]:
    for dtype in (torch.float16, torch.bfloat16):
        for work, queries, keys in (("164x1024", 164, 1024), ("causal 2048x2048", 2048, 2048)):
            shapes = [(1, 8, length, 128) for length in (queries, keys, keys)]
            attend = partial(sdpa, is_causal=queries == keys)
            yield against_cpu(f"attention {work}", attend, shapes, dtype, 0.9)

    on_cpu = partial(call_on, partial(sdpa, enable_gqa=True), _DECODE_SHAPES, "cpu", torch.float32)
    contiguous, paged, cpu = measure(
        Side("contiguous", _contiguous_decode),
        Side("paged", _paged_decode),
        Side("CPU float32", on_cpu),
    )
    yield speed_row("decode attention, 4x4096 keys", contiguous, cpu, 4)
    yield speed_row("the same, paged", paged, contiguous, 0.9)

    long, short = (
        Side(f"{length:,} keys", partial(_extra_memory, length), reports=True)
        for length in (20480, 2048)
    )
    yield memory("attention's extra memory, 20,480 keys", long, short, 10)
