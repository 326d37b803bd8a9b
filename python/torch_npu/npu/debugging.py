"""Finding synchronisations and overflows."""

import math
import warnings

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.npu.deterministic import (  # noqa: F401
    disable_deterministic_with_backward,
    enable_deterministic_with_backward,
    set_deterministic_level,
)

_SYNC_MODES = ("default", "warn", "error")


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """Chooses whether a call that synchronises with the device is silent, warns or raises."""
    if debug_mode not in (*_SYNC_MODES, 0, 1, 2):
        expected = "`default`, `warn`, `error`" if isinstance(debug_mode, str) else "0,1,2"
        raise RuntimeError(
            coded(
                f"invalid value of debug_mode, expected one of {expected}", ErrorCode.BAD_PARAMETER
            )
        )
    _C.set_sync_debug_mode(
        _SYNC_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode
    )


def get_sync_debug_mode() -> int:
    return _C.sync_debug_mode()


def is_support_inf_nan() -> bool:
    """Always true: softnpu overflows to infinity, even as a chip that would saturate."""
    return True


def npu_check_overflow(grad: torch.Tensor | float) -> bool:
    return not math.isfinite(grad.float().sum() if isinstance(grad, torch.Tensor) else grad)


def get_npu_overflow_flag() -> bool:
    raise not_supported(
        "Unsupported api: get_npu_overflow_flag needs a chip that saturates. Use "
        "npu_check_overflow."
    )


def clear_npu_overflow_flag() -> None:
    warnings.warn(
        "clear_npu_overflow_flag does nothing where overflow gives infinity.", stacklevel=2
    )
