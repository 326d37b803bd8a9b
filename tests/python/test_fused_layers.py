"""Fused norms, activations, feed-forward blocks and sampling, against float64 formulas."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import (
    FLOATS,
    NARROW,
    assert_matches,
    check,
    check_gradients,
    int8,
    ints,
    randn,
    scales,
)

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


def statistics(rows, epsilon):
    variance, mean = torch.var_mean(rows, -1, correction=0)
    return mean, (variance + epsilon).rsqrt()


def swish_of_group_norm(x, weight, bias, slope):
    normed = F.group_norm(x, 2, weight, bias, 0.1)
    return normed * (slope * normed).sigmoid(), *statistics(x.reshape(len(x), 2, -1), 0.1)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_group_norms(dtype):
    x, weight, bias = (randn(*shape, dtype=dtype) for shape in ([3, 6, 5, 2], [6], [6]))
    silu = partial(torch_npu.npu_group_norm_silu, group=2, eps=0.1)
    check(silu, partial(swish_of_group_norm, slope=1), x, weight, bias)
    check(silu, partial(swish_of_group_norm, slope=1), x, None, None)

    def swish(x, weight, bias):
        return torch_npu.npu_group_norm_swish(x, 2, weight, bias, 0.1, 1.7)

    formula = partial(swish_of_group_norm, slope=1.7)
    check(swish, formula, x, weight, bias)
    wide = (one.float() for one in (x, weight, bias))
    check_gradients(lambda *all: swish(*all)[0], lambda *all: formula(*all)[0], *wide)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_deep_norm(dtype):
    def formula(x, gx, beta, gamma):
        total = 0.7 * x + gx
        saved = (one[:, None, None] for one in statistics(total.flatten(1), 0.1))
        return *saved, F.layer_norm(total, gamma.shape, gamma, beta, 0.1)

    operator = partial(torch_npu.npu_deep_norm, alpha=0.7, epsilon=0.1)
    arguments = *randn(2, 3, 2, 9, dtype=dtype), *randn(2, 2, 9, dtype=dtype)
    check(operator, formula, *arguments)
    check_gradients(lambda *all: operator(*all)[2], lambda *all: formula(*all)[2], *arguments)


def test_add_layer_norm_backward():
    def operator(dy, x1, x2, gamma, dsum):
        _, mean, rstd, _ = torch_npu.npu_add_layer_norm(x1, x2, gamma, gamma)
        return torch_npu.npu_add_layer_norm_backward(dy, x1, x2, rstd, mean, gamma, dsum)

    def formula(dy, x1, x2, gamma, dsum):
        def forward(x1, x2, gamma, beta):
            return F.layer_norm(x1 + x2, [9], gamma, beta), x1 + x2

        return torch.autograd.functional.vjp(forward, (x1, x2, gamma, gamma), (dy, dsum))[1]

    check(operator, formula, *randn(3, 4, 9), randn(9), randn(4, 9))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_add_rms_norm_cast(dtype):
    def formula(x1, x2, gamma):
        total = (x1 + x2).to(dtype).double()
        rstd = (total.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        return total * rstd * gamma, total * rstd * gamma, rstd, total

    arguments = *randn(2, 3, 33, dtype=dtype), randn(33, dtype=dtype)
    assert check(torch_npu.npu_add_rms_norm_cast, formula, *arguments)[0].dtype == torch.float32


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_mul(approximate):
    check(
        partial(torch_npu.npu_gelu_mul, approximate=approximate),
        lambda x: F.gelu(x[:, :9], approximate=approximate) * x[:, 9:],
        2 * torch.randn(5, 18),
    )


@pytest.mark.parametrize("causal", [False, True])
def test_scaled_masked_softmax(causal):
    def formula(x, mask):
        return (
            (0.3 * x)
            .masked_fill(torch.ones_like(mask).triu(1) if causal else mask, -1e4)
            .softmax(-1)
        )

    operator = partial(torch_npu.npu_scaled_masked_softmax, scale=0.3, fixed_triu_mask=causal)
    mask = torch.rand(2, 1, 32, 32) > 0.6
    mask[0, 0, 3] = True
    check(operator, formula, randn(2, 3, 32, 32), mask)
    check_gradients(operator, formula, torch.randn(2, 3, 32, 32), mask)


ACTIVATIONS = {
    "fastgelu": lambda x: x * (1.702 * x).sigmoid(),
    "gelu": F.gelu,
    "relu": F.relu,
    "silu": F.silu,
}
EXPERT_OF_ROW = [0, 0, 2, 2, 2]


def by_row(x, weights):
    return torch.einsum("mk,mkn->mn", x.double(), weights[EXPERT_OF_ROW].double())


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_feed_forward(activation):
    check(
        lambda x, w1, w2, b1, b2: torch_npu.npu_ffn(x, w1, w2, activation, bias1=b1, bias2=b2),
        lambda x, w1, w2, b1, b2: ACTIVATIONS[activation](x @ w1 + b1) @ w2 + b2,
        *(randn(*shape) / 2 for shape in ([2, 3, 16], [16, 40], [40, 16], [40], [16])),
        roundings=3,
    )


def test_feed_forward_of_experts_with_int8_weights():
    def operator(x, w1, w2, s1, s2, o1, o2):
        factors = {"antiquant_scale1": s1, "antiquant_scale2": s2}
        factors |= {"antiquant_offset1": o1, "antiquant_offset2": o2}
        return torch_npu.npu_ffn(x, w1, w2, "silu", expert_tokens=[2, 0, 3], **factors)

    def formula(x, w1, w2, s1, s2, o1, o2):
        hidden = F.silu(by_row(x, (w1 + o1[:, None]) * s1[:, None]))
        return by_row(hidden, (w2 + o2[:, None]) * s2[:, None])

    factors = scales(3, 40).half(), scales(3, 16).half(), 9 * randn(3, 40), 9 * randn(3, 16)
    check(operator, formula, randn(5, 16), int8(3, 16, 40), int8(3, 40, 16), *factors, roundings=5)


@pytest.mark.parametrize("scale_shape", [(3,), (3, 40)], ids=str)
def test_feed_forward_in_int8(scale_shape):
    def operator(x, w1, w2, b1, d1, d2, scale, offset):
        factors = {
            "bias1": b1,
            "deq_scale1": d1,
            "deq_scale2": d2,
            "scale": scale,
            "offset": offset,
        }
        return torch_npu.npu_ffn(x, w1, w2, "relu", expert_tokens_index=[2, 2, 5], **factors)

    def formula(x, w1, w2, b1, d1, d2, scale, offset):
        b1, d1, d2, scale, offset = (
            one[EXPERT_OF_ROW].view(5, -1) for one in (b1, d1, d2, scale, offset)
        )
        hidden = F.relu((by_row(x, w1) + b1) * d1) * scale + offset
        return by_row(hidden.round().clamp(-128, 127), w2) * d2

    # Small integers and powers of two leave only the rounding to int8.
    d1, scale = (2.0 ** torch.randint(-1, 2, shape) for shape in ([3, 40], scale_shape))
    matrices = int8(5, 16, bound=4), int8(3, 16, 40, bound=4), int8(3, 40, 16)
    offset = torch.tensor([-3.0, 0, 5])
    check(
        operator, formula, *matrices, int8(3, 40, bound=9).int(), d1, scales(3, 16), scale, offset
    )


def sampled_row(logits, k, p, min_p, q):
    words = logits.argsort(descending=True)[: k if 1 <= k <= len(logits) else None]
    odds = logits[words].softmax(0)
    passes = (odds.cumsum(0) - odds < p) & (odds >= min_p * odds[0])
    passes[0] = True
    words = words[passes]
    if not 1 <= k <= len(logits) and p >= 1:
        words = words.sort().values
    filtered = torch.full_like(logits, -torch.inf).index_copy(0, words, logits[words])
    return words[(logits[words].exp() / q[: len(words)]).argmax()], filtered


def test_top_k_top_p_sample():
    def operator(logits, k, p, min_p, q):
        return torch_npu.npu_top_k_top_p_sample(logits, k, p, q, is_need_logits=True, min_ps=min_p)

    def formula(*arguments):
        return [torch.stack(part) for part in zip(*map(sampled_row, *arguments), strict=True)]

    limits = torch.cartesian_prod(*map(torch.tensor, ([0.0, 7, 99], [0, 0.7, 1], [0, 0.2, 1.5])))
    k, p, min_p = limits.T.contiguous()
    check(operator, formula, torch.randn(27, 30), k.int(), p, min_p, torch.rand(27, 30))


def seeded():
    return torch.Generator("npu").manual_seed(5)


def test_top_k_top_p_sample_draws_from_its_generator():
    odds = torch.tensor([0.1, 0.2, 0.1, 0.6]).expand(2000, 4).npu()
    limits = ints(2).expand(2000).npu(), torch.ones(2000).npu()
    options = {"input_is_logits": False, "post_sample": "multiNomial"}
    first, second = (
        torch_npu.npu_top_k_top_p_sample(odds, *limits, generator=seeded(), **options)[0].cpu()
        for _ in range(2)
    )
    assert torch.equal(first, second)
    torch.testing.assert_close(
        first.bincount() / 2000, torch.tensor([0, 0.25, 0, 0.75]), atol=0.04, rtol=0
    )


def test_sim_exponential():
    first, second = torch.empty(2, 20000, device="npu")
    assert torch_npu.npu_sim_exponential_(first, 4, generator=seeded()) is first
    torch_npu.npu_sim_exponential_(second, 2, generator=seeded())
    assert_matches(2 * first, second.cpu())
    assert first.median().item() == pytest.approx(0.693 / 4, rel=0.05)
    assert not torch_npu.npu_sim_exponential_(first, torch.inf).any()
