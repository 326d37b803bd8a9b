"""Helpers that libraries import from this module by name."""

import re

import torch

from torch_npu import _C
from torch_npu.npu.debugging import (
    clear_npu_overflow_flag,
    get_npu_overflow_flag,
    is_support_inf_nan,
    npu_check_overflow,
)
from torch_npu.npu.devices import DeviceLike, device_index, get_soc_version, set_device
from torch_npu.npu.streams import StreamContext
from torch_npu.utils import get_cann_version

__all__ = [
    "StreamContext",
    "clear_npu_overflow_flag",
    "get_cann_version",
    "get_npu_overflow_flag",
    "get_soc_version",
    "is_support_inf_nan",
    "npu_check_overflow",
    "set_device",
]


def _get_device_index(device: DeviceLike, optional: bool = False, allow_cpu: bool = False) -> int:
    if not isinstance(device, int | None) and not (
        allow_cpu and torch.device(device).type == "cpu"
    ):
        device_index(device)  # Refuses another kind of device.
    named = torch.device(device) if isinstance(device, str) else device
    return torch._utils._get_device_index(named, optional, allow_cpu)


def _release(version: str) -> tuple[int, int, int]:
    """A sort key for a toolkit version. A release candidate (8.1.RC1) sorts before 8.1.0."""
    match = re.match(r"(\d+)\.(\d+)(?:\.(RC|T)?(\d+))?", version, re.IGNORECASE)
    if match is None:
        raise ValueError(
            f"Expected a toolkit version such as 8.5.0 or 8.1.RC1, but got {version!r}"
        )
    return int(match[1]), int(match[2]), int(match[4] or 0) - (1000 if match[3] else 0)


def _is_gte_cann_version(version: str, module: str = "CANN") -> bool:
    return _release(get_cann_version(module)) >= _release(version)


def short_soc_name() -> str:
    """The chip's family, as upstream's tests and specs spell it: "Ascend910B", "Ascend910_93"."""
    return _C.chip().short_name
