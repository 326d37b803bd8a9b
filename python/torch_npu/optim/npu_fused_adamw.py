"""Adam with decoupled weight decay."""

import warnings
from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    require_betas,
    require_not_negative,
)
from torch_npu.optim.npu_fused_adam import adam_update
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedAdamW"]


class NpuFusedAdamW(NpuFusedOptimizerBase):
    """The formula of `torch.optim.AdamW`."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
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
        parameter.mul_(1 - float(group["lr"]) * group["weight_decay"])
        adam_update(parameter, -gradient if group.get("maximize") else gradient, state, group)

    def _refuse(self, error: Exception) -> None:
        """Only warns, since programs written for softnpu give this optimiser any parameter."""
        reason = str(error).partition("\n")[0]
        warnings.warn(f"The chip would refuse this step. {reason}", stacklevel=1)
