"""Stands in for Triton's `ir.builder`. The names and signatures of its methods are Triton's."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from softnpu.triton import block_pointers
from softnpu.triton.ir import BOOL, INT32, Block, Function, Module, Operation, Type, Value
from softnpu.triton.recorder import InsertionPoint, Recorder, same_axes

# These tables give the methods that differ only in a name. Each key follows the method's prefix.
_TYPES = {
    "int1": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "fp8e4nv": "fp8e4nv", "fp8e5": "fp8e5", "half": "fp16", "bf16": "bf16", "float": "fp32",
    "double": "fp64",
}  # fmt: skip
_CONSTANTS = {
    "int1": "i1", "int8": "i8", "int16": "i16", "int32": "i32", "int64": "i64",
    "uint8": "i8", "uint16": "i16", "uint32": "i32", "uint64": "i64",
    "fp16": "fp16", "bf16": "bf16", "fp32": "fp32", "fp64": "fp64",
}  # fmt: skip
_ARITHMETIC = {
    "add": "add", "fadd": "add", "sub": "subtract", "fsub": "subtract",
    "mul": "multiply", "fmul": "multiply", "umulhi": "unsigned_multiply_high",
    "sdiv": "divide", "fdiv": "divide", "precise_divf": "divide", "udiv": "unsigned_divide",
    "srem": "remainder", "frem": "remainder", "urem": "unsigned_remainder",
    "minsi": "minimum", "minnumf": "minimum", "minui": "unsigned_minimum",
    "maxsi": "maximum", "maxnumf": "maximum", "maxui": "unsigned_maximum",
    "minimumf": "minimum_or_nan", "maximumf": "maximum_or_nan",
    "and": "and", "or": "or", "xor": "xor",
    "shl": "shift_left", "ashr": "shift_right", "lshr": "unsigned_shift_right",
}  # fmt: skip
_COMPARISONS = {
    "icmpEQ": "equal", "fcmpOEQ": "equal", "icmpNE": "not_equal", "fcmpUNE": "not_equal",
    "icmpSLT": "less", "fcmpOLT": "less", "icmpULT": "unsigned_less",
    "icmpSLE": "less_equal", "fcmpOLE": "less_equal", "icmpULE": "unsigned_less_equal",
}  # fmt: skip
_MIRRORED_COMPARISONS = {
    "icmpSGT": "less", "fcmpOGT": "less", "icmpUGT": "unsigned_less",
    "icmpSGE": "less_equal", "fcmpOGE": "less_equal", "icmpUGE": "unsigned_less_equal",
}  # fmt: skip
# Triton's functions of one float, which the engine has under the same names.
FLOAT_FUNCTIONS = (
    "ceil", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sin", "sqrt",
)  # fmt: skip
_MATH = {"fabs": "abs", "fma": "fma", "precise_sqrt": "sqrt"} | {
    name: name for name in FLOAT_FUNCTIONS
}
# Whether the integer side is unsigned.
_CASTS = {
    "fp_ext": False, "fp_trunc": False, "si_to_fp": False, "fp_to_si": False,
    "ui_to_fp": True, "fp_to_ui": True,
}  # fmt: skip
_ATOMICS = {
    "ADD": "add", "FADD": "add", "AND": "and", "OR": "or", "XOR": "xor", "XCHG": "exchange",
    "MAX": "maximum", "MIN": "minimum", "UMAX": "unsigned_maximum", "UMIN": "unsigned_minimum",
}  # fmt: skip


class Builder(Recorder):
    """Trailing `*hints` are cache policies and memory orders, which cannot change a result."""

    def __init__(self, context: object = None) -> None:
        super().__init__()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        kind, _, name = method.partition("_")
        if kind == "get" and name.removesuffix("_ty") in _TYPES and name.endswith("_ty"):
            return lambda: Type(_TYPES[name.removesuffix("_ty")])
        if kind == "get" and name in _CONSTANTS:
            return lambda number: self.constant(number, Type(_CONSTANTS[name]))
        if kind == "get" and name.endswith("_attr"):
            return lambda *hint: None
        if kind == "create":
            if name in _ARITHMETIC:
                return lambda left, right: self.compute(_ARITHMETIC[name], left.type, left, right)
            if name in _COMPARISONS:
                return functools.partial(self.compare, _COMPARISONS[name])
            if name in _MIRRORED_COMPARISONS:
                return lambda left, right: self.compare(_MIRRORED_COMPARISONS[name], right, left)
            if name in _MATH:
                return functools.partial(self.math, _MATH[name])
            if name in _CASTS:
                return functools.partial(self.cast, unsigned=_CASTS[name])
        if kind in ("create", "get"):
            raise NotImplementedError(f"softnpu does not implement Triton's {name}")
        raise AttributeError(method)

    # Locations and insertion points.

    def create_loc(self, file: str, line: int, column: int) -> str:
        return f"{file}:{line}"

    def create_name_loc(self, name: str, location: str) -> str:
        return location

    def get_loc(self) -> str:
        return self.location

    def set_loc(self, *location: Any) -> None:
        self.location = location[0] if len(location) == 1 else self.create_loc(*location)

    def get_insertion_block(self) -> Block | None:
        return self.point[0]

    def get_insertion_point(self) -> InsertionPoint:
        return self.point

    def restore_insertion_point(self, point: InsertionPoint) -> None:
        self.point = point

    def set_insertion_point_to_start(self, block: Block) -> None:
        self.point = (block, next(iter(block.operations), None))

    def set_insertion_point_to_end(self, block: Block) -> None:
        self.point = (block, None)

    # Functions and control flow.

    def create_module(self) -> Module:
        return Module()

    def get_function_ty(self, *signature: Sequence[Type]) -> tuple[Sequence[Type], ...]:
        return signature

    def get_or_insert_function(
        self, module: Module, name: str, signature: tuple[Sequence[Type], ...], *hints: object
    ) -> Function:
        return Function(name, _block_taking(signature[0]), signature[1])

    def call(self, function: Function, arguments: Sequence[Value]) -> Operation:
        operation = self.record("call", arguments, function.result_types)
        operation.callee = function
        return operation

    def ret(self, values: Sequence[Value]) -> None:
        self.record("return", values)

    def create_block(self) -> Block:
        return Block()

    def create_block_with_parent(self, region: Block, types: Sequence[Type]) -> Block:
        region.arguments = [Value(type) for type in types]
        self.set_insertion_point_to_end(region)
        return region

    def create_branch(self, target: Block, values: Sequence[Value]) -> None:
        self.record("branch", values, blocks=[target])

    def create_cond_branch(self, condition: Value, if_true: Block, if_false: Block) -> None:
        self.record("branch_if", [condition], blocks=[if_true, if_false])

    def create_if_op(self, types: Sequence[Type], condition: Value, has_else: bool) -> Operation:
        return self.record("if", [condition], types, blocks=[Block(), Block()])

    def create_for_op(
        self, start: Value, stop: Value, step: Value, carried: Sequence[Value]
    ) -> Operation:
        types = [value.type for value in carried]
        body = _block_taking([start.type, *types])
        return self.record("for", [start, stop, step, *carried], types, blocks=[body])

    def create_while_op(self, types: Sequence[Type], carried: Sequence[Value]) -> Operation:
        return self.record("while", carried, types, blocks=[Block(), Block()])

    def create_condition_op(self, condition: Value, carried: Sequence[Value]) -> None:
        self.record("yield", [condition, *carried])

    def create_yield_op(self, values: Sequence[Value]) -> None:
        self.record("yield", values)

    def create_reduce_ret(self, *values: Value) -> None:
        self.record("yield", values)

    create_scan_ret = create_reduce_ret

    # Types and constants.

    def get_block_ty(self, element: Type, shape: Sequence[int]) -> Type:
        return element.shaped(shape)

    def get_ptr_ty(self, pointee: Type, address_space: int) -> Type:
        return block_pointers.pointer_to(pointee) if pointee.shape else Type("i64", (), pointee)

    def get_null_value(self, type: Type) -> Value:
        return self.constant(0, type)

    create_poison = get_null_value

    def get_all_ones_value(self, type: Type) -> Value:
        return self.constant(-1, type)

    def create_get_program_id(self, axis: int) -> Value:
        return self.compute("program_id", INT32, attributes=[axis])

    def create_get_num_programs(self, axis: int) -> Value:
        return self.compute("num_programs", INT32, attributes=[axis])

    def create_make_range(self, type: Type, start: int, end: int) -> Value:
        return self.compute("range", type, attributes=[start])

    # Element-wise operations.

    def math(self, name: str, *arguments: Value) -> Value:
        return self.compute("math", arguments[0].type, *arguments, text=name)

    def create_iabs(self, value: Value) -> Value:
        negated = self.compute("subtract", value.type, self.constant(0, value.type), value)
        return self.compute("maximum", value.type, value, negated)

    def create_clampf(self, value: Value, least: Value, most: Value, propagate_nan: Any) -> Value:
        suffix = "_or_nan" if propagate_nan.name == "ALL" else ""
        raised = self.compute(f"maximum{suffix}", value.type, value, least)
        return self.compute(f"minimum{suffix}", value.type, raised, most)

    def create_select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.compute("select", if_true.type, condition, if_true, if_false)

    def create_int_cast(self, value: Value, to: Type, signed: bool) -> Value:
        return self.cast(value, to, unsigned=not signed)

    def create_fp_to_fp(self, value: Value, to: Type, rounding: Any) -> Value:
        return self.cast(value, to, toward_zero=rounding is not None and rounding.name == "RTZ")

    def create_bitcast(self, value: Value, to: Type) -> Value:
        return self.compute("copy" if value.type.dtype == to.dtype else "bitcast", to, value)

    def create_ptr_to_int(self, value: Value, to: Type) -> Value:
        """A cast, unlike a copy, forgets which argument the pointer came from."""
        return self.compute("cast", to, value, attributes=[False, False])

    create_int_to_ptr = create_ptr_to_int

    def create_addptr(self, pointers: Value, offsets: Value) -> Value:
        size = _pointee(pointers).element_bytes
        return self.compute("add_pointer", pointers.type, pointers, offsets, attributes=[size])

    # Shapes.

    def create_splat(self, type: Type, scalar: Value) -> Value:
        return self.splat(scalar, type.shape)

    def create_unsplat(self, tile: Value) -> Value:
        return self.view(tile, (), [])

    def create_broadcast(self, tile: Value, shape: Sequence[int]) -> Value:
        axes = [(axis, 1) if size > 1 else (-1, 0) for axis, size in enumerate(tile.type.shape)]
        return self.view(tile, shape, axes)

    def create_expand_dims(self, tile: Value, axis: int) -> Value:
        return self.create_reshape(tile, [*tile.type.shape[:axis], 1, *tile.type.shape[axis:]])

    def create_reshape(self, tile: Value, shape: Sequence[int], can_reorder: bool = False) -> Value:
        type = tile.type.shaped(shape)
        long_axes = [axis for axis, size in enumerate(tile.type.shape) if size > 1]
        is_same = [tile.type.shape[axis] for axis in long_axes] == [n for n in type.shape if n > 1]
        if not is_same or type.dtype not in ("i32", "i64"):
            return self.compute("copy", type, tile)
        # Only axes of one lane come or go. As a view, that keeps offsets in their affine form.
        axes = [(long_axes.pop(0), 1) if size > 1 else (-1, 0) for size in type.shape]
        return self.view(tile, type.shape, axes)

    def create_trans(self, tile: Value, order: Sequence[int]) -> Value:
        axes = [(int(axis), 1) for axis in order]
        return self.view(tile, [tile.type.shape[axis] for axis, _ in axes], axes)

    def create_cat(self, first: Value, second: Value) -> Value:
        whole = self.constant(0, first.type.shaped([first.type.lanes + second.type.lanes]))
        for part, start in (first, 0), (second, first.type.lanes):
            whole = self.insert(whole, part, same_axes(1), self.positions(start))
        return whole

    def create_join(self, *pair: Value) -> Value:
        shape = pair[0].type.shape
        whole = self.constant(0, pair[0].type.shaped([*shape, 2]))
        for side, part in enumerate(pair):
            offsets = self.positions(*[0] * len(shape), side)
            whole = self.insert(whole, part, same_axes(len(shape)), offsets)
        return whole

    def create_split(self, tile: Value) -> list[Value]:
        shape = tile.type.shape[:-1]
        return [
            self.view(tile, shape, same_axes(len(shape)), self.positions(*[0] * len(shape), side))
            for side in (0, 1)
        ]

    # Products, reductions and scans.

    def create_dot(self, left: Value, right: Value, addend: Value, *hints: object) -> Value:
        if left.type.dtype == "fp64":
            raise NotImplementedError("softnpu does not implement tl.dot in float64")
        return self.compute("dot", addend.type, left, right, addend)

    def create_reduce(self, tiles: Sequence[Value], axis: int) -> Operation:
        shape = [size for other, size in enumerate(tiles[0].type.shape) if other != axis]
        types = [tile.type.shaped(shape) for tile in tiles]
        return self.record("reduce", tiles, types, [axis], blocks=[Block()])

    def create_scan(self, tiles: Sequence[Value], axis: int, reverse: Any) -> Operation:
        types = [tile.type for tile in tiles]
        return self.record("scan", tiles, types, [axis, bool(reverse)], blocks=[Block()])

    def create_gather(self, tile: Value, indices: Value, axis: int) -> Value:
        type = tile.type.shaped(indices.type.shape)
        return self.compute("gather", type, tile, indices, attributes=[axis])

    def create_histogram(self, tile: Value, bins: int, mask: Value | None) -> Value:
        return self.compute("histogram", INT32.shaped([bins]), tile, mask or self.all_active(tile))

    # Memory.

    def create_load(self, pointers: Value, *hints: object) -> Value:
        return self.create_masked_load(pointers, self.all_active(pointers), None)

    def create_masked_load(
        self, pointers: Value, mask: Value, other: Value | None, *hints: object
    ) -> Value:
        type = _pointee(pointers).shaped(pointers.type.shape)
        return self.compute(
            "load", type, pointers, self._as_mask(mask), other or self.constant(0, type)
        )

    def create_store(self, pointers: Value, values: Value, *hints: object) -> None:
        self.create_masked_store(pointers, values, self.all_active(pointers))

    def create_masked_store(
        self, pointers: Value, values: Value, mask: Value, *hints: object
    ) -> None:
        self.record("store", [pointers, mask, values])

    def create_atomic_rmw(
        self, kind: Any, pointers: Value, values: Value, mask: Value, *hints: object
    ) -> Value:
        operands = (pointers, self._as_mask(mask), values)
        return self.compute("atomic", values.type, *operands, text=_ATOMICS[kind.name])

    def create_atomic_cas(
        self, pointers: Value, expected: Value, values: Value, *hints: object
    ) -> Value:
        mask = self.all_active(pointers)
        return self.compute("compare_and_swap", values.type, pointers, mask, values, expected)

    def _as_mask(self, mask: Value) -> Value:
        if mask.type.dtype == BOOL.dtype:
            return mask
        return self.compare("not_equal", mask, self.constant(0, mask.type))

    def create_make_block_ptr(
        self,
        base: Value,
        sizes: Sequence[Value],
        strides: Sequence[Value],
        offsets: Sequence[Value],
        block_shape: Sequence[int],
        *hints: object,
    ) -> Value:
        fields = block_pointers.Fields(base, sizes, strides, offsets)
        return block_pointers.pack(self, _pointee(base).shaped(block_shape), fields)

    def create_advance(self, pointer: Value, steps: Sequence[Value]) -> Value:
        return block_pointers.advance(self, pointer, steps)

    def create_tensor_pointer_load(
        self, pointer: Value, checked_axes: Sequence[int], padding: Any, *hints: object
    ) -> Value:
        pads_with_nan = padding is not None and padding.name == "PAD_NAN"
        other = self.constant(math.nan if pads_with_nan else 0, _pointee(pointer))
        pointers, mask = block_pointers.pointers_and_mask(self, pointer, checked_axes)
        return self.create_masked_load(pointers, mask, other)

    def create_tensor_pointer_store(
        self, pointer: Value, values: Value, checked_axes: Sequence[int], *hints: object
    ) -> None:
        pointers, mask = block_pointers.pointers_and_mask(self, pointer, checked_axes)
        self.create_masked_store(pointers, values, mask)

    # A tensor descriptor is a block pointer that stays at offset 0, with every axis checked.

    def create_tensor_descriptor_type(self, block: Type, signed: bool) -> Type:
        return block_pointers.pointer_to(block)

    def create_make_tensor_descriptor(
        self,
        base: Value,
        sizes: Sequence[Value],
        strides: Sequence[Value],
        block_shape: Sequence[int],
        signed: bool,
        padding: Any,
    ) -> Value:
        if padding is not None and padding.name == "PAD_NAN":
            raise NotImplementedError(
                "softnpu does not implement a descriptor's padding_option nan"
            )
        offsets = self.positions(*[0] * len(sizes))
        return self.create_make_block_ptr(base, sizes, strides, offsets, block_shape)

    def create_descriptor_load(
        self, start: Value, offsets: Sequence[Value], *hints: object
    ) -> Value:
        pointer = self.create_advance(start, offsets)
        return self.create_tensor_pointer_load(pointer, range(len(offsets)), None)

    def create_descriptor_store(
        self, start: Value, values: Value, offsets: Sequence[Value]
    ) -> None:
        pointer = self.create_advance(start, offsets)
        self.create_tensor_pointer_store(pointer, values, range(len(offsets)))

    # Debugging.

    def create_print(
        self, prefix: str, in_hex: bool, values: Sequence[Value], signed: Sequence[bool]
    ) -> None:
        self.record("print", values, attributes=[bool(in_hex), *signed], text=prefix)

    def create_assert(self, condition: Value, message: str) -> None:
        self.record("assert", [self._as_mask(condition)], text=message)

    def create_assume(self, condition: Value) -> None:
        """A hint."""

    def create_barrier(self, *hints: object) -> None:
        """A program's instructions already run in order."""


def _block_taking(types: Sequence[Type]) -> Block:
    return Block([Value(type) for type in types])


def _pointee(pointers: Value) -> Type:
    assert pointers.type.pointee is not None
    return pointers.type.pointee
