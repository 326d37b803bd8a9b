import pytest
import torch

import torch_npu
from formulas import (
    NARROW,
    assert_matches,
    check,
    int8,
    ints,
    pack_int4,
    per_row,
    randn,
    scales,
    unpack_int4,
)
from helpers import on_npu


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
def test_quantize_along_an_axis(dtype):
    check(
        lambda x, scale, zero: torch_npu.npu_quantize(x, scale, zero, dtype, 1),
        lambda x, scale, zero: x / scale[:, None] + zero[:, None],
        *(randn(2, 5, 3), scales(5), int8(5).int()),
    )


def test_quantize_rounds_half_to_even_and_packs_int4():
    x, one = torch.tensor([[0.5, 1.5, 2.5, -0.5, -1.5, 7.6, -9, 3]]).half(), torch.ones(8).half()
    packed = on_npu(torch_npu.npu_quantize, x, one, None, torch.quint4x2, -1, False)
    assert unpack_int4(packed.cpu()).tolist() == [[0, 2, 2, 0, -2, 7, -8, 3]]


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("width", [1, 31, 64, 577])
def test_dynamic_quant(isa, dtype, width):
    x = randn(2, 4, width, dtype=dtype)
    x[0, 1] = 0
    check(torch_npu.npu_dynamic_quant, per_row, x)
    check(
        lambda x, smooth: torch_npu.npu_dynamic_quant(x, smooth_scales=smooth),
        lambda x, smooth: per_row(x * smooth),
        *(x, randn(width, dtype=dtype)),
    )


def test_dynamic_quant_by_group_channel_tensor_and_to_int4():
    x, quantize = randn(6, 16), torch_npu.npu_dynamic_quant
    check(
        lambda x, smooth, ends: quantize(x, smooth_scales=smooth, group_index=ends),
        lambda x, smooth, ends: per_row(x * smooth[[0, 0, 2, 2, 2, 2]]),
        *(x, randn(3, 16), ints(2, 2, 6)),
    )
    check(
        lambda x: quantize(x, quant_mode="perchannel"),
        lambda x: (per_row(x.t())[0].t(), per_row(x.t())[1]),
        x,
    )
    check(
        lambda x: quantize(x, quant_mode="pertensor"),
        lambda x: (per_row(x.view(1, -1))[0].view_as(x), per_row(x.view(1, -1))[1]),
        x,
    )
    words, scale = on_npu(quantize, x, dst_type=torch.quint4x2)
    for ours, wanted in zip((unpack_int4(words.cpu()), scale), per_row(x.double(), 7), strict=True):
        assert_matches(ours, wanted)


def test_kronecker_quant():
    x, left, right = randn(3, 4, 16), randn(4, 4), randn(16, 16)
    words, scale = on_npu(torch_npu.npu_kronecker_quant, x, left, right)
    values, expected_scale = per_row((left.double() @ x.double() @ right.double()).flatten(1), 7)
    assert_matches(unpack_int4(words.cpu()).flatten(1), values)
    assert_matches(scale, expected_scale)


def test_anti_quant_and_int4_packing():
    values = int8(3, 16, bound=8)
    check(torch_npu.npu_convert_weight_to_int4pack, pack_int4, values.int())
    for stored in (values, pack_int4(values)):
        check(
            lambda x, scale, offset: torch_npu.npu_anti_quant(x, scale, offset=offset),
            lambda x, scale, offset: (values + offset) * scale,
            *(stored, scales(16), torch.randn(16)),
        )


def cut_to_ten_bits(scale):
    mantissa, exponent = scale.frexp()
    return torch.ldexp((mantissa * 2048).floor() / 2048, exponent)


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (1, 577, 35), (5, 64, 33), (70, 300, 130)])
@pytest.mark.parametrize("transposed", [False, True])
def test_quant_matmul(isa, m, k, n, transposed):
    x1, x2 = int8(m, k), int8(n, k).t() if transposed else int8(k, n)
    bias = torch.randint(-9999, 9999, (n,), dtype=torch.int32)

    def operator(x1, x2, scale, tokens, bias, dtype):
        return torch_npu.npu_quant_matmul(
            x1, x2, scale, pertoken_scale=tokens, bias=bias, output_dtype=dtype
        )

    def formula(x1, x2, scale, tokens, bias, dtype):
        sums = x1.long() @ x2.long()
        if dtype == torch.int32:
            return sums + bias
        factor = scale * tokens[:, None]
        return sums * factor + bias if bias.is_floating_point() else (sums + bias) * factor

    check(operator, formula, x1, x2, scales(n), None, bias, torch.int32)
    check(operator, formula, x1, x2, scales(n), scales(m), bias, torch.float16)
    check(operator, formula, x1, x2, scales(1), scales(m), torch.randn(n), torch.bfloat16)


@pytest.mark.parametrize("rows", [1, 40])
def test_quant_matmul_at_the_extremes_and_with_an_nz_weight(isa, rows):
    x1, x2 = torch.full((rows, 4100), -128, dtype=torch.int8), int8(4100, 70)
    x2[:, 0], x2[:, 1] = -128, 127
    for weight in (x2.npu(), torch_npu.npu_format_cast(x2.npu(), 29)):
        sums = torch_npu.npu_quant_matmul(
            x1.npu(), weight, scales(1).npu(), output_dtype=torch.int32
        )
        assert torch.equal(sums.cpu().long(), x1.long() @ x2.long())


