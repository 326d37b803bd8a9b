"""Data-parallel training: accelerate launch --multi_gpu --num_processes 2 accelerate_launch.py"""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(split_batches=True))
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 8))
loader = DataLoader(TensorDataset(*torch.randn(2, 32, 8)), batch_size=8)
optimiser = torch.optim.SGD(model.parameters(), 0.5)
model, optimiser, loader = accelerator.prepare(model, optimiser, loader)

losses = []
for x, y in loader:
    loss = (model(x) - y).square().mean()
    optimiser.zero_grad()
    accelerator.backward(loss)
    optimiser.step()
    losses.append(accelerator.reduce(loss.detach(), "mean").item())
accelerator.print(accelerator.device.type, *losses)
accelerator.end_training()
