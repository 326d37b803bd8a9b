"""Quantisation to integers that is fused with other work."""

import pytest
import torch
from torch.nn.functional import gelu, silu

import torch_npu
from formulas import assert_matches, check, int8, ints, per_row, randn, scales, unpack_int4
from helpers import faults, on_npu

pytestmark = pytest.mark.filterwarnings("ignore:softnpu")


def for_rows(factors, counts):
    return factors.reshape(len(counts), -1).repeat_interleave(torch.tensor(counts), 0)


@pytest.mark.parametrize(("mode", "axis"), [("pertoken", -1), ("perchannel", -2)])
def test_asymmetric_quantisation_uses_the_whole_range(mode, axis):
    def formula(x):
        top = x.amax(axis, keepdim=True)
        scale = (top - x.amin(axis, keepdim=True)) / 255
        offset = 127 - top / scale
        return x / scale + offset, scale.squeeze(axis), offset.squeeze(axis)

    quantize = torch_npu.npu_dynamic_quant_asymmetric
    check(lambda x: quantize(x, quant_mode=mode), formula, randn(2, 9, 24) + 1)


def test_asymmetric_int4_after_smoothing_by_groups():
    x, smooth = randn(5, 16), randn(2, 16)
    options = {"smooth_scales": smooth, "group_index": ints(2, 5), "dst_type": torch.quint4x2}
    words, scale, offset = on_npu(torch_npu.npu_dynamic_quant_asymmetric, x, **options)
    values = x.double() * for_rows(smooth, [2, 3])
    assert_matches(scale, (values.amax(1) - values.amin(1)) / 15)
    assert_matches(unpack_int4(words), values / scale.cpu()[:, None] + offset.cpu()[:, None])


def test_group_quant():
    check(
        lambda x, scale, ends, offset: torch_npu.npu_group_quant(x, scale, ends, offset=offset),
        lambda x, scale, ends, offset: x * for_rows(scale, [2, 0, 4]) + offset,
        *(randn(6, 16), 40 * torch.randn(3, 16), ints(2, 2, 6), torch.tensor([3.0])),
    )


@pytest.mark.parametrize("name", ["npu_quant_scatter", "npu_quant_scatter_"])
def test_quant_scatter(name):
    cache, updates, step, zeros = int8(2, 5, 32), randn(2, 2, 32), 3 * scales(32), int8(32, bound=9)
    expected = cache.double()
    expected[0, 3:], expected[1, :2] = updates.double() / step + zeros
    target = cache.npu()
    arguments = ints(3, 0), updates, step, zeros.int()
    out = getattr(torch_npu, name)(target, *(one.npu() for one in arguments))
    assert_matches(out, expected)
    assert torch.equal(target.cpu(), out.cpu() if name.endswith("_") else cache)


def test_groups_must_cover_every_row():
    with faults("group_index ends at 3"):
        on_npu(torch_npu.npu_group_quant, randn(4, 8), torch.ones(1, 8), ints(3))
        torch.npu.synchronize()


def test_int8_blocks_have_a_short_last_one():
    def formula(x):
        parts = [per_row(part) for part in x.split(128, -1)]
        return torch.cat([one for one, _ in parts], -1), torch.stack([one for _, one in parts], -1)

    check(torch_npu.npu_dynamic_block_quant, formula, randn(2, 3, 300))


@pytest.mark.parametrize("gamma_shape", [(48,), (1, 48)])
@pytest.mark.parametrize("shape", [(48,), (2, 3, 48)])
def test_rms_norm_quant_divides_by_its_scale(shape, gamma_shape):
    def formula(x, gamma, beta, scale, offset):
        normed = x / (x.square().mean(-1, keepdim=True) + 0.1).sqrt()
        return (normed * gamma.flatten() + beta.flatten()) / scale + offset

    vectors = (
        randn(*gamma_shape),
        randn(*gamma_shape),
        torch.tensor([0.04]).half(),
        int8(1, bound=9),
    )
    check(lambda *all: torch_npu.npu_rms_norm_quant(*all, 0.1), formula, randn(*shape), *vectors)


