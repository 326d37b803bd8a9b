"""The vendor's fused optimisers."""

from typing import Any

import torch

from torch_npu._errors import ErrorCode, coded

__all__ = ["NpuFusedAdamW"]


class NpuFusedAdamW(torch.optim.AdamW):
    """AdamW that launches one task per dtype at each step."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, fused=True)

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Refuses `set_to_none`, because on the chip the gradients are views of one buffer."""
        if set_to_none:
            message = "set_to_none is not supported in fused optimizers."
            raise ValueError(coded(message, ErrorCode.BAD_VALUE))
        super().zero_grad(set_to_none=False)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> torch.Tensor:
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        return torch.nn.utils.clip_grad_norm_(parameters, max_norm, norm_type)
