"""Lets PyTorch's profiler record the device under torch 2.9.

Its CUDA builds leave the device out of the supported activities, and then fall back on a way of
timing that records nothing here.
"""

import torch
from torch.profiler import ProfilerActivity


def install() -> None:
    if torch.__version__ >= "2.10":
        return
    supported = torch.autograd._supported_activities

    def with_the_device() -> set[ProfilerActivity]:
        return supported() | {ProfilerActivity.PrivateUse1}

    for module in (torch.autograd, torch.autograd.profiler):
        vars(module)["_supported_activities"] = with_the_device
