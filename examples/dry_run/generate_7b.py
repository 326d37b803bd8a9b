"""Builds a model of Llama 2 7B's shape on the device, and generates from a long prompt.

softnpu run --dry -- python examples/dry_run/generate_7b.py
"""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import torch_npu

with torch.device("npu"):  # On the CPU, the weights would take real memory.
    config = LlamaConfig(max_position_embeddings=4096)
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, 2048))
tokens = model.generate(prompt, max_new_tokens=4, min_new_tokens=4, do_sample=False)
print(f"{model.num_parameters() / 1e9:.1f}B parameters, {tokens.shape[1]} tokens")
print(f"Peak: {torch_npu.npu.max_memory_allocated() / 2**30:.1f} GiB")
