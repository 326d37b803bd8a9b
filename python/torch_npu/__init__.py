"""softnpu: a software Ascend NPU, behind the vendor's Python API. It drives no real hardware."""

from typing import Any

from torch_npu import _compatibility  # noqa: F401

# isort: split
from torch_npu import _C, _operators, _registration, npu, utils, version
from torch_npu._formats import Format, get_npu_format
from torch_npu.npu.allocator import erase_stream
from torch_npu.version import __version__

__all__ = [
    "_C",
    "Format",
    "__version__",
    "erase_stream",
    "get_npu_format",
    "npu",
    "utils",
    "version",
]


def __getattr__(name: str) -> Any:
    """Operators are looked up at their first use, which keeps the import quick."""
    globals()[name] = _operators.find(name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_operators.names()})


_registration.register()
