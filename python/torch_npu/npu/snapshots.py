"""The allocator's segments and history, in the form that pytorch.org/memory_viz opens."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.npu import devices
from torch_npu.npu._state import init, is_initialized


def _check_choice(name: str, value: object, *choices: str | None) -> None:
    if value not in choices:
        message = f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}."
        raise ValueError(coded(message, ErrorCode.BAD_VALUE))


def _record_memory_history(
    enabled: str | None = "all",
    context: str | None = "all",
    stacks: str = "all",
    max_entries: int = sys.maxsize,
    device: devices.DeviceLike = None,
) -> None:
    """Starts recording, on every device as upstream does, or with `enabled=None` stops.

    `enabled="state"` keeps the stacks of live blocks, and "all" a trace of every event too.
    `context` says what gets a stack: live blocks ("state"), the trace's allocations too ("alloc"),
    or its frees as well ("all"). `stacks="python"` leaves out the C++ frames, and is much faster.
    """
    _check_choice("enabled", enabled, None, "state", "all")
    _check_choice("context", context, None, "state", "alloc", "all")
    _check_choice("stacks", stacks, "python", "all")
    devices.existing_index(device)
    init()
    _C.record_memory_history(
        enabled=enabled is not None,
        trace=enabled == "all",
        block_frames=enabled is not None and context is not None,
        alloc_frames=context in ("alloc", "all"),
        free_frames=enabled == "all" and context == "all",
        cpp_frames=stacks == "all",
        max_entries=max(max_entries, 1),
    )


def _of_each_device(with_trace: bool) -> list[tuple[list[dict[str, Any]], list[dict[str, Any]]]]:
    count = devices.device_count() if is_initialized() else 0
    return [_C.memory_snapshot(index, with_trace) for index in range(count)]


def memory_snapshot(mempool_id: tuple[int, int] | None = None) -> list[dict[str, Any]]:
    """Lists the segments of every device, or of one pool, each with its blocks."""
    return [
        segment
        for segments, _ in _of_each_device(with_trace=False)
        for segment in segments
        if mempool_id is None or tuple(mempool_id) in ((0, 0), segment["segment_pool_id"])
    ]


def _snapshot(
    device: devices.DeviceLike = None, augment_with_fx_traces: bool = False
) -> dict[str, Any]:
    """The segments and the recorded trace of every device, whichever one is named."""
    if augment_with_fx_traces:
        raise not_supported("softnpu does not implement the argument augment_with_fx_traces.")
    devices.existing_index(device)
    parts = _of_each_device(with_trace=True)
    return {
        "segments": [segment for segments, _ in parts for segment in segments],
        "device_traces": [trace for _, trace in parts],
    }


def _dump_snapshot(
    filename: str | os.PathLike[str] = "dump_snapshot.pickle", augment_with_fx_traces: bool = False
) -> None:
    snapshot = _snapshot(augment_with_fx_traces=augment_with_fx_traces)
    Path(filename).write_bytes(pickle.dumps(snapshot))
