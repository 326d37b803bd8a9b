"""Adam."""

import math
from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    buffer,
    count_step,
    require_betas,
    require_not_negative,
    update_moments,
    with_decay,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedAdam"]


class NpuFusedAdam(NpuFusedOptimizerBase):
    """The formula of `torch.optim.Adam`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
    ) -> None:
        require_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        require_betas(betas)
        super().__init__(
            params,
            {
                "lr": lr,
                "betas": betas,
                "eps": eps,
                "weight_decay": weight_decay,
                "amsgrad": amsgrad,
            },
        )

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        adam_update(parameter, with_decay(gradient, parameter, group), state, group)


def adam_update(
    parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
) -> None:
    """A step without weight decay."""
    step, (beta1, beta2) = count_step(state), group["betas"]
    mean, square = update_moments(state, gradient, beta1, beta2)
    if group.get("amsgrad"):
        largest = buffer(state, "max_exp_avg_sq", parameter)
        square = torch.maximum(largest, square, out=largest)
    spread = square.sqrt().div_(math.sqrt(1 - beta2**step)).add_(group["eps"])
    parameter.addcdiv_(mean, spread, value=-float(group["lr"]) / (1 - beta1**step))
