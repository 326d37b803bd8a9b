"""Prepares `torch.compile` for the device."""

from typing import Any

import torch
from torch._subclasses.fake_impls import register_op_impl

from torch_npu._import_hooks import after_import


def install() -> None:
    _compile_without_inductor()
    after_import("torch._dynamo", _describe_the_device)
    after_import("torch._dynamo", _trace_ring_mla_with_lengths_on_the_host)
    # A replay here returns copies of its outputs, so no step overwrites an earlier one's results.
    vars(torch.compiler)["npugraph_mark_step_begin"] = lambda: None


def _describe_the_device(dynamo: object) -> None:
    from torch_npu.utils import _dynamo

    _dynamo._dynamo_register_interface_for_device()
    _dynamo.make_torch_npu_traceable()


def _trace_ring_mla_with_lengths_on_the_host(dynamo: object) -> None:
    """Fake tensors refuse a call that has results and takes tensors from two devices."""
    ring_mla = torch.ops.atb.npu_ring_mla

    @register_op_impl(
        [ring_mla.default, ring_mla.out, torch.ops.softnpu.atb_npu_ring_mla_on_copies.from_out]
    )
    def on_one_device(mode: Any, operator: Any, *arguments: Any, **keywords: Any) -> Any:
        *tensors, seqlen = arguments[:7]
        if seqlen.fake_device == tensors[0].fake_device:
            return NotImplemented
        with mode:
            moved = tensors[0].new_empty(seqlen.shape, dtype=seqlen.dtype)
            return operator(*tensors, moved, *arguments[7:], **keywords)


def _compile_without_inductor() -> None:
    """Keeps NPU graphs from Inductor, which could only generate CPU code that bypasses streams."""
    compile_graph = torch._TorchCompileInductorWrapper.__call__

    def compile_unless_npu(self: Any, graph: Any, inputs: Any, **keywords: Any) -> Any:
        from torch_npu import dynamo

        if dynamo.uses_npu(graph, inputs):
            return dynamo.run_operators(graph, inputs)
        return compile_graph(self, graph, inputs, **keywords)

    torch._TorchCompileInductorWrapper.__call__ = compile_unless_npu  # type: ignore[method-assign, assignment]
