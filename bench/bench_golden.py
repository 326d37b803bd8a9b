"""The kernel-only operators, and the command that checks them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from compare import call_on, command_cost, name_of, python_command, speed
from worker import Side, Work

# Maps each kernel to the same operation on the CPU, its number of inputs and the dtypes measured.
_KERNELS = {
    "add_v2": ("add", 2, (torch.float16, torch.bfloat16, torch.float32, torch.int8)),
    "tensor_redirect": ("clone", 1, (torch.float32, torch.int8)),
}


def _call(kernel: str, dtype: torch.dtype, device: str) -> Work:
    on_cpu, inputs, _ = _KERNELS[kernel]
    function = getattr(torch, on_cpu) if device == "cpu" else getattr(torch.ops.softnpu, kernel)
    return call_on(function, [(1 << 24,)] * inputs, device, dtype)


def rows() -> Iterator[str]:
    for kernel, (_, _, dtypes) in _KERNELS.items():
        for dtype in dtypes:
            on = partial(_call, kernel, dtype)
            ours, peer = Side("softnpu", partial(on, "npu")), Side("CPU", partial(on, "cpu"))
            yield speed(f"`{kernel}`, 16M {name_of(dtype)}", ours, [peer], 0.9)
    specs = [str(Path(__file__).parents[1] / "specs" / kernel) for kernel in _KERNELS]
    ours = Side("softnpu", partial(python_command, "-m", "softnpu", "golden", *specs))
    peer = Side("`import torch`", partial(python_command, "-c", "import torch"))
    yield command_cost("`softnpu golden` on both, goldens included", ours, peer, 3)
