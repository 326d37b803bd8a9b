import pytest

import torch_npu
from formulas import (
    FLOATS,
    check,
    check_gradients,
    int8,
    per_row,
    randn,
    scales,
)
from helpers import on_npu


def rms(x, gamma, epsilon=1e-6):
    rstd = (x.square().mean(list(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spanned", [(1,), (31,), (32,), (577,), (3, 11)])
def test_rms_norm(isa, dtype, spanned):
    x, gamma = randn(2, 5, *spanned, dtype=dtype), randn(*spanned, dtype=dtype)
    check(torch_npu.npu_rms_norm, rms, x, gamma, 0.1)
    check(torch_npu.npu_rms_norm, rms, x.transpose(0, 1), gamma.float())
    check(torch_npu.npu_gemma_rms_norm, lambda x, gamma: rms(x, 1 + gamma), x, gamma)


def test_squares_beyond_float16_are_summed_in_float32():
    check(torch_npu.npu_rms_norm, rms, randn(300, 1000) * 5000, randn(1000))


def test_rms_norm_gradients():
    check_gradients(
        lambda *inputs: torch_npu.npu_rms_norm(*inputs)[0],
        lambda *inputs: rms(*inputs)[0],
        randn(3, 4, 33),
        randn(33),
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_add_rms_norm_norms_the_rounded_sum(isa, dtype):
    def formula(x1, x2, gamma):
        total = (x1 + x2).to(dtype).double()
        return *rms(total, gamma), total

    inputs = randn(7, 65, dtype=dtype), randn(7, 65, dtype=dtype), randn(65, dtype=dtype)
    check(torch_npu.npu_add_rms_norm, formula, *inputs)


def test_add_layer_norm():
    def formula(x1, x2, gamma, beta, *rest):
        x = x1 + x2
        mean, rstd = x.mean(-1, True), (x.var(-1, correction=0, keepdim=True) + 1e-5).rsqrt()
        return (x - mean) * rstd * gamma + beta, mean, rstd, x

    inputs = randn(4, 33), randn(4, 33), randn(33), randn(33)
    check(torch_npu.npu_add_layer_norm, formula, *inputs, 1e-5, True)


@pytest.mark.parametrize("divides", [True, False])
def test_add_rms_norm_quant(divides):
    def formula(x1, x2, gamma, scale, zero):
        y = rms(x1 + x2, gamma)[0]
        return (y / scale if divides else y * scale) + zero, None, x1 + x2

    scale = scales(40) * 5 if divides else 1 / scales(40) / 5
    check(
        lambda *inputs: torch_npu.npu_add_rms_norm_quant(*inputs, div_mode=divides),
        formula,
        *(randn(6, 40), randn(6, 40), randn(40), scale, int8(40, bound=9).int()),
    )


def test_add_rms_norm_dynamic_quant():
    def formula(x1, x2, gamma, first, second, beta):
        y = rms(x1 + x2, gamma)[0] + beta
        (y1, scale1), (y2, scale2) = per_row(y * first), per_row(y * second)
        return y1, y2, x1 + x2, scale1, scale2

    def operator(x1, x2, gamma, first, second, beta):
        return torch_npu.npu_add_rms_norm_dynamic_quant(
            x1, x2, gamma, smooth_scale1=first, smooth_scale2=second, beta=beta
        )

    check(operator, formula, randn(6, 40), randn(6, 40), *randn(4, 40))


def test_a_gamma_of_the_wrong_shape_is_named():
    with pytest.raises(RuntimeError, match="gamma must have the last sizes"):
        on_npu(torch_npu.npu_rms_norm, randn(2, 8), randn(7))
