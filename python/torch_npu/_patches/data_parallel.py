"""What `nn.DataParallel` needs, and PyTorch has for CUDA alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_npu import npu


def _broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(f"npu:{device}") for device in devices]


def _broadcast_coalesced(
    tensors: Sequence[Tensor], devices: Sequence[int], buffer_size: int
) -> list[list[Tensor]]:
    """`buffer_size` only tunes how CUDA batches the copies."""
    return [[tensor.to(f"npu:{device}") for tensor in tensors] for device in devices]


def _scatter(
    tensor: Tensor,
    devices: Sequence[int],
    chunk_sizes: Sequence[int] | None,
    dim: int,
    streams: Sequence[torch.Stream | None] | None,
) -> list[Tensor]:
    if chunk_sizes is not None and len(chunk_sizes) != len(devices):
        raise RuntimeError(f"chunk_sizes has {len(chunk_sizes)} sizes for {len(devices)} devices.")
    chunks = (
        tensor.split(list(chunk_sizes), dim) if chunk_sizes else tensor.chunk(len(devices), dim)
    )
    copies = []
    # A short tensor has fewer chunks than there are devices.
    for chunk, device, stream in zip(
        chunks, devices, streams or [None] * len(devices), strict=False
    ):
        with npu.stream(stream):
            copies.append(chunk.to(f"npu:{device}"))
    return copies


def _gather(tensors: Sequence[Tensor], dim: int, destination: int) -> Tensor:
    device = "cpu" if destination == -1 else f"npu:{destination}"
    return torch.cat([tensor.to(device) for tensor in tensors], dim)


def _unless_cuda(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def choose(tensors: Any, *args: Any) -> Any:
        is_cuda = any(tensor.device.type == "cuda" for tensor in tree_leaves(tensors))
        return (theirs if is_cuda else ours)(tensors, *args)

    return choose


def _run_replicas_on_the_device() -> None:
    """Before 2.10, PyTorch runs each replica on a CUDA stream."""
    theirs = torch.nn.DataParallel.parallel_apply

    def parallel_apply(self: Any, replicas: Any, inputs: Any, kwargs: Any) -> list[Any]:
        if self.src_device_obj.type != "npu":
            return theirs(self, replicas, inputs, kwargs)
        # Launches do not wait for the device, so the replicas need no threads to overlap.
        outputs = []
        for replica, arguments, keywords, device in zip(
            replicas, inputs, kwargs, self.device_ids, strict=False
        ):
            with npu.device(device):
                outputs.append(replica(*arguments, **keywords))
        return outputs

    torch.nn.DataParallel.parallel_apply = parallel_apply  # type: ignore[method-assign]


def install() -> None:
    if torch.__version__ < "2.10":
        _run_replicas_on_the_device()
    for ours in (_broadcast, _broadcast_coalesced, _scatter, _gather):
        theirs = getattr(torch._C, ours.__name__, None)
        setattr(torch._C, ours.__name__, _unless_cuda(ours, theirs) if theirs else ours)