def stored_as(layout, weight):
    """A (k, n) weight on the device, contiguous along "n" or "k", or in FRACTAL_NZ or int4 so."""
    along_k = layout.endswith("k")
    lying = weight.t().contiguous() if along_k else weight
    lying = (pack_int4(lying) if layout.startswith("int4") else lying).npu()
    lying = torch_npu.npu_format_cast(lying, 29) if layout.startswith("nz") else lying
    return lying.t() if along_k else lying


@pytest.mark.parametrize("layout", ["n", "k", "nz n", "nz k"])
def test_int8_sums_are_exact_in_every_layout(isa, layout):
    for m, k, n in [(1, 1030, 203), (2, 33, 1), (7, 259, 2100), (37, 70, 97), (300, 131, 65)]:
        x1, x2 = int8(m, k), int8(k, n)
        x1[0], x2[:, 0] = -128, -128
        sums = torch_npu.npu_quant_matmul(
            x1.npu(), stored_as(layout, x2), scales(1).npu(), output_dtype=torch.int32
        )
        assert torch.equal(sums.cpu().double(), x1.double() @ x2.double())


@pytest.mark.parametrize("layout", ["n", "k", "nz n", "nz k", "int4 n", "int4 k"])
@pytest.mark.parametrize("dtype", NARROW)
def test_quantised_weights_in_every_layout(isa, layout, dtype):
    depth, width = 328, 88
    weight = int8(depth, width, bound=8 if "int4" in layout else 128)
    stored = stored_as(layout, weight)
    for rows, group, has_offset in [(1, 0, False), (7, 64, True), (8, 0, True), (41, 32, False)]:
        shape = (-(-depth // group), width) if group else (1, width)
        scale, offset = scales(*shape, dtype=dtype), randn(*shape, dtype=dtype) * has_offset
        x, of_row = randn(rows, depth, dtype=dtype), torch.arange(depth) // (group or depth)
        factors = scale.npu(), offset.npu() if has_offset else None
        ours = torch_npu.npu_weight_quant_batchmatmul(
            x.npu(), stored, *factors, antiquant_group_size=group
        )
        # With many rows, each step of the dequantisation rounds as on the chip.
        kind = dtype if rows > 8 else torch.float64
        dequantised = (weight.to(kind) + offset[of_row]) * scale[of_row]
        assert_matches(ours, x.double() @ dequantised.double())


def test_quant_matmul_cuts_a_packed_scale_and_broadcasts_batches():
    inputs = int8(2, 1, 5, 16), int8(3, 16, 9), scales(9) / 2, torch.randint(-9, 9, (9,)).float()

    def formula(x1, x2, scale, offset):
        return (x1.double() @ x2.double()) * cut_to_ten_bits(scale) + offset

    def packed(x1, x2, scale, offset):
        return torch_npu.npu_quant_matmul(x1, x2, torch_npu.npu_trans_quant_param(scale, offset))

    check(packed, formula, *inputs)
    check(lambda *given: torch_npu.npu_quant_matmul(*given[:3], offset=given[3]), formula, *inputs)


@pytest.mark.parametrize("group", [0, 32])
@pytest.mark.parametrize("packed", [False, True])
def test_weight_quant_batchmatmul(group, packed):
    weight, shape = int8(80, 24, bound=8), (3, 24) if group else (24,)

    def formula(x, stored, scale, offset, *rest):
        if group:
            scale, offset = (part.repeat_interleave(32, 0)[:80] for part in (scale, offset))
        return x @ ((weight + offset) * scale) + rest[2]

    factors = scales(*shape, dtype=torch.float16) * 9, randn(*shape)
    inputs = randn(5, 80), pack_int4(weight) if packed else weight, *factors, None, None, randn(24)
    check(torch_npu.npu_weight_quant_batchmatmul, formula, *inputs, group, roundings=3)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"scale": scales(4).half()}, "scale"),
        ({"scale": scales(3)}, "scale"),
        ({"pertoken_scale": scales(3)}, "pertoken_scale"),
        ({"x2": int8(7, 4)}, "x2"),
        ({"y_scale": scales(4)}, "y_scale"),
    ],
)
def test_a_bad_argument_is_named(change, named):
    with pytest.raises(RuntimeError, match=f"npu_quant_matmul: .*{named}"):
        on_npu(
            torch_npu.npu_quant_matmul,
            **{"x1": int8(2, 8), "x2": int8(8, 4), "scale": scales(4)} | change,
        )


def test_a_column_of_biases_still_has_one_for_each_column():
    x, weight, scale, bias = randn(16, 32), int8(32, 16), scales(16).half(), randn(16)
    arguments = [tensor.npu() for tensor in (x, weight, scale)]
    options = {"quant_scale": torch.ones(1).npu(), "bias": bias[:, None].npu()}
    ours = torch_npu.npu_weight_quant_batchmatmul(*arguments, **options)
    assert_matches(ours, x.double() @ (weight * scale).double() + bias)


def test_packing_int4_keeps_the_nz_format(internal_formats):
    values = int8(32, 64, bound=8).int()
    packed = torch_npu.npu_convert_weight_to_int4pack(torch_npu.npu_format_cast(values.npu(), 29))
    assert torch_npu.get_npu_format(packed) == 29 and torch.equal(packed.cpu(), pack_int4(values))
