"""Matrix products and convolution in 16 bits."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.nn import functional

import torch_npu
from compare import READ_BYTES, READERS, Shape, against_cpu, name_of, random_tensor, speed
from figures import speed_row
from measure import measure
from worker import Side, Work

_DTYPES = (torch.float16, torch.bfloat16)


def _addmm_transposed(bias: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return torch.addmm(bias, left.T, right.T)


_DENSE: dict[str, tuple[Callable[..., object], list[Shape]]] = {
    "`linear` 512x1024x1024": (functional.linear, [(512, 1024), (1024, 1024)]),
    "`mm`, same size": (torch.mm, [(512, 1024), (1024, 1024)]),
    "`addmm`, both transposed": (_addmm_transposed, [(1024,), (1024, 512), (1024, 1024)]),
    "`bmm` 16x128x128x128": (torch.bmm, [(16, 128, 128)] * 2),
    "`conv2d` 8x64x56x56, 3x3": (functional.conv2d, [(8, 64, 56, 56), (64, 64, 3, 3)]),
}


def _one_row(dtype: torch.dtype, transposed: bool) -> Work:
    matrix = torch.ones(16384, READ_BYTES // 2 // 16384, dtype=dtype, device="npu")
    return partial(torch.mm, matrix[:1].clone(), matrix.T if transposed else matrix)


def _against_reading() -> Iterator[str]:
    sides = [
        Side(f"{form}, {name_of(dtype)}", partial(_one_row, dtype, form == "`linear`"))
        for dtype in _DTYPES
        for form in ("`linear`", "`mm`")
    ]
    rates = [figure.as_rate(READ_BYTES, "GB/s") for figure in measure(*sides, *READERS)]
    reading = max(rates[len(sides) :], key=lambda rate: rate.median)
    for rate in rates[: len(sides)]:
        yield speed_row(f"one row by 512 MiB, {rate.name}", rate, reading, 0.75)


def _linear(count: int, size: int, dtype: torch.dtype, nz: bool) -> Work:
    x, weight = (random_tensor((height, size), "npu", dtype) for height in (count, size))
    if nz:
        weight = torch_npu.npu_format_cast(weight, torch_npu.Format.FRACTAL_NZ)
    return partial(functional.linear, x, weight)


def rows() -> Iterator[str]:
    for dtype in _DTYPES:
        for work, (function, shapes) in _DENSE.items():
            yield against_cpu(work, function, shapes, dtype, 0.85)
    yield from _against_reading()
    for dtype in _DTYPES:
        for count, size in ((1, 8192), (512, 1024)):
            work = f"`linear` {count}x{size}x{size}, NZ weight, {name_of(dtype)}"
            setup = partial(_linear, count, size, dtype)
            yield speed(
                work, Side("NZ", partial(setup, True)), [Side("ND", partial(setup, False))], 1
            )
