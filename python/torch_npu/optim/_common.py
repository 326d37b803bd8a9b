"""The checks and the pieces of arithmetic that several optimisers share."""

from collections.abc import Iterable
from typing import Any

import torch

from torch_npu._errors import ErrorCode, coded

Group = dict[str, Any]
State = dict[str, Any]

_NAMES_IN_MESSAGES = {"lr": "learning rate", "eps": "epsilon value"}


def require(is_valid: bool, what: str, value: object) -> None:
    if not is_valid:
        raise ValueError(coded(f"Invalid {what}: {value}", ErrorCode.BAD_VALUE))


def require_not_negative(**settings: float) -> None:
    for name, value in settings.items():
        require(value >= 0, _NAMES_IN_MESSAGES.get(name, f"{name} value"), value)


def require_betas(betas: tuple[float, float]) -> None:
    for index, beta in enumerate(betas):
        require(0 <= beta < 1, f"beta parameter at index {index}", beta)


def buffer(state: State, name: str, parameter: torch.Tensor, start: float = 0) -> torch.Tensor:
    """`state[name]`, which is first made like the parameter and filled with `start`."""
    if name not in state:
        state[name] = torch.full_like(parameter, start)
    kept: torch.Tensor = state[name]
    return kept


def count_step(state: State) -> int:
    """Returns the number of this step, from 1. A checkpoint may hold the count as a tensor."""
    state["step"] = step = int(state.get("step", 0)) + 1
    return step


def with_decay(gradient: torch.Tensor, parameter: torch.Tensor, group: Group) -> torch.Tensor:
    """The gradient plus that of the L2 penalty."""
    decay = group["weight_decay"]
    return gradient.add(parameter, alpha=decay) if decay else gradient


def update_moments(
    state: State, gradient: torch.Tensor, beta1: float, beta2: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Updates and returns Adam's running means of the gradient and of its square."""
    mean, square = buffer(state, "exp_avg", gradient), buffer(state, "exp_avg_sq", gradient)
    mean.mul_(beta1).add_(gradient, alpha=1 - beta1)
    square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    return mean, square


def total_norm(gradients: Iterable[torch.Tensor], norm_type: float = 2) -> torch.Tensor:
    """The float32 norm of all the gradients' elements together."""
    norms = [torch.linalg.vector_norm(gradient.float(), norm_type) for gradient in gradients]
    if not norms:
        return torch.tensor(0.0)
    total: torch.Tensor = torch.linalg.vector_norm(
        torch.stack([norm.to(norms[0].device) for norm in norms]), norm_type
    )
    return total


def clip_(gradients: list[torch.Tensor], max_norm: float, norm_type: float = 2) -> torch.Tensor:
    """Scales the gradients down to `max_norm`, and returns the norm that they had."""
    norm = total_norm(gradients, norm_type)
    factor = max_norm / (norm + 1e-6)
    # Unlike PyTorch's clipping, a norm that is NaN leaves the gradients as they are.
    factor = torch.where(factor < 1, factor, 1)
    for gradient in gradients:
        gradient.mul_(factor.to(gradient.device))
    return norm
