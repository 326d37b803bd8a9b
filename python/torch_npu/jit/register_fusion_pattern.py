"""Applies every rewrite."""

from typing import Any

import torch

from torch_npu.jit.fusion_pass.fast_gelu import fast_gelu_pass

__all__ = ["optimize"]


def optimize(jit_mod: Any) -> None:
    """Rewrites a scripted or traced function or module in place, before its first call.

    As upstream, this leaves a module in evaluation mode.
    """
    if isinstance(jit_mod, torch.jit.ScriptModule):
        jit_mod.eval()
    fast_gelu_pass(jit_mod)