def test_rms_norm_quant_v2_multiplies_on_request_and_returns_rstd_for_a_backward():
    x, gamma = randn(3, 32), randn(32)
    rstd = (x.double().square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    arguments = gamma.npu(), torch.tensor([20.0]).npu()
    out, kept = torch_npu.npu_rms_norm_quant_v2(
        x.npu().requires_grad_(), *arguments, div_mode=False
    )
    assert_matches(out, x * rstd * gamma * 20)
    assert_matches(kept.detach(), rstd)
    assert torch_npu.npu_rms_norm_quant_v2(x.npu(), *arguments)[1].shape == (0,)


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("dynamic", [0, 1])
def test_swiglu_quant(dynamic, left):
    def operator(x, smooth, offsets, counts):
        factors = {"smooth_scales": smooth, "offsets": offsets, "group_index": counts}
        options = {"activate_left": left, "quant_mode": dynamic, "group_list_type": 1}
        return torch_npu.npu_swiglu_quant(x, **factors, **options)

    def formula(x, smooth, offsets, counts):
        gate, linear = x.chunk(2, -1)[:: 1 if left else -1]
        values = silu(gate) * linear * for_rows(smooth, [2, 3])
        if not dynamic:
            return values + for_rows(offsets, [2, 3]), None
        values, scale = per_row(values)
        return values, 1 / scale

    check(operator, formula, randn(5, 32), 50 * torch.randn(2, 16), torch.randn(2, 16), ints(2, 3))


def test_swiglu_quant_packs_two_int4s_in_a_byte():
    x = randn(3, 32)
    out, _ = on_npu(torch_npu.npu_swiglu_quant, x, quant_mode=1, dst_type=torch.quint4x2)
    wanted, _ = per_row(x[:, :16] * silu(x[:, 16:].double()), top=7)
    assert_matches(unpack_int4(out.cpu().view(torch.int32)), wanted)


@pytest.mark.parametrize("mode", [0, 1, 2])
def test_dequant_swiglu_quant_by_groups(mode):
    def operator(x, weights, tokens, smooth, counts):
        return torch_npu.npu_dequant_swiglu_quant(
            x,
            weight_scale=weights,
            activation_scale=tokens,
            quant_scale=smooth,
            group_index=counts,
            activate_left=True,
            quant_mode=1,
            swiglu_mode=mode,
            clamp_limit=0.5,
            glu_alpha=1.5,
            glu_bias=0.25,
        )

    def formula(x, weights, tokens, smooth, counts):
        x = x * for_rows(weights, [1, 4]) * tokens
        gate, linear = (x[:, ::2], x[:, 1::2]) if mode == 1 else x.chunk(2, -1)
        values = silu(gate) * linear
        if mode:
            gate = gate.clamp(max=0.5)
            values = gate * (1.5 * gate).sigmoid() * (linear.clamp(-0.5, 0.5) + 0.25)
        return per_row(values * for_rows(smooth, [1, 4]))

    factors = scales(2, 32), 1 + torch.rand(5, 1), torch.randn(2, 16)
    check(operator, formula, int8(5, 32).int(), *factors, ints(1, 4, dtype=torch.int64))


@pytest.mark.parametrize("bias", [int8(32).int(), torch.linspace(-1, 1, 32)], ids=["int", "float"])
def test_dequant_swiglu_quant_with_fixed_scales(bias):
    def operator(x, weights, bias, step, zero):
        factors = {"weight_scale": weights, "quant_scale": step, "quant_offset": zero}
        return torch_npu.npu_dequant_swiglu_quant(x, bias=bias, **factors)

    def formula(x, weights, bias, step, zero):
        x = x * weights + bias if bias.is_floating_point() else (x + bias) * weights
        return x[:, :16] * silu(x[:, 16:]) / step + zero, None

    check(operator, formula, int8(4, 32).int(), scales(32), bias, scales(1), torch.tensor([5.0]))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_quant(approximate):
    check(
        lambda x, scale: torch_npu.npu_gelu_quant(x, input_scale=scale, approximate=approximate),
        lambda x, scale: per_row(gelu(x, approximate=approximate) * scale),
        *(randn(4, 24), randn(24)),
    )


def test_gelu_quant_with_fixed_scales():
    x, scale, offset = randn(4, 24), 30 * randn(24), randn(24)
    factors = {"input_scale": scale.npu(), "input_offset": offset.npu()}
    out, nothing = torch_npu.npu_gelu_quant(x.npu(), quant_mode="static", **factors)
    assert_matches(out, gelu(x.double()) * scale + offset)
    assert nothing is None


@pytest.mark.parametrize(("name", "approximate"), [("gelu_erf", "none"), ("gelu_tanh", "tanh")])
def test_quant_matmul_gelu(name, approximate):
    def operator(*operands):
        return torch_npu.npu_quant_matmul_gelu(*operands[:4], bias=operands[4], approximate=name)

    def formula(x1, x2, rows, columns, bias):
        sums = (x1.double() @ x2.double() + bias) * columns * rows[:, None]
        return gelu(sums, approximate=approximate)

    check(operator, formula, int8(2, 5, 40), int8(40, 24), scales(5), scales(24), int8(24).int())


def test_rotate_quant():
    def formula(x, rotation):
        return per_row((x.view(3, 4, 32) @ rotation).half().double().view(3, 128))

    # Small integers make the product exact, so that it is rounded to float16 in the same way.
    check(torch_npu.npu_rotate_quant, formula, int8(3, 128).half(), int8(32, 32, bound=9).half())


@pytest.mark.parametrize(("mode", "shorten"), [(None, torch.floor), (1, torch.round)])
def test_a_packed_scale_is_cut_or_rounded_to_ten_bits(mode, shorten):
    scale = 1 + torch.tensor([0.25, 0.5, 0.75, 1.5, 5.75, 1023.75]) / 1024
    packed = on_npu(torch_npu.npu_trans_quant_param, scale, round_mode=mode).cpu()
    assert torch.equal(packed.int().view(torch.float32), shorten(scale * 1024) / 1024)


def test_a_cast_packs_two_int4s_in_a_byte():
    packed = on_npu(torch_npu.npu_dtype_cast, ints(1, 2, -1, 7), torch_npu.int4, torch.int32)
    assert packed.tolist() == [0x21, 0x7F]
