"""Binds a thread to CPU cores. As upstream, only if CPU_AFFINITY_CONF chooses mode 1 or 2."""

import os
import re
from collections.abc import Iterable
from typing import Any

from torch_npu._errors import ErrorCode, coded

# Upstream shares the cores out among devices and its own threads. Here each may use all of them.
_CORES_OF_PROCESS = os.sched_getaffinity(0)


def _bind(cores: Iterable[int]) -> None:
    if re.search(r"(^|,)\s*(mode:)?[12]\s*(,|$)", os.environ.get("CPU_AFFINITY_CONF", "")):
        os.sched_setaffinity(0, cores)


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(isinstance(x, int) for x in value)


def _set_thread_affinity(core_range: list[int] | list[list[int]] | None = None) -> None:
    """Binds the calling thread, and those that it starts, to `[first, last]` or several of those.

    Cores that this process may not use are passed over.
    """
    if core_range is None:
        _reset_thread_affinity()
        return
    ranges: Any = [core_range] if _is_pair(core_range) else core_range
    if not isinstance(ranges, list) or not ranges or not all(map(_is_pair, ranges)):
        raise ValueError(coded(f"Invalid core range: {core_range}", ErrorCode.BAD_PARAMETER))
    cores: set[int] = set()
    for first, last in ranges:
        if not 0 <= first <= last:
            message = f"Invalid core range values: [{first}, {last}]"
            raise ValueError(coded(message, ErrorCode.BAD_VALUE))
        cores.update(core for core in _CORES_OF_PROCESS if first <= core <= last)
    if cores:
        _bind(cores)


def _reset_thread_affinity() -> None:
    _bind(_CORES_OF_PROCESS)
