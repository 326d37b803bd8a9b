"""The vendor's functions that need real hardware, its driver or its compiler. Most raise."""

import ctypes
import types
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from torch_npu._errors import not_supported
from torch_npu.npu._state import init

REFUSALS: dict[str, Callable[..., NoReturn]] = {}


def refusal(path: str, needs: str) -> Callable[..., NoReturn]:
    """Stands in for the function at this dotted path, and says what that one needs."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_supported(f"softnpu does not implement {path}: it needs {needs}.")

    refuse.__name__ = refuse.__qualname__ = path.rpartition(".")[2]
    REFUSALS[path] = refuse
    return refuse


restart_device = refusal("torch.npu.restart_device", "the chip's driver")
stop_device = refusal("torch.npu.stop_device", "the chip's driver")


def current_blas_handle() -> None:
    warnings.warn("An NPU has no BLAS handle.", stacklevel=2)


def ipc_collect() -> None:
    """Does nothing, because device memory is never shared with another process."""


def npurt() -> types.SimpleNamespace:
    """The counterpart of `torch.cuda.cudart()`. Its functions take pointers as integers."""
    init()
    library = ctypes.CDLL("libascendcl.so")
    return types.SimpleNamespace(
        npuStreamCreate=lambda address: library.aclrtCreateStream(ctypes.c_void_p(address)),
        npuStreamDestroy=lambda handle: library.aclrtDestroyStream(ctypes.c_void_p(handle)),
    )
