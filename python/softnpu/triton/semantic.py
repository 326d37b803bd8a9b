"""Where Triton-Ascend types an operation differently from stock Triton."""

from typing import Any

import triton.language as tl
from triton._C.libtriton import ir
from triton.language.semantic import TritonSemantic


class AscendSemantic(TritonSemantic):  # type: ignore[misc]
    def arange(self, start: int, end: int, *, ret_ty: Any = None) -> Any:
        """The length need not be a power of two."""
        if not isinstance(start, int) or not isinstance(end, int):
            raise ValueError("arange's arguments must be of type tl.constexpr")
        if not -(2**31) <= start < end < 2**31:
            raise ValueError(f"arange needs start < end within int32, but got {start} and {end}")
        type = tl.block_type(tl.int32, [end - start])
        return tl.tensor(self.builder.create_make_range(type.to_ir(self.builder), start, end), type)

    def to_tensor(self, x: Any, check_type: bool = True) -> Any:
        """A variable that is annotated as constexpr may hold a value that is not."""
        return super().to_tensor(x.value if isinstance(x, tl.constexpr) else x, check_type)

    # `and` and `or` compare numbers with zero, but `not` inverts their bits.

    def logical_and(self, input: Any, other: Any) -> Any:
        return self.and_(self.cast(input, tl.int1), self.cast(other, tl.int1))

    def logical_or(self, input: Any, other: Any) -> Any:
        return self.or_(self.cast(input, tl.int1), self.cast(other, tl.int1))

    def not_(self, input: Any) -> Any:
        return self.invert(input)

    # Atomics take elements of every width, and floats for their minimum and maximum.

    def atom_red_typechecking_impl(self, ptr: Any, val: Any, mask: Any, op: str) -> Any:
        if not ptr.type.scalar.is_ptr() or ptr.type.scalar.is_const():
            raise ValueError(f"atomic_{op} needs pointers that are not const, but got {ptr.type}")
        element = ptr.type.scalar.element_ty
        if element.is_floating() and op in ("and", "or", "xor"):
            raise ValueError(f"atomic_{op} does not support {element}")
        operands = [self.cast(val, element), self.to_tensor(True if mask is None else mask)]
        if ptr.type.is_block():
            operands = [self.broadcast_impl_shape(x, ptr.type.get_block_shapes()) for x in operands]
        elif any(operand.type.is_block() for operand in operands):
            raise ValueError(f"atomic_{op} on one pointer needs a scalar value and mask")
        return ptr, *operands

    def _atomic_extreme(self, name: str, ptr: Any, val: Any, mask: Any) -> Any:
        ptr, val, mask = self.atom_red_typechecking_impl(ptr, val, mask, name.lower())
        kind = getattr(ir.ATOMIC_OP, f"U{name}" if val.dtype.is_int_unsigned() else name)
        old = self.builder.create_atomic_rmw(kind, ptr.handle, val.handle, mask.handle)
        return tl.tensor(old, val.type)

    def atomic_max(self, ptr: Any, val: Any, mask: Any, sem: str, scope: str) -> Any:
        return self._atomic_extreme("MAX", ptr, val, mask)

    def atomic_min(self, ptr: Any, val: Any, mask: Any, sem: str, scope: str) -> Any:
        return self._atomic_extreme("MIN", ptr, val, mask)

    def atomic_cas(self, ptr: Any, cmp: Any, val: Any, sem: str, scope: str) -> Any:
        expected = self.atom_red_typechecking_impl(ptr, cmp, None, "cas")[1]
        val = self.atom_red_typechecking_impl(ptr, val, None, "cas")[1]
        old = self.builder.create_atomic_cas(ptr.handle, expected.handle, val.handle)
        return tl.tensor(old, val.type)

    def _str_to_dot_input_precision(self, input_precision: str) -> None:
        """Products are always in float32, so the chip's HF32 is accepted but not modelled."""
        allowed = self.builder.options.allowed_dot_input_precisions
        if input_precision.lower() not in allowed:
            raise ValueError(f"input_precision must be one of {allowed}. Got {input_precision}")

    def _with_hint(self, x: Any, values: Any) -> Any:
        if max(1, len(x.shape)) != len(values):
            raise ValueError(f"A hint needs a value for each axis of {x.type}, but got {values}")
        return x

    multiple_of = max_contiguous = max_constancy = _with_hint
