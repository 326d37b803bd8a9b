"""Stochastic gradient descent, with momentum."""

from typing import Any

import torch
from torch.optim.optimizer import required

from torch_npu._errors import ErrorCode, coded
from torch_npu.optim._common import (
    Group,
    State,
    require_not_negative,
    with_decay,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedSGD"]


class NpuFusedSGD(NpuFusedOptimizerBase):
    """The formula of `torch.optim.SGD`."""

    def __init__(
        self,
        params: Any,
        lr: Any = required,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        require_not_negative(
            lr=0 if lr is required else lr, momentum=momentum, weight_decay=weight_decay
        )
        if nesterov and (not momentum or dampening):
            message = "Nesterov momentum requires a momentum and zero dampening"
            raise ValueError(coded(message, ErrorCode.BAD_VALUE))
        super().__init__(
            params,
            {
                "lr": lr,
                "momentum": momentum,
                "dampening": dampening,
                "weight_decay": weight_decay,
                "nesterov": nesterov,
            },
        )

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        direction = with_decay(gradient, parameter, group)
        if momentum := group["momentum"]:
            if (velocity := state.get("momentum_buffer")) is None:
                velocity = state["momentum_buffer"] = direction.clone()
            else:
                velocity.mul_(momentum).add_(direction, alpha=1 - group["dampening"])
            direction = direction.add(velocity, alpha=momentum) if group["nesterov"] else velocity
        parameter.add_(direction, alpha=-group["lr"])
