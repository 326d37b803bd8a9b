"""A Diffusers pipeline around a tiny random U-Net."""

import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel

device = torch.accelerator.current_accelerator() or torch.device("cpu")
torch.manual_seed(0)
unet = UNet2DModel(
    sample_size=16,
    block_out_channels=(32, 32),
    down_block_types=("DownBlock2D", "AttnDownBlock2D"),
    up_block_types=("AttnUpBlock2D", "UpBlock2D"),
)
pipeline = DDIMPipeline(unet, DDIMScheduler()).to(device)
generator = torch.Generator().manual_seed(0)
(image,) = pipeline(generator=generator, num_inference_steps=3, output_type="np").images
print(pipeline.device.type, *image[8, :8].flatten().tolist())
