"""safetensors saves from the device, and loads straight to it."""

import tempfile

import torch
from safetensors.torch import load_file, save_file

device = torch.accelerator.current_accelerator() or torch.device("cpu")
torch.manual_seed(0)
with tempfile.NamedTemporaryFile() as file:
    save_file({"weight": torch.randn(2, 3).bfloat16().to(device)}, file.name)
    weight = load_file(file.name, device=device.type)["weight"]
print(weight.device.type, *weight.flatten().tolist())
