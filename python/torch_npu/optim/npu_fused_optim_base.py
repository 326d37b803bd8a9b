"""What the fused optimisers have in common.

The vendor's move all parameters, and all gradients, into one buffer for each dtype, to launch fewer
kernels. Here each parameter is updated by itself, with the same operators in the same order, and
the buffers are made only for a program that asks for them.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch

from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.optim._common import Group, State, clip_
from torch_npu.utils.combine_tensors import is_combined_tensor_valid, npu_combine_tensors

__all__ = ["NpuFusedOptimizerBase"]

DTYPES = (torch.float32, torch.float16)


def gradients_of(parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


class NpuFusedOptimizerBase(torch.optim.Optimizer):
    """A subclass defines `_update` for one parameter, or `_group_step` for a whole group."""

    is_fused_optimizer = True

    # These are set on the class too, because a copy or a pickle of an optimiser drops them.
    _first_gradients: list[torch.Tensor] | None = None
    _has_warned_of_new_gradients = False
    _combined_params: list[torch.Tensor | None] | None = None
    _combined_grads: list[torch.Tensor | None] | None = None

    def __init__(self, params: Any, default: dict[str, Any]) -> None:
        super().__init__(params, default)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        self._check_parameters()
        self._prepare_step()
        for index in range(len(self.param_groups)):
            self._group_step(index)
        return loss

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Refuses `set_to_none`, because on the chip the gradients lie in one buffer."""
        if set_to_none:
            message = "set_to_none is not supported in fused optimizers."
            raise ValueError(coded(message, ErrorCode.BAD_VALUE))
        super().zero_grad(set_to_none=False)

    @torch.no_grad()
    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> torch.Tensor:
        self._check_parameters()
        return clip_(gradients_of(self._trained()), float(max_norm), float(norm_type))

    def get_combined_params(self) -> list[torch.Tensor | None]:
        """A flat tensor that shares the float32 parameters' memory, and one for float16."""
        self._combined_params = _combined(self._trained(), self._combined_params)
        return self._combined_params

    def get_combined_grads(self) -> list[torch.Tensor | None]:
        """Like `get_combined_params`, for the gradients."""
        self._combined_grads = _combined(gradients_of(self._trained()), self._combined_grads)
        return self._combined_grads

    def _prepare_step(self) -> None:
        """Computes what depends on the gradients of all groups."""

    def _group_step(self, group_index: int) -> None:
        group = self.param_groups[group_index]
        for parameter in group["params"]:
            if parameter.grad is not None:
                self._update(parameter, parameter.grad, self.state[parameter], group)

    def _update(
        self, parameter: torch.Tensor, gradient: torch.Tensor, state: State, group: Group
    ) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no update.")

    def _trained(self) -> list[torch.Tensor]:
        parameters = (parameter for group in self.param_groups for parameter in group["params"])
        return [parameter for parameter in parameters if parameter.grad is not None]

    def _check_parameters(self) -> None:
        parameters = self._trained()
        gradients = gradients_of(parameters)
        if any(gradient.is_sparse for gradient in gradients):
            raise not_supported(f"{type(self).__name__} does not support sparse gradients.")
        for parameter in parameters:
            if parameter.dtype not in DTYPES:
                rule = "Fused optimizer's parameters must be either float32 or float16"
                message = f"{rule}, but received {parameter.dtype}"
                self._refuse(TypeError(coded(message, ErrorCode.BAD_TYPE)))
            if parameter.device.type != "npu" or not parameter.is_contiguous():
                message = "Fused optimizer's parameters must be contiguous and on an NPU."
                self._refuse(RuntimeError(coded(message, ErrorCode.BAD_VALUE)))
        self._warn_of_new(gradients)

    def _refuse(self, error: Exception) -> None:
        raise error

    def _warn_of_new(self, gradients: list[torch.Tensor]) -> None:
        if self._has_warned_of_new_gradients:
            return
        self._first_gradients = self._first_gradients or gradients
        if [*map(id, gradients)] != [*map(id, self._first_gradients)]:
            self._has_warned_of_new_gradients, self._first_gradients = True, None
            warnings.warn(
                f"The gradients are not the tensors that {type(self).__name__} first saw. On the "
                "chip it would go on reading those, and train wrongly. Clear them with "
                "optimizer.zero_grad(), and give every parameter a gradient in the first step.",
                stacklevel=1,
            )


def _combined(
    tensors: list[torch.Tensor], earlier: list[torch.Tensor | None] | None
) -> list[torch.Tensor | None]:
    """One buffer for each dtype. An earlier one is kept while the tensors still lie in it."""
    buffers = []
    for dtype, kept in zip(DTYPES, earlier or [None, None], strict=True):
        members = [tensor for tensor in tensors if tensor.dtype == dtype]
        is_valid = is_combined_tensor_valid(kept, members)
        buffers.append(kept if is_valid else npu_combine_tensors(members))
    return buffers
