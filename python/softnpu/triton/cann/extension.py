"""`triton.language.extra.cann.extension`: slices of tiles, sorting and the compiler's hints."""

import enum
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.language import core

from softnpu.triton import language
from softnpu.triton.ir import Value
from softnpu.triton.language import Builtin, unwrap
from softnpu.triton.recorder import same_axes

cast = language.cast
parallel = tl.range
atan2 = language.math_builtin("atan2")


def _offsets(tile: Any, offsets: Sequence[Any], semantic: Any) -> list[Value]:
    scalars = [semantic.to_tensor(unwrap(offset)) for offset in offsets]
    if len(scalars) != len(tile.shape) or not all(
        scalar.dtype.is_int() and scalar.numel == 1 for scalar in scalars
    ):
        raise ValueError(f"Expected one integer offset for each axis of {tile.type}")
    return [scalar.handle for scalar in scalars]


def _slice(tile: Any, sizes: Sequence[Any], strides: Sequence[Any]) -> tuple[list[int], list[Any]]:
    shape, steps = ([int(unwrap(number)) for number in numbers] for numbers in (sizes, strides))
    if not len(shape) == len(steps) == len(tile.shape) or min(shape) < 1 or min(steps) < 0:
        raise ValueError(
            f"Expected a positive size and a stride for each axis of {tile.type}, but got sizes "
            f"{shape} and strides {steps}"
        )
    return shape, list(enumerate(steps))


@core.builtin
def extract_slice(ful: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None) -> Any:
    shape, axes = _slice(ful, sizes, strides)
    handle = _semantic.builder.view(ful.handle, shape, axes, _offsets(ful, offsets, _semantic))
    return _semantic.wrap_tensor(handle, ful.dtype, shape)


@core.builtin
def insert_slice(
    ful: Any, sub: Any, offsets: Any, sizes: Any, strides: Any, _semantic: Any = None
) -> Any:
    shape, axes = _slice(ful, sizes, strides)
    if sub.handle.type != ful.handle.type.shaped(shape):
        raise ValueError(f"A slice of sizes {shape} of {ful.type} cannot hold {sub.type}")
    places = _offsets(ful, offsets, _semantic)
    return tl.tensor(_semantic.builder.insert(ful.handle, sub.handle, axes, places), ful.type)


@core.builtin
def get_element(src: Any, indice: Any, _semantic: Any = None) -> Any:
    places = _offsets(src, indice, _semantic)
    return tl.tensor(_semantic.builder.view(src.handle, (), [], places), src.dtype)


@core.builtin
def flip(ptr: Any, dim: Any = -1, _semantic: Any = None) -> Any:
    shape = ptr.handle.type.shape
    axis = core._wrap_axis(-1 if unwrap(dim) is None else unwrap(dim), len(shape))
    axes, starts = same_axes(len(shape)), [0] * len(shape)
    axes[axis], starts[axis] = (axis, -1), shape[axis] - 1
    builder = _semantic.builder
    return tl.tensor(builder.view(ptr.handle, shape, axes, builder.positions(*starts)), ptr.type)


@core.builtin
def sort(ptr: Any, dim: Any = -1, descending: Any = False, _semantic: Any = None) -> Any:
    if unwrap(dim) not in (None, -1, len(ptr.shape) - 1):
        raise ValueError(f"sort only works along the last axis, but dim is {unwrap(dim)}")
    if ptr.dtype == tl.uint64:
        raise NotImplementedError("softnpu does not implement sort for uint64")
    keys = _semantic.cast(ptr, tl.int64) if ptr.dtype.is_int_unsigned() else ptr
    handle = _semantic.builder.compute(
        "sort", keys.handle.type, keys.handle, attributes=[bool(descending)]
    )
    return _semantic.cast(tl.tensor(handle, keys.type), ptr.dtype)


@core.builtin
def isfinited(x: Any, _semantic: Any = None) -> Any:
    return _semantic.less_than(tl.abs(x, _semantic=_semantic), float("inf"))


finitef = isfinited


@core.builtin
def compile_hint(ptr: Any, hint_name: Any, hint_val: Any = None, _semantic: Any = None) -> None:
    if unwrap(hint_name) == "overflow_mode":
        raise NotImplementedError("softnpu implements overflow_mode only as an argument of a cast")


@core.builtin
def multibuffer(src: Any, size: Any, _semantic: Any = None) -> None:
    """A hint."""


PIPE = enum.Enum("PIPE", "PIPE_S PIPE_V PIPE_M PIPE_MTE1 PIPE_MTE2 PIPE_MTE3 PIPE_ALL PIPE_FIX")


@core.builtin
def sync_block_set(
    sender: Any,
    receiver: Any,
    event_id: Any,
    *pipes: Any,
    _semantic: Any = None,
    **named_pipes: Any,
) -> None:
    """Orders one program's cube and vector work, which here runs in the order of the source."""
    if {unwrap(sender), unwrap(receiver)} != {"cube", "vector"}:
        raise ValueError("One of sender and receiver must be 'cube', and the other 'vector'")


sync_block_wait = sync_block_set

_UNIMPLEMENTED = {
    "copy", "copy_from_ub_to_l1", "custom", "debug_barrier", "fixpipe", "gather_out_to_ub",
    "index_put", "index_select_simd", "scatter_ub_to_out", "scope", "sub_vec_id", "sub_vec_num",
    "sync_block_all",
}  # fmt: skip


def __getattr__(name: str) -> Builtin:
    """A module may import these, and only a kernel that calls one fails."""
    if name not in _UNIMPLEMENTED:
        raise AttributeError(f"softnpu's {__name__} has no attribute {name!r}")

    def refuse(*arguments: Any, _semantic: Any = None, **named: Any) -> None:
        raise NotImplementedError(f"softnpu does not implement extension.{name}")

    return core.builtin(refuse)  # type: ignore[no-any-return]
