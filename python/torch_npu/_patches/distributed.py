"""The parts of `torch.distributed` that assume CUDA or NCCL."""

import functools
import importlib
from typing import Any

import torch
import torch.distributed as dist

from torch_npu._import_hooks import after_import


def install() -> None:
    after_import("torch.distributed.fsdp.sharded_grad_scaler", _scale_on_the_device)
    after_import("torch.distributed.nn.functional", _differentiate_gathers)
    after_import("torch.distributed.tensor", _add_sharding_rules)


def _add_sharding_rules(module: Any) -> None:
    importlib.import_module("torch_npu.distributed.tensor")


def _scale_on_the_device(module: Any) -> None:
    """The scaler's default device is CUDA, for lack of which it would switch itself off."""
    scaler = module.ShardedGradScaler
    construct = scaler.__init__

    @functools.wraps(construct)
    def construct_for_npu(self: Any, device: str = "npu", *args: Any, **kwargs: Any) -> None:
        construct(self, device, *args, **kwargs)

    scaler.__init__ = construct_for_npu


def _differentiate_gathers(module: Any) -> None:
    backward = module._AllGatherBase.backward

    def backward_over_hccl(context: Any, gradient: torch.Tensor) -> Any:
        if gradient.device.type != "npu":
            return backward(context, gradient)
        rows = len(gradient) // dist.get_world_size(context.group)
        own = gradient.new_empty(rows, *gradient.shape[1:])
        dist.reduce_scatter_tensor(own, gradient.contiguous(), group=context.group)
        return None, own, None

    module._AllGatherBase.backward = staticmethod(backward_over_hccl)
