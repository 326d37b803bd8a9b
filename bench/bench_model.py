"""An unchanged Transformers model of the demo's shape, with random weights."""

from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from measure import Row, Work, output_of, speed

SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}


def demo_model(device: str, dtype: torch.dtype) -> Any:
    return AutoModelForCausalLM.from_config(LlamaConfig(**SHAPE), dtype=dtype).eval().to(device)


def prefill(device: str, dtype: torch.dtype) -> Work:
    model = demo_model(device, dtype)
    tokens = torch.randint(SHAPE["vocab_size"], (1, 512), device=device)
    work: Work = torch.no_grad()(lambda: model(tokens, logits_to_keep=1))
    return work


def _peak_memory(device: str) -> float:
    return output_of(
        "import torch, bench_model, measure\n"
        f"bench_model.prefill('{device}', torch.float16)()\n"
        "print(measure.resident_bytes() / 2**20)"
    )


def rows() -> Iterator[Row]:
    peers = {"CPU float32": prefill("cpu", torch.float32)}
    yield speed("demo model, 512 tokens, float16", prefill("npu", torch.float16), peers, 0.9)
    ours, cpu = _peak_memory("npu"), _peak_memory("cpu")
    peer = f"{cpu:.0f} MiB, CPU float16"
    yield Row("peak memory of that", f"{ours:.0f} MiB", peer, ours / cpu, 1.3, is_cost=True)
