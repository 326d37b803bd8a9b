"""Moving a module to the device packs the weights that the chip's kernels want packed."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from torch_npu import npu
from torch_npu.npu._format import Format


def install() -> None:
    module_type: Any = nn.Module
    move, move_to_npu = module_type.to, module_type.npu

    @functools.wraps(move)
    def to(self: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
        moved: nn.Module = move(self, *args, **kwargs)
        if not torch.compiler.is_compiling():
            cast_weight(moved, torch._C._nn._parse_to(*args, **kwargs)[0])
        return moved

    @functools.wraps(move_to_npu)
    def to_npu(self: nn.Module, device: Any = None) -> nn.Module:
        moved: nn.Module = move_to_npu(self, device)
        cast_weight(moved, "npu")
        return moved

    module_type.to, module_type.npu, module_type.cast_weight = to, to_npu, cast_weight


def _packed_weights(layer: nn.Module) -> Iterator[tuple[str, Format]]:
    """Source: Ascend/pytorch, torch_npu/utils/_module.py."""
    if not npu.get_mm_bmm_format_nd():
        if isinstance(layer, nn.Linear):
            yield "weight", Format.FRACTAL_NZ
        if isinstance(layer, nn.MultiheadAttention):
            yield from ((f"{part}_proj_weight", Format.FRACTAL_NZ) for part in "qkv")
    if npu.is_jit_compile_false():
        return
    if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
        for name in ("weight", "bias", "running_mean", "running_var"):
            yield name, Format.NC1HWC0
    if isinstance(layer, nn.Conv2d) and layer.groups == 1:
        yield "weight", Format.FRACTAL_Z
    if isinstance(layer, nn.Conv3d):
        yield "weight", Format.FRACTAL_Z_3D


def cast_weight(self: nn.Module, device: torch.device | str | None) -> None:
    """Puts the layers' weights on `device`, in the private formats that the settings ask for."""
    if device is None or torch.device(device).type != "npu":
        return
    for layer in self.modules():
        for name, wanted in _packed_weights(layer):
            weight = layer._parameters.get(name, layer._buffers.get(name))
            # Lazy, sharded and fake weights are subclasses, and have no memory of their own.
            if weight is not None and type(weight) in (nn.Parameter, torch.Tensor):
                on_device = weight.data if weight.device.type == "npu" else weight.data.to(device)
                weight.data = torch.ops.npu.npu_format_cast(on_device, int(wanted))
