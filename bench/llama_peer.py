"""llama.cpp, on a float16 model of the demo's shape with random weights."""

import re
from pathlib import Path

import gguf
import llama_cpp
import torch

from bench_model import SHAPE


def _write_model(path: Path) -> None:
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
    for name, shape in shapes.items():
        values = torch.ones(shape) if len(shape) == 1 else (torch.randn(shape) * 0.02).half()
        writer.add_tensor(f"{name}.weight", values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, folder: Path) -> None:
        if not re.search(rb"(AVX2|NEON) = 1", llama_cpp.llama_print_system_info()):
            raise ImportError("this build of llama.cpp has no vector kernels")
        _write_model(folder / "model.gguf")
        threads = torch.get_num_threads()
        self._model = llama_cpp.Llama(
            str(folder / "model.gguf"),
            n_ctx=1024,
            n_threads=threads,
            n_threads_batch=threads,
            use_mmap=False,
            flash_attn=True,
            verbose=False,
        )

    def run(self, tokens: list[int], position: int) -> None:
        self._model.n_tokens = position
        self._model.eval(tokens)
