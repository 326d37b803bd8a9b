"""The caching allocator's statistics and controls.

Nothing here calls `torch.accelerator`, since vllm-ascend points its functions at these.
"""

from collections import OrderedDict
from typing import Any

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu._hardware import refusal
from torch_npu.npu._state import init, is_initialized
from torch_npu.npu.allocator import (  # noqa: F401
    MemPool,
    NPUPluggableAllocator,
    caching_allocator_alloc,
    caching_allocator_delete,
    use_mem_pool,
)
from torch_npu.npu.devices import DeviceLike, device_count, device_index, existing_index
from torch_npu.npu.snapshots import (  # noqa: F401
    _dump_snapshot,
    _record_memory_history,
    _snapshot,
    memory_snapshot,
)


def empty_cache() -> None:
    if is_initialized():
        torch._C._accelerator_emptyCache()


def host_empty_cache() -> None:
    if is_initialized():
        _C.empty_host_cache()


def host_memory_stats_as_nested_dict() -> dict[str, Any]:
    return _C.host_memory_stats() if is_initialized() else {}


def _flattened(nested: dict[str, Any], prefix: str = "") -> OrderedDict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = prefix + name
        flat |= _flattened(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return OrderedDict(sorted(flat.items()))


def host_memory_stats() -> OrderedDict[str, Any]:
    """The pinned allocator's counters, with keys such as "allocated_bytes.peak"."""
    return _flattened(host_memory_stats_as_nested_dict())


def reset_peak_host_memory_stats() -> None:
    init()
    _C.reset_peak_host_memory_stats()


def reset_accumulated_host_memory_stats() -> None:
    init()
    _C.reset_accumulated_host_memory_stats()


def memory_stats_as_nested_dict(device: DeviceLike = None) -> dict[str, Any]:
    return torch._C._accelerator_getDeviceStats(device_index(device)) if is_initialized() else {}


def memory_stats(device: DeviceLike = None) -> OrderedDict[str, Any]:
    """Counters with keys such as "allocated_bytes.all.peak". Empty before the device starts."""
    return _flattened(memory_stats_as_nested_dict(device))


def memory_allocated(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("allocated_bytes.all.current", 0))


def max_memory_allocated(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("allocated_bytes.all.peak", 0))


def memory_reserved(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("reserved_bytes.all.current", 0))


def max_memory_reserved(device: DeviceLike = None) -> int:
    return int(memory_stats(device).get("reserved_bytes.all.peak", 0))


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    init()
    torch._C._accelerator_resetPeakStats(device_index(device))


def reset_accumulated_memory_stats(device: DeviceLike = None) -> None:
    init()
    torch._C._accelerator_resetAccumulatedStats(device_index(device))


# Deprecated aliases, as in torch.cuda.
memory_cached = memory_reserved
max_memory_cached = max_memory_reserved
reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The device's free and total memory, in bytes."""
    index = existing_index(device)
    init()
    return _C.free_memory(index), _C.device_memory()


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    if not isinstance(fraction, float):
        message = "Invalid type for fraction argument, must be `float`"
        raise TypeError(coded(message, ErrorCode.BAD_TYPE))
    if not 0 <= fraction <= 1:
        message = f"Invalid fraction value: {fraction}. Allowed range: 0~1"
        raise ValueError(coded(message, ErrorCode.BAD_VALUE))
    init()
    _C.set_memory_limit(device_index(device), int(fraction * _C.device_memory()))


def get_per_process_memory_fraction(device: DeviceLike = None) -> float:
    init()
    return _C.memory_limit(device_index(device)) / _C.device_memory()


def _set_allocator_settings(settings: str) -> None:
    """Switches expandable segments on or off, which is all that upstream lets a program change."""
    key, _, value = settings.replace(" ", "").partition(":")
    if key != "expandable_segments" or value not in ("True", "False"):
        message = f"_set_allocator_settings takes expandable_segments:True or False: {settings!r}"
        raise ValueError(coded(message, ErrorCode.BAD_VALUE))
    init()
    for index in range(device_count()):
        _C.set_expandable_segments(index, value == "True")


def get_allocator_backend() -> str:
    return "native"


_SUMMARY_ROWS = {
    "allocated_bytes": "Allocated memory (B)",
    "active_bytes": "Active memory (B)",
    "requested_bytes": "Requested memory (B)",
    "reserved_bytes": "NPU reserved memory (B)",
    "inactive_split_bytes": "Non-releasable memory (B)",
    "allocation": "Allocations",
    "active": "Active allocs",
    "segment": "NPU reserved segments",
    "inactive_split": "Non-releasable allocs",
}


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """The statistics as a table; `abbreviated` leaves out the rows for each pool."""
    init()
    stats = memory_stats_as_nested_dict(device)

    def row(label: str, cells: list[Any]) -> str:
        return f"{label:<26}" + "".join(f"{cell:>16}" for cell in cells)

    lines = [
        f"PyTorch NPU memory summary, device ID {device_index(device)}",
        f"NPU OOMs: {stats['num_ooms']}, retries: {stats['num_alloc_retries']}",
        row("Metric", ["Cur Usage", "Peak Usage", "Tot Alloc", "Tot Freed"]),
    ]
    for key, title in _SUMMARY_ROWS.items():
        labels = {"all": title}
        if not abbreviated:
            labels |= {"large_pool": "  from large pool", "small_pool": "  from small pool"}
        for pool, label in labels.items():
            counter = stats[key][pool]
            lines.append(
                row(label, [counter[name] for name in ("current", "peak", "allocated", "freed")])
            )
    return "\n".join(lines) + "\n"


change_current_allocator = refusal(
    "torch.npu.change_current_allocator",
    "an allocator that can be replaced. Give yours to a MemPool",
)
empty_virt_addr_cache = refusal(
    "torch.npu.empty_virt_addr_cache", "physical pages apart from their addresses. Use empty_cache"
)
