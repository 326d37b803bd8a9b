"""On an NPU, Transformers maps flash_attention_2 to npu_fusion_attention."""

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

device = torch.accelerator.current_accelerator() or torch.device("cpu")
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=128,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.1,
)
attention = "flash_attention_2" if device.type == "npu" else "eager"
model = AutoModelForCausalLM.from_config(config, attn_implementation=attention, dtype=torch.float16)
tokens, mask = torch.randint(64, (2, 20)), torch.ones(2, 20, dtype=torch.int64)
mask[1, :7] = 0
logits = model.to(device)(tokens.to(device), attention_mask=mask.to(device)).logits
print(logits.device.type, *logits[:, -1, :8].flatten().tolist())
