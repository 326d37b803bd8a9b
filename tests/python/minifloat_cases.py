"""Float8, float4 and MX against lists of each format's numbers. test_minifloats.py runs these."""

import io
import math

import pytest
import torch
from torch.nn.functional import pad

import torch_npu
from formulas import assert_matches, int8, ints, randn, scales
from helpers import captured, on_npu

E4M3, E5M2, HIFLOAT8 = torch.float8_e4m3fn, torch.float8_e5m2, torch_npu.hifloat8
E2M1, E1M2 = torch_npu.float4_e2m1fn_x2, torch_npu.float4_e1m2fn_x2
E8M0 = torch_npu.float8_e8m0fnu
MX_SCALES = {"scale_dtype": E8M0, "pertoken_scale_dtype": E8M0}


def hifloat8(bits):
    """From a string of the seven bits after the sign."""
    if bits.startswith("0000"):
        return 2.0 ** (int(bits, 2) - 23) if int(bits, 2) else 0.0
    widths = {"0001": 0, "001": 1, "01": 2, "10": 3, "11": 4}
    prefix = next(one for one in widths if bits.startswith(one))
    exponent, fraction = bits[len(prefix) :][: widths[prefix]], bits[len(prefix) + widths[prefix] :]
    power = int(f"{'-' * int(exponent[0])}1{exponent[1:]}", 2) if exponent else 0
    return (
        math.inf if bits == "1101111" else int(f"1{fraction}", 2) * 2.0 ** (power - len(fraction))
    )


def signed(magnitudes):
    magnitudes = torch.tensor(magnitudes, dtype=torch.float64)
    return torch.cat([magnitudes, -magnitudes])


# The number for each code.
NUMBERS = {
    E4M3: torch.arange(256, dtype=torch.uint8).view(E4M3).double(),
    E5M2: torch.arange(256, dtype=torch.uint8).view(E5M2).double(),
    HIFLOAT8: signed([hifloat8(f"{code:07b}") for code in range(128)]),
    E2M1: signed([0, 0.5, 1, 1.5, 2, 3, 4, 6]),
    E1M2: signed([quarters / 4 for quarters in range(8)]),
}
NUMBERS[HIFLOAT8][0x80] = math.nan


def largest(dtype):
    return NUMBERS[dtype].nan_to_num(0, 0, 0).max().item()


