"""Replaying and updating captured graphs."""

from collections.abc import Iterator
from functools import partial

import torch

import torch_npu
from compare import cost, memory
from torch_npu import npu
from worker import Side, Work, resident_mib

_GRAPH_INPUTS: list[torch.Tensor] = []  # A graph does not keep its inputs alive.


def _chain(tensor: torch.Tensor, count: int) -> None:
    total = tensor
    for _ in range(count):
        total = total + tensor


def _eager_chain() -> Work:
    return partial(_chain, torch.ones(16), 1000)


def _replayed_chain() -> Work:
    tensor, graph = torch.ones(16, device="npu"), npu.NPUGraph()
    _GRAPH_INPUTS.append(tensor)
    with npu.graph(graph):
        _chain(tensor, 1000)
    return graph.replay


def _updatable(other_operators: int) -> tuple[Work, Work]:
    """Returns the update and the replay of a graph that ends with one attention call."""
    tensor = torch.ones(1, 1, 16, dtype=torch.float16, device="npu")
    _GRAPH_INPUTS.append(tensor)
    graph = npu.NPUGraph()
    with npu.graph(graph, auto_dispatch_capture=True):
        _chain(tensor, other_operators)
        torch_npu.npu_fused_infer_attention_score(tensor, tensor, tensor, actual_seq_lengths_kv=[1])
    return partial(graph.update, [{"actual_seq_lengths_kv": [1]}]), graph.replay


def _update(other_operators: int) -> Work:
    return _updatable(other_operators)[0]


def _memory_after(steps: int) -> Work:
    update, replay = _updatable(10)
    for _ in range(steps):
        replay()
        update()
        npu.synchronize()
    return resident_mib


def rows() -> Iterator[str]:
    ours, peer = Side("softnpu", _replayed_chain), Side("CPU, eager", _eager_chain)
    yield cost("replaying 1,000 tiny operators", ours, [peer], 0.4)
    large, small = (Side(f"in one of {count}", partial(_update, count)) for count in (10_000, 10))
    yield cost("an update, in a graph of 10,000 operators", large, [small], 1.1)
    many, few = (
        Side(f"over {steps}", partial(_memory_after, steps), reports=True)
        for steps in (10_000, 100)
    )
    yield memory("peak memory over 10,000 replays and updates", many, few, 1.01)
