"""How many cores a device or a stream may use. The limits are stored but have no effect."""

import contextlib
from collections.abc import Iterator

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu.devices import existing_index

Limits = dict[str, int]

_limits: dict[int | tuple[int, int], Limits] = {}


def _device(device: int) -> int:
    if type(device) is not int:
        raise TypeError(
            coded(f"device must be an int, but got {type(device).__name__}", ErrorCode.BAD_TYPE)
        )
    return existing_index(device)


def _stream(stream: torch.Stream) -> tuple[int, int]:
    if not isinstance(stream, torch.Stream):
        raise AssertionError(
            coded(f"stream should be torch_npu.npu.Stream, not {stream!r}", ErrorCode.BAD_TYPE)
        )
    return stream.device_index, stream.stream_id


def _whole_chip() -> Limits:
    return {"cube_core_num": _C.chip().cube_cores, "vector_core_num": _C.chip().vector_cores}


def _checked(cube_num: int, vector_num: int) -> Limits:
    limits = {}
    for (name, most), count in zip(_whole_chip().items(), (cube_num, vector_num), strict=True):
        if count != -1:
            if not 0 < count <= most:
                raise RuntimeError(
                    coded(f"{name} must be from 1 to {most}, not {count}.", ErrorCode.BAD_VALUE)
                )
            limits[name] = count
    return limits


def set_device_limit(device: int, cube_num: int = -1, vector_num: int = -1) -> None:
    if _device(device) in _limits:
        raise RuntimeError(
            coded("set_device_limit may be called only once.", ErrorCode.NOT_SUPPORTED)
        )
    _limits[device] = _checked(cube_num, vector_num)


def get_device_limit(device: int) -> Limits:
    return _whole_chip() | _limits.get(_device(device), {})


def set_stream_limit(stream: torch.Stream, cube_num: int = -1, vector_num: int = -1) -> None:
    _limits.setdefault(_stream(stream), {}).update(_checked(cube_num, vector_num))


def reset_stream_limit(stream: torch.Stream) -> None:
    _limits.pop(_stream(stream), None)


def get_stream_limit(stream: torch.Stream) -> Limits:
    own = _limits.get(_stream(stream), {})
    return get_device_limit(stream.device_index) | own


@contextlib.contextmanager
def stream_limit(stream: torch.Stream, cube_num: int, vector_num: int) -> Iterator[None]:
    before = dict(_limits.get(_stream(stream), {}))
    set_stream_limit(stream, cube_num, vector_num)
    try:
        yield
    finally:
        _limits[_stream(stream)] = before