def decoded(tensor, dtype):
    codes = tensor.view(torch.uint8).cpu().long()
    if dtype in (E2M1, E1M2):
        codes = torch.stack([codes % 16, codes // 16], -1).flatten(-2)
    return NUMBERS[dtype][codes]


def rounded(values, dtype, mode="rint"):
    """Searches the format's finite numbers. For "rint", the even code wins a tie."""
    codes = NUMBERS[dtype].isfinite().nonzero()[:, 0]
    numbers = NUMBERS[dtype][codes]
    gaps = values.double().clamp(-largest(dtype), largest(dtype))[..., None] - numbers
    if mode == "floor":
        return numbers[gaps.where(gaps >= 0, math.inf).argmin(-1)]
    nearest = gaps.abs() == gaps.abs().amin(-1, keepdim=True)
    preference = numbers.abs() if mode == "round" or dtype == HIFLOAT8 else 1.0 - codes % 2
    return numbers[preference.where(nearest, -1).argmax(-1)]


def assert_rounds(ours, dtype, exact):
    """A float32 intermediate may fall on the other side of a tie."""
    below, above = (rounded(exact * (1 + error), dtype) for error in (-1e-5, 1e-5))
    numbers = decoded(ours, dtype)
    assert ((numbers == below) | (numbers == above)).all()


def powers(codes, size, block=32):
    """The factor for each number along the last axis, from pairs of e8m0 codes."""
    exponents = codes.view(torch.uint8).cpu().flatten(-2).double() - 127
    return exponents.exp2().repeat_interleave(block, -1)[..., :size]


def mx_codes(x, dtype, block=32, up=False):
    blocks = pad(x.double().abs(), (0, -x.shape[-1] % (2 * block))).unflatten(-1, (-1, 2, block))
    top = blocks.amax(-1)
    plain = top.log2().floor() - math.floor(math.log2(largest(dtype)))
    exponents = (top / largest(dtype)).log2().ceil() if up else plain
    return (exponents + 127).clamp(min=0).to(torch.uint8)


def assert_is_mx(out, codes, dtype, exact):
    assert torch.equal(codes.view(torch.uint8).cpu(), mx_codes(exact, dtype))
    assert_rounds(out, dtype, exact / powers(codes, exact.shape[-1]))


def spread(*shape):
    """Numbers whose blocks need different scales."""
    return (torch.randn(shape) * (2 * torch.randn(shape)).exp2()).bfloat16()


def finite_codes(dtype, *shape):
    if dtype in (E2M1, E1M2):
        return torch.randint(256, (*shape[:-1], shape[-1] // 2), dtype=torch.uint8)
    moderate = (NUMBERS[dtype].abs() < 20).nonzero()[:, 0].to(torch.uint8)
    codes = moderate[torch.randint(len(moderate), shape)]
    return codes if dtype == HIFLOAT8 else codes.view(dtype)


def mx_operand(dtype, *shape):
    """Elements and their scales on the device, and the numbers that they stand for."""
    elements = finite_codes(dtype, *shape)
    codes = torch.randint(123, 129, (*shape[:-1], -(-shape[-1] // 64), 2), dtype=torch.uint8)
    return elements.npu(), codes.npu(), decoded(elements, dtype) * powers(codes, shape[-1])


@pytest.mark.parametrize("dtype", [HIFLOAT8, E2M1, E1M2])
def test_casts_cover_every_code_and_every_tie(dtype):
    codes = torch.arange(256, dtype=torch.uint8)
    numbers = on_npu(torch_npu.npu_dtype_cast, codes, torch.float32, dtype).cpu()
    torch.testing.assert_close(
        numbers.double(), decoded(codes, dtype), rtol=0, atol=0, equal_nan=True
    )

    ladder = numbers[numbers.isfinite()].unique()
    ties = (ladder[1:] + ladder[:-1]) / 2
    values = torch.cat(
        [ladder, ties, ties * (1 + 2**-23), ties * (1 - 2**-23), ladder * 3, ties[:1]]
    )
    values = values.repeat(2)
    assert torch.equal(
        decoded(on_npu(torch_npu.npu_dtype_cast, values, dtype), dtype), rounded(values, dtype)
    )


@pytest.mark.parametrize(
    ("dtype", "mode", "up"),
    [
        *[(dtype, "rint", up) for dtype in (E4M3, E5M2) for up in (0, 1)],
        *[(dtype, mode, 0) for dtype in (E2M1, E1M2) for mode in ("rint", "round", "floor")],
    ],
    ids=str,
)
def test_mx_quant(dtype, mode, up):
    x = spread(2, 3, 138)
    x[0, 1] = 0
    options = {"dst_type": dtype, "round_mode": mode, "scale_alg": up}
    out, codes = torch_npu.npu_dynamic_mx_quant(x.npu(), **options)
    assert torch.equal(codes.cpu(), mx_codes(x, dtype, up=up))
    assert torch.equal(decoded(out, dtype), rounded(x / powers(codes, 138), dtype, mode))
    back = torch_npu.npu_anti_mx_quant(out, codes, dst_type=torch.float32, src_type=dtype)
    assert torch.equal(back.cpu().double(), decoded(out, dtype) * powers(codes, 138))


def test_mx_quant_along_another_axis_keeps_each_pair_of_scales_together():
    x = spread(200, 6)
    out, codes = torch_npu.npu_dynamic_mx_quant(x.npu(), axis=0, dst_type=E4M3, block_size=64)
    assert torch.equal(codes.cpu().transpose(0, 1), mx_codes(x.t(), E4M3, block=64))
    factors = powers(codes.transpose(0, 1), 200, block=64).t()
    assert torch.equal(decoded(out, E4M3), rounded(x / factors, E4M3))


def test_a_block_that_is_not_finite_has_a_scale_of_nan():
    x = torch.ones(1, 128).half()
    x[0, 3], x[0, 40] = math.inf, math.nan
    out, codes = torch_npu.npu_dynamic_mx_quant(x.npu(), dst_type=E4M3)
    assert codes.flatten().tolist() == [255, 255, 119, 119]
    assert decoded(out, E4M3)[0].tolist() == [0] * 64 + [256] * 64


def test_norms_with_mx_quant():
    x, residual, gamma, beta = spread(3, 96), spread(3, 96), spread(96), spread(96)

    def normed(values):
        return values * (values.square().mean(-1, keepdim=True) + 0.5).rsqrt() * gamma + beta

    options = {"beta": beta.npu(), "epsilon": 0.5}
    out, codes, rstd = torch_npu.npu_rms_norm_dynamic_mx_quant(x.npu(), gamma.npu(), **options)
    assert_is_mx(out, codes, E2M1, normed(x.double()))
    assert rstd.shape == (0,)
    out, total, codes, _ = torch_npu.npu_add_rms_norm_dynamic_mx_quant(
        x.npu(), residual.npu(), gamma.npu(), dst_type=E4M3, **options
    )
    assert_is_mx(out, codes, E4M3, normed(x.double() + residual))
    assert torch.equal(total.cpu(), x + residual)


def test_dual_level_mx_quant():
    x = spread(2, 600)
    out, outer, codes = torch_npu.npu_dynamic_dual_level_mx_quant(x.npu())
    assert_matches(
        outer, torch.stack([one.abs().amax(1) for one in x.double().split(512, 1)], 1) / 6
    )
    inner = (x / outer.cpu().repeat_interleave(512, 1)[:, :600]).bfloat16()
    assert_is_mx(out, codes, E2M1, inner.double())


def test_rotate_quant_clips_each_block():
    x, rotation = int8(3, 128, bound=4).half(), int8(2, 64, 64, bound=4).half()
    options = {"alpha": torch.tensor([0.75]).npu(), "dst_dtype": E4M3}
    out, codes = torch_npu.npu_rotate_quant(x.npu(), rotation.npu(), **options)
    blocks = (x.double() @ torch.block_diag(*rotation.double())).view(3, 4, 32)
    limits = 0.75 * blocks.abs().amax(-1, keepdim=True)
    assert_is_mx(out, codes, E4M3, blocks.clamp(-limits, limits).flatten(1))


def test_kronecker_quant_to_float4():
    x, left, right = (int8(*shape, bound=4).half() for shape in ((3, 4, 16), (4, 4), (16, 16)))
    out, codes = torch_npu.npu_kronecker_quant(x.npu(), left.npu(), right.npu(), 1.0, E2M1)
    assert_is_mx(out, codes, E2M1, (left.double() @ x.double() @ right.double()).flatten(1))


@pytest.mark.parametrize("dtype", [E4M3, E5M2, HIFLOAT8], ids=str)
def test_quantisers_with_float_scales(dtype):
    x, step = spread(5, 40), scales(40)
    x[2] = 0
    out, scale = torch_npu.npu_dynamic_quant(x.npu(), dst_type=dtype)
    assert_matches(scale, x.double().abs().amax(1) / largest(dtype))
    assert_rounds(out, dtype, (x.double() / scale.cpu()[:, None]).nan_to_num())
    assert_rounds(
        torch_npu.npu_quantize(x.npu(), step.npu(), None, dtype), dtype, x.double() / step
    )


def test_block_quant_with_square_blocks():
    x = spread(130, 70)
    options = {"dst_type": E4M3, "row_block_size": 128, "col_block_size": 64}
    out, scale = torch_npu.npu_dynamic_block_quant(x.npu(), **options)
    tops = [[one.abs().max() for one in rows.split(64, 1)] for rows in x.double().split(128)]
    assert_matches(scale, torch.tensor(tops) / 448)
    assert_rounds(out, E4M3, x.double() / scale.cpu().kron(torch.ones(128, 64))[:130, :70])

    again, padded = torch_npu.npu_grouped_dynamic_block_quant(
        x[:128].npu(), ints(128).npu(), **options
    )
    assert torch.equal(decoded(again, E4M3), decoded(out, E4M3)[:128])
    assert padded.tolist() == [scale[0].tolist(), [0, 0]]


@pytest.mark.parametrize("nz", [False, True])
@pytest.mark.parametrize(("left", "right"), [(E4M3, E5M2), (E4M3, E2M1), (E2M1, E2M1)], ids=str)
def test_mx_product_with_a_transposed_weight(left, right, nz, internal_formats):
    x, x_codes, x_numbers = mx_operand(left, 2, 5, 160)
    weight, codes, numbers = mx_operand(right, 40, 160)
    if nz:
        weight = torch_npu.npu_format_cast(weight, 29, customize_dtype=E4M3, input_dtype=right)
    bias = torch.randn(40)
    options = {"x1_dtype": left, "x2_dtype": right, "group_sizes": [1, 1, 32], **MX_SCALES}
    options |= {"pertoken_scale": x_codes, "bias": bias.npu(), "output_dtype": torch.bfloat16}
    arguments = x, weight.t(), codes.transpose(0, 1)
    assert_matches(
        torch_npu.npu_quant_matmul(*arguments, **options), x_numbers @ numbers.t() + bias
    )


def test_a_wide_weight_may_be_packed_along_its_columns():
    x, x_codes, x_numbers = mx_operand(E2M1, 2, 2048)
    weight = finite_codes(E2M1, 2048, 700)
    codes = torch.randint(123, 129, (32, 700, 2), dtype=torch.uint8)
    options = {"x1_dtype": E2M1, "x2_dtype": E2M1, "output_dtype": torch.float32, **MX_SCALES}
    out = torch_npu.npu_quant_matmul(
        x, weight.npu(), codes.npu(), pertoken_scale=x_codes, **options
    )
    assert_matches(
        out, x_numbers @ (decoded(weight, E2M1) * powers(codes.transpose(0, 1), 2048).t())
    )


def test_a_layer_in_mx_replays_and_compiles():
    weight, codes, numbers = mx_operand(E4M3, 24, 96)
    weight, codes = weight.t().contiguous(), codes.transpose(0, 1).contiguous()

    def layer(x):
        x, x_codes = torch_npu.npu_dynamic_mx_quant(x, dst_type=E4M3)
        options = {"pertoken_scale": x_codes, "output_dtype": torch.float32, **MX_SCALES}
        return torch_npu.npu_quant_matmul(x, weight, codes, group_sizes=[1, 1, 32], **options)

    x = spread(5, 96)
    factors = powers(mx_codes(x, E4M3), 96)
    expected = rounded(x / factors, E4M3) * factors @ numbers.t()
    blank = torch.zeros_like(x).npu()
    graph, replayed = captured(layer, blank)
    blank.copy_(x)
    graph.replay()
    assert_matches(replayed, expected)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_matches(compiled(x.npu()), expected)


@pytest.mark.parametrize("nz", [False, True])
@pytest.mark.parametrize("dtype", [E4M3, HIFLOAT8], ids=str)
def test_product_with_a_scale_for_each_row_and_column(dtype, nz, internal_formats):
    x, weight, rows, columns = (
        finite_codes(dtype, 5, 50),
        finite_codes(dtype, 50, 40),
        scales(5),
        scales(40),
    )
    stored = torch_npu.npu_format_cast(weight.npu(), 29 if nz else 2)
    options = {"x1_dtype": dtype, "x2_dtype": dtype, "output_dtype": torch.float32}
    out = torch_npu.npu_quant_matmul(
        x.npu(), stored, columns.npu(), pertoken_scale=rows.npu(), **options
    )
    sums = decoded(x, dtype) @ decoded(weight, dtype)
    assert_matches(out, sums * rows[:, None] * columns)
    # A lone scale is packed, which leaves it 10 bits of fraction.
    out = torch_npu.npu_quant_matmul(
        x.npu(), stored, torch.tensor([1 + 1.9 / 1024]).npu(), **options
    )
    assert_matches(out, sums * (1 + 1 / 1024))


@pytest.mark.parametrize("group_sizes", [None, [1, 128, 128]])
def test_product_with_a_scale_for_each_block(group_sizes):
    x, weight, tiles, blocks = (
        finite_codes(E4M3, 3, 320),
        finite_codes(E4M3, 320, 256),
        scales(3, 3),
        scales(3, 2),
    )
    options = {
        "pertoken_scale": tiles.npu(),
        "group_sizes": group_sizes,
        "output_dtype": torch.float32,
    }
    out = torch_npu.npu_quant_matmul(x.npu(), weight.npu(), blocks.npu(), **options)
    left = decoded(x, E4M3) * tiles.repeat_interleave(128, 1)[:, :320]
    assert_matches(out, left @ (decoded(weight, E4M3) * blocks.kron(torch.ones(128, 128))[:320]))


@pytest.mark.parametrize("order", [[0, 1, 2], [0, 2, 1]])
def test_transposed_batches_in_mx(order):
    x, x_codes, x_numbers = mx_operand(E4M3, 5, 3, 128)
    weight, codes, numbers = mx_operand(E4M3, 3, 8, 128)
    if order == [0, 1, 2]:
        weight, codes = weight.mT.contiguous(), codes.transpose(1, 2).contiguous()
    factors = {
        "x1_scale": x_codes.view(torch.float8_e8m0fnu),
        "x2_scale": codes.view(torch.float8_e8m0fnu),
    }
    options = {
        "group_sizes": (0, 0, 32),
        "perm_x1": (1, 0, 2),
        "perm_x2": order,
        "perm_y": (1, 0, 2),
    }
    out = torch_npu.npu_transpose_quant_batchmatmul(x, weight, torch.bfloat16, **factors, **options)
    assert_matches(out, torch.einsum("mbk,bnk->mbn", x_numbers, numbers))


def test_a_product_is_added_to_a_total():
    (x, x_codes, x_numbers), (y, y_codes, y_numbers) = (
        mx_operand(E5M2, 6, 96),
        mx_operand(E4M3, 8, 96),
    )
    start = torch.randn(6, 8)
    total, arguments = start.npu(), (x, y.t(), y_codes.transpose(0, 1))
    options = {"x1_scale": x_codes, "x1_scale_dtype": E8M0, "x2_scale_dtype": E8M0}
    expected = start + x_numbers @ y_numbers.t()
    assert_matches(torch_npu.npu_add_quant_matmul(total, *arguments, **options), expected)
    assert torch_npu.npu_add_quant_matmul_(total, *arguments, **options) is total
    assert_matches(total, expected)


@pytest.mark.parametrize("dtype", [E4M3, HIFLOAT8], ids=str)
def test_only_the_weight_is_float8(dtype):
    x, weight, scale = randn(3, 64), finite_codes(dtype, 64, 16), (1 + torch.rand(16)).half()
    out = torch_npu.npu_weight_quant_batchmatmul(
        x.npu(), weight.npu(), scale.npu(), weight_dtype=dtype
    )
    assert_matches(out, x.double() @ (decoded(weight, dtype) * scale).half().double())


def test_float32_weights_are_packed_as_float4():
    numbers = NUMBERS[E2M1][torch.randint(16, (3, 16))]
    packed = torch_npu.npu_convert_weight_to_int4pack(numbers.float().npu())
    assert (packed.shape, packed.dtype) == ((3, 2), torch.float32)
    assert torch.equal(decoded(packed, E2M1), numbers)


def test_a_hifloat8_tensor_computes_in_its_nominal_dtype():
    x = randn(4, 6).requires_grad_()
    numbers = rounded(x.detach(), HIFLOAT8).half()
    tensor = torch_npu.HiFloat8Tensor.to_hifloat8(x)
    assert (tensor.dtype, tensor._data.dtype, tensor.device.type) == (x.dtype, torch.uint8, "npu")
    moved = tensor.view(6, 4).transpose(0, 1).contiguous().reshape(24)[2:].clone()
    assert type(moved) is torch_npu.HiFloat8Tensor
    assert torch.equal(moved.cpu(), numbers.view(6, 4).t().reshape(24)[2:])
    assert torch.equal((tensor * 3).cpu(), numbers * 3)
    assert tensor.to_dtype(torch.float32).from_hifloat8().dtype == torch.float32
    (2 * moved.float()).sum().backward()
    assert x.grad.flatten().tolist() == [0, 2, 2, 2, 0] + [2] * 19


def test_a_hifloat8_tensor_is_written_in_place_and_saved():
    x = randn(4, 6)
    tensor = torch_npu.HiFloat8Tensor.to_hifloat8(x)
    tensor[1:].mul_(3)
    expected = rounded(x, HIFLOAT8)
    expected[1:] = rounded(expected[1:] * 3, HIFLOAT8)
    file = io.BytesIO()
    torch.save(tensor, file)
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False).cpu().double(), expected)
    tensor.data = x * 5
    assert torch.equal(tensor.cpu().double(), rounded(x * 5, HIFLOAT8))
