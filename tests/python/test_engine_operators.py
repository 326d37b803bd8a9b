import pytest
import torch

import torch_npu
from formulas import (
    assert_matches,
    check,
    check_gradients,
    ints,
    randn,
)
from helpers import faults, on_npu


def test_top_k_top_p():
    def formula(logits, p, k):
        for row, top_p, top_k in zip(logits, p, k, strict=True):
            row[row < row.topk(top_k).values[-1]] = -torch.inf
            shares = row.softmax(0)
            likelier = torch.stack([shares[shares > share].sum() for share in shares])
            row[likelier >= top_p] = -torch.inf
        return logits

    p, k = torch.tensor([0.9, 0.01, 0.6, 0.99]), ints(10, 50, 50, 1)
    check(torch_npu.npu_top_k_top_p, formula, torch.randn(4, 50) * 2, p, k)
    check(torch_npu.npu_top_k_top_p, formula, torch.randn(4, 500) * 2, p, k)
    tied = torch.randint(40, (4, 500)).float()
    kept = on_npu(torch_npu.npu_top_k_top_p, tied, None, k).isfinite().cpu()
    assert torch.equal(kept, tied >= tied.sort().values[range(4), 500 - k.long(), None])
    with faults("k"):
        on_npu(torch_npu.npu_top_k_top_p, torch.randn(1, 50), None, ints(51)).cpu()


@pytest.mark.parametrize("operator", ["npu_scatter_nd_update", "npu_scatter_nd_update_"])
def test_scatter_nd_update_skips_padding(operator):
    def formula(target, places, updates):
        target[2, 1], target[0, 3] = updates[0], updates[2]
        return target

    operator = getattr(torch_npu, operator)
    check(operator, formula, randn(3, 4, 5), ints([2, 1], [-1, -1], [0, 3]), randn(3, 5))
    with faults("indices"):
        on_npu(operator, randn(3, 4), ints([3]), randn(1, 4)).cpu()


def test_gather_pa_kv_cache():
    def operator(keys, values, table, lengths, key, value):
        torch_npu.npu_gather_pa_kv_cache(keys, values, table, lengths, key, value)
        return key, value

    def formula(keys, values, *rest):
        return [cache.flatten(0, 1)[[12, 13, 14, 15, 4, 5, 8]] for cache in (keys, values)]

    inputs = [randn(4, 4, 2, 8), randn(4, 4, 2, 6), ints([3, 1], [2, 0]), ints(6, 1)]
    check(operator, formula, *inputs, randn(7, 2, 8), randn(7, 2, 6))
    inputs[2][0, 1] = 4
    with faults("block_tables"):
        on_npu(operator, *inputs, randn(7, 2, 8), randn(7, 2, 6))[0].cpu()


def test_paged_attention_over_chunks():
    table, lengths, chunks = ints([3, 1], [2, 0]), ints(7, 2), ints(3, 2)

    def operator(query, keys, values, table, mask):
        out = torch.empty_like(query)
        torch_npu._npu_paged_attention_splitfuse(
            query, keys, values, table, lengths, mask, chunks, 1, 2, 0.3, out
        )
        return out

    def formula(query, keys, values, table, mask):
        rows = []
        for token, sequence in enumerate([0, 0, 0, 1, 1]):
            k, v = (c[table[sequence]].view(8, 16)[: lengths[sequence]] for c in (keys, values))
            rows.append((query[token] @ k.t() * 0.3 + mask[token, : len(k)]).softmax(1) @ v)
        return torch.stack(rows)

    check(
        operator, formula, randn(5, 2, 16), *randn(2, 4, 4, 1, 16), table, randn(5, 8), roundings=2
    )


def test_merging_parts_of_the_keys_gives_the_attention_to_all():
    scores, values = torch.randn(2, 3, 5, 4).double() * 3, torch.randn(2, 3, 4, 8).double()
    parts = scores.softmax(-1) @ values
    all_scores = torch.cat(list(scores), -1)
    whole = all_scores.softmax(-1) @ torch.cat(list(values), 1)
    check(
        torch_npu.npu_attention_update,
        lambda *_: (whole.view(15, 8), all_scores.logsumexp(-1).flatten()),
        *(list(scores.logsumexp(-1).float().view(2, 15)), list(parts.float().view(2, 15, 8)), 1),
    )

    def statistics(scores, out):
        top = scores.amax(-1, True)
        sums = (scores - top).exp().sum(-1, True)
        repeated = [one.expand(1, 3, 5, 8).float() for one in (top, sums)]
        return out.transpose(0, 1).reshape(5, 1, 24).float(), *repeated

    halves = *statistics(scores[0], parts[0]), *statistics(scores[1], parts[1])
    check(torch_npu.npu_ring_attention_update, lambda *_: statistics(all_scores, whole), *halves)


