"""Runs Triton's front end with our builder, and leaves it as it was for other targets."""

import ast
import contextvars
import importlib.util
import types
from collections.abc import Sequence
from typing import Any

from triton.compiler import code_generator as stock_generator
from triton.compiler.errors import CompilationError
from triton.language import core

from softnpu.triton import ir
from softnpu.triton.builder import Builder
from softnpu.triton.language import REPLACEMENTS
from softnpu.triton.semantic import AscendSemantic

# The generator has no parameter for its builder, and makes further generators by its own name. So
# this target gets a second copy of the module, whose names can be replaced.
_generator: Any = importlib.util.module_from_spec(stock_generator.__spec__)
stock_generator.__spec__.loader.exec_module(_generator)
_generator.ir = types.SimpleNamespace(builder=Builder, value=ir.Value, block_argument=ir.Value)

_recording = contextvars.ContextVar("recording", default=False)
_validate_stock_shape = core.validate_block_shape


def _validate_block_shape(shape: Sequence[int]) -> int:
    """Sizes need not be powers of two while a kernel is recorded for this target."""
    if not _recording.get() or not all(isinstance(size, int) for size in shape):
        return int(_validate_stock_shape(shape))
    lanes = ir.INT32.shaped(shape).lanes
    if min(shape, default=1) < 1 or lanes > core.TRITON_MAX_TENSOR_NUMEL:
        raise ValueError(
            f"A tile needs from 1 to {core.TRITON_MAX_TENSOR_NUMEL} elements, but has shape {shape}"
        )
    return lanes


core.validate_block_shape = _validate_block_shape


class _CodeGenerator(_generator.CodeGenerator):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.semantic = AscendSemantic(self.builder)

    def call_Function(self, node: ast.AST, function: Any, arguments: list[Any], named: Any) -> Any:
        if method := REPLACEMENTS.get(id(getattr(function, "__func__", None))):
            function, arguments = method, [function.__self__, *arguments]
        function = REPLACEMENTS.get(id(function), function)
        return super().call_Function(node, function, arguments, named)

    def _find_carries(self, node: ast.AST, liveins: dict[str, Any], **named: Any) -> Any:
        """Triton sees that a loop changes a variable by comparing values, which misses `a = b` if
        the two were equal before it. So each variable gets a value of its own first."""
        seen = set()
        for name, value in liveins.items():
            if isinstance(value, core.tensor) and value.handle in seen:
                copy = self.builder.compute("copy", value.handle.type, value.handle)
                liveins[name] = self.lscope[name] = core.tensor(copy, value.type)
            elif isinstance(value, core.tensor):
                seen.add(value.handle)
        return super()._find_carries(node, liveins, **named)

    def visit_For(self, node: ast.For) -> None:
        """`extension.parallel` is tl.range, with a hint about the chip's two vector cores."""
        if isinstance(node.iter, ast.Call):
            node.iter.keywords = [one for one in node.iter.keywords if one.arg != "bind_sub_block"]
        super().visit_For(node)

    def visit(self, node: ast.AST | None) -> Any:
        try:
            return super().visit(node)
        except CompilationError as error:
            # Triton's message counts lines from the function's start, and names no file. That of
            # an enclosing call does not repeat the cause.
            if not hasattr(error, "softnpu_cause"):
                line = self.begin_line + getattr(error.node, "lineno", 1)
                error.softnpu_cause = getattr(error.__cause__, "softnpu_cause", None) or (
                    f"{self.file_name}:{line}: {error.error_message or error.__cause__}"
                )
                error.error_message = error.softnpu_cause
                error.message = error._format_message()
            raise


_generator.CodeGenerator = _CodeGenerator


def record(source: Any, options: Any) -> ir.Function:
    """Takes Triton's ASTSource."""
    token = _recording.set(True)
    try:
        hooks = {"min_dot_size": lambda left, right: (1, 1, 1)}
        module = _generator.ast_to_ttir(source.fn, source, None, options, hooks, {})
    finally:
        _recording.reset(token)
    kernel: ir.Function = next(iter(module.functions.values()))
    return kernel
