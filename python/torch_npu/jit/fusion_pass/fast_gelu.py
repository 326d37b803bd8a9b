"""Replaces the exact GELU by the vendor's approximation."""

from typing import Any

import torch

_EXACT = """
graph(%input):
    %approximate : str = prim::Constant[value="none"]()
    %result = aten::gelu(%input, %approximate)
    return (%result)
"""
_FAST = """
graph(%input):
    %result = npu::fast_gelu(%input)
    return (%result)
"""


def fast_gelu_pass(jit_mod: Any) -> None:
    torch._C._jit_pass_custom_pattern_based_rewrite_graph(_EXACT, _FAST, jit_mod.graph)
