"""The 950's small floats, and quantisation that is fused with other work.

These use only the minifloats that are plain bytes, which every chip holds: hifloat8 and float4.
"""

import torch

import torch_npu
from formulas import int8, ints, randn, scales
from operator_samples import floats

HIFLOAT8, FLOAT4, E8M0 = torch_npu.hifloat8, torch_npu.float4_e2m1fn_x2, torch_npu.float8_e8m0fnu
UNBOUNDED = {"row_block_size", "col_block_size"}
OPEN_ENDED = {("npu_dequant_swiglu_quant", "x")}  # It holds sums, which may be any number.


def codes(*shape):
    """As hifloat8s, these are near 1."""
    return torch.randint(8, 32, shape, dtype=torch.uint8)


def exponents(*shape):
    return torch.randint(125, 130, shape, dtype=torch.uint8)


def quantisers():
    x = randn(4, 64)
    yield "npu_dynamic_mx_quant", {"input": x}
    yield (
        "npu_anti_mx_quant",
        {"x": codes(4, 32), "mxscale": exponents(4, 1, 2), "src_type": FLOAT4},
    )
    yield "npu_dynamic_dual_level_mx_quant", {"input": x}
    yield "npu_rotate_quant", {"x": x, "rotation": randn(32, 32)}
    yield "npu_dynamic_block_quant", {"x": x}
    hifloat8 = {"dst_type": HIFLOAT8, "round_mode": "round"}
    yield "npu_grouped_dynamic_block_quant", {"x": x, "group_list": ints(4), **hifloat8}
    smooth = {"smooth_scales": randn(2, 64), "group_index": ints(1, 4)}
    yield "npu_dynamic_quant_asymmetric", {"input": x, **smooth}
    groups = {"scale": floats(2, 64), "group_index": ints(1, 4), "offset": floats(1)}
    yield "npu_group_quant", {"x": x, **groups}
    yield (
        "softnpu::cast_bytes",
        {"input": codes(4, 8), "dtype": torch.float16, "input_dtype": FLOAT4},
    )


def scatters():
    cache = {"input": int8(2, 4, 32), "indices": ints(1, 3), "updates": randn(2, 1, 32)}
    factors = {"quant_scales": scales(32), "quant_zero_points": int8(32, bound=8).int()}
    for name in ("npu_quant_scatter", "npu_quant_scatter_"):
        yield name, {**cache, **factors}


def norms():
    x, gamma = randn(4, 64), randn(64)
    norm = {"gamma": gamma, "beta": randn(64)}
    yield "npu_rms_norm_dynamic_mx_quant", {"x": x, **norm}
    yield "npu_add_rms_norm_dynamic_mx_quant", {"x1": x, "x2": randn(4, 64), **norm}
    for name in ("npu_rms_norm_quant", "npu_rms_norm_quant_v2"):
        yield name, {"x": x, **norm, "scale": scales(1, dtype=x.dtype), "offset": int8(1, bound=8)}


def activations():
    factors = {"smooth_scales": floats(2, 8), "offsets": floats(2, 8), "group_index": ints(1, 4)}
    yield "npu_swiglu_quant", {"x": randn(4, 16), **factors}
    dequantise = {"weight_scale": scales(2, 16), "activation_scale": 1 + scales(4, 1)}
    groups = {"quant_scale": floats(2, 8), "group_index": ints(1, 2, dtype=torch.int64)}
    yield "npu_dequant_swiglu_quant", {"x": int8(4, 16).int(), **dequantise, **groups}
    factors = {"input_scale": randn(16), "input_offset": randn(16), "quant_mode": "static"}
    yield "npu_gelu_quant", {"input": randn(4, 16), **factors}


def products():
    factors = {"x1_scale": scales(4), "x2_scale": scales(8)}
    yield "npu_quant_matmul_gelu", {"x1": int8(4, 16), "x2": int8(16, 8), **factors}
    hifloat8 = {"x1_dtype": HIFLOAT8, "x2_dtype": HIFLOAT8}
    operands = {"x1": codes(4, 2, 16), "x2": codes(2, 16, 8), "dtype": torch.float16}
    yield "npu_transpose_quant_batchmatmul", {**operands, **factors, **hifloat8}
    operands = {"input": floats(4, 8), "x1": codes(4, 64), "x2": codes(64, 8)}
    factors = {"x1_scale": exponents(4, 1, 2), "x2_scale": exponents(1, 8, 2)}
    dtypes = {"x1_scale_dtype": E8M0, "x2_scale_dtype": E8M0, **hifloat8}
    for name in ("npu_add_quant_matmul", "npu_add_quant_matmul_"):
        yield name, {**operands, **factors, **dtypes}


def samples():
    for family in (quantisers, scatters, norms, activations, products):
        yield from family()
