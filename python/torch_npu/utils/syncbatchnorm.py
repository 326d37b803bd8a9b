"""Batch normalisation whose statistics cover the batches of all ranks."""

from typing import Any

import torch
import torch.distributed as dist

from torch_npu._errors import ErrorCode, coded

__all__ = ["SyncBatchNorm"]


def _by_channel(tensor: torch.Tensor) -> torch.Tensor:
    """The values in float32, with a row for each channel."""
    return tensor.transpose(0, 1).flatten(1).float()


def _arranged_like(rows: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    """Undoes `_by_channel`."""
    return rows.reshape(tensor.transpose(0, 1).shape).transpose(0, 1).to(tensor.dtype).contiguous()


def _over_ranks(sums: torch.Tensor, group: Any) -> torch.Tensor:
    total = sums.clone()
    dist.all_reduce(total, group=group)
    return total


class SyncBatchNorm(torch.autograd.Function):
    """The function behind `torch.nn.SyncBatchNorm` in training. Batches may differ in size."""

    @staticmethod
    def forward(
        context: Any,
        input_tensor: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        running_mean: torch.Tensor | None,
        running_var: torch.Tensor | None,
        eps: float,
        momentum: float,
        process_group: Any,
        world_size: int,
    ) -> torch.Tensor:
        rows = _by_channel(input_tensor)
        count = _over_ranks(rows.new_full((), rows.size(1)), process_group).item()
        if count == 1:
            message = "Expected more than 1 value per channel when training, got input size 1"
            raise ValueError(coded(message, ErrorCode.BAD_VALUE))
        mean = _over_ranks(rows.sum(1, keepdim=True), process_group) / count
        centred = rows - mean
        squares = _over_ranks(centred.square().sum(1, keepdim=True), process_group)
        for running, new in ((running_mean, mean), (running_var, squares / (count - 1))):
            if running is not None:
                running.lerp_(new.flatten().to(running.dtype), momentum)
        inverse_spread = (squares / count + eps).rsqrt()
        scale = inverse_spread if weight is None else inverse_spread * weight[:, None]
        context.save_for_backward(input_tensor, mean, inverse_spread, scale)
        context.count, context.group = count, process_group
        shift = 0 if bias is None else bias[:, None]
        return _arranged_like(centred * scale + shift, input_tensor)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, grad_output: torch.Tensor) -> Any:
        input_tensor, mean, inverse_spread, scale = context.saved_tensors
        slopes = _by_channel(grad_output)
        normalised = (_by_channel(input_tensor) - mean) * inverse_spread
        # These cover this rank alone: DistributedDataParallel reduces the parameters' gradients.
        grad_weight, grad_bias = sums = torch.stack([(slopes * normalised).sum(1), slopes.sum(1)])
        grad_input = None
        if context.needs_input_grad[0]:
            tilt, offset = _over_ranks(sums, context.group)[..., None] / context.count
            grad_input = _arranged_like((slopes - offset - normalised * tilt) * scale, input_tensor)
        gradients = (grad_input, grad_weight, grad_bias, *[None] * 6)
        needed = zip(gradients, context.needs_input_grad, strict=True)
        return tuple(gradient if is_needed else None for gradient, is_needed in needed)
