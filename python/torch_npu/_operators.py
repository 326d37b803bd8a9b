"""`torch_npu.<name>` for the vendor's operators, and its codes for dtypes that PyTorch lacks."""

from typing import Any

import torch

NAMESPACES = ("npu", "atb")

# These operators are in `torch_npu.atb`, and ATB's others in `torch_npu` itself.
# Source: Ascend/op-plugin, op_plugin/python/atb/_atb_ops.py.
IN_ATB_MODULE = frozenset(
    {
        "_npu_flash_attention_prefix_v2",
        "_npu_flash_attention_v2",
        "_npu_multi_head_latent_attention_get_workspace",
        "_npu_paged_attention_v2",
        "_npu_paged_attention_v2_get_workspace",
        "npu_fused_add_topk_div",
        "npu_mla_preprocess",
        "npu_multi_head_latent_attention",
        "npu_paged_cache_load",
        "npu_ring_mla",
        "npu_self_attention_prefix_encoder",
    }
)

# Source: Ascend/pytorch, torch_npu/csrc/custom_dtype/Init.h.
_DTYPE_CODES = {
    "float32": 256,
    "float16": 257,
    "int8": 258,
    "int32": 259,
    "uint8": 260,
    "int16": 262,
    "int64": 265,
    "float64": 267,
    "bfloat16": 283,
    "int4": 285,
    "hifloat8": 290,
    "float8_e5m2": 291,
    "float8_e4m3fn": 292,
    "float8_e8m0fnu": 293,
    "float4_e2m1fn_x2": 296,
    "float4_e1m2fn_x2": 297,
}


def names() -> set[str]:
    qualified = (name.partition("::") for name in torch._C._dispatch_get_all_op_names())
    operators = {name.partition(".")[0] for space, _, name in qualified if space in NAMESPACES}
    return (operators - IN_ATB_MODULE) | _DTYPE_CODES.keys()


def find(name: str) -> Any:
    if name in _DTYPE_CODES:
        return _DTYPE_CODES[name]
    if name in IN_ATB_MODULE:
        raise AttributeError(
            f"module 'torch_npu' has no attribute '{name}': it is in torch_npu.atb"
        )
    for space in NAMESPACES:
        if torch._C._jit_get_schemas_for_operator(f"{space}::{name}"):
            return getattr(getattr(torch.ops, space), name)
    raise AttributeError(f"module 'torch_npu' has no attribute '{name}'")
