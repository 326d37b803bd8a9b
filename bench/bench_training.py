"""Training steps of a small transformer, and an all-reduce between two ranks."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from functools import partial
from multiprocessing.connection import Connection

import torch
import torch.distributed as dist
from transformers import LlamaConfig, LlamaForCausalLM

from compare import cost, speed
from torch_npu import npu
from worker import Side, Work


def _step(device: str, autocast: bool) -> Work:
    config = LlamaConfig(
        vocab_size=4096,
        hidden_size=256,
        intermediate_size=768,
        num_hidden_layers=4,
        num_attention_heads=4,
    )
    model = LlamaForCausalLM(config).to(device)
    tokens = torch.randint(4096, (8, 128), device=device)
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)

    def step() -> None:
        with torch.enable_grad(), torch.autocast(device, torch.bfloat16, enabled=autocast):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


def _join_group(rank: int, device: str, folder: str) -> torch.Tensor:
    torch.set_num_threads(1)
    if device == "npu":
        npu.set_device(rank)
    backend = "hccl" if device == "npu" else "gloo"
    dist.init_process_group(backend, f"file://{folder}/store", rank=rank, world_size=2)
    return torch.zeros(1 << 24, device=device)


def _second_rank(device: str, folder: str, requests: Connection) -> None:
    """Takes part in one all-reduce for each request, and is idle while other sides are timed."""
    tensor = _join_group(1, device, folder)
    while requests.recv():
        dist.all_reduce(tensor)
        tensor[0].item()


def _all_reduce(device: str, parent_folder: str) -> Work:
    folder, context = tempfile.mkdtemp(dir=parent_folder), multiprocessing.get_context("fork")
    theirs, requests = context.Pipe(duplex=False)
    context.Process(target=_second_rank, args=(device, folder, theirs), daemon=True).start()
    tensor = _join_group(0, device, folder)

    def all_reduce() -> None:
        requests.send(True)
        dist.all_reduce(tensor)

    return all_reduce


def rows() -> Iterator[str]:
    float32 = Side("CPU float32", partial(_step, "cpu", False))
    bfloat16 = Side("CPU bfloat16", partial(_step, "cpu", True))
    ours, autocast = (Side("softnpu", partial(_step, "npu", on)) for on in (False, True))
    yield cost("training step, float32", ours, [float32], 1.2)
    yield cost("training step, bfloat16 autocast", autocast, [float32, bfloat16], 1.2)

    settings = {"SOFTNPU_DEVICES": "2", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as folder:
        ours = Side("softnpu", partial(_all_reduce, "npu", folder), settings)
        gloo = Side("Gloo on CPU tensors", partial(_all_reduce, "cpu", folder), settings)
        yield speed("all-reduce of 64 MiB, 2 ranks", ours, [gloo], 0.8)
