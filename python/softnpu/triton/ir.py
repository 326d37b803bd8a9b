"""The record of a kernel, in the shape that Triton's front end expects of MLIR.

Operations are the engine's instructions (see csrc/triton/program.h), and a few more that hold
blocks or name a function. Methods that do nothing take hints for an optimising compiler.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]

_BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
_FLOAT_BITS = {"fp8e4nv": 8, "fp8e5": 8, "fp16": 16, "bf16": 16, "fp32": 32, "fp64": 64}


@dataclass(frozen=True)
class Type:
    dtype: str
    shape: Shape = ()
    pointee: Type | None = None  # A pointer is an i64 that has this.

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOAT_BITS

    @property
    def element_bytes(self) -> int:
        return ((_BITS | _FLOAT_BITS)[self.dtype] + 7) // 8

    @property
    def lanes(self) -> int:
        return math.prod(self.shape)

    def shaped(self, shape: Sequence[Any]) -> Type:
        return dataclasses.replace(self, shape=tuple(map(int, shape)))


BOOL, INT32, INT64, FLOAT32 = Type("i1"), Type("i32"), Type("i64"), Type("fp32")


@dataclass(eq=False)
class Value:
    type: Type
    replacement: Value | None = None

    def get_type(self) -> Type:
        return self.type

    def replace_all_uses_with(self, other: Value) -> None:
        self.replacement = other

    def get_loc(self) -> None:
        """Operations have locations, and values need none."""

    def set_loc(self, location: object) -> None: ...


@dataclass(eq=False)
class Block:
    arguments: list[Value] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)

    def arg(self, position: int) -> Value:
        return self.arguments[position]

    def add_argument(self, type: Type) -> None:
        self.arguments.append(Value(type))

    def has_terminator(self) -> bool:
        return any(op.name in ("return", "branch", "branch_if") for op in self.operations[-1:])

    def merge_block_before(self, other: Block) -> None:
        other.operations[:0] = self.operations

    def erase(self) -> None:
        """Nothing leads to the block, so it is never lowered."""

    def get_parent(self) -> Block:
        """Every region is one block, which stands for it."""
        return self

    def size(self) -> int:
        return 1


@dataclass(eq=False)
class Operation:
    name: str
    operands: Sequence[Value]
    results: Sequence[Value]
    attributes: Sequence[int]
    text: str
    location: str
    blocks: Sequence[Block] = ()  # Those that it holds, or for a branch those that it leads to.
    callee: Function | None = None

    def get_result(self, position: int) -> Value:
        return self.results[position]

    def get_num_results(self) -> int:
        return len(self.results)

    def get_region(self, position: int) -> Block:
        return self.blocks[position]

    get_body = get_region

    def get_then_block(self) -> Block:
        return self.blocks[0]

    def get_else_block(self) -> Block:
        return self.blocks[1]

    get_before, get_after = get_then_block, get_else_block

    def get_induction_var(self) -> Value:
        return self.blocks[0].arg(0)

    def verify(self) -> bool:
        return True

    def set_attr(self, name: str, hint: object) -> None: ...


@dataclass(eq=False)
class Function:
    name: str
    entry: Block
    result_types: Sequence[Type]

    def add_entry_block(self) -> Block:
        return self.entry

    def args(self, position: int) -> Value:
        return self.entry.arg(position)

    def get_num_args(self) -> int:
        return len(self.entry.arguments)

    def reset_type(self, signature: tuple[Sequence[Type], Sequence[Type]]) -> None:
        self.result_types = signature[1]

    def set_arg_attr(self, position: int, name: str, hint: object) -> None: ...

    def finalize(self) -> None: ...


class Module:
    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}  # The kernel is the first.

    def push_back(self, function: Function) -> None:
        self.functions[function.name] = function

    def has_function(self, name: str) -> bool:
        return name in self.functions

    def get_function(self, name: str) -> Function:
        return self.functions[name]

    def verify(self) -> bool:
        return True
