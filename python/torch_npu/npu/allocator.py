"""Low-level access to the caching allocator: raw blocks and private pools."""

import contextlib
import ctypes
from collections.abc import Iterator
from typing import NamedTuple

import torch

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded, not_supported
from torch_npu.npu import devices, streams
from torch_npu.npu._state import init

_raw_blocks: dict[int, torch.Tensor] = {}


def caching_allocator_alloc(
    size: int, device: devices.DeviceLike = None, stream: torch.Stream | int | None = None
) -> int:
    """Allocates a block and returns its address. Free it with `caching_allocator_delete`."""
    with (
        devices.device(device),
        streams.stream(streams.with_handle(stream) if isinstance(stream, int) else stream),
    ):
        block = torch.empty(size, dtype=torch.uint8, device="npu")
    _raw_blocks[block.data_ptr()] = block
    return block.data_ptr()


def caching_allocator_delete(mem_ptr: int) -> None:
    if _raw_blocks.pop(mem_ptr, None) is None and mem_ptr != 0:
        raise RuntimeError(coded(f"invalid device pointer: {mem_ptr:#x}", ErrorCode.BAD_VALUE))


def erase_stream(tensor: torch.Tensor, stream: torch.Stream) -> None:
    """Undoes `tensor.record_stream(stream)`."""
    _C.erase_stream(tensor.untyped_storage().data_ptr(), stream)


class _Functions(NamedTuple):
    """The addresses of a pluggable allocator's functions."""

    allocate: int = 0
    free: int = 0


class NPUPluggableAllocator:
    """Two C functions of a library, from which a `MemPool` gets its segments."""

    def __init__(self, path_to_so_file: str, alloc_fn_name: str, free_fn_name: str) -> None:
        library = ctypes.CDLL(path_to_so_file)
        functions = (library[alloc_fn_name], library[free_fn_name])
        self._allocator = _Functions(
            *(ctypes.c_void_p.from_buffer(f).value or 0 for f in functions)
        )

    def allocator(self) -> _Functions:
        return self._allocator


class MemPool:
    """A private pool for `use_mem_pool`. Its cached memory is released when it is deleted, or if it
    came from a pluggable allocator, at the next `empty_cache`."""

    def __init__(self, allocator: _Functions | None = None) -> None:
        if not isinstance(allocator, _Functions | None):
            message = "MemPool's allocator must be what NPUPluggableAllocator.allocator() returns."
            raise TypeError(coded(message, ErrorCode.BAD_TYPE))
        init()
        self.id = _C.new_pool_handle()
        self._pool = _C.Pool(self.id, *allocator or _Functions())


@contextlib.contextmanager
def use_mem_pool(pool: MemPool, device: devices.DeviceLike = None) -> Iterator[None]:
    """Routes this thread's allocations to the pool."""
    if devices.device_index(device) != devices.current_device():
        raise not_supported(
            "softnpu does not implement use_mem_pool for a device that is not current."
        )
    previous = _C.use_pool(pool._pool)
    try:
        yield
    finally:
        _C.use_pool(previous)
