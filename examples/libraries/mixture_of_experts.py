"""A tiny Mixtral: its loss, and the gradients of its routers."""

import torch
from transformers import MixtralConfig, MixtralForCausalLM

device = torch.accelerator.current_accelerator() or torch.device("cpu")
torch.manual_seed(0)
config = MixtralConfig(
    vocab_size=64,
    hidden_size=64,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=8,
    initializer_range=0.2,
)
model, tokens = MixtralForCausalLM(config).to(device), torch.randint(64, (2, 12)).to(device)
loss = model(tokens, labels=tokens, output_router_logits=True).loss
loss.backward()
routers = [weight for name, weight in model.named_parameters() if name.endswith("gate.weight")]
print(loss.device.type, loss.item(), *(router.grad.norm().item() for router in routers))
