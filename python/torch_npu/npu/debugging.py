"""Finding synchronisations and overflows, and asking for repeatable results."""

import math
import warnings
from typing import Any

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported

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


def set_deterministic_level(level: int) -> None:
    """Turns PyTorch's deterministic mode on for any level above 0."""
    if level not in range(4):
        raise ValueError(coded(f"level must be from 0 to 3, not {level!r}.", ErrorCode.BAD_VALUE))
    torch.use_deterministic_algorithms(level > 0)


class _SetDeterministic(torch.autograd.Function):
    """Sets the deterministic mode in the forward pass, and its opposite in the backward pass."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, on: bool) -> torch.Tensor:
        context.on = on
        torch.use_deterministic_algorithms(on)
        return tensor

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        torch.use_deterministic_algorithms(not context.on)
        return gradients[0], None


def enable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    return _SetDeterministic.apply(tensor, True)


def disable_deterministic_with_backward(tensor: torch.Tensor) -> Any:
    return _SetDeterministic.apply(tensor, False)
