"""The backends of `torch.compile`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._pytree import tree_leaves

from torch_npu.dynamo._replayed import Replayed


def uses_npu(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> bool:
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    return any(
        isinstance(value, torch.Tensor) and value.device.type == "npu"
        for value in tree_leaves([values, list(inputs)])
    )


def run_operators(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """Stands in for Inductor and the graph engine: runs the graph's operators one by one."""
    warnings.warn(
        "softnpu: torch.compile runs the traced graph's operators, and generates no code.",
        stacklevel=1,
    )
    return graph.forward


def needs_gradients(inputs: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(getattr(one, "requires_grad", False) for one in inputs)


def npugraphs(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
    """Captures the graph, and its backward, for each set of shapes, and replays them."""
    if needs_gradients(inputs):
        backend = aot_autograd(fw_compiler=lambda part, _: make_boxed_func(Replayed(part)))
        return backend(graph, inputs)
    return Replayed(graph).__call__
