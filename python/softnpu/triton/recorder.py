"""Appends operations to blocks, with the few forms that all others are built from."""

import struct
from collections.abc import Sequence

from softnpu.triton.ir import BOOL, INT64, Block, Operation, Type, Value

# The block, and the operation before which new ones go. None stands for the block's end.
InsertionPoint = tuple[Block | None, Operation | None]
# For each axis of a view: the axis of the source or -1 to repeat, and the step along it.
Axes = Sequence[tuple[int, int]]


class Recorder:
    def __init__(self) -> None:
        self.point: InsertionPoint = (None, None)
        self.location = ""

    def record(
        self,
        name: str,
        operands: Sequence[Value] = (),
        results: Sequence[Type] = (),
        attributes: Sequence[int] = (),
        text: str = "",
        blocks: Sequence[Block] = (),
    ) -> Operation:
        values = [Value(type) for type in results]
        numbers = [int(number) for number in attributes]
        operation = Operation(name, list(operands), values, numbers, text, self.location, blocks)
        block, before = self.point
        # A default argument is evaluated before its function has a block, and is never used.
        if block is not None:
            place = block.operations.index(before) if before else len(block.operations)
            block.operations.insert(place, operation)
        return operation

    def compute(
        self,
        name: str,
        type: Type,
        *operands: Value,
        attributes: Sequence[int] = (),
        text: str = "",
    ) -> Value:
        return self.record(name, operands, [type], attributes, text).results[0]

    def constant(self, number: float, type: Type) -> Value:
        if type.is_float:
            (bits,) = struct.unpack("q", struct.pack("d", number))
        else:
            bits = (int(number) + 2**63) % 2**64 - 2**63
        return self.compute("constant", type, attributes=[bits])

    def view(
        self, source: Value, shape: Sequence[int], axes: Axes, offsets: Sequence[Value] = ()
    ) -> Value:
        attributes = [number for axis in axes for number in axis]
        return self.compute(
            "view", source.type.shaped(shape), source, *offsets, attributes=attributes
        )

    def insert(self, whole: Value, part: Value, axes: Axes, offsets: Sequence[Value]) -> Value:
        attributes = [number for axis in axes for number in axis]
        return self.compute("insert", whole.type, whole, part, *offsets, attributes=attributes)

    def positions(self, *numbers: int) -> list[Value]:
        return [self.constant(number, INT64) for number in numbers]

    def splat(self, scalar: Value, shape: Sequence[int]) -> Value:
        return self.view(scalar, shape, [(-1, 0)] * len(shape))

    def cast(
        self, source: Value, to: Type, *, unsigned: bool = False, toward_zero: bool = False
    ) -> Value:
        type = to.shaped(source.type.shape)
        if type == source.type:
            return source
        return self.compute("cast", type, source, attributes=[unsigned, toward_zero])

    def compare(self, name: str, left: Value, right: Value) -> Value:
        return self.compute(name, BOOL.shaped(left.type.shape), left, right)

    def all_active(self, pointers: Value) -> Value:
        return self.constant(1, BOOL.shaped(pointers.type.shape))


def same_axes(rank: int) -> list[tuple[int, int]]:
    return [(axis, 1) for axis in range(rank)]
