"""Streams and events."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.npu import devices
from torch_npu.npu._state import init
from torch_npu.npu.devices import DeviceLike, device_index

_NPU_TYPE = int(torch._C._autograd.DeviceType.PrivateUse1.value)
_external_handles: dict[tuple[int, int], int] = {}


class Stream(torch.Stream):
    """A queue of device work. Streams come from a pool of 32, so the 33rd equals the first."""

    def __new__(
        cls,
        device: DeviceLike = None,
        priority: int = 0,
        is_sync_launch: bool = False,
        **identity: int,
    ) -> Stream:
        """`is_sync_launch` bypasses the vendor's host-side task queue, which softnpu never has."""
        init()
        if not identity:
            index = device_index(device)
            chosen = torch.device("npu", index if index >= 0 else devices.current_device())
            return super().__new__(cls, device=chosen, priority=priority)
        if identity.get("device_type") != _NPU_TYPE:
            raise RuntimeError(coded(f"{identity} is not an NPU stream.", ErrorCode.BAD_VALUE))
        stream = super().__new__(cls, **identity)
        _C.check_stream(stream)
        return stream

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def record_event(self, event: torch.Event | None = None) -> torch.Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: torch.Event | ExternalEvent) -> None:
        event.wait(self)

    def wait_stream(self, stream: torch.Stream) -> None:
        self.wait_event(stream.record_event())

    def set_data_preprocess_stream(self, is_data_preprocess_stream: bool = False) -> None:
        """On the chip, keeps this stream's operators off the AI cores. Here all use the CPU."""
        if not isinstance(is_data_preprocess_stream, bool):
            raise TypeError(f"Expected a bool, but got {type(is_data_preprocess_stream).__name__}.")

    @property
    def npu_stream(self) -> int:
        """The `aclrtStream` handle, for the C API."""
        handle = _external_handles.get((self.device_index, self.stream_id))
        return handle or _C.handle_of_stream(self)

    @property
    def priority(self) -> NoReturn:
        raise not_supported("NPU does not support Stream.priority.")

    @staticmethod
    def priority_range() -> NoReturn:
        raise not_supported("NPU does not support Stream.priority_range().")

    def __repr__(self) -> str:
        return f"<torch_npu.npu.Stream device={self.device} stream_id={self.stream_id}>"


class SyncLaunchStream(Stream):
    """The vendor's stream without a host-side task queue. Here it is an ordinary stream."""


class ExternalStream(Stream):
    """Wraps a stream of the C API. As in the vendor's, `query` and `synchronize` raise."""

    def __new__(cls, stream_ptr: int, device: DeviceLike = None) -> ExternalStream:
        stream = with_handle(stream_ptr)
        if device is not None and device_index(device) != stream.device_index:
            raise RuntimeError(coded(f"That stream is on {stream.device}.", ErrorCode.BAD_VALUE))
        return torch.Stream.__new__(
            cls, stream_id=stream.stream_id, device_index=stream.device_index, device_type=_NPU_TYPE
        )

    def synchronize(self) -> NoReturn:
        raise not_supported("NPUStream::synchronize does not take an external stream.")

    def query(self) -> NoReturn:
        raise not_supported("Cannot query an external stream.")


def _checked(stream: torch.Stream | None) -> torch.Stream | None:
    """torch.Event reads the memory of whatever it is given as a stream, so the check is here."""
    if stream is not None and not isinstance(stream, torch.Stream):
        raise TypeError(f"Expected a stream, but got {type(stream).__name__}.")
    return stream


class Event(torch.Event):
    """A marker in a stream. Until it is first recorded, it counts as complete."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Event:
        if interprocess:
            raise not_supported("softnpu does not implement Event(interprocess=True).")
        # `blocking` chooses how the host waits, and here it always sleeps.
        return super().__new__(cls, "npu", enable_timing=enable_timing, blocking=blocking)

    def record(self, stream: torch.Stream | None = None) -> None:
        super().record(_checked(stream))

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(_checked(stream))

    def elapsed_time(self, end_event: torch.Event) -> float:
        """The host's time between the events, in ms. Unlike CUDA's, this waits for both."""
        if not (self.event_id and end_event.event_id):
            message = "Both events must be recorded before calculating elapsed time."
            raise RuntimeError(coded(message, ErrorCode.BAD_VALUE))
        self.synchronize()
        end_event.synchronize()
        return _C.elapsed_time(self, end_event)

    def recorded_time(self) -> int:
        """Waits for the event, and returns when it completed, in ns of the monotonic clock."""
        return _C.recorded_time(self)

    def __repr__(self) -> str:
        return (
            f"<torch_npu.npu.Event {f'{self.event_id:#x}' if self.event_id else 'uninitialized'}>"
        )


class ExternalEvent:
    """One bit on the device, which a stream may wait for before anything records it."""

    def __init__(self) -> None:
        init()
        self._event = _C.ExternalEvent()

    def record(self, stream: torch.Stream | None = None) -> None:
        """Sets the bit, in stream order."""
        self._event.record(_checked(stream) or current_stream())

    def wait(self, stream: torch.Stream | None = None) -> None:
        """Makes the stream wait until the bit is set, and then clear it. Returns at once."""
        self._event.wait(_checked(stream) or current_stream())

    def reset(self, stream: torch.Stream | None = None) -> None:
        """Does nothing, as on the chip, where the wait has already cleared the bit."""


def with_id(index: int, stream_id: int) -> Stream:
    """The existing stream with this id on device `index`."""
    return Stream(stream_id=stream_id, device_index=index, device_type=_NPU_TYPE)


def with_handle(handle: int) -> Stream:
    """The existing stream with this `aclrtStream` handle."""
    init()
    index, stream_id = _C.stream_with_handle(handle)
    _external_handles[index, stream_id] = handle
    return with_id(index, stream_id)


def current_stream(device: DeviceLike = None) -> Stream:
    init()
    index = device_index(device)
    return with_id(index, _C.current_stream_id(index))


def default_stream(device: DeviceLike = None) -> Stream:
    return with_id(devices.existing_index(device), 0)


def set_stream(stream: torch.Stream | None) -> None:
    """Makes the stream, and its device, current on this thread."""
    if stream is not None:
        devices.set_device(stream.device)
        _C.set_stream(stream)


class StreamContext:
    """Makes a stream current inside a `with` block. None changes nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream
        self._previous: list[tuple[Stream, Stream]] = []

    def __enter__(self) -> None:
        if self.stream is not None:
            self._previous.append((current_stream(self.stream.device), current_stream()))
            set_stream(self.stream)

    def __exit__(self, *exception: object) -> None:
        if self.stream is not None:
            for previous in self._previous.pop():
                set_stream(previous)


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def _raw_stream(device: int) -> int:
    return current_stream(device).npu_stream


# Kernel libraries such as Triton import these from torch_npu._C.
vars(_C).update(
    _npu_getCurrentRawStream=_raw_stream,
    _npu_getCurrentRawStreamNoWait=_raw_stream,
    _npu_getCurrentStream=lambda device: (_C.current_stream_id(device), device, _NPU_TYPE),
)
