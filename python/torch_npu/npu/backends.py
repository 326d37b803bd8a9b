"""The switches that `torch.backends.cuda` and `torch.backends.cudnn` have for CUDA."""

import contextlib
import warnings
from collections.abc import Iterator

import torch
from torch.backends.cuda import (
    enable_flash_sdp,
    enable_math_sdp,
    enable_mem_efficient_sdp,
    flash_sdp_enabled,
    math_sdp_enabled,
    mem_efficient_sdp_enabled,
)

from torch_npu.npu import aclnn

__all__ = [
    "aclnn",
    "enable_flash_sdp",
    "enable_math_sdp",
    "enable_mem_efficient_sdp",
    "flash_sdp_enabled",
    "math_sdp_enabled",
    "mem_efficient_sdp_enabled",
    "preferred_linalg_library",
    "sdp_kernel",
]


@contextlib.contextmanager
def sdp_kernel(
    enable_flash: bool = True, enable_math: bool = True, enable_mem_efficient: bool = True
) -> Iterator[None]:
    """Sets PyTorch's attention flags for a block. As on the chip, they select no other kernel."""

    def choose(flash: bool, math: bool, mem_efficient: bool) -> None:
        enable_flash_sdp(flash)
        enable_math_sdp(math)
        enable_mem_efficient_sdp(mem_efficient)

    before = flash_sdp_enabled(), math_sdp_enabled(), mem_efficient_sdp_enabled()
    choose(enable_flash, enable_math, enable_mem_efficient)
    try:
        yield
    finally:
        choose(*before)


def preferred_linalg_library(backend: object = None) -> torch._C._LinalgBackend:
    if backend is not None:
        warnings.warn(
            "An NPU has one linear algebra library, so `backend` changes nothing.", stacklevel=2
        )
    return torch._C._LinalgBackend.Default
