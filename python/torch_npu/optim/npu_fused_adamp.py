"""AdamP (Heo et al., 2021)."""

import math
from typing import Any

import torch

from torch_npu.optim._common import (
    Group,
    State,
    count_step,
    update_moments,
)
from torch_npu.optim.npu_fused_optim_base import NpuFusedOptimizerBase

__all__ = ["NpuFusedAdamP"]


class NpuFusedAdamP(NpuFusedOptimizerBase):
    """AdamW that does not let a step lengthen a weight whose length the loss does not depend on."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        delta: float = 0.1,
        wd_ratio: float = 0.1,
        nesterov: bool = False,
    ) -> None:
        super().__init__(
            params,
            {
                "lr": lr,
                "betas": betas,
                "eps": eps,
                "weight_decay": weight_decay,
                "delta": delta,
                "wd_ratio": wd_ratio,
                "nesterov": nesterov,
            },
        )

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        step, (beta1, beta2) = count_step(state), group["betas"]
        mean, square = update_moments(state, gradient, beta1, beta2)
        if group["nesterov"]:
            mean = beta1 * mean + (1 - beta1) * gradient
        direction = mean / square.sqrt().div_(math.sqrt(1 - beta2**step)).add_(group["eps"])
        decay = group["weight_decay"]
        if rows := _scale_invariant_rows(parameter, gradient, group):
            weights, flat = parameter.view(rows, -1), direction.view(rows, -1)
            unit = weights / _lengths(weights, group["eps"])
            flat.sub_(unit * (unit * flat).sum(dim=1, keepdim=True))
            decay *= group["wd_ratio"]
        if decay > 0:
            parameter.mul_(1 - group["lr"] * decay)
        parameter.add_(direction, alpha=-group["lr"] / (1 - beta1**step))


def _lengths(rows: torch.Tensor, eps: float) -> torch.Tensor:
    lengths: torch.Tensor = torch.linalg.vector_norm(rows, dim=1, keepdim=True)
    return lengths + eps


def _scale_invariant_rows(parameter: torch.Tensor, gradient: torch.Tensor, group: Group) -> int:
    """Into how many rows the parameter splits so that each is nearly orthogonal to its gradient.

    The answer is one for each channel, one for the whole layer, or 0 if neither holds.
    """
    if parameter.dim() < 2 or parameter.numel() == 0:
        return 0
    for rows in (len(parameter), 1):
        weights, slopes = parameter.view(rows, -1), gradient.reshape(rows, -1)
        products = (weights * slopes).sum(dim=1, keepdim=True).abs()
        cosines = products / _lengths(slopes, group["eps"]) / _lengths(weights, group["eps"])
        if cosines.max() < group["delta"] / math.sqrt(weights.size(1)):
            return rows
    return 0
