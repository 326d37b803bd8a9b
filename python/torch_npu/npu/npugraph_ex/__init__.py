"""`torch.npu.npugraph_ex`. It imports the compiler at its first use, since that is slow."""

import importlib
from typing import Any

from torch_npu.npu.npugraph_ex import inference, scope

__all__ = ["compile_fx", "inference", "register_replacement", "scope"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"softnpu does not implement torch.npu.npugraph_ex.{name}")
    return getattr(importlib.import_module("npugraph_ex"), name)
