"""Matrix products and convolution in 16 bits, and quantised products."""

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
        yield speed_row(f"one row by 512 MiB, {rate.name}", rate, reading, 0.9)


def _linear(count: int, size: int, dtype: torch.dtype, nz: bool) -> Work:
    x, weight = (random_tensor((height, size), "npu", dtype) for height in (count, size))
    if nz:
        weight = torch_npu.npu_format_cast(weight, torch_npu.Format.FRACTAL_NZ)
    return partial(functional.linear, x, weight)


def _int8_product(device: str) -> Work:
    x, weight = (random_tensor((height, 2048), device, torch.int8) for height in (512, 2048))
    if device == "cpu":
        return partial(torch._int_mm, x, weight)
    scale = torch.ones(2048, device="npu")
    return partial(torch_npu.npu_quant_matmul, x, weight, scale, output_dtype=torch.bfloat16)


def _one_row_by(dtype: torch.dtype) -> Work:
    """An int32 holds eight int4 weights, which have a scale for each 128 rows."""
    x = random_tensor((1, 16384), "npu", torch.float16)
    weight = random_tensor((16384, 1024 if dtype == torch.int32 else 8192), "npu", dtype)
    if dtype == torch.float16:
        return partial(torch.mm, x, weight)
    group = 128 if dtype == torch.int32 else 0
    scale = torch.full((128 if group else 1, 8192), 0.01, dtype=torch.float16, device="npu")
    multiply = torch_npu.npu_weight_quant_batchmatmul
    return partial(multiply, x, weight, scale, antiquant_group_size=group)


def _quantised_rows() -> Iterator[str]:
    ours, peer = (
        Side(name, partial(_int8_product, device))
        for name, device in (("softnpu", "npu"), ("`torch._int_mm`", "cpu"))
    )
    yield speed("`npu_quant_matmul` 512x2048x2048", ours, [peer], 0.9)
    for name, dtype in (("W8A16", torch.int8), ("W4A16", torch.int32)):
        ours = Side("softnpu", partial(_one_row_by, dtype))
        peer = Side("float16", partial(_one_row_by, torch.float16))
        yield speed(f"{name}, one row by 16384x8192", ours, [peer], 1.5)


def rows() -> Iterator[str]:
    for dtype in _DTYPES:
        for work, (function, shapes) in _DENSE.items():
            yield against_cpu(work, function, shapes, dtype, 0.9)
    yield from _against_reading()
    yield from _quantised_rows()
    for dtype in _DTYPES:
        for count, size in ((1, 8192), (512, 1024)):
            work = f"`linear` {count}x{size}x{size}, NZ weight, {name_of(dtype)}"
            setup = partial(_linear, count, size, dtype)
            yield speed(
                work, Side("NZ", partial(setup, True)), [Side("ND", partial(setup, False))], 1
            )
