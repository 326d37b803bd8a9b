"""Training steps of a small transformer, and an all-reduce between two ranks."""

import os
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

from measure import Row, Work, best_times, cost, duration
from torch_npu import npu


def _step(device: str, mixed: bool) -> Work:
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    model, tokens = (
        LlamaForCausalLM(config).to(device),
        torch.randint(4096, (8, 128), device=device),
    )
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)

    def step() -> None:
        with torch.enable_grad(), torch.autocast(device, torch.bfloat16, enabled=mixed):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def _rank(rank: int, folder: str, results: Any) -> None:
    npu.set_device(rank)
    dist.init_process_group("cpu:gloo,npu:hccl", f"file://{folder}/store", rank=rank, world_size=2)

    def seconds(tensor: torch.Tensor) -> float:
        dist.barrier()
        start = time.perf_counter()
        dist.all_reduce(tensor)
        npu.synchronize()
        return time.perf_counter() - start

    tensors = [torch.zeros(1 << 24, device=device) for device in ("npu", "cpu")]
    rounds = [list(map(seconds, tensors)) for _ in range(15)]
    results.put([min(times) for times in zip(*rounds, strict=True)])
    dist.destroy_process_group()


def rows() -> Iterator[Row]:
    wide = _step("cpu", mixed=False)
    yield cost("training step, float32", _step("npu", mixed=False), wide, 1.2)
    ours, *others = best_times(_step("npu", mixed=True), wide, _step("cpu", mixed=True))
    best, name = min(zip(others, ("CPU float32", "CPU bfloat16"), strict=True))
    peer = f"{duration(best)}, {name}"
    yield Row(
        "training step, bfloat16 autocast", duration(ours), peer, ours / best, 1.2, is_cost=True
    )

    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    settings = {"SOFTNPU_DEVICES": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, settings):
        torch.multiprocessing.spawn(_rank, (folder, results), 2)
    ours, gloo = results.get()
    peer = f"{duration(gloo)}, Gloo on CPU tensors"
    yield Row("all-reduce of 64 MiB, 2 ranks", duration(ours), peer, gloo / ours, 0.8)
