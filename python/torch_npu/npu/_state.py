"""Starts the device at its first use, and stops it at exit."""

import atexit
from collections.abc import Callable

from _softnpu_autoload.policy import wants_device
from torch_npu import _C, _threads
from torch_npu._errors import ErrorCode, coded

# Decided at import, because an accelerator cannot be unregistered from PyTorch.
CLAIMS_ACCELERATOR = wants_device()

_calls_at_start: list[Callable[[], object]] = []
# The C API or PyTorch can start the runtime too, so `_C.started()` does not imply this.
_init_has_run = False


def is_initialized() -> bool:
    return _C.started()


def init() -> None:
    """Reads the settings and starts the devices, if nothing has yet."""
    global _init_has_run
    if _init_has_run and _C.started():
        return
    if not CLAIMS_ACCELERATOR:
        message = (
            "No NPU is available: SOFTNPU_DEVICES was 0 when torch_npu was imported, or was unset "
            "beside a GPU. Set SOFTNPU_DEVICES=1 before importing torch."
        )
        raise RuntimeError(coded(message, ErrorCode.UNAVAILABLE))
    _C.apply_isa_setting()
    _C.start()
    _threads.share_cores(processes=1)
    _C.mark_initialized()
    _init_has_run = True
    while _calls_at_start:
        _calls_at_start.pop(0)()


def _lazy_call(call: Callable[[], object]) -> None:
    """Calls `call` now if the device has started, and otherwise when it starts."""
    if is_initialized():
        call()
    else:
        _calls_at_start.append(call)


def _is_in_bad_fork() -> bool:
    return _C.in_bad_fork()


@atexit.register
def _prepare_for_exit() -> None:
    """Makes sure that no thread of the device needs the GIL once the interpreter finalises."""
    try:
        if is_initialized():
            _C.drain_collectives()  # Other ranks wait for these, and they may follow Python tasks.
    finally:
        _C.prepare_for_exit()
