from collections.abc import Iterator
from functools import partial

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import torch_npu
from measure import Row, against_cpu, output_of, resident_bytes, speed


def _prefill() -> Iterator[Row]:
    for dtype in (torch.float16, torch.bfloat16):
        for work, rows, keys in (("164x1024", 164, 1024), ("causal 2048x2048", 2048, 2048)):
            tensors = [torch.randn(1, 8, length, 128) for length in (rows, keys, keys)]
            attend = partial(sdpa, is_causal=rows == keys)
            yield against_cpu(f"attention {work}", attend, tensors, dtype, 0.9)


def _decode() -> Iterator[Row]:
    host = [torch.randn(4, heads, length, 128) for heads, length in ((32, 1), (8, 4096), (8, 4096))]
    peers = {"CPU float32": partial(sdpa, host[0], host[1], host[2], enable_gqa=True)}
    query, key, value = (tensor.to("npu", torch.float16) for tensor in host)
    contiguous = partial(
        torch_npu.npu_fused_infer_attention_score, query, key, value,
        num_heads=32, num_key_value_heads=8, input_layout="BNSD", scale=128**-0.5,
    )  # fmt: skip
    yield speed("decode attention, 4x4096 keys", contiguous, peers, 4)

    caches = [cache.transpose(1, 2).reshape(128, 128, 8, 128) for cache in (key, value)]
    table, lengths = torch.randperm(128).int().view(4, 32).to("npu"), torch.full([4], 4096).int()
    arguments = query[:, :, 0], *caches, 8, 32, 128**-0.5, table, lengths, query[:, :, 0].clone()
    yield speed("the same, paged", partial(torch_npu._npu_paged_attention, *arguments), peers, 4)


def extra_bytes(length: int) -> int:
    """How far one causal attention raises the peak memory, its result included."""
    tensor = torch.ones(1, 2, length, 128, dtype=torch.float16, device="npu")
    start = tensor[:, :, :8]
    sdpa(start, start, start)
    before = resident_bytes("VmRSS")
    sdpa(tensor, tensor, tensor, is_causal=True)
    return resident_bytes() - before


def rows() -> Iterator[Row]:
    yield from _prefill()
    yield from _decode()
    long, short = (
        output_of(f"import bench_attention; print(bench_attention.extra_bytes({length}) / 2**20)")
        for length in (20480, 2048)
    )
    work, peer = "attention's extra memory, 20,480 keys", f"{short:.1f} MiB, 2,048 keys"
    yield Row(work, f"{long:.1f} MiB", peer, long / short, 10, is_cost=True)
