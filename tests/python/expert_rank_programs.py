"""What each rank runs for test_expert_parallel.py. The arguments are those of rank_programs.py.

All ranks draw the same random numbers, so each can work out the whole layer by itself.
"""

import sys
import warnings
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import torch_npu
from formulas import assert_matches, per_row, randn
from helpers import captured, on_npu
from microscaled import E8M0, FLOAT4, mx_rows, mx_weights

STORE, RANK, SIZE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
TOKENS, HIDDEN, CHOICES = 5, 64, 3
VERSIONS = {
    1: (torch_npu.npu_moe_distribute_dispatch, torch_npu.npu_moe_distribute_combine),
    2: (torch_npu.npu_moe_distribute_dispatch_v2, torch_npu.npu_moe_distribute_combine_v2),
}


def name_of(group):
    return group._get_backend(torch.device("npu")).get_hccl_comm_name(dist.get_rank(group))


def placed(experts, group=None):
    group = group or dist.group.WORLD
    ranks = {"ep_world_size": group.size(), "ep_rank_id": group.rank()}
    return {"group_ep": name_of(group), "moe_expert_num": experts, **ranks}


def drawn(experts):
    """Each rank's tokens, their experts and the weights of those."""
    ids = torch.rand(SIZE, TOKENS, experts).argsort(-1)[..., :CHOICES].int()
    return randn(SIZE, TOKENS, HIDDEN), ids, torch.rand(SIZE, TOKENS, CHOICES)


def layer(x, ids, weights, matrices, version=2, combining=None, **options):
    """As vllm-ascend calls them, with one matrix for each of this rank's experts."""
    dispatch, combine = VERSIONS[version]
    rows, _, notes, counts, received, tp_counts, scales = dispatch(
        x, ids, expert_scales=weights, expert_token_nums_type=0, **options
    )
    (results,) = torch_npu.npu_grouped_matmul(
        [rows], [matrices], group_list=counts, group_type=0, split_item=2
    )
    options |= {"tp_send_counts": tp_counts, "expand_scales": scales, **(combining or {})}
    return combine(results, ids, notes, received, weights, **options)


def whole_layer(x, ids, weights, matrices):
    products = torch.einsum("th,tkhn->tkn", x.double(), matrices.double()[ids])
    return (products * weights[..., None]).sum(1)


def layers():
    experts = 2 * SIZE
    x, ids, weights = (one[RANK] for one in drawn(experts))
    matrices = randn(experts, HIDDEN, HIDDEN)
    own, ranks = matrices.chunk(SIZE)[RANK], placed(experts)
    expected = whole_layer(x, ids, weights, matrices)
    for version in VERSIONS:
        tp = {"group_tp": ranks["group_ep"], "tp_world_size": 1}
        assert_matches(on_npu(layer, x, ids, weights, own, version, **ranks, **tp), expected, 2)

    # Rank 0 has no token at all, and padding may hold any expert's number.
    active = torch.arange(TOKENS) < RANK
    padded = ids.masked_fill(~active[:, None], -1)
    out = on_npu(layer, x, padded, weights, own, x_active_mask=active, **ranks)
    assert_matches(out, expected * active[:, None], 2)
    chosen = torch.rand(SIZE, TOKENS, CHOICES)[RANK] < 0.6
    out = on_npu(layer, x, ids, weights, own, x_active_mask=chosen, **ranks)
    assert_matches(out, whole_layer(x, ids, weights * chosen, matrices), 2)

    fewer = (one[: RANK + 1] for one in (x, ids, weights))
    out = on_npu(layer, *fewer, own, global_bs=TOKENS * SIZE, **ranks)
    assert_matches(out, expected[: RANK + 1], 2)

    shared_experts()
    experts_without_a_rank()


