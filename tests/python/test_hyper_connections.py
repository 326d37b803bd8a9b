"""The mHC operators and their gradients, against float64 formulas."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import check, check_gradients, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


def mixed_before(x, phi, alpha, bias, gamma):
    normed = F.rms_norm(x, x.shape[-2:], gamma, 0.1).flatten(-2)
    runs = zip(alpha, phi.tensor_split([4, 8]), bias.tensor_split([4, 8]), strict=False)
    pre, post, *res = (scale * normed @ rows.T + shift for scale, rows, shift in runs)
    h_in = torch.einsum("...n,...nd->...d", pre.sigmoid() + 0.01, x)
    return h_in, 2 * post.sigmoid(), res[0].unflatten(-1, (4, 4)) if res else torch.zeros(1)


def pre(x, phi, alpha, bias, gamma, **options):
    options |= {"gamma": gamma, "norm_eps": 0.1, "hc_eps": 0.01}
    return torch_npu.npu_mhc_pre(x, phi, alpha, bias, **options)[:3]


def pre_arguments(count, scales):
    weights = (
        torch.randn(count, 64) / 8,
        torch.randn(scales),
        torch.randn(count),
        torch.randn(4, 16),
    )
    return randn(2, 3, 4, 16), *weights


@pytest.mark.parametrize(("count", "scales"), [(24, 3), (8, 2)])
def test_pre(count, scales):
    check(pre, mixed_before, *pre_arguments(count, scales))


def test_pre_in_hf32_multiplies_with_the_precision_of_float16():
    x, phi, alpha, bias, _ = pre_arguments(24, 3)
    phi = torch.arange(24 * 64.0).view(24, 64) / 4001 + 0.1
    check(
        lambda *all: pre(*all, None, inner_precise=1)[2],
        lambda x, phi, *rest: mixed_before(x, phi.half().double(), *rest, None)[2],
        *(x, phi, alpha, bias),
    )


@pytest.mark.parametrize("result", range(3))
def test_gradients_of_pre(result):
    check_gradients(
        lambda *all: pre(*all, out_flag=1)[result],
        lambda *all: mixed_before(*all)[result],
        *pre_arguments(24, 3),
    )


def test_post():
    def formula(x, h_res, h_out, h_post):
        mixed = x if h_res is None else torch.einsum("tij,tid->tjd", h_res, x)
        return mixed + torch.einsum("tj,td->tjd", h_post, h_out)

    x, *rest = randn(5, 4, 9), torch.randn(5, 4, 4), randn(5, 9), torch.randn(5, 4)
    check(torch_npu.npu_mhc_post, formula, x, *rest)
    check(torch_npu.npu_mhc_post, formula, x, None, *rest[1:])
    check_gradients(torch_npu.npu_mhc_post, formula, x, *rest)


@pytest.mark.parametrize("shape", [(2, 3, 4, 4), (131, 6, 6), (13000, 8, 8)], ids=str)
def test_sinkhorn(shape):
    def operator(x):
        return torch_npu.npu_mhc_sinkhorn(x, eps=0.01, num_iters=2, out_flag=1)[0]

    def formula(x):
        x = x.softmax(-1) + 0.01
        for axis in -2, -1, -2:
            x = x / (x.sum(axis, keepdim=True) + 0.01)
        return x

    check(operator, formula, torch.randn(shape))
    check_gradients(operator, formula, torch.randn(shape))
