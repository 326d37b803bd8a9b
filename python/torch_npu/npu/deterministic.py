"""Asking for repeatable results."""

from typing import Any

import torch

from torch_npu._errors import ErrorCode, coded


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