def shared_experts():
    for count, holders in [(1, 1), (1, 2), (2, 2)][: SIZE - 1]:
        experts = 3 * (SIZE - holders)
        x, ids, weights = (one[RANK] for one in drawn(experts))
        shared, routed = randn(count, 1, HIDDEN, HIDDEN), randn(experts, HIDDEN, HIDDEN)
        own = [*shared.repeat_interleave(holders // count, 0), *routed.split(3)][RANK]
        sharing = {"shared_expert_num": count, "shared_expert_rank_num": holders}
        out = on_npu(layer, x, ids, weights, own, **sharing, **placed(experts))
        expected = whole_layer(x, ids, weights, routed) + x.double() @ shared.double().sum((0, 1))
        assert_matches(out, expected, 2)


def experts_without_a_rank():
    x, ids, weights = (one[RANK] for one in drawn(SIZE + 4))
    matrices, extra = randn(SIZE, HIDDEN, HIDDEN), randn(TOKENS, HIDDEN)
    first, second, constant = randn(3, 2, HIDDEN)
    tables = {"const_expert_alpha_1": first, "const_expert_alpha_2": second}
    tables |= {"const_expert_v": constant, "ori_x": x, "shared_expert_x": extra}
    kinds = {"zero_expert_num": 1, "copy_expert_num": 1, "const_expert_num": 2}
    out = on_npu(layer, x, ids, weights, matrices[RANK, None], 2, tables, **kinds, **placed(SIZE))
    wide = x.double()
    results = [*(wide @ matrices.double()), 0 * wide, wide]
    results += [wide * first[row] + second[row].double() * constant[row] for row in (0, 1)]
    picked = torch.stack(results)[ids, torch.arange(TOKENS)[:, None]]
    assert_matches(out, (picked * weights[..., None]).sum(1) + extra, 2)


def arrival_order():
    """Rows come sorted by expert, then by rank, then by token."""
    experts = 2 * SIZE
    x, ids, weights = drawn(experts)
    smooth, ranks = torch.rand(experts, HIDDEN) * 30, placed(experts)
    found = [(ids == expert).nonzero() for expert in (2 * RANK, 2 * RANK + 1)]
    places = tuple(torch.cat(found).T)
    count, came = len(places[0]), x[places[:2]].double()
    by_rank = torch.cat([one[:, 0].bincount(minlength=SIZE) for one in found])

    def dispatched(tokens=x[RANK], **options):
        results = on_npu(VERSIONS[2][0], tokens, ids[RANK], **ranks, **options)
        return [result.cpu() for result in results]

    rows, _, notes, counts, received, _, scales = dispatched(expert_scales=weights[RANK])
    assert rows.shape == (TOKENS * SIZE * 2, HIDDEN)
    assert notes.shape == (len(rows) * 128,)
    assert torch.equal(rows[:count].double(), came)
    assert counts.tolist() == [len(one) for one in found]
    assert received.tolist() == by_rank.cumsum(0).tolist()
    assert torch.equal(scales[:count], weights[places])

    smoothed = came * smooth[ids[places]]
    assert_matches(dispatched(quant_mode=1, scales=smooth)[0][:count], smoothed)
    for values, options in [(came, {}), (smoothed, {"scales": smooth})]:
        rows, scales, *_ = dispatched(quant_mode=2, **options)
        assert rows.dtype == torch.int8
        for ours, expected in zip((rows, scales), per_row(values), strict=True):
            assert_matches(ours[:count], expected)

    rows, scales, *_ = dispatched(quant_mode=2, y_dtype=torch.float8_e4m3fn)
    assert_matches(scales[:count], per_row(came, 448)[1])
    restored = rows[:count].double() * scales[:count, None]
    torch.testing.assert_close(restored, came, rtol=1 / 16, atol=1e-3)
    rows, scales, *_ = dispatched(quant_mode=4, y_dtype=torch.float8_e4m3fn)
    powers = came.unflatten(1, (-1, 32)).abs().amax(2).log2().floor() - 8
    assert torch.equal(scales[:count].double(), powers + 127)
    scaled = (came / 2 ** powers.repeat_interleave(32, 1)).clamp(-448, 448)
    assert torch.equal(rows[:count].float(), scaled.to(torch.float8_e4m3fn).float())

    words, factors = x.view(torch.int32), weights[..., 0]
    rows, scales, *_ = dispatched(words[RANK], scales=factors[RANK])
    assert torch.equal(rows[:count], words[places[:2]])
    assert torch.equal(scales[:count], factors[places[:2]])

    rows, _, notes, _, received, *_ = dispatched()
    residual, gamma = randn(TOKENS, 1, HIDDEN), randn(HIDDEN)
    arguments = (rows, ids[RANK], notes, received, weights[RANK], residual, gamma)
    results = on_npu(
        torch_npu.npu_moe_distribute_combine_add_rms_norm, *arguments, norm_eps=0.5, **ranks
    )
    sums = (x[RANK].double() * weights[RANK].sum(1, keepdim=True))[:, None] + residual
    rstd = (sums.square().mean(-1, keepdim=True) + 0.5).rsqrt()
    for ours, expected in zip(results, (sums * rstd * gamma, rstd, sums), strict=True):
        assert_matches(ours, expected)


def replayed_and_compiled():
    experts = 2 * SIZE
    matrices, ranks = randn(experts, HIDDEN, HIDDEN), placed(experts)
    own = matrices.chunk(SIZE)[RANK].npu()

    def step(x, ids, weights):
        return layer(x, ids, weights, own, **ranks)

    inputs = [one[RANK].npu() for one in drawn(experts)]
    graph, replayed = captured(step, *inputs)
    compiled = torch.compile(step, backend="aot_eager", fullgraph=True, dynamic=True)
    for _ in range(2):
        fresh = [one[RANK] for one in drawn(experts)]
        for target, source in zip(inputs, fresh, strict=True):
            target.copy_(source)
        graph.replay()
        assert_matches(replayed, whole_layer(*fresh, matrices), 2)
        assert torch.equal(compiled(*inputs).cpu(), replayed.cpu())


def resharding_products():
    hcom, bias = name_of(dist.group.WORLD), randn(3 * SIZE)
    x, wide, narrow = randn(SIZE, 2 * SIZE, 8), randn(8 * SIZE, 3 * SIZE), randn(8, 3 * SIZE)
    out, rows = on_npu(torch_npu.npu_all_to_all_matmul, x[RANK], wide, hcom, SIZE, bias)
    expected = torch.cat(list(x), 1).chunk(SIZE)[RANK]
    assert torch.equal(rows.cpu(), expected)
    assert_matches(out, expected.double() @ wide.double() + bias)
    out = on_npu(torch_npu.npu_matmul_all_to_all, x[RANK], narrow, hcom, SIZE, bias)
    assert_matches(out, (x.flatten(0, 1).double() @ narrow.double() + bias).chunk(SIZE, 1)[RANK])


def expert_products():
    """Each rank has 9 tokens, sorted by expert, and 2 experts."""
    ids = torch.randint(2 * SIZE, (SIZE, 9)).sort().values
    counts = torch.stack([row.bincount(minlength=2 * SIZE) for row in ids])
    own = slice(2 * RANK, 2 * RANK + 2)
    going, coming = counts[RANK].tolist(), counts[:, own].flatten().tolist()
    places = tuple(torch.cat([(ids == expert).nonzero() for expert in (2 * RANK, 2 * RANK + 1)]).T)
    group = (name_of(dist.group.WORLD), SIZE)

    def products(x, matrices):
        return torch.einsum("rtk,rtkn->rtn", x.double(), matrices.double()[ids])

    x, matrices, shared = randn(SIZE, 9, 16), randn(2 * SIZE, 16, 8), randn(8, 16)
    options = {"mm_x": x[0], "mm_weight": shared, "trans_mm_weight": True, "permute_out_flag": True}
    operator = torch_npu.npu_alltoallv_gmm
    routed, plain, rows = on_npu(operator, x[RANK], matrices[own], *group, going, coming, **options)
    assert torch.equal(rows.cpu(), x[places])
    assert_matches(routed, products(x, matrices)[places])
    assert_matches(plain, x[0].double() @ shared.double().T)
    arguments = (rows, matrices[own].mT.contiguous(), *group, coming, going)
    returned, nothing = on_npu(torch_npu.npu_gmm_alltoallv, *arguments, trans_gmm_weight=True)
    assert nothing is None
    assert_matches(returned, products(x, matrices)[RANK])

    wrong = [count + (RANK == 1) for count in coming]
    with pytest.raises(RuntimeError, match="recv_counts" if RANK == 1 else "rank 1 .* bad input"):
        on_npu(operator, x[RANK], matrices[own], *group, going, wrong)
        torch.npu.synchronize()

    (x, x_scale, values), (weight, scale, matrices) = (
        mx_rows(SIZE, 9, 64),
        mx_weights(2 * SIZE, 64, 8),
    )
    options = {"mm_x": x[0], "mm_x_scale": x_scale[0], "mm_y_dtype": torch.bfloat16}
    options |= {"mm_weight": weight[0], "mm_weight_scale": scale[0]}
    for name in ("gmm_x", "gmm_weight", "mm_x", "mm_weight"):
        options |= {f"{name}_dtype": FLOAT4, f"{name}_scale_dtype": E8M0, f"{name}_quant_mode": 6}
    arguments = (x[RANK], weight[own], x_scale[RANK], scale[own], *group, going, coming)
    routed, plain, _ = on_npu(
        torch_npu.npu_alltoallv_quant_gmm, *arguments, torch.bfloat16, **options
    )
    assert_matches(routed, products(values, matrices)[places])
    assert_matches(plain, values[0] @ matrices[0])


def subgroups():
    groups = [dist.new_group(list(range(first, SIZE, 2))) for first in (0, 1)]
    group = groups[RANK % 2]
    assert name_of(group) != name_of(dist.group.WORLD)
    x, ids, weights = (one[RANK] for one in drawn(SIZE))
    matrices = randn(2, SIZE, HIDDEN, HIDDEN)[RANK % 2]
    own = matrices.chunk(group.size())[group.rank()]
    out = on_npu(layer, x, ids, weights, own, **placed(SIZE, group))
    assert_matches(out, whole_layer(x, ids, weights, matrices), 2)


def bad_input_on_one_rank():
    """Every rank raises at once, and the group still works afterwards."""
    experts, is_odd_one = 2 * SIZE, RANK == 1
    x, ids, weights = (one[RANK] for one in drawn(experts))
    dispatch, combine = VERSIONS[2]
    sending = {"x": x, "expert_ids": ids, **placed(experts)}
    rows, _, notes, _, received, *_ = on_npu(dispatch, **sending)
    returning = {"expand_x": rows, "expert_ids": ids, "assist_info_for_combine": notes}
    returning |= {"ep_send_counts": received, "expert_scales": weights, **placed(experts)}
    told = "rank 1 called it with bad input"
    for operator, change, own_message, others_message in [
        (dispatch, {"expert_ids": ids + experts}, "expert_ids", told),
        (dispatch, {"x_active_mask": torch.arange(TOKENS) > 1}, "x_active_mask", told),
        (dispatch, {"ep_rank_id": 0}, "ep_rank_id", told),
        (dispatch, {"x": x[:2], "expert_ids": ids[:2]}, "global_bs", "global_bs"),
        (combine, {"ep_send_counts": received + 1}, "ep_send_counts", told),
    ]:
        valid = sending if operator is dispatch else returning
        with pytest.raises(RuntimeError, match=own_message if is_odd_one else others_message):
            on_npu(operator, **(valid | change if is_odd_one else valid))
            torch.npu.synchronize()
    with pytest.raises(RuntimeError, match="repeats an expert" if RANK == 0 else "bad input"):
        on_npu(dispatch, **sending | {"expert_ids": 0 * ids})
        torch.npu.synchronize()
    assert_matches(on_npu(combine, **returning), x.double() * weights.sum(1, keepdim=True))


def a_rank_stays_away():
    """A call that is refused at once never reaches the group, so the others time out."""
    dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=2))
    x, ids, _ = (one[RANK] for one in drawn(2 * SIZE))
    with pytest.raises(RuntimeError, match="expert_ids" if RANK == 1 else "did not call it"):
        on_npu(VERSIONS[2][0], x, ids.long() if RANK == 1 else ids, **placed(2 * SIZE, group))
        torch.npu.synchronize()
    dist.barrier()


warnings.filterwarnings("ignore", "softnpu")
torch.npu.set_device(RANK)
dist.init_process_group("hccl", f"file://{STORE}", timedelta(seconds=60), SIZE, RANK)
for program in sys.argv[4:]:
    torch.manual_seed(0)
    globals()[program]()
dist.destroy_process_group()
