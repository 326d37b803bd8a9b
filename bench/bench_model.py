"""An unchanged Transformers model of the demo's shape, with random weights."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM
from transformers.initialization import no_init_weights

from compare import memory
from figures import speed_row
from measure import measure
from model_shape import SHAPE
from worker import Side, Work, resident_mib


def demo_model(device: str, dtype: torch.dtype) -> Any:
    """All rows of weights come from one random block, since drawing 135M numbers takes seconds."""
    with no_init_weights():
        model = LlamaForCausalLM._from_config(LlamaConfig(**SHAPE), dtype=dtype)
    model.tie_weights()
    block = (0.02 * torch.randn(1 << 20)).to(dtype)
    for weight in model.parameters():
        if weight.dim() == 2:
            weight.detach().copy_(block.as_strided(weight.shape, (17, 1)))
    return model.eval().to(device)


def prefill(device: str, dtype: torch.dtype, length: int = 512) -> Work:
    tokens = torch.randint(SHAPE["vocab_size"], (1, length), device=device)
    return partial(demo_model(device, dtype), tokens, logits_to_keep=1)


def _peak_memory(device: str) -> Work:
    # Few tokens, because the CPU's float16 products can be very slow.
    prefill(device, torch.float16, 32)().logits.cpu()
    return resident_mib


def rows() -> Iterator[str]:
    ours = Side("softnpu", partial(prefill, "npu", torch.float16))
    peer = Side("CPU float32", partial(prefill, "cpu", torch.float32))
    figure, cpu = measure(ours, peer, rounds=2)
    yield speed_row("demo model, 512 tokens, float16", figure, cpu, 0.9)
    ours = Side("softnpu", partial(_peak_memory, "npu"), reports=True)
    peer = Side("CPU float16", partial(_peak_memory, "cpu"), reports=True)
    yield memory("peak memory of the demo model, 32 tokens", ours, peer, 1.3)
