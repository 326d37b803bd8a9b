"""The older operators for whole layers and optimiser steps."""

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import assert_matches, check, check_gradients, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


def floats(*shape):
    return randn(*shape, dtype=torch.float32)


@pytest.mark.parametrize(
    ("name", "axes"),
    [("npu_conv2d", 2), ("npu_conv3d", 3), ("npu_convolution", 2), ("npu_convolution", 3)],
)
def test_convolution(name, axes):
    window = [2, 1, 1][:axes], [1, 2, 0][:axes], [1, 2, 1][:axes], 2
    case = (
        lambda *tensors: getattr(torch_npu, name)(*tensors, *window),
        lambda *tensors: getattr(F, f"conv{axes}d")(*tensors, *window),
        *(floats(2, 4, *[5] * axes), floats(6, 2, *[3] * axes), floats(6)),
    )
    check(*case)
    if name == "npu_convolution":
        check_gradients(*case)


@pytest.mark.parametrize("name", ["npu_conv_transpose2d", "npu_convolution_transpose"])
def test_transposed_convolution(name):
    padding, extra, stride, dilation = [1, 0], [2, 1], [3, 2], [1, 2]
    case = (
        lambda *tensors: getattr(torch_npu, name)(*tensors, padding, extra, stride, dilation, 2),
        lambda *tensors: F.conv_transpose2d(*tensors, stride, padding, extra, 2, dilation),
        *(floats(2, 4, 3, 4), floats(4, 3, 2, 3), floats(6)),
    )
    check(*case)
    if name == "npu_convolution_transpose":
        check_gradients(*case)


ONE_LAYER = (True, 1, 0.0, True, False, False)


def test_lstm():
    def ours(x, weight, bias, h, c):
        return torch_npu.npu_lstm(x, weight, bias, x.new_empty(0), h, c, *ONE_LAYER, False, False)

    def states(x, weight, bias, h, c):
        parameters = [weight[:4].t(), weight[4:].t(), bias, torch.zeros_like(bias)]
        return torch.lstm(x, (h, c), parameters, *ONE_LAYER)[0]

    def formula(x, weight, bias, h, c):
        y = states(x, weight, bias, h, c)
        i, f, j, o = (torch.cat([x, torch.cat([h, y[:-1]])], 2) @ weight + bias).chunk(4, 2)
        squashed = y / o.sigmoid()
        return y, y, squashed.atanh(), i.sigmoid(), j.tanh(), f.sigmoid(), o.sigmoid(), squashed

    tensors = floats(5, 2, 4), floats(7, 12), floats(12), floats(1, 2, 3), floats(1, 2, 3)
    check(ours, formula, *tensors)
    check_gradients(lambda *tensors: ours(*tensors)[0], states, *tensors)


def test_gru():
    def ours(x, *others):
        return torch_npu.npu_gru(x, *others, x.new_empty(0), *ONE_LAYER)

    def states(x, h, input_weight, hidden_weight, *biases):
        return torch.gru(x, h, [input_weight.t(), hidden_weight.t(), *biases], *ONE_LAYER)[0]

    def formula(x, h, input_weight, hidden_weight, input_bias, hidden_bias):
        y = states(x, h, input_weight, hidden_weight, input_bias, hidden_bias)
        from_input = x @ input_weight + input_bias
        from_state = torch.cat([h, y[:-1]]) @ hidden_weight + hidden_bias
        reset, update, _ = (from_input + from_state).sigmoid().chunk(3, 2)
        new = (from_input[..., 6:] + reset * from_state[..., 6:]).tanh()
        return y, y, update, reset, new, from_state[..., 6:]

    tensors = floats(5, 2, 4), floats(1, 2, 3), floats(4, 9), floats(3, 9), floats(9), floats(9)
    check(ours, formula, *tensors)
    check_gradients(lambda *tensors: ours(*tensors)[0], states, *tensors)


