"""Tells PyTorch about the device. Nothing here starts it."""

import sys

import torch

from torch_npu import _C, npu, version
from torch_npu.npu._state import CLAIMS_ACCELERATOR


def register() -> None:
    if CLAIMS_ACCELERATOR:
        torch.utils.rename_privateuse1_backend("npu")
        _C.install()
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
        _keep_storage_unshared()
    # Code that imports torch_npu goes on to ask torch.npu.is_available(), device or no device.
    torch.npu = sys.modules["torch.npu"] = npu  # type: ignore[attr-defined]
    sys.modules["torch.npu.amp"] = npu.amp
    torch.version.cann = version.cann  # type: ignore[attr-defined]


def _keep_storage_unshared() -> None:
    """PyTorch calls every accelerator's storage shared, but no other process can map this one."""
    is_shared = torch.UntypedStorage.is_shared

    def is_shared_unless_npu(self: torch.UntypedStorage) -> bool:
        return self.device.type != "npu" and is_shared(self)

    torch.UntypedStorage.is_shared = is_shared_unless_npu  # type: ignore[method-assign]
