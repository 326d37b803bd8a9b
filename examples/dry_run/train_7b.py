"""One AdamW step of a 7B model in float32, which does not fit on one 910B1.

softnpu run --dry -- python examples/dry_run/train_7b.py
"""

import torch
from transformers import LlamaConfig, LlamaForCausalLM

with torch.device("npu"):
    model, tokens = LlamaForCausalLM(LlamaConfig()), torch.randint(32000, (1, 512))
model(tokens, labels=tokens).loss.backward()
torch.optim.AdamW(model.parameters()).step()
