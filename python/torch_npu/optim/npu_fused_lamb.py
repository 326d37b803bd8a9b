"""LAMB (You et al., 2020)."""

import warnings
from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    count_step,
    require_betas,
    require_not_negative,
    total_norm,
    update_moments,
    with_decay,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase, gradients_of

__all__ = ["NpuFusedLamb"]

_LARGEST_WEIGHT_NORM = 10


class NpuFusedLamb(NpuFusedOptimizerBase):
    """Adam without bias correction, whose step for each parameter is scaled to that one's norm."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0,
        adam: bool = False,
        use_global_grad_norm: bool = False,
    ) -> None:
        require_not_negative(lr=lr, eps=eps)
        require_betas(betas)
        if use_global_grad_norm:
            warnings.warn(
                "With use_global_grad_norm, the vendor's NpuFusedLamb raises an AttributeError "
                "at its first step.",
                stacklevel=2,
            )
        self.adam = adam
        self.use_global_grad_norm = use_global_grad_norm
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )

    def __getstate__(self) -> dict[str, Any]:
        options = {"adam": self.adam, "use_global_grad_norm": self.use_global_grad_norm}
        return super().__getstate__() | options

    def _prepare_step(self) -> None:
        if self.use_global_grad_norm:
            self.global_grad_norm = total_norm(gradients_of(self._trained()))

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        count_step(state)
        if self.use_global_grad_norm:
            gradient = gradient / self.global_grad_norm.clamp(min=1).to(gradient)
        mean, square = update_moments(state, gradient, *group["betas"])
        direction = with_decay(mean / (square.sqrt() + group["eps"]), parameter, group)
        if not self.adam:
            weight_norm = parameter.square().sum().sqrt().clamp(max=_LARGEST_WEIGHT_NORM)
            step_norm = direction.square().sum().sqrt()
            direction *= torch.where(
                (weight_norm == 0) | (step_norm == 0), 1, weight_norm / step_norm
            )
        parameter.add_(direction, alpha=-group["lr"])
