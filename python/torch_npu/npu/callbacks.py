"""Host callbacks: Python functions that run in a stream's order."""

import traceback
from collections.abc import Callable
from typing import Any

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu._state import init

_subscribed: set[tuple[int, int]] = set()


def _key(stream: torch.Stream) -> tuple[int, int]:
    return stream.device_index, stream.stream_id


def _subscribe_report(stream: torch.Stream) -> None:
    """Allows callbacks on this stream. One thread runs the callbacks of all streams."""
    _subscribed.add(_key(stream))


def _unsubscribe_report(stream: torch.Stream) -> None:
    """Waits for the stream's queued callbacks, and allows no more."""
    stream.synchronize()
    _subscribed.discard(_key(stream))


def _launch_host_func(stream: torch.Stream, fn: Callable[[Any], object], data: Any) -> None:
    """Queues `fn(data)`. The stream waits while it runs, and it may launch on other streams."""
    if not callable(fn):
        raise TypeError(f"Expected a callable, but got {fn!r}")
    if _key(stream) not in _subscribed:
        message = "No thread serves this stream's callbacks: call _subscribe_report(stream) first."
        raise RuntimeError(coded(message, ErrorCode.BAD_VALUE))

    def call() -> None:
        try:
            fn(data)
        except Exception:
            traceback.print_exc()

    init()
    _C.launch_callback(stream, call)
