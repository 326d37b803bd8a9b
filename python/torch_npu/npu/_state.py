"""Starting the device, which happens at its first use."""

import atexit
import contextlib
import re
import time
from collections.abc import Callable
from pathlib import Path

from _softnpu_autoload.policy import wants_device
from torch_npu import _C
from torch_npu._errors import ErrorCode, coded

# Decided at import, since PyTorch cannot give its accelerator back.
CLAIMS_ACCELERATOR = wants_device()

_calls_at_start: list[Callable[[], object]] = []


def is_initialized() -> bool:
    return _C.started()


def init() -> None:
    """Reads the settings and starts the devices, if nothing has yet."""
    if _C.started() and not _calls_at_start:
        return
    if not CLAIMS_ACCELERATOR:
        message = (
            "No NPU is available: SOFTNPU_DEVICES was 0 when torch_npu was imported, or was unset "
            "beside a GPU. Set SOFTNPU_DEVICES=1 before importing torch."
        )
        raise RuntimeError(coded(message, ErrorCode.UNAVAILABLE))
    _C.apply_isa_setting()
    _C.start()
    while _calls_at_start:
        _calls_at_start.pop(0)()


def _lazy_call(call: Callable[[], object]) -> None:
    """Calls it once the device has started."""
    if is_initialized():
        call()
    else:
        _calls_at_start.append(call)


def _is_in_bad_fork() -> bool:
    return _C.in_bad_fork()


def _autograd_is_running() -> bool:
    for status in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(OSError):  # The thread may have ended.
            if re.search(rb"\(pt_autograd_\d+\) R", status.read_bytes()):
                return True
    return False


@atexit.register
def _let_autograd_finish() -> None:
    """A device's autograd thread frees tensors after `backward` has returned. If it still wants the
    interpreter's lock when the interpreter ends, the process aborts."""
    for _ in range(1000 if is_initialized() else 0):
        time.sleep(0.001)
        if not _autograd_is_running():
            return
