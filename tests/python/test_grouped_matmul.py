import pytest
import torch
import torch.nn.functional as F

import torch_npu
from formulas import (
    FLOATS,
    assert_matches,
    check,
    int8,
    per_row,
    randn,
    scales,
)
from helpers import faults, on_npu

# The second expert has no rows, and the last two rows have no expert.
EXPERTS = [0, 0, 0, 2, 2, 2, 2, 2]
LISTS = [[3, 3, 8], [3, 0, 5], [[0, 3], [2, 5], [0, 0]]]


def by_expert(x, weight):
    return torch.einsum("tk,tkn->tn", x[:8].double(), weight[EXPERTS].double())


def padded(rows):
    return torch.cat([rows, rows.new_zeros(2, *rows.shape[1:])])


def grouped(x, weight, groups, list_type=0, **options):
    lists = {name: [one] if torch.is_tensor(one) else one for name, one in options.items()}
    return torch_npu.npu_grouped_matmul(
        [x],
        [weight],
        group_list=groups,
        group_list_type=list_type,
        group_type=0,
        split_item=2,
        **lists,
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("list_type", [0, 1, 2])
def test_experts(dtype, list_type):
    check(
        lambda x, weight, bias, groups: grouped(x, weight, groups, list_type, bias=bias),
        lambda x, weight, bias, groups: padded(by_expert(x, weight) + bias[EXPERTS]),
        *(randn(10, 33, dtype=dtype), randn(3, 33, 17, dtype=dtype), randn(3, 17, dtype=dtype)),
        torch.tensor(LISTS[list_type]),
    )


@pytest.mark.parametrize(
    ("act_type", "activation"),
    [
        (0, lambda x: x),
        (1, F.relu),
        (2, lambda x: F.gelu(x, approximate="tanh")),
        (4, lambda x: x * (1.702 * x).sigmoid()),
        (5, F.silu),
    ],
)
def test_int8_experts(act_type, activation):
    def operator(x, weight, scale, tokens, groups):
        options = {"act_type": act_type, "output_dtype": torch.float16}
        return grouped(x, weight, groups, scale=scale, per_token_scale=tokens, **options)

    def formula(x, weight, scale, tokens, groups):
        return padded(activation(by_expert(x, weight) * scale[EXPERTS] * tokens[:8, None]))

    inputs = int8(10, 64), int8(3, 64, 32), scales(3, 32), scales(10), torch.tensor(LISTS[0])
    check(operator, formula, *inputs)


def test_quantised_weights_alone():
    def operator(x, weight, scale, offset, groups):
        return grouped(x, weight, groups, antiquant_scale=scale, antiquant_offset=offset)

    def formula(x, weight, scale, offset, groups):
        return padded(by_expert(x, (weight + offset[:, None]) * scale[:, None]))

    inputs = randn(10, 64), int8(3, 64, 32), scales(3, 32, dtype=torch.float16), randn(3, 32)
    check(operator, formula, *inputs, torch.tensor(LISTS[0]), roundings=3)


def test_nz_experts():
    x, weight = randn(10, 48), randn(3, 48, 40)
    packed = torch_npu.npu_format_cast(weight.npu(), 29)
    (result,) = grouped(x.npu(), packed, torch.tensor(LISTS[0]).npu())
    assert_matches(result, padded(by_expert(x, weight)))


def test_independent_pairs_a_host_list_and_a_split_sum():
    multiply = torch_npu.npu_grouped_matmul
    check(
        lambda xs, weights: multiply(xs, weights, group_type=-1),
        lambda xs, weights: list(map(torch.matmul, xs, weights)),
        *([randn(2, 3, 8), randn(5, 7)], [randn(8, 4), randn(7, 9)]),
    )
    check(
        lambda x, weights: multiply([x], weights, group_list=[2, 5], group_type=0, split_item=0),
        lambda x, weights: [x[:2] @ weights[0], x[2:] @ weights[1]],
        *(randn(5, 8), [randn(8, 4), randn(8, 4)]),
    )
    check(
        lambda x, w, ends: multiply([x], [w], group_list=ends, group_type=2, split_item=3),
        lambda x, w, ends: torch.stack([x[:, a:b] @ w[a:b] for a, b in [(0, 3), (3, 3), (3, 8)]]),
        *(randn(5, 8), randn(8, 4), torch.tensor(LISTS[0])),
    )


@pytest.mark.parametrize("version", [1, 2])
def test_swiglu_quant(version):
    def operator(x, weight, scale, tokens, groups):
        if version == 1:
            return torch_npu.npu_grouped_matmul_swiglu_quant(x, weight, groups, scale, tokens)[:2]
        return torch_npu.npu_grouped_matmul_swiglu_quant_v2(x, [weight], [scale], tokens, groups)

    def formula(x, weight, scale, tokens, groups):
        gate, value = (by_expert(x, weight) * scale[EXPERTS] * tokens[:8, None]).chunk(2, 1)
        return per_row(padded(F.silu(gate) * value))

    inputs = int8(10, 64), int8(3, 64, 64), scales(3, 64), scales(10), torch.tensor(LISTS[0])
    check(operator, formula, *inputs)


@pytest.mark.parametrize(
    ("list_type", "groups"),
    [(0, [3, 2, 8]), (0, [3, 3, 11]), (1, [-1, 2, 2]), (1, [2**62] * 3), (2, [[3, 1]])],
)
def test_a_bad_group_list_is_named(list_type, groups):
    with faults("group_list"):
        on_npu(grouped, randn(10, 8), randn(3, 8, 4), torch.tensor(groups), list_type)[0].cpu()
