"""The experts' operators in float8 and float4, as vllm-ascend calls them on the 950."""

import torch
import torch.nn.functional as F

import torch_npu
from formulas import assert_matches, ints, per_row, randn, scales
from helpers import on_npu
from microscaled import E8M0, FLOAT4, float4_values, mx_rows, mx_values, mx_weights

FLOAT8 = torch.float8_e4m3fn
ENDS, EXPERTS = ints(2, 2, 7, dtype=torch.int64), [0, 0, 2, 2, 2, 2, 2]


def by_expert(rows, weights):
    return torch.einsum("tk,tkn->tn", rows, weights[EXPERTS])


def declared(dtype):
    return FLOAT4 if dtype == FLOAT4 else None


def grouped(x, weight, **options):
    common = {"group_list": ENDS, "group_type": 0, "split_item": 2, "output_dtype": torch.bfloat16}
    return on_npu(torch_npu.npu_grouped_matmul, [x], [weight], **common, **options)[0]


def assert_is_mx(elements, exponents, values, largest_exponent, relative_step):
    maxima = values.unflatten(1, (-1, 32)).abs().amax(2)
    expected = maxima.log2().floor() - largest_exponent + 127
    assert torch.equal(exponents.cpu().view(torch.uint8).flatten(1).double(), expected)
    errors = (mx_values(elements.cpu(), exponents.cpu()) - values).abs()
    assert (errors <= relative_step * maxima.repeat_interleave(32, 1)).all()


def microscaled_layers():
    for dtype, grid in [(FLOAT8, (8, 1 / 8)), (FLOAT4, (2, 1 / 4))]:
        x, x_scale, rows = mx_rows(7, 128, dtype=dtype)
        weight, scale, matrices = mx_weights(3, 128, 256, dtype=dtype)
        products, bias = by_expert(rows, matrices), randn(3, 256, dtype=torch.float32)
        kinds = {"x_dtype": declared(dtype), "weight_dtype": declared(dtype)}
        factors = {"scale": [scale], "per_token_scale": [x_scale], "bias": [bias]}
        out = grouped(x, weight, **factors, **kinds, scale_dtype=E8M0, per_token_scale_dtype=E8M0)
        assert_matches(out, products + bias[EXPERTS])

        modes = {"dequant_mode": 2, "quant_mode": 2, "dequant_dtype": torch.float32}
        modes |= {"quant_dtype": dtype, "weight_scale_dtype": E8M0, "x_scale_dtype": E8M0}
        arguments = (x, [weight], [scale], x_scale, ENDS)
        results = on_npu(torch_npu.npu_grouped_matmul_swiglu_quant_v2, *arguments, **modes, **kinds)
        assert_is_mx(*results, F.silu(products[:, :128]) * products[:, 128:], *grid)

        tokens, logit = ints(1, 0, 1, 2, 0, 2, 1, dtype=torch.int64), torch.rand(7)
        options = {"scale": scale, "pertoken_scale": x_scale, "logit": logit, "row_index": tokens}
        options |= {"x_dtype": declared(dtype), "w_dtype": declared(dtype), "output_bs": 3}
        operator = torch_npu.npu_grouped_matmul_finalize_routing
        out = on_npu(operator, x, weight, ENDS, group_list_type=0, **options)
        assert_matches(
            out, torch.zeros(3, 256).double().index_add(0, tokens, products * logit[:, None])
        )


def float4_weights_alone():
    x, x_scale, rows = mx_rows(7, 64, dtype=FLOAT8)
    weight, scale, matrices = mx_weights(3, 64, 32)
    factors = {"antiquant_scale": [scale], "per_token_scale": [x_scale]}
    kinds = {"x_dtype": FLOAT8, "weight_dtype": FLOAT4, "per_token_scale_dtype": E8M0}
    assert_matches(grouped(x, weight, **factors, **kinds), by_expert(rows, matrices))

    x, packed = (
        randn(7, 64, dtype=torch.bfloat16),
        torch.randint(256, (3, 64, 16), dtype=torch.uint8),
    )
    exponents = torch.randint(124, 128, (3, 2, 32), dtype=torch.uint8)
    matrices = float4_values(packed) * 2 ** (exponents.double() - 127).repeat_interleave(32, 1)
    out = grouped(x, packed.view(torch.float32), antiquant_scale=[exponents])
    assert_matches(out, by_expert(x.double(), matrices))


def float8_with_plain_scales():
    x, weight = randn(7, 32, dtype=FLOAT8), randn(3, 32, 64, dtype=FLOAT8)
    x_scale, scale = 1 + scales(7) * 50, scales(3, 64) * 50
    products = by_expert(x.double(), weight.double()) * x_scale[:, None] * scale[EXPERTS]
    for stored in (weight, torch_npu.npu_format_cast(weight.npu(), 29)):
        assert_matches(grouped(x, stored, scale=[scale], per_token_scale=[x_scale]), products)
    arguments = (x, [weight], [scale], x_scale, ENDS)
    out, out_scale = on_npu(
        torch_npu.npu_grouped_matmul_swiglu_quant_v2, *arguments, quant_dtype=FLOAT8
    )
    expected, expected_scale = per_row(F.silu(products[:, :32]) * products[:, 32:], 448)
    assert_matches(out_scale, expected_scale)
    torch.testing.assert_close(out.cpu().double(), expected, rtol=1 / 16, atol=1e-3)


def routing():
    ids, order = ints([1, 0], [2, 1], [0, 2]), [0, 2, 0, 1, 1, 2]

    def routed(x, **options):
        return on_npu(torch_npu.npu_moe_init_routing_v2, x, ids, expert_num=3, **options)[::3]

    x = randn(3, 128, dtype=torch.bfloat16)
    for mode, grid, shape in [
        (2, (15, 1 / 8), (6, 4)),
        (3, (8, 1 / 8), (6, 4)),
        (9, (2, 1 / 4), (6, 2, 2)),
    ]:
        elements, exponents = routed(x, quant_mode=mode, x_dtype=FLOAT4 if mode == 9 else None)
        assert exponents.shape == shape
        assert_is_mx(elements, exponents, x.double()[order], *grid)
    for dtype in (FLOAT8, FLOAT4):
        x, scale, values = mx_rows(3, 128, dtype=dtype)
        elements, exponents = routed(x, scale=scale, x_dtype=dtype)
        assert torch.equal(mx_values(elements.cpu(), exponents.cpu()), values[order])


torch.manual_seed(0)
for program in (microscaled_layers, float4_weights_alone, float8_with_plain_scales, routing):
    program()
