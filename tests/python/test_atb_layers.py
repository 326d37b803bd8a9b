"""ATB's quantisation, and its choice of experts."""

import pytest
import torch

import torch_npu
from formulas import FLOATS, NARROW, check, int8, ints, randn

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")


@pytest.mark.parametrize("zero_point", [int8(16), int8(1), int8(0)], ids=len)
def test_quantizing_by_channel(zero_point):
    def operator(x, scale, zero_point):
        y = torch.empty_like(x, dtype=torch.int8)
        torch_npu._npu_quantize_per_tensor(x, scale, zero_point, y)
        return y

    def formula(x, scale, zero_point):
        return x / scale + (zero_point if len(zero_point) else 0)

    check(operator, formula, randn(2, 3, 16), (0.01 + torch.rand(16) / 30).half(), zero_point)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_a_quantized_norm(dtype):
    def operator(x, *others):
        out = torch.empty_like(x, dtype=torch.int8)
        torch_npu._npu_quant_rms_norm(x, *others, out, eps=0.5)
        return out

    def formula(x, gamma, beta, scale, offset):
        return (
            x * (x.square().mean(-1, keepdim=True) + 0.5).rsqrt() * gamma + beta
        ) / scale + offset

    tensors = randn(2, 3, 33, dtype=dtype), *randn(2, 1, 33, dtype=dtype)
    check(operator, formula, *tensors, torch.tensor([0.02], dtype=dtype), ints(5, dtype=torch.int8))


def best_groups(scores, kept, n):
    groups = scores.view(len(scores), 4, -1)
    merits = groups.sort(descending=True).values[..., :n].sum(-1)
    ranks = merits.argsort(dim=1, descending=True, stable=True).argsort(1)
    return (groups * (ranks < kept)[..., None]).flatten(1)


@pytest.mark.parametrize("n", [1, 3])
def test_all_but_the_best_groups_are_zeroed(n):
    def operator(scores):
        scores = scores.clone()
        torch_npu._npu_group_topk(scores, k=2, group_num=4, n=n)
        return scores

    check(operator, lambda scores: best_groups(scores, 2, n), randn(9, 24))


def route(x, bias, **options):
    return torch_npu.atb.npu_fused_add_topk_div(
        x, bias, group_num=4, group_topk=2, n=2, k=3, **options
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("options", [{"scale": 2.5}, {"is_norm": False}], ids=str)
def test_the_bias_chooses_experts_but_does_not_weigh_them(dtype, options):
    def formula(x, bias):
        experts = best_groups(x.sigmoid() + bias, 2, 2).topk(3).indices
        weights = x.sigmoid().gather(1, experts)
        return weights * (2.5 / weights.sum(1, keepdim=True) if "scale" in options else 1), experts

    tensors = randn(9, 24, dtype=dtype), torch.rand(24).to(dtype)
    check(lambda *given: route(*given, **options), formula, *tensors)


def test_an_expert_is_mapped_to_one_of_its_copies():
    x, bias, counts = randn(30, 24).npu(), randn(24).npu(), torch.arange(24).int() % 3 + 1
    weights, experts = route(x, bias)
    table = (10 * torch.arange(24)[:, None] + torch.arange(4)).int()
    mapping = {"mapping_num": counts.npu(), "mapping_table": table.npu()}
    y, indices = torch.zeros_like(weights), torch.zeros_like(experts)
    route(x, bias, **mapping, enable_expert_mapping=True, y=y, indices=indices)
    assert torch.equal(y, weights)
    assert torch.equal(indices // 10, experts)
    copies = indices.cpu() % 10
    assert (copies < counts[experts.cpu()]).all()
    assert copies.unique().tolist() == [0, 1, 2]
