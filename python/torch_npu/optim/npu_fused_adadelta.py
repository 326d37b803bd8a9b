"""Adadelta."""

from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    buffer,
    count_step,
    require,
    require_not_negative,
    with_decay,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedAdadelta"]


class NpuFusedAdadelta(NpuFusedOptimizerBase):
    """The formula of `torch.optim.Adadelta`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
    ) -> None:
        require_not_negative(lr=lr, eps=eps, weight_decay=weight_decay)
        require(0 <= rho <= 1, "rho value", rho)
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        count_step(state)
        rho, eps = group["rho"], group["eps"]
        gradient = with_decay(gradient, parameter, group)
        gradient_square = buffer(state, "square_avg", parameter)
        change_square = buffer(state, "acc_delta", parameter)
        gradient_square.mul_(rho).addcmul_(gradient, gradient, value=1 - rho)
        change = (change_square + eps).sqrt() / (gradient_square + eps).sqrt() * gradient
        change_square.mul_(rho).addcmul_(change, change, value=1 - rho)
        parameter.add_(change, alpha=-group["lr"])
