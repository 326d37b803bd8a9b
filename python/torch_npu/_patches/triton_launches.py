"""Lets `torch.compile` keep a Triton kernel's launch as one node of its graph."""

import sys
from typing import Any

import torch
from torch.utils import _triton

from torch_npu._import_hooks import after_import


def install() -> None:
    after_import("torch._dynamo", _recognise_kernels)
    after_import("torch._dynamo", _find_their_writes)


def _stand_in(value: Any) -> Any:
    from triton.runtime.jit import MockTensor

    if isinstance(value, torch.Tensor):
        return MockTensor(value.dtype)
    # Triton compiles nothing special for these two numbers.
    stand_ins = {torch.SymInt: 2, torch.SymFloat: 2.0}
    return stand_ins.get(type(value), value)


def _written_tensors(kernel: Any, arguments: dict[str, Any]) -> list[str]:
    if hasattr(kernel, "configs"):  # An autotuned one.
        kernel, arguments = kernel.fn, arguments | kernel.configs[0].kwargs
    stand_ins = {name: _stand_in(value) for name, value in arguments.items()}
    written = kernel.run(grid=(1,), warmup=True, **stand_ins).written_parameters
    return [name for name in written if isinstance(arguments.get(name), torch.Tensor)]


def _recognise_kernels(dynamo: object) -> None:
    """Dynamo knows only a few devices to have Triton, and elsewhere traces into the JIT.

    Inductor asks the same question for the CPU, so the answer changes only for Dynamo's sake.
    """
    from torch._dynamo.variables.builder import VariableBuilder

    wrap = VariableBuilder._wrap

    def wrap_kernels_too(builder: Any, value: Any) -> Any:
        jit = sys.modules.get("triton.runtime.jit")
        if jit is None or not issubclass(type(value), jit.KernelInterface):
            return wrap(builder, value)
        has_triton, vars(_triton)["has_triton"] = _triton.has_triton, lambda: True
        try:
            return wrap(builder, value)
        finally:
            _triton.has_triton = has_triton

    VariableBuilder._wrap = wrap_kernels_too  # type: ignore[method-assign, assignment]


def _find_their_writes(dynamo: object) -> None:
    from torch._higher_order_ops import triton_kernel_wrap

    stock = triton_kernel_wrap.get_mutated_tensors
    table = triton_kernel_wrap.kernel_side_table

    # PyTorch finds these in the kernel's MLIR, which softnpu does not build.
    def get_mutated_tensors(kernel: int, constants: int, arguments: Any, *rest: Any) -> list[str]:
        if not any(getattr(one, "is_npu", False) for one in arguments.values()):
            return stock(kernel, constants, arguments, *rest)
        every = {**arguments, **table.get_constant_args(constants)}
        return _written_tensors(table.get_kernel(kernel), every)

    vars(triton_kernel_wrap)["get_mutated_tensors"] = get_mutated_tensors
