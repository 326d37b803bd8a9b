"""Block pointers and tensor descriptors, in terms of plain tiles of pointers.

A block pointer is one value, so that loops and calls can carry it: a vector of int64 with the base
address, and then the parent's sizes, its strides and the block's offsets.
"""

from collections.abc import Sequence
from typing import NamedTuple

from softnpu.triton.ir import BOOL, INT64, Type, Value
from softnpu.triton.recorder import Recorder


class Fields(NamedTuple):
    base: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]
    offsets: Sequence[Value]


def pointer_to(block: Type) -> Type:
    return Type("i64", (1 + 3 * len(block.shape),), block)


def block_of(pointer: Value) -> Type:
    assert pointer.type.pointee is not None
    return pointer.type.pointee


def pack(recorder: Recorder, block: Type, fields: Fields) -> Value:
    packed = recorder.constant(0, pointer_to(block))
    numbers = [*fields.sizes, *fields.strides, *fields.offsets]
    for position, field in enumerate([fields.base, *(recorder.cast(n, INT64) for n in numbers)]):
        packed = recorder.insert(packed, field, [], recorder.positions(position))
    return packed


def unpack(recorder: Recorder, pointer: Value) -> Fields:
    block = block_of(pointer)
    rank = len(block.shape)
    base, *numbers = (
        recorder.compute("view", type, pointer, *recorder.positions(position))
        for position, type in enumerate([Type("i64", (), block.shaped(())), *[INT64] * 3 * rank])
    )
    return Fields(base, numbers[:rank], numbers[rank : 2 * rank], numbers[2 * rank :])


def advance(recorder: Recorder, pointer: Value, steps: Sequence[Value]) -> Value:
    fields = unpack(recorder, pointer)
    offsets = [
        recorder.compute("add", INT64, offset, recorder.cast(step, INT64))
        for offset, step in zip(fields.offsets, steps, strict=True)
    ]
    return pack(recorder, block_of(pointer), fields._replace(offsets=offsets))


def pointers_and_mask(
    recorder: Recorder, pointer: Value, checked_axes: Sequence[int]
) -> tuple[Value, Value]:
    """The address of each element of the block, and whether it lies within the parent."""
    block, fields = block_of(pointer), unpack(recorder, pointer)
    pointers = recorder.splat(fields.base, block.shape)
    mask = recorder.all_active(pointers)

    def spread(line: Value, axis: int) -> Value:
        axes = [(0, 1) if other == axis else (-1, 0) for other in range(len(block.shape))]
        return recorder.view(line, block.shape, axes)

    for axis, length in enumerate(block.shape):
        line = INT64.shaped([length])
        offset, stride, size = (
            recorder.splat(numbers[axis], [length])
            for numbers in (fields.offsets, fields.strides, fields.sizes)
        )
        places = recorder.compute(
            "add", line, recorder.compute("range", line, attributes=[0]), offset
        )
        steps = spread(recorder.compute("multiply", line, places, stride), axis)
        pointers = recorder.compute(
            "add_pointer", pointers.type, pointers, steps, attributes=[block.element_bytes]
        )
        if axis in checked_axes:
            from_start = recorder.compare("less_equal", recorder.constant(0, line), places)
            before_end = recorder.compare("less", places, size)
            inside = recorder.compute("and", BOOL.shaped([length]), from_start, before_end)
            mask = recorder.compute("and", mask.type, mask, spread(inside, axis))
    return pointers, mask