def test_lightning_indexer():
    def formula(query, key, weights):
        scores = torch.einsum("bsn,bsnt->bst", weights, (query @ key.permute(0, 2, 3, 1)).relu())
        hidden = torch.ones(3, 9, dtype=torch.bool).triu(7)
        values, indices = scores.masked_fill(hidden, -torch.inf)[:, :, None].topk(4)
        return indices, values

    def operator(*inputs):
        return torch_npu.npu_lightning_indexer(*inputs, sparse_count=4, return_value=True)

    inputs = randn(2, 3, 16, 8), randn(2, 9, 1, 8), randn(2, 3, 16)
    check(operator, formula, *inputs)
    check_gradients(lambda *three: operator(*three)[1], lambda *three: formula(*three)[1], *inputs)


@pytest.mark.parametrize(("amsgrad", "maximize"), [(False, False), (True, True)])
def test_apply_adam_w(amsgrad, maximize):
    def operator(grad, peak, *state):
        settings = 0.81, 0.64, 0.1, 0.2, 0.9, 0.8, 1e-3
        return torch_npu.npu_apply_adam_w(*settings, grad, peak, amsgrad, maximize, out=list(state))

    def formula(grad, peak, weight, mean, square):
        optimiser = torch.optim.AdamW(
            [weight], 0.1, (0.9, 0.8), 1e-3, 0.2, amsgrad, maximize=maximize
        )
        optimiser.state[weight].update(
            step=torch.tensor(2.0), exp_avg=mean, exp_avg_sq=square, max_exp_avg_sq=peak
        )
        weight.grad = grad
        optimiser.step()
        return weight, mean, square

    check(operator, formula, torch.randn(9), torch.rand(9), *torch.randn(2, 9), torch.rand(9))


def accumulate(x, weight, total):
    torch_npu._npu_matmul_add_fp32(x, weight, total)
    return total


@pytest.mark.parametrize(
    ("operator", "formula", "shapes"),
    [
        (torch_npu.npu_linear, lambda x, w, bias: x @ w.t() + bias, [(3, 8), (5, 8), (5,)]),
        (lambda a, b: torch_npu.npu_bmmV2(a, b, []), torch.matmul, [(2, 3, 8), (2, 8, 5)]),
        (
            lambda a, b: torch_npu.npu_transpose_batchmatmul(a, b, perm_x1=[1, 0, 2]),
            lambda a, b: torch.einsum("mbk,bkn->mbn", a, b),
            [(3, 2, 8), (2, 8, 5)],
        ),
        (
            lambda a, b: torch_npu.npu_transpose_batchmatmul(a, b, batch_split_factor=2),
            lambda a, b: torch.stack([torch.cat(list(half), 1) for half in (a @ b).chunk(2)]),
            [(4, 3, 8), (4, 8, 5)],
        ),
        (
            lambda x, w, total: accumulate(x, w, total.float()),
            lambda x, w, total: total + x.t() @ w,
            [(8, 3), (8, 5), (3, 5)],
        ),
        (
            lambda x: torch_npu.npu_confusion_transpose(x, [1, 0], [2, 12], True),
            lambda x: x.t().reshape(2, 12),
            [(4, 6)],
        ),
        (lambda x: torch_npu.npu_dtype_cast(x, torch.bfloat16), lambda x: x, [(4, 6)]),
        (
            torch_npu.npu_softmax_cross_entropy_with_logits,
            lambda x, labels: (labels * (x.exp().sum(1, True).log() - x)).sum(1),
            [(4, 6), (4, 6)],
        ),
    ],
)
def test_composed(operator, formula, shapes):
    check(operator, formula, *(randn(*shape) for shape in shapes))


def test_dropout_with_add_softmax():
    x, addend = torch.randn(2, 40, 50)
    _, weights, dropped = on_npu(torch_npu.npu_dropout_with_add_softmax, x, addend, 0.5, 0.25, -1)
    expected = (x.double() / 2 + addend).softmax(-1)
    kept = dropped.cpu() != 0
    assert_matches(weights, expected)
    assert_matches(dropped, expected * kept / 0.75)
    assert 0.7 < kept.float().mean() < 0.8
