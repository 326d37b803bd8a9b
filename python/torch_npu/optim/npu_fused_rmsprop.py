"""RMSprop."""

from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    buffer,
    count_step,
    require_not_negative,
    with_decay,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedRMSprop"]


class NpuFusedRMSprop(NpuFusedOptimizerBase):
    """The formula of `torch.optim.RMSprop`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
    ) -> None:
        settings = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
        }
        require_not_negative(**settings)
        super().__init__(params, settings | {"centered": centered})

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        count_step(state)
        alpha = group["alpha"]
        gradient = with_decay(gradient, parameter, group)
        variance = buffer(state, "square_avg", parameter)
        variance.mul_(alpha).addcmul_(gradient, gradient, value=1 - alpha)
        if group["centered"]:
            mean = buffer(state, "grad_avg", parameter).mul_(alpha).add_(gradient, alpha=1 - alpha)
            variance = variance.addcmul(mean, mean, value=-1)
        spread = variance.sqrt().add_(group["eps"])
        if group["momentum"] > 0:
            velocity = buffer(state, "momentum_buffer", parameter).mul_(group["momentum"])
            parameter.add_(velocity.addcdiv_(gradient, spread), alpha=-group["lr"])
        else:
            parameter.addcdiv_(gradient, spread, value=-group["lr"])
