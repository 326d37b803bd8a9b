"""The operators that exist only as kernels: no aclnn symbol or torch_npu function reaches them."""

import torch

import torch_npu  # noqa: F401
from softnpu.arrays import Array, to_array, to_device

NAMES = ("add_v2", "tensor_redirect")


def run(name: str, *inputs: Array) -> Array:
    """Copies the inputs to the device, launches the kernel, and returns its result."""
    if name not in NAMES:
        raise ValueError(f"There is no kernel {name!r}: softnpu has {', '.join(NAMES)}.")
    return to_array(getattr(torch.ops.softnpu, name)(*map(to_device, inputs)))
