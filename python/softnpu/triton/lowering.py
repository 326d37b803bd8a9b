"""Flattens a recorded kernel into the engine's program: calls are inlined, and blocks become jumps.

A register is the number of one of the program's values. Unlike a recorded value it may be assigned
more than once, which is how loops and branches pass on their results.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from softnpu.triton.ir import BOOL, INT32, Block, Function, Operation, Type, Value

NO_RESULT = -1

# A reduction or scan whose function is just one of these runs on whole rows.
_COMMUTATIVE = {
    "add", "multiply", "and", "or", "xor", "minimum", "maximum", "minimum_or_nan", "maximum_or_nan",
    "unsigned_minimum", "unsigned_maximum",
}  # fmt: skip


class Instruction(NamedTuple):
    name: str
    result: int
    operands: list[int]
    attributes: list[int]
    text: str
    location: str


# The attributes of every jump to one place. They are filled in when that place is reached.
Label = list[int]


@dataclass
class _Call:
    """One inlined call of a function."""

    registers: dict[Value, int]
    results: Sequence[int]
    end: Label = field(default_factory=list)
    labels: dict[Block, Label] = field(default_factory=dict)


class Program:
    def __init__(self, kernel: Function) -> None:
        self.types: list[Type] = []
        self.instructions: list[Instruction] = []
        self._location = ""
        self._call = _Call({}, [])
        self.parameters = [self._new(value.type) for value in kernel.entry.arguments]
        self._inline(kernel, self.parameters)

    # Emitting.

    def _new(self, type: Type) -> int:
        self.types.append(type)
        return len(self.types) - 1

    def _emit(
        self,
        name: str,
        result: int = NO_RESULT,
        operands: Sequence[int] = (),
        attributes: list[int] | None = None,
        text: str = "",
    ) -> int:
        attributes = [] if attributes is None else attributes
        self.instructions.append(
            Instruction(name, result, list(operands), attributes, text, self._location)
        )
        return result

    def _integer(self, number: int) -> int:
        return self._emit("constant", self._new(INT32), attributes=[number])

    def _place(self, label: Label) -> Label:
        label.append(len(self.instructions))
        return label

    def _copy_of(self, source: int) -> int:
        return self._emit("copy", self._new(self.types[source]), [source])

    def _assign(self, targets: Sequence[int], sources: Sequence[int]) -> None:
        """Assigns all at once, so a source may be another of the targets."""
        moves = [(to, of) for to, of in zip(targets, sources, strict=True) if to != of]
        saved = [(to, self._copy_of(of) if of in targets else of) for to, of in moves]
        for target, source in saved:
            self._emit("copy", target, [source])

    @contextlib.contextmanager
    def _counting(self, counter: int, stop: int, step: int) -> Iterator[None]:
        """Repeats what the block emits while the counter, which it advances, is below `stop`."""
        start, end, location = self._place([]), Label(), self._location
        self._emit(
            "jump_unless", NO_RESULT, [self._emit("less", self._new(BOOL), [counter, stop])], end
        )
        yield
        self._location = location
        self._assign(
            [counter], [self._emit("add", self._new(self.types[counter]), [counter, step])]
        )
        self._emit("jump", attributes=start)
        self._place(end)

    # Walking the record.

    def _register(self, value: Value) -> int:
        return self._call.registers[value.replacement or value]

    def _bind(self, values: Sequence[Value], registers: Sequence[int]) -> None:
        self._call.registers.update(zip(values, registers, strict=True))

    def _declare(self, values: Sequence[Value]) -> list[int]:
        registers = [self._new(value.type) for value in values]
        self._bind(values, registers)
        return registers

    def _inline(self, function: Function, arguments: Sequence[int]) -> Sequence[int]:
        caller, blocks = self._call, _in_order(function.entry)
        self._call = _Call({}, [self._new(type) for type in function.result_types])
        self._call.labels = {block: [] for block in blocks}
        self._bind(function.entry.arguments, arguments)
        for block in blocks[1:]:
            self._declare(block.arguments)
        for block in blocks:
            self._place(self._call.labels[block])
            self._lower(block)
        self._place(self._call.end)
        results, self._call = self._call.results, caller
        return results

    def _lower(self, block: Block) -> list[int]:
        """Returns what the block yields."""
        for operation in block.operations:
            self._location = operation.location
            operands = [self._register(value) for value in operation.operands]
            if operation.name == "yield":
                return operands
            getattr(self, f"_lower_{operation.name}", self._lower_plain)(operation, operands)
        return []

    def _lower_plain(self, operation: Operation, operands: list[int]) -> None:
        (result,) = self._declare(operation.results) or [NO_RESULT]
        self._emit(operation.name, result, operands, list(operation.attributes), operation.text)

    def _lower_call(self, operation: Operation, operands: list[int]) -> None:
        assert operation.callee is not None
        self._bind(operation.results, self._inline(operation.callee, operands))

    def _lower_return(self, operation: Operation, operands: list[int]) -> None:
        if len(self._call.labels) == 1:
            self._call.results = operands  # The only return, so there is nothing to merge.
            return
        self._assign(self._call.results, operands)
        self._emit("jump", attributes=self._call.end)

    def _lower_branch(self, operation: Operation, operands: list[int]) -> None:
        (target,) = operation.blocks
        self._assign([self._register(value) for value in target.arguments], operands)
        self._emit("jump", attributes=self._call.labels[target])

    def _lower_branch_if(self, operation: Operation, operands: list[int]) -> None:
        if_true, if_false = (self._call.labels[block] for block in operation.blocks)
        self._emit("jump_unless", NO_RESULT, operands, if_false)
        self._emit("jump", attributes=if_true)

    def _lower_if(self, operation: Operation, operands: list[int]) -> None:
        results, otherwise, end = self._declare(operation.results), Label(), Label()
        self._emit("jump_unless", NO_RESULT, operands, otherwise)
        self._assign(results, self._lower(operation.blocks[0]))
        self._emit("jump", attributes=end)
        self._place(otherwise)
        self._assign(results, self._lower(operation.blocks[1]))
        self._place(end)

    def _lower_for(self, operation: Operation, operands: list[int]) -> None:
        (body,), (start, stop, step, *initial) = operation.blocks, operands
        counter, *carried = self._declare(body.arguments)
        self._assign([counter, *carried], [start, *initial])
        # A step that is not positive would never end the loop. The front end has already turned a
        # negative constant around.
        zero = self._emit("constant", self._new(self.types[step]), attributes=[0])
        advances = self._emit("less", self._new(BOOL), [zero, step])
        is_empty = self._emit("less_equal", self._new(BOOL), [stop, start])
        ends = self._emit("or", self._new(BOOL), [advances, is_empty])
        self._emit("assert", NO_RESULT, [ends], text="a loop's step must be positive")
        with self._counting(counter, stop, step):
            self._assign(carried, self._lower(body))
        self._bind(operation.results, carried)

    def _lower_while(self, operation: Operation, operands: list[int]) -> None:
        test, body = operation.blocks
        carried = self._declare(test.arguments)
        self._assign(carried, operands)
        start, end = self._place([]), Label()
        condition, *passed = self._lower(test)
        self._emit("jump_unless", NO_RESULT, [condition], end)
        self._bind(body.arguments, passed)
        self._assign(carried, self._lower(body))
        self._emit("jump", attributes=start)
        self._place(end)
        self._bind(operation.results, passed)

    def _lower_reduce(self, operation: Operation, operands: list[int]) -> None:
        if not operation.blocks:
            self._lower_plain(operation, operands)
        elif combine := _single_operation(operation.blocks[0]):
            (result,) = self._declare(operation.results)
            self._emit(operation.name, result, operands, list(operation.attributes), combine)
        else:
            self._combine_lane_by_lane(operation, operands)

    _lower_scan = _lower_reduce

    def _combine_lane_by_lane(self, operation: Operation, tiles: list[int]) -> None:
        """A reduction or scan with any function, as loops over tiles seen with three axes."""
        (function,), (axis, *reverse) = operation.blocks, operation.attributes
        shape, is_scan = self.types[tiles[0]].shape, operation.name == "scan"
        outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])

        def with_three_axes(tile: int, length: int) -> int:
            return self._new(self.types[tile].shaped([outer, length, inner]))

        sources = [self._emit("copy", with_three_axes(tile, length), [tile]) for tile in tiles]
        outputs = [
            self._emit("constant", with_three_axes(tile, length if is_scan else 1), attributes=[0])
            for tile in tiles
        ]

        def lanes_at(*place: int) -> list[int]:
            return [
                self._emit("view", self._new(self.types[source].shaped(())), [source, *place])
                for source in sources
            ]

        def write(lanes: Sequence[int], *place: int) -> None:
            for output, lane in zip(outputs, lanes, strict=True):
                self._emit("insert", output, [output, lane, *place])

        one = self._integer(1)
        with (
            self._counting(before := self._integer(0), self._integer(outer), one),
            self._counting(after := self._integer(0), self._integer(inner), one),
        ):
            first = self._integer(length - 1 if any(reverse) else 0)
            so_far = lanes_at(before, first, after)
            if is_scan:
                write(so_far, before, first, after)
            with self._counting(steps := self._integer(1), self._integer(length), one):
                direction = "subtract" if any(reverse) else "add"
                position = self._emit(direction, self._new(INT32), [first, steps])
                self._bind(function.arguments, so_far + lanes_at(before, position, after))
                self._assign(so_far, self._lower(function))
                if is_scan:
                    write(so_far, before, position, after)
            if not is_scan:
                write(so_far, before, first, after)
        for result, output in zip(self._declare(operation.results), outputs, strict=True):
            self._emit("copy", result, [output])


def _in_order(entry: Block) -> list[Block]:
    """The blocks that can be reached, each after all that lead to it. Branches never loop."""
    finished: dict[Block, None] = {}

    def visit(block: Block) -> None:
        if block in finished:
            return
        for operation in block.operations[-1:]:
            if operation.name in ("branch", "branch_if"):
                for target in reversed(operation.blocks):
                    visit(target)
        finished[block] = None

    visit(entry)
    return list(reversed(finished))


def _single_operation(function: Block) -> str | None:
    """The commutative operation that the block applies to its two arguments, if that is all."""
    if len(function.arguments) != 2 or len(function.operations) != 2:
        return None
    only, end = function.operations
    if set(only.operands) != set(function.arguments) or list(end.operands) != list(only.results):
        return None
    if only.callee is not None:
        return _single_operation(only.callee.entry)
    return only.name if only.name in _COMMUTATIVE else None
