"""llama.cpp, on a float16 model of the demo's shape with random weights.

It does not import torch, so that llama.cpp runs on its own OpenMP library and thread pool.
"""

import re
from pathlib import Path

import numpy as np

from model_shape import SHAPE
from worker import Work


def write_model(path: Path) -> None:
    import gguf

    width, inner, heads = (
        SHAPE[name] for name in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    kv_width = width // heads * SHAPE["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_block_count(SHAPE["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(SHAPE["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(SHAPE["vocab_size"])
    writer.add_tokenizer_model("no_vocab")

    in_a_layer = {
        "attn_norm": [width],
        "attn_q": [width, width],
        "attn_k": [kv_width, width],
        "attn_v": [kv_width, width],
        "attn_output": [width, width],
        "ffn_norm": [width],
        "ffn_gate": [inner, width],
        "ffn_up": [inner, width],
        "ffn_down": [width, inner],
    }
    shapes = {"token_embd": [SHAPE["vocab_size"], width], "output_norm": [width]}
    for layer in range(SHAPE["num_hidden_layers"]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in in_a_layer.items()}
    block = np.random.default_rng(0).normal(0, 0.02, 1 << 20).astype(np.float16)
    for name, shape in shapes.items():
        values = np.ones(shape, np.float32) if len(shape) == 1 else np.resize(block, shape)
        writer.add_tensor(f"{name}.weight", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def evaluate(path: str, threads: int, tokens: int, position: int) -> Work:
    """Sets up the evaluation of `tokens` new tokens, with `position` tokens in the cache."""
    import llama_cpp

    if not re.search(rb"(AVX2|NEON) = 1", llama_cpp.llama_print_system_info()):
        raise RuntimeError("This build of llama.cpp has no vector kernels, so it is no fair peer.")
    model = llama_cpp.Llama(
        path,
        n_ctx=1024,
        n_threads=threads,
        n_threads_batch=threads,
        use_mmap=False,
        flash_attn=True,
        verbose=False,
    )
    model.eval(list(range(position)))

    def step() -> None:
        model.n_tokens = position
        model.eval([1] * tokens)

    return step
