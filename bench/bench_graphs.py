from collections.abc import Iterator

import torch

import torch_npu
from measure import Row, Work, cost, resident_bytes
from torch_npu import npu


def _chain(tensor: torch.Tensor, count: int) -> None:
    total = tensor
    for _ in range(count):
        total = total + tensor


def _updatable(other_operators: int) -> tuple[Work, Work]:
    tensor = torch.ones(1, 1, 16, dtype=torch.float16, device="npu")
    graph = npu.NPUGraph()
    with npu.graph(graph, auto_dispatch_capture=True):
        _chain(tensor, other_operators)
        torch_npu.npu_fused_infer_attention_score(tensor, tensor, tensor, actual_seq_lengths_kv=[1])
    return lambda: graph.update([{"actual_seq_lengths_kv": [1]}]), graph.replay


def _memory_after(steps: int, update: Work, replay: Work) -> float:
    for _ in range(steps):
        replay()
        update()
        npu.synchronize()
    return resident_bytes("VmRSS") / 2**20


def rows() -> Iterator[Row]:
    host, graph = torch.ones(16), npu.NPUGraph()
    device = host.to("npu")
    with npu.graph(graph):
        _chain(device, 1000)
    yield cost(
        "replaying 1,000 tiny operators",
        graph.replay,
        lambda: _chain(host, 1000),
        0.6,
        "CPU, eager",
    )
    large, small = _updatable(10_000)[0], _updatable(10)[0]
    yield cost("an update, in a graph of 10,000 operators", large, small, 1.1, "in one of 10")

    steps = _updatable(10)
    before, after = (_memory_after(count, *steps) for count in (100, 10_000))
    peer = f"{before:.1f} MiB, before"
    yield Row(
        "memory after 10,000 replays and updates",
        f"{after:.1f} MiB",
        peer,
        after / before,
        1.01,
        is_cost=True,
    )
