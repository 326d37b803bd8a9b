"""Starts vLLM on a model of Qwen3-32B's shape. Its log has the KV cache's size and the captures.

softnpu run --dry --devices 2 -- python examples/dry_run/vllm_32b.py
"""

import tempfile

from transformers import Qwen3Config
from vllm import LLM, SamplingParams


def main() -> None:
    config = Qwen3Config(
        architectures=["Qwen3ForCausalLM"],
        hidden_size=5120,
        intermediate_size=25600,
        num_hidden_layers=64,
        num_attention_heads=64,
        num_key_value_heads=8,
    )
    with tempfile.TemporaryDirectory() as folder:
        config.save_pretrained(folder)
        llm = LLM(
            folder,
            load_format="dummy",
            skip_tokenizer_init=True,
            dtype="bfloat16",
            tensor_parallel_size=2,  # The weights alone are 61 GiB.
            max_model_len=8192,
            max_num_seqs=8,
        )
        sampling = SamplingParams(max_tokens=4, ignore_eos=True)
        (output,) = llm.generate([{"prompt_token_ids": list(range(2048))}], sampling)
    print(f"Generated {len(output.outputs[0].token_ids)} tokens")


if __name__ == "__main__":
    main()