def test_fused_attention_score():
    mask = randn(2, 1, 5, 5)

    def ours(*heads):
        return torch_npu.npu_fused_attention_score(*heads, mask.to(heads[0].device), 0.3, 1.0)

    def formula(*heads, mask=mask):
        attended = F.scaled_dot_product_attention(*heads, mask.double(), scale=0.3)
        return attended.transpose(1, 2).reshape(10, 12)

    heads = [randn(2, 3, 5, 4) for _ in range(3)]
    check_gradients(ours, formula, *heads)
    check(
        lambda *tensors: torch_npu.npu_fused_attention_score(*tensors, 0.3, 1.0),
        lambda *tensors: formula(*tensors[:3]),
        *heads,
        mask,
    )


def test_fused_attention_score_drops_weights():
    zeros, identity = torch.zeros(1, 1, 64, 64).npu(), torch.eye(64).view(1, 1, 64, 64).npu()
    weights = torch_npu.npu_fused_attention_score(zeros, zeros, identity, zeros, 1, 0.25).cpu()
    assert weights.unique().tolist() == [0, 4 / 64]
    assert weights.mean() * 64 == pytest.approx(1, abs=0.15)


def test_multi_head_attention():
    mask = floats(2, 1, 16, 32)
    every_other_key = torch.full([2 * 16 * 16 * 32 // 8], 0b01010101, dtype=torch.uint8)

    def ours(*tensors):
        masked = *tensors[:6], mask.npu(), *tensors[6:], every_other_key.npu()
        return torch_npu.npu_multi_head_attention(*masked, 16, 16, 32, 16, 0.2, True)[0]

    def formula(*tensors):
        rows, weights, biases = tensors[:3], tensors[3:7], tensors[7:]
        query, key, value = (
            F.linear(*operands).view(2, -1, 16, 16)
            for operands in zip(rows, weights, biases, strict=False)
        )
        scores = torch.einsum("bthd,bshd->bhts", query, key) / 4 + mask
        context = torch.einsum("bhts,bshd->bthd", scores.softmax(-1)[..., ::2], value[:, ::2]) / 0.8
        return F.linear(context.reshape(32, 256), weights[3], biases[3])

    tensors = [floats(32, 256), floats(64, 256), floats(64, 256)]
    tensors += [floats(256, 256) / 16 for _ in range(4)] + [floats(256) for _ in range(4)]
    assert_matches(ours(*(x.npu() for x in tensors)), formula(*(x.double() for x in tensors)))
    # The key's bias has no gradient but rounding, so it is held fixed.
    key_bias = tensors.pop(8)

    def with_key_bias(function):
        return lambda *rest: function(*rest[:8], key_bias.to(rest[0]), *rest[8:])

    check_gradients(with_key_bias(ours), with_key_bias(formula), *tensors)


def check_step(step, formula):
    grad, *state = floats(9), floats(9), floats(9), floats(9).abs()
    out = tuple(tensor.npu() for tensor in state)
    results = step(grad.npu(), out)
    expected = formula(grad.double(), *(tensor.double() for tensor in state))
    for written, returned, wanted in zip(out, results, expected, strict=True):
        assert_matches(written, wanted)
        assert torch.equal(written, returned)


@pytest.mark.parametrize("nesterov", [False, True])
def test_apply_adam(nesterov):
    def formula(grad, parameter, mean, square):
        mean, square = 0.8 * mean + 0.2 * grad, 0.9 * square + 0.1 * grad**2
        direction = 0.8 * mean + 0.2 * grad if nesterov else mean
        rate = 0.1 * (1 - 0.7) ** 0.5 / (1 - 0.6)
        return parameter - rate * direction / (square.sqrt() + 0.01), mean, square

    settings = 0.6, 0.7, 0.1, 0.8, 0.9, 0.01
    check_step(
        lambda grad, out: torch_npu.npu_apply_adam(*settings, grad, False, nesterov, out=out),
        formula,
    )
