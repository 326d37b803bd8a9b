"""softnpu: a software Ascend NPU, behind the vendor's Python API. It drives no real hardware."""

import importlib
import os
from typing import Any

from torch_npu import _extension  # noqa: F401

# isort: split
from torch_npu import _C, _operators, _registration, distributed, npu, utils, version
from torch_npu._checksum import matmul_checksum
from torch_npu.npu._format import Format, get_npu_format
from torch_npu.npu.allocator import erase_stream
from torch_npu.utils.hif8_tensor import _HiFloat8Tensor as HiFloat8Tensor
from torch_npu.version import __version__

__all__ = [
    "_C",
    "Format",
    "HiFloat8Tensor",
    "__version__",
    "distributed",
    "erase_stream",
    "get_npu_format",
    "matmul_checksum",
    "npu",
    "utils",
    "version",
]


_LAZY_MODULES = ("atb", "contrib", "dynamo", "jit", "op_plugin", "optim", "profiler")


def __getattr__(name: str) -> Any:
    """Finds operators and the slow submodules at their first use, which keeps the import quick."""
    if name in _LAZY_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    globals()[name] = _operators.find(name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES, *_operators.names()})


_registration.register()

if (_transfer := os.environ.get("TORCH_TRANSFER_TO_NPU", "0")) == "1":
    importlib.import_module("torch_npu.contrib.transfer_to_npu")
elif _transfer != "0":
    raise ValueError(f"TORCH_TRANSFER_TO_NPU must be 0 or 1, but is {_transfer!r}.")
