"""Converts between NumPy arrays and tensors, bit for bit, including bfloat16."""

from typing import Any

import ml_dtypes
import numpy as np
import torch

Array = np.ndarray[Any, Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u"))
FLOATS = ("float16", "bfloat16", "float32")
DTYPES = (*FLOATS, "float64", "complex64", "complex128", "bool", *INTEGERS)

_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}


def dtype_name(spelling: object) -> str:
    name = str(spelling).strip().lower()
    if (name := _ALIASES.get(name, name)) not in DTYPES:
        raise ValueError(f"{spelling!r} is not one of the dtypes {', '.join(DTYPES)}")
    return name


def is_inexact(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or dtype == BFLOAT16


def to_tensor(array: Array) -> torch.Tensor:
    """Returns a CPU tensor, which shares the array's memory where PyTorch allows it."""
    array = np.asarray(array)
    steps = (step for step, size in zip(array.strides, array.shape, strict=True) if size > 0)
    if not (array.flags.writeable and array.dtype.isnative) or any(
        step <= 0 or step % array.itemsize for step in steps
    ):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_device(array: Array) -> torch.Tensor:
    """Copies the array to the device, keeping its strides even if it is not dense."""
    host = to_tensor(array)
    tensor = torch.empty_strided(host.shape, host.stride(), dtype=host.dtype, device="npu")
    return tensor.copy_(host)


def to_array(value: Any) -> Array:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    host = value.detach().cpu()
    return (
        host.view(torch.int16).numpy().view(BFLOAT16)
        if host.dtype == torch.bfloat16
        else host.numpy()
    )
