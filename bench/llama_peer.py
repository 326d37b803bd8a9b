"""llama.cpp, on a float16 or Q8_0 model of the demo's shape with random weights.

It does not import torch, so that llama.cpp runs on its own OpenMP library and thread pool.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from model_shape import SHAPE
from worker import Work


def write_model(path: Path, quantized: bool = False) -> None:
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
        kind = gguf.GGMLQuantizationType.Q8_0 if quantized and len(shape) == 2 else None
        stored = gguf.quantize(values.astype(np.float32), kind) if kind else values
        writer.add_tensor(f"{name}.weight", stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def evaluate(path: str, threads: int, tokens: int, position: int, sequences: int = 1) -> Work:
    """Sets up the evaluation of `tokens` new tokens a sequence, each with `position` in its cache.

    The logits of each sequence's last token are computed.
    """
    import llama_cpp

    if not re.search(rb"(AVX2|NEON) = 1", llama_cpp.llama_print_system_info()):
        raise RuntimeError("This build of llama.cpp has no vector kernels, so it is no fair peer.")
    llama_cpp.llama_backend_init()
    loading = llama_cpp.llama_model_default_params()
    # Its AMX kernels stop with an illegal instruction when GCC 12 builds them.
    loading.use_extra_bufts = b"AMX" not in llama_cpp.llama_print_system_info()
    model = llama_cpp.llama_model_load_from_file(path.encode(), loading)
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = 1024 * sequences, sequences
    settings.n_threads = settings.n_threads_batch = threads
    context = llama_cpp.llama_init_from_model(model, settings)
    memory = llama_cpp.llama_get_memory(context)

    def batch_of(start: int, count: int) -> Any:
        batch = llama_cpp.llama_batch_init(count * sequences, 0, 1)
        batch.n_tokens = count * sequences
        for row in range(batch.n_tokens):
            sequence, step = divmod(row, count)
            batch.token[row], batch.pos[row] = 1, start + step
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.logits[row] = step == count - 1
        return batch

    def decode(batch: Any, start: int) -> None:
        llama_cpp.llama_memory_seq_rm(memory, -1, start, -1)
        if llama_cpp.llama_decode(context, batch) != 0:
            raise RuntimeError("llama.cpp could not decode the batch.")

    if position:
        decode(batch_of(0, position), 0)
    return partial(decode, batch_of(position, tokens), position)
