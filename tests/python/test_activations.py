import pytest
import torch

import torch_npu
from formulas import (
    FLOATS,
    check,
    check_gradients,
    randn,
)
from helpers import on_npu


def swiglu(x, dim=-1):
    gate, value = x.chunk(2, dim)
    return gate * gate.sigmoid() * value


def gelu(x, tanh):
    inner = (2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)
    return x / 2 * (1 + (inner.tanh() if tanh else (x / 2**0.5).erf()))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "dim"), [((5, 62), -1), ((3, 66), 1), ((2, 6, 7), 1), ((0, 4), 1)]
)
def test_swiglu(isa, dtype, shape, dim):
    check(torch_npu.npu_swiglu, swiglu, randn(*shape, dtype=dtype) * 4, dim)


def test_swiglu_of_large_values_and_its_gradient(isa):
    check(torch_npu.npu_swiglu, swiglu, torch.tensor([[-200.0, 200, -90, 90, 1, 1, 1, 1]]))
    check_gradients(torch_npu.npu_swiglu, swiglu, randn(5, 34))


@pytest.mark.parametrize("approximate", [0, 1])
@pytest.mark.parametrize("left", [False, True])
def test_geglu(approximate, left):
    def formula(x):
        value, gate = x.chunk(2, -1)[:: -1 if left else 1]
        return value * gelu(gate, approximate), gelu(gate, approximate)

    def operator(x):
        return torch_npu.npu_geglu(x, -1, approximate, left)

    x = randn(5, 34, dtype=torch.float32) * 2
    check(operator, formula, x)
    check_gradients(lambda x: operator(x)[0], lambda x: formula(x)[0], x)


@pytest.mark.parametrize("interleaved", [False, True])
def test_clipped_swiglu_zeroes_the_rows_past_its_groups(interleaved):
    def formula(x, counts):
        gate, value = (x[:, ::2], x[:, 1::2]) if interleaved else x.chunk(2, -1)
        gate = gate.clamp(max=2)
        y = gate * (1.702 * gate).sigmoid() * (value.clamp(-2, 2) + 1)
        return y * (torch.arange(6) < counts.sum())[:, None]

    def operator(x, counts):
        return torch_npu.npu_clipped_swiglu(x, group_index=counts, limit=2, interleaved=interleaved)

    check(operator, formula, randn(6, 20) * 3, torch.tensor([1, 3]))


@pytest.mark.parametrize(
    ("operator", "formula"),
    [
        (torch_npu.npu_gelu, lambda x: gelu(x, False)),
        (lambda x: torch_npu.npu_gelu(x, approximate="tanh"), lambda x: gelu(x, True)),
        (torch_npu.npu_fast_gelu, lambda x: x * (1.702 * x).sigmoid()),
        (torch_npu.fast_gelu, lambda x: x * (1.702 * x).sigmoid()),
        (torch_npu.npu_silu, lambda x: x * x.sigmoid()),
        (lambda x: torch_npu.npu_silu_(x * 1), lambda x: x * x.sigmoid()),
    ],
)
def test_elementwise(operator, formula):
    x = randn(7, 9, dtype=torch.float32) * 2
    check(operator, formula, x)
    check_gradients(operator, formula, x)


def test_an_odd_size_cannot_be_halved():
    with pytest.raises(RuntimeError, match="input must have an even size"):
        on_npu(torch_npu.npu_swiglu, randn(2, 7))
