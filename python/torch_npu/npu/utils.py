"""The toolkit's version, and what else programs import from the vendor's module of this name."""

import re

import torch

from torch_npu import _C
from torch_npu.npu._hardware import current_blas_handle, ipc_collect, refusal
from torch_npu.npu.debugging import (
    clear_npu_overflow_flag,
    get_npu_overflow_flag,
    get_sync_debug_mode,
    is_support_inf_nan,
    npu_check_overflow,
    set_sync_debug_mode,
)
from torch_npu.npu.devices import (
    DeviceLike,
    current_device,
    device,
    device_index,
    device_of,
    get_soc_version,
    is_bf16_supported,
    set_device,
    synchronize,
)
from torch_npu.npu.npu_config import finalize_dump, init_dump, set_dump
from torch_npu.npu.streams import StreamContext, current_stream, default_stream, set_stream, stream
from torch_npu.version import cann

check_uce_in_memory = refusal("torch.npu.check_uce_in_memory", "the chip's driver")
set_op_timeout_ms = refusal("torch.npu.set_op_timeout_ms", "the chip's watchdog")
stress_detect = refusal("torch.npu.stress_detect", "a chip to test")
utilization = refusal("torch.npu.utilization", "the chip's counters")
obfuscation_initialize = refusal("torch.npu.obfuscation_initialize", "the chip's trusted core")
obfuscation_calculate = refusal("torch.npu.obfuscation_calculate", "the chip's trusted core")
obfuscation_finalize = refusal("torch.npu.obfuscation_finalize", "the chip's trusted core")


def get_cann_version(module: str = "CANN") -> str:
    """The toolkit release that softnpu follows. Every module of the toolkit has the same one."""
    return cann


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
