"""The gated delta rule and causal convolutions, against token-by-token formulas."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import softnpu.vllm.extension  # noqa: F401
import torch_npu
from formulas import assert_matches, check, check_gradients, ints, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")
ASCEND = torch.ops._C_ascend


def delta_inputs(tokens, dtype=torch.bfloat16):
    query, key = (F.normalize(torch.randn(tokens, 2, 19), dim=-1).to(dtype) for _ in "qk")
    beta, g = torch.rand(tokens, 4).to(dtype), -0.3 * torch.rand(tokens, 4)
    return query, key, randn(tokens, 4, 10, dtype=dtype), beta, g


def delta_steps(state, query, key, value, beta, g):
    """Each token's result and state. g has a last axis, of 1 or of the key's size."""
    query, key = query.repeat_interleave(2, 1), key.repeat_interleave(2, 1)
    for q, k, v, strength, log_decay in zip(query, key, value, beta, g, strict=True):
        state = state * log_decay.exp()[:, None]
        error = v - torch.einsum("hvk,hk->hv", state, k)
        state = state + torch.einsum("h,hv,hk->hvk", strength, error, k)
        yield torch.einsum("hvk,hk->hv", state, q) * 0.5, state


@pytest.mark.parametrize("form", ["in place", "functional", "vllm", "310"])
def test_recurrent_delta_rule(form):
    lengths, slots, accepted = ints(3, 0, 2), ints(5, 1, 2, 0, 6), ints(2, 0, 1)

    def operator(q, k, v, beta, g, gk, state, lengths, slots, accepted):
        options = {"beta": beta, "g": g, "gk": gk, "actual_seq_lengths": lengths}
        options |= {"ssm_state_indices": slots, "num_accepted_tokens": accepted}
        if form == "functional":
            call = torch_npu.npu_recurrent_gated_delta_rule_functional
            return call(q, k, v, state, scale=0.5, **options)
        if form == "310":
            call, options["scale_value"] = ASCEND.npu_recurrent_gated_delta_rule_310, 0.5
        else:
            call = (ASCEND if form == "vllm" else torch_npu).npu_recurrent_gated_delta_rule
            options["scale"] = 0.5
        if form == "vllm":
            options["actual_seq_lengths"] = F.pad(lengths, (1, 0))
        return call(q, k, v, state, **options), state

    def formula(q, k, v, beta, g, gk, state, *_):
        out = torch.zeros_like(v)
        for rows, source in (range(3), 1), (range(3, 5), 0):
            inputs = (one[rows] for one in (q, k, v, beta, g[..., None] + gk))
            for row, step in zip(rows, delta_steps(state[source], *inputs), strict=True):
                out[row], state[slots[row]] = step
        return out, state

    state, gk = torch.randn(7, 4, 10, 19), -torch.rand(6, 4, 19)
    check(operator, formula, *delta_inputs(6), gk, state, lengths, slots, accepted)


def chunked_formula(q, k, v, beta, g, state, lengths):
    outs = []
    parts = (one.split(lengths.tolist()) for one in (q, k, v, beta, g[..., None]))
    for number, inputs in enumerate(zip(*parts, strict=True)):
        for out, state[number] in delta_steps(state[number], *inputs):  # noqa: B020
            outs.append(out)
    return torch.stack(outs), state


@pytest.mark.parametrize("steepness", [1, 300])
def test_chunked_delta_rule(steepness):
    def operator(q, k, v, beta, g, state, lengths):
        options = {"initial_state": state, "actual_seq_lengths": lengths, "scale": 0.5}
        return torch_npu.npu_chunk_gated_delta_rule(q, k, v, beta=beta, g=g, **options)

    *inputs, g = delta_inputs(135)
    g[::2] *= steepness
    check(operator, chunked_formula, *inputs, g, torch.randn(3, 4, 10, 19), ints(130, 0, 5))


def test_vllm_stages_of_the_chunked_rule():
    q, k, v, beta, g = (one.double() for one in delta_inputs(75))
    state = torch.randn(2, 4, 10, 19).double()
    expected, last = chunked_formula(q, k, v, beta, g, state.clone(), ints(70, 5))
    q, k, v, beta, g = (one.transpose(0, 1) for one in (q, k, v, beta[..., None], g))
    keys = k.repeat_interleave(2, 0)
    w, u, sums = torch.empty_like(keys), torch.empty_like(v), torch.empty_like(g)
    for first, end in itertools.pairwise([0, 64, 70, 75]):
        at = (slice(None), slice(first, end))
        sums[at] = g[at].cumsum(1)
        decay = (sums[at][..., None] - sums[at][:, None]).exp()
        mixing = (
            torch.eye(end - first) + (beta[at] * keys[at] @ keys[at].mT * decay).tril(-1)
        ).inverse()
        w[at] = mixing @ (beta[at] * keys[at] * sums[at].exp()[..., None])
        u[at] = mixing @ (beta[at] * v[at])

    q, k, w, u, sums = (one[None].float().npu() for one in (q, k, w, u, sums))
    options = {"g": sums, "cu_seqlens": (0, 70, 75)}
    h, written, final = ASCEND.chunk_gated_delta_rule_fwd_h(
        k, w, u, initial_state=state.mT.float().npu(), output_final_state=True, **options
    )
    assert_matches(final.mT, last)
    assert_matches(
        ASCEND.chunk_fwd_o(q, k, written, h, 0.5, **options)[0].transpose(0, 1), expected
    )


def convolved(x, weight):
    """One whole sequence, (tokens, channels)."""
    padded = F.pad(x.double().T, (len(weight) - 1, 0))
    return F.conv1d(padded, weight.double().T[:, None], groups=x.shape[1]).T


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("mode", ["default", "pangu"])
def test_fused_convolution_goes_on_from_its_cache(mode, in_place):
    text, weight, cache = randn(16, 64), randn(3, 64), randn(6, 4, 64).npu()
    expected = convolved(text, weight)
    expected[: 2 if mode == "pangu" else 0] = 0
    expected += text

    def step(x, computed, **options):
        """The first sequence, of one token, is padding."""
        x = torch.cat([randn(1, 64), x]).npu()
        options = {"cache_indices": [-1, 4], "num_computed_tokens": [0, computed]} | options
        options["query_start_loc"] = [0, 1, len(x)]
        options = {name: ints(*values).npu() for name, values in options.items()}
        options |= {"residual_connection": 1, "conv_mode": mode, "block_size": 4}
        if in_place:
            torch_npu.npu_fused_causal_conv1d_v2(x, weight.npu(), cache, **options)
            return x[1:]
        return torch_npu.npu_fused_causal_conv1d(x, weight.npu(), cache, **options)[1:]

    assert_matches(step(text[:1], 0), expected[:1])
    blocks = {"cache_indices": [[-1, -1, -1], [4, 0, 2]], "initial_state_idx": [0, 0]}
    blocks |= {"block_idx_first_scheduled_token": [0, 0], "block_idx_last_scheduled_token": [0, 2]}
    assert_matches(step(text[1:10], 1, **blocks), expected[1:10])
    for slot, computed in (4, 4), (0, 8):
        token = slice(computed, computed + 1)
        assert_matches(step(text[token], computed, cache_indices=[-1, slot]), expected[token])
    guessed = step(torch.cat([text[10:12], randn(1, 64)]), 10, cache_indices=[-1, 2])
    assert_matches(guessed[:2], expected[10:12])
    resumed = step(text[12:15], 12, cache_indices=[-1, 2], num_accepted_tokens=[1, 2])
    assert_matches(resumed, expected[12:15])


@pytest.mark.parametrize("for_310", [False, True])
def test_vllm_convolution_goes_on_from_its_cache(for_310):
    text, weight, bias, cache = randn(12, 24), randn(4, 24), randn(24), randn(3, 5, 24).npu()
    expected, untouched = F.silu(convolved(text, weight) + bias), cache[:2].cpu()

    def step(x, run_mode, goes_on=None, accepted=None):
        x, taps = x.npu(), weight.T.contiguous().npu().T
        rest = [ints(0, 0, len(x)).npu(), ints([0, 0], [2, 1]).npu()]
        rest += [
            None if one is None else torch.tensor([one, one]).npu() for one in (goes_on, accepted)
        ]
        if for_310:
            return ASCEND.npu_causal_conv1d_310(x, taps, bias.npu(), cache, *rest, 1, -1, run_mode)
        out = torch.empty_like(x)
        ASCEND.npu_causal_conv1d_custom(out, x, taps, cache, bias.npu(), *rest, 1, -1, run_mode)
        return out

    assert_matches(step(text[:2], 0, goes_on=False), expected[:2])
    assert_matches(step(text[2:6], 0, goes_on=True), expected[2:6])
    assert_matches(step(text[6:7], 1), expected[6:7])
    assert_matches(step(torch.cat([text[7:9], randn(1, 24)]), 1, accepted=1)[:2], expected[7:9])
    assert_matches(step(text[9:], 1, accepted=2), expected[9:])
    assert torch.equal(cache[:2].cpu(), untouched)


def test_masked_convolution():
    def operator(x, weight, mask):
        return torch_npu.npu_masked_causal_conv1d(x, weight, mask=mask)

    def formula(x, weight, mask):
        return torch.stack([convolved(one, weight) for one in x.unbind(1)], 1) * mask.T[..., None]

    arguments = randn(7, 3, 20), randn(3, 20), torch.rand(3, 7) > 0.3
    check(operator, formula, *arguments)
    check_gradients(operator, formula, *arguments)
