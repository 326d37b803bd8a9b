"""The Adam of the first BERT programs."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import required

from torch_npu.optim._common import (
    Group,
    State,
    clip_,
    count_step,
    require,
    require_not_negative,
    update_moments,
)
from torch_npu.optim.npu_fused_optim_base import DTYPES, NpuFusedOptimizerBase, gradients_of

__all__ = ["NpuFusedBertAdam"]

# The share of the learning rate after the warm-up. Both arguments are fractions of all steps.
SCHEDULES: dict[str, Callable[[float, float], float]] = {
    "warmup_constant": lambda done, warmup: 1,
    "warmup_cosine": lambda done, warmup: (1 + math.cos(math.pi * done)) / 2,
    "warmup_linear": lambda done, warmup: max((1 - done) / (1 - warmup), 0),
    "warmup_poly": lambda done, warmup: math.sqrt(max(1 - done, 0)),
}


class NpuFusedBertAdam(NpuFusedOptimizerBase):
    """AdamW without bias correction, which clips its gradients and schedules its own rate."""

    def __init__(
        self,
        params: Any,
        lr: Any = required,
        warmup: float = -1,
        t_total: int = -1,
        schedule: str = "warmup_linear",
        b1: float = 0.9,
        b2: float = 0.999,
        e: float = 1e-6,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
    ) -> None:
        require_not_negative(lr=0 if lr is required else lr, eps=e)
        require(warmup == -1 or 0 <= warmup < 1, "warmup", warmup)
        require(schedule in SCHEDULES, "schedule parameter", schedule)
        require(0 <= b1 < 1, "b1 parameter", b1)
        require(0 <= b2 < 1, "b2 parameter", b2)
        if schedule == "warmup_cosine" and t_total != -1:
            warnings.warn(
                "With warmup_cosine, the vendor's NpuFusedBertAdam raises a TypeError once the "
                "warm-up ends.",
                stacklevel=2,
            )
        super().__init__(
            params,
            {
                "lr": lr,
                "schedule": schedule,
                "warmup": warmup,
                "t_total": t_total,
                "b1": b1,
                "b2": b2,
                "e": e,
                "weight_decay": weight_decay,
                "max_grad_norm": max_grad_norm,
            },
        )

    def _group_step(self, group_index: int) -> None:
        """As upstream, clips a group's gradients of each dtype together, to the default limit."""
        gradients = gradients_of(self.param_groups[group_index]["params"])
        if (limit := self.defaults["max_grad_norm"]) > 0:
            for dtype in DTYPES:
                clip_([gradient for gradient in gradients if gradient.dtype == dtype], limit)
        super()._group_step(group_index)

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        rate = group["lr"] * _share_of_rate(count_step(state) - 1, group)
        mean, square = update_moments(state, gradient, group["b1"], group["b2"])
        direction = mean / (square.sqrt() + group["e"])
        if group["weight_decay"] > 0:
            direction += group["weight_decay"] * parameter
        parameter.sub_(rate * direction)


def _share_of_rate(steps_done: int, group: Group) -> float:
    if group["t_total"] == -1:
        return 1
    done: float = steps_done / group["t_total"]
    warmup: float = group["warmup"]
    return done / warmup if done < warmup else SCHEDULES[group["schedule"]](done, warmup)
