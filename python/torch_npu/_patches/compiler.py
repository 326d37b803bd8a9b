"""Prepares `torch.compile` for the device."""

from typing import Any

import torch

from torch_npu._import_hooks import after_import


def install() -> None:
    _compile_without_inductor()
    after_import("torch._dynamo", _describe_the_device)
    # A replay here returns copies of its outputs, so no step overwrites an earlier one's results.
    vars(torch.compiler)["npugraph_mark_step_begin"] = lambda: None


def _describe_the_device(dynamo: object) -> None:
    from torch_npu.utils import _dynamo

    _dynamo._dynamo_register_interface_for_device()
    _dynamo.make_torch_npu_traceable()


def _compile_without_inductor() -> None:
    """Keeps NPU graphs from Inductor, which could only generate CPU code that bypasses streams."""
    compile_graph = torch._TorchCompileInductorWrapper.__call__

    def compile_unless_npu(self: Any, graph: Any, inputs: Any, **keywords: Any) -> Any:
        from torch_npu import dynamo

        if dynamo.uses_npu(graph, inputs):
            return dynamo.run_operators(graph, inputs)
        return compile_graph(self, graph, inputs, **keywords)

    torch._TorchCompileInductorWrapper.__call__ = compile_unless_npu  # type: ignore[method-assign, assignment]
