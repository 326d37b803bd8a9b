"""RMSprop as TensorFlow defines it."""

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

__all__ = ["NpuFusedRMSpropTF"]


class NpuFusedRMSpropTF(NpuFusedOptimizerBase):
    """Unlike PyTorch's, the mean square starts at 1, and `eps` is added under the root."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-2,
        alpha: float = 0.9,
        eps: float = 1e-10,
        weight_decay: float = 0,
        momentum: float = 0.0,
        centered: bool = False,
        decoupled_decay: bool = False,
        lr_in_momentum: bool = True,
    ) -> None:
        settings = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
        }
        require_not_negative(**settings)
        switches = {
            "centered": centered,
            "decoupled_decay": decoupled_decay,
            "lr_in_momentum": lr_in_momentum,
        }
        super().__init__(params, settings | switches)

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        count_step(state)
        rate, share_of_new = group["lr"], 1 - group["alpha"]
        if group.get("decoupled_decay"):
            parameter.add_(parameter, alpha=-group["weight_decay"])
        else:
            gradient = with_decay(gradient, parameter, group)
        variance = buffer(state, "square_avg", parameter, start=1)
        variance.add_(gradient.square() - variance, alpha=share_of_new)
        if group["centered"]:
            mean = buffer(state, "grad_avg", parameter)
            mean.add_(gradient - mean, alpha=share_of_new)
            variance = variance.addcmul(mean, mean, value=-1)
        spread = (variance + group["eps"]).sqrt_()
        if group["momentum"] > 0:
            inner, outer = (rate, 1) if group.get("lr_in_momentum") else (1, rate)
            velocity = buffer(state, "momentum_buffer", parameter).mul_(group["momentum"])
            parameter.add_(velocity.addcdiv_(gradient, spread, value=inner), alpha=-outer)
        else:
            parameter.addcdiv_(gradient, spread, value=-rate)
