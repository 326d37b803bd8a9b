"""Registers the device with PyTorch, without starting it."""

import sys
from typing import Any

import torch

from torch_npu import _C, _missing, _patches, _vllm_ascend, npu, utils, version
from torch_npu.distributed import _backend as hccl
from torch_npu.npu._state import CLAIMS_ACCELERATOR


def register() -> None:
    if CLAIMS_ACCELERATOR:
        torch.utils.rename_privateuse1_backend("npu")
        _C.install()
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
        lazy_tensors = vars(torch.nn.parameter)["UninitializedTensorMixin"]
        lazy_tensors._allowed_methods.append(vars(torch.Tensor)["npu"])
        _patches.install()
        utils.storage.install()
        hccl.register()
        _vllm_ascend.install()
        _missing.install()
        activities: Any = torch.profiler.ProfilerActivity
        activities.NPU = activities.PrivateUse1
    # torch.npu exists even with no device, because programs call torch.npu.is_available().
    torch.npu = sys.modules["torch.npu"] = npu  # type: ignore[attr-defined]
    sys.modules["torch.npu.amp"] = npu.amp
    torch.version.cann = version.cann  # type: ignore[attr-defined]
