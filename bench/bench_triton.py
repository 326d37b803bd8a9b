"""Triton kernels, against Triton's own interpreter and against hand-written kernels."""

import importlib
import importlib.util
import operator
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

import torch_npu
from compare import call_on, cost, random_tensor, speed
from worker import Side, Work

_SIZE = 4096
# The interpreter takes seconds for the whole, so it gets these rows and its time is scaled.
_INTERPRETED_ROWS = 64


def _kernel(name: str) -> Any:
    """Imported in the side's own process, since TRITON_INTERPRET is read at the import."""
    return getattr(importlib.import_module("triton_kernels"), name)


def _compiled(work: Work) -> Work:
    """The first call compiles the kernel, and must not be taken for a launch's time."""
    work()
    return work


def _by_rows(name: str, device: str, rows: int = _SIZE) -> Work:
    x, weight = (random_tensor(shape, device, torch.float16) for shape in [(rows, _SIZE), (_SIZE,)])
    return _compiled(partial(_kernel(name)[(rows,)], x, weight, torch.empty_like(x), _SIZE, _SIZE))


def _interpreted(name: str) -> Work:
    work = _by_rows(name, "cpu", _INTERPRETED_ROWS)

    def seconds_for_all_rows() -> float:
        start = time.perf_counter()
        work()
        return (time.perf_counter() - start) * _SIZE / _INTERPRETED_ROWS

    return seconds_for_all_rows


def _vendors_norm(x: torch.Tensor, weight: torch.Tensor) -> object:
    return torch_npu.npu_rms_norm(x, weight)


def _three_tensors(name: str, grid: tuple[int, ...], shape: tuple[int, ...], block: int) -> Work:
    tensors = [random_tensor(shape, "npu", torch.float16) for _ in range(3)]
    return _compiled(partial(_kernel(name)[grid], *tensors, shape[0], block))


def rows() -> Iterator[str]:
    if importlib.util.find_spec("triton") is None:
        print("Triton is not installed, so its rows are left out.", file=sys.stderr)
        return
    shapes = [(_SIZE, _SIZE), (_SIZE,)]
    norm = Side("`npu_rms_norm`", partial(call_on, _vendors_norm, shapes, "npu", torch.float16))
    for name in ("rms_norm", "softmax"):
        work, ours = (
            f"Triton `{name}` 4096x4096, float16",
            Side("softnpu", partial(_by_rows, name, "npu")),
        )
        interpreter = Side(
            "Triton's interpreter",
            partial(_interpreted, name),
            {"TRITON_INTERPRET": "1"},
            reports=True,
            fresh=True,  # Triton decides at its import whether to interpret.
        )
        yield speed(work, ours, [interpreter], 100)
        yield speed(work, ours, [norm], 0.25)

    ours = Side("softnpu", partial(_three_tensors, "matmul", (8, 8), (512, 512), 64))
    peer = Side("CPU float32", partial(call_on, torch.mm, [(512, 512)] * 2, "cpu", torch.float32))
    yield speed("Triton matmul 512x512x512, float16, tiles of 64", ours, [peer], 0.4)

    ours = Side("softnpu", partial(_three_tensors, "add", (1,), (16,), 16))
    peer = Side("`a + b`", partial(call_on, operator.add, [(16,)] * 2, "npu", torch.float16))
    yield cost("Triton launch of one small program", ours, [peer], 10)
