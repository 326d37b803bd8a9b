import pytest
import torch

import torch_npu
from formulas import (
    check,
    check_gradients,
    ints,
    per_row,
    randn,
)
from helpers import faults, on_npu


def choices(tokens=6, experts=5, k=2):
    return torch.rand(tokens, experts).argsort(1)[:, :k].int().contiguous()


def sorted_pairs(experts):
    return sorted(range(experts.numel()), key=experts.flatten().tolist().__getitem__)


@pytest.mark.parametrize("norm_type", [0, 1])
@pytest.mark.parametrize("select", [0, 1])
def test_gating_top_k(norm_type, select):
    def formula(x, bias):
        p = x.sigmoid() if norm_type else x.softmax(1)
        groups = (p + bias).view(-1, 4, 4)
        merits = groups.sort(-1, descending=True).values[..., : select + 1].sum(-1)
        kept = merits >= merits.sort(1).values[:, 2:3]
        experts = groups.where(kept[..., None], -9).flatten(1).topk(3).indices
        y = p.gather(1, experts)
        return 2.5 * (y / y.sum(1, True) if norm_type else y), experts, p

    def operator(x, bias):
        options = {"k_group": 2, "group_count": 4, "routed_scaling_factor": 2.5, "out_flag": True}
        return torch_npu.npu_moe_gating_top_k(
            x, 3, bias=bias, norm_type=norm_type, group_select_mode=select, **options
        )

    x, bias = torch.randn(9, 16), torch.randn(16) / 4
    check(operator, formula, x, bias)
    check_gradients(lambda x: operator(x, bias.npu())[0], lambda x: formula(x, bias)[0], x)


def test_gating_top_k_softmax():
    def formula(x, finished, k):
        y, experts = x.softmax(1).topk(k)
        return y, experts.masked_fill(finished[:, None], 7), torch.arange(8).view(2, 4).t()

    finished = torch.tensor([False, True, False, False])
    check(torch_npu.npu_moe_gating_top_k_softmax, formula, torch.randn(4, 7), finished, 2)


def test_ties_go_to_the_lower_expert():
    experts = on_npu(torch_npu.npu_moe_gating_top_k_softmax, torch.zeros(1, 99), None, 3)[1]
    assert experts.tolist() == [[0, 1, 2]]


def test_init_routing():
    def formula(x, rows, experts, active):
        order = sorted_pairs(experts)
        sources = rows.flatten()[order].long()
        return x[sources % 6][:8], sources.argsort(), experts.flatten()[order]

    rows = torch.arange(12, dtype=torch.int32).view(2, 6).t()
    check(torch_npu.npu_moe_init_routing, formula, randn(6, 9), rows, choices(), 4)


@pytest.mark.parametrize("quant_mode", [-1, 1])
@pytest.mark.parametrize("count_type", [0, 1])
def test_init_routing_v2_drops_other_ranks_experts_and_padding(quant_mode, count_type):
    experts = choices()
    experts[0, 0], experts[1, 1] = -1, 5

    def formula(x, experts):
        kept = [pair for pair in sorted_pairs(experts) if 1 <= experts.flatten()[pair] < 4]
        rows, places = x.new_zeros(12, 9), torch.full((12,), -1)
        rows[: len(kept)], places[kept] = x[[pair // 2 for pair in kept]], torch.arange(len(kept))
        counts = torch.stack([(experts == expert).sum() for expert in (1, 2, 3)])
        rows, scale = per_row(rows) if quant_mode == 1 else (rows, None)
        return rows, places, counts if count_type else counts.cumsum(0), scale

    def operator(x, experts):
        counting = {"expert_tokens_num_flag": True, "expert_tokens_num_type": count_type}
        return torch_npu.npu_moe_init_routing_v2(
            x, experts, expert_num=5, active_expert_range=[1, 4], quant_mode=quant_mode, **counting
        )

    check(operator, formula, randn(6, 9), experts)


def test_init_routing_v2_with_a_capacity():
    def formula(x, experts):
        zero = torch.zeros(9)
        rows = torch.stack([x[0], x[2], zero, zero, x[1], zero]).view(3, 2, 9)
        return rows, ints(0, 4, 1, -1), None, None

    options = {"expert_num": 3, "expert_capacity": 2, "drop_pad_mode": 1}
    check(
        lambda *inputs: torch_npu.npu_moe_init_routing_v2(*inputs, **options),
        formula,
        *(randn(4, 9), ints([0], [2], [0], [0])),
    )


def test_permute_and_unpermute():
    experts = choices()
    order = torch.tensor(sorted_pairs(experts))
    places = order.argsort().int()

    def unpermute(rows, places, weights):
        return (rows[places].view(6, 2, 9) * weights[..., None]).sum(1)

    permute = torch_npu.npu_moe_token_permute
    check(permute, lambda x, *_: (x[order // 2][:-3], places), randn(6, 9), experts, -3)
    check_gradients(lambda *two: permute(*two)[0], lambda x, _: x[order // 2], randn(6, 9), experts)
    inputs = randn(12, 9), places, randn(6, 2)
    check(torch_npu.npu_moe_token_unpermute, unpermute, *inputs)
    check_gradients(torch_npu.npu_moe_token_unpermute, unpermute, *inputs)


@pytest.mark.parametrize("mode", [0, 1, 2, 3])
def test_finalize_routing(mode):
    def formula(rows, skip1, skip2, bias, weights, places, experts, mode):
        places = places.view(2, 6).t() if mode < 2 else places.view(6, 2)
        picked = rows.view(12, 9)[places] * (places >= 0)[..., None]
        return skip1 + skip2 + ((picked + bias[experts]) * weights[..., None]).sum(1)

    places = torch.randperm(12).int() - mode % 2
    rows = randn(4, 3, 9) if mode % 2 else randn(12, 9)
    inputs = rows, *randn(2, 6, 9), randn(5, 9), randn(6, 2), places, choices(), mode
    check(torch_npu.npu_moe_finalize_routing, formula, *inputs)


def test_numbers_out_of_range_are_named():
    with faults("expert_idx"):
        on_npu(torch_npu.npu_moe_init_routing_v2, randn(1, 8), ints([6]), expert_num=5)[0].cpu()
    with faults("sorted_indices"):
        on_npu(torch_npu.npu_moe_token_unpermute, randn(2, 8), ints(0, 2)).cpu()
    with faults("expanded_src_to_dst_row"):
        nothing = [None] * 4
        on_npu(torch_npu.npu_moe_finalize_routing, randn(2, 8), *nothing, ints(0, 2), None).cpu()
