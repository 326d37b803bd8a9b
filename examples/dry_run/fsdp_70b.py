"""Two training steps of a model of Llama 3 70B's shape, sharded with FSDP2.

softnpu run --dry --ranks 64 --report report.html -- python examples/dry_run/fsdp_70b.py
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import torch_npu

torch_npu.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
config = LlamaConfig(
    vocab_size=128256,
    hidden_size=8192,
    intermediate_size=28672,
    num_hidden_layers=80,
    num_attention_heads=64,
    num_key_value_heads=8,
    use_cache=False,
)
with torch.device("meta"):
    model = LlamaForCausalLM(config)
model.gradient_checkpointing_enable()
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for module in (*model.model.layers, model):
    fully_shard(module, mp_policy=policy)
model.to_empty(device="npu")  # A real job would load its checkpoint next.

optimiser = torch.optim.AdamW(model.parameters())
for _ in range(2):
    tokens = torch.randint(config.vocab_size, (1, 4096), device="npu")
    model(tokens, labels=tokens).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
print(f"{model.num_parameters() / 1e9:.1f}B parameters on {dist.get_world_size()} ranks")
print(f"Peak: {torch_npu.npu.max_memory_allocated() / 2**30:.1f} GiB")
dist.destroy_process_group()
