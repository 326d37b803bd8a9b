"""Matrix products and convolution in 16 bits."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn.functional import conv2d, linear

import torch_npu
from measure import Row, against_cpu, best_times, read_bandwidth, speed


def _dense(dtype: torch.dtype) -> Iterator[Row]:
    x, w, bias = torch.randn(512, 1024), torch.randn(1024, 1024), torch.randn(1024)
    cases: dict[str, tuple[Callable[..., object], list[torch.Tensor]]] = {
        "`linear` 512x1024x1024": (linear, [x, w]),
        "`mm`, same size": (torch.mm, [x, w]),
        "`addmm`, both transposed": (torch.addmm, [bias, x.T.contiguous().T, w.T]),
        "`bmm` 16x128x128x128": (torch.bmm, [torch.randn(16, 128, 128)] * 2),
        "`conv2d` 8x64x56x56, 3x3": (
            conv2d,
            [torch.randn(8, 64, 56, 56), torch.randn(64, 64, 3, 3)],
        ),
    }
    for work, (function, tensors) in cases.items():
        yield against_cpu(work, function, tensors, dtype, 0.85)


def _one_row(dtype: torch.dtype) -> Iterator[Row]:
    matrix = torch.ones(16384, 16384, dtype=dtype, device="npu")
    row = matrix[:1].clone()
    for form, weights in {"`linear`": matrix.T, "`mm`": matrix}.items():
        rate = matrix.nbytes / best_times(partial(torch.mm, row, weights))[0]
        work = f"one row by 512 MiB, {form}, {str(dtype).removeprefix('torch.')}"
        peer = f"{read_bandwidth() / 1e9:.1f} GB/s, reading"
        yield Row(work, f"{rate / 1e9:.1f} GB/s", peer, rate / read_bandwidth(), 0.75)


def _nz(dtype: torch.dtype) -> Iterator[Row]:
    for rows, size in ((1, 8192), (512, 1024)):
        x, w = (torch.randn(count, size).to("npu", dtype) for count in (rows, size))
        packed = torch_npu.npu_format_cast(w, torch_npu.Format.FRACTAL_NZ)
        work = f"`linear` {rows}x{size}x{size}, NZ weight, {str(dtype).removeprefix('torch.')}"
        yield speed(work, partial(linear, x, packed), {"ND": partial(linear, x, w)}, 1)


def rows() -> Iterator[Row]:
    for group in (_dense, _one_row, _nz):
        for dtype in (torch.float16, torch.bfloat16):
            yield from group(dtype)
