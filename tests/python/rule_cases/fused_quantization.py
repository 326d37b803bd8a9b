"""Cases for the rules of the 950's small floats, and of fused quantisation."""

import torch
from torch import float16, float32, int8, int32, int64, uint8

import torch_npu
from rule_cases import case, ints, t

E8M0 = torch_npu.float8_e8m0fnu


def f32(*shape):
    return t(*shape, dtype=float32)


def bytes_product(dtype):
    x1, x2 = t(4, 64, dtype=int8), t(64, 32, dtype=int8)
    options = {"x1_dtype": dtype, "x2_dtype": dtype, "output_dtype": float16}
    return torch_npu.npu_quant_matmul(x1, x2, f32(32), **options)


def mx_product(transposed=""):
    def scales(name, first, second):
        if name == transposed:
            return t(second, first, 2, dtype=uint8).transpose(0, 1)
        return t(first, second, 2, dtype=uint8)

    x1, x2 = (t(*shape, dtype=torch.float8_e4m3fn) for shape in ((4, 128), (128, 32)))
    options = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0, "output_dtype": float16}
    return torch_npu.npu_quant_matmul(
        x1, x2, scales("scale", 2, 32), pertoken_scale=scales("pertoken_scale", 4, 2), **options
    )


def dequant_swiglu(width=128, index=int64):
    factors = {"weight_scale": f32(1, width), "activation_scale": f32(4, 1), "quant_mode": 1}
    x = t(4, width, dtype=int32)
    return torch_npu.npu_dequant_swiglu_quant(x, group_index=ints([4], index), **factors)


def rms_norm(count=1, offset=int8):
    return torch_npu.npu_rms_norm_quant(t(4, 32), t(32), t(32), t(count), t(count, dtype=offset))


case(
    "minifloat-result",
    lambda dtype: torch_npu.npu_dynamic_quant(t(4, 32), dst_type=dtype),
    int8,
    torch.float8_e4m3fn,
)
case("minifloat-operand", bytes_product, None, torch_npu.hifloat8)
case(
    "mx-needs-the-950",
    lambda name: getattr(torch_npu, name)(t(4, 64)),
    "npu_dynamic_quant",
    "npu_dynamic_mx_quant",
)
case("mx-scale-transposed-unlike-input", mx_product, "", "pertoken_scale", "950")
case("mx-scale-transposed-unlike-weight", mx_product, "", "scale", "950")
case(
    "block-quant-block-size",
    lambda size: torch_npu.npu_dynamic_block_quant(t(4, 128), col_block_size=size),
    128,
    64,
)
case(
    "grouped-block-quant-block-size",
    lambda size: torch_npu.npu_grouped_dynamic_block_quant(
        t(4, 128), ints([4]), col_block_size=size
    ),
    64,
    32,
    "950",
)
case(
    "block-quant-input-dtype",
    lambda dtype: torch_npu.npu_dynamic_block_quant(t(4, 128, dtype=dtype)),
    float16,
    float32,
)
case(
    "asymmetric-quant-input-dtype",
    lambda dtype: torch_npu.npu_dynamic_quant_asymmetric(t(4, 32, dtype=dtype)),
    float16,
    float32,
)
case("swiglu-quant-width", lambda width: torch_npu.npu_swiglu_quant(t(2, width)), 8192, 8194)
case(
    "swiglu-quant-static-offsets",
    lambda size: torch_npu.npu_swiglu_quant(
        t(2, 32), smooth_scales=f32(1, 16), offsets=f32(1, size)
    ),
    16,
    1,
)
case("dequant-swiglu-quant-grouped-width", dequant_swiglu, 128, 64)
case("dequant-swiglu-quant-grouped-terms", lambda dtype: dequant_swiglu(index=dtype), int64, int32)
case("rms-norm-quant-dtypes", lambda dtype: rms_norm(offset=dtype), int8, float16)
case("rms-norm-quant-one-scale", rms_norm, 1, 32)
case("rotate-quant-sizes", lambda size: torch_npu.npu_rotate_quant(t(2, size), t(32, 32)), 128, 64)
case(
    "rotate-quant-on-the-950",
    lambda size: torch_npu.npu_rotate_quant(t(2, 128), t(size, size), dst_dtype=torch.float8_e5m2),
    32,
    16,
    "950",
)
