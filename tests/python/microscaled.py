"""Random operands in the MX formats, each with the numbers that it stands for."""

import torch

import torch_npu

FLOAT4, E8M0 = torch_npu.float4_e2m1fn_x2, torch_npu.float8_e8m0fnu
_MAGNITUDES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float64)


def float4_values(packed):
    codes = torch.stack([packed & 15, packed >> 4], -1).flatten(-2).long()
    return torch.cat([_MAGNITUDES, -_MAGNITUDES])[codes]


def mx_values(elements, exponents):
    """Blocks of 32 along the last axis, whose exponents may be in pairs."""
    elements = elements.view(torch.uint8) if "float4" in str(elements.dtype) else elements
    values = float4_values(elements) if elements.dtype == torch.uint8 else elements.double()
    powers = exponents.view(torch.uint8).reshape(*values.shape[:-1], -1).double() - 127
    return values * 2 ** powers.repeat_interleave(32, -1)


def mx_rows(*shape, dtype=FLOAT4):
    """The elements, their exponents and the values, in blocks along the last axis."""
    *leading, depth = shape
    if dtype == FLOAT4:
        elements = torch.randint(256, (*leading, depth // 2), dtype=torch.uint8)
    else:
        elements = torch.randn(shape).to(dtype)
    exponents = torch.randint(122, 128, (*leading, depth // 64, 2), dtype=torch.uint8)
    return elements, exponents, mx_values(elements, exponents)


def mx_weights(*shape, dtype=FLOAT4):
    """Matrices of (depth, width) as vllm-ascend has them: transposed views."""
    *leading, depth, width = shape
    elements, exponents, values = mx_rows(*leading, width, depth, dtype=dtype)
    return elements.mT, exponents.transpose(-3, -2), values.mT
