"""Sparse attention, the training of its indexer, and Floyd attention, against dense formulas."""

import math

import pytest
import torch

import torch_npu
from float8_chip import EIGHT_BITS, needs_float8
from formulas import NARROW, assert_matches, check, check_gradients, int8, ints, randn, scales
from operator_samples.sparse_attention import packed_rows

pytestmark = pytest.mark.filterwarnings("ignore::softnpu.ChipWarning")
SCALE = 0.2


def causal(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


def choices(*rows, count, among):
    """Distinct indices for each row, the last of which is padding in every other row."""
    indices = torch.rand(*rows, 1, among).argsort()[..., :count].int().contiguous()
    indices.view(-1, count)[::2, -1] = -1
    return indices


def chosen_mask(indices, keys, block=1):
    return (indices[..., None] == torch.arange(keys) // block).any(-2)


def attend(query, key, value, visible, sinks=None):
    """Takes (rows, heads, channels), and gives the result and the softmax's maxima and sums."""
    key, value = (one.repeat_interleave(query.shape[1] // one.shape[1], 1) for one in (key, value))
    scores = (torch.einsum("qnd,knd->qnk", query, key) * SCALE).masked_fill(~visible, -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks.expand(len(query), -1)[..., None]], -1)
    highest = scores.detach().amax(-1, keepdim=True)
    weights = (scores - highest.nan_to_num(neginf=0)).exp()
    sums = weights.sum(-1, keepdim=True)
    shares = (weights / sums.clamp_min(1e-30))[..., : len(key)]
    return torch.einsum("qnk,knd->qnd", shares, value), highest[..., 0], sums[..., 0]


TABLE, TOTALS, LENGTHS = ints([3, 0, 4], [1, 5, 2]), ints(3, 5), ints(22, 9)
PAGED = {"layout_query": "TND", "layout_kv": "PA_BSND", "attention_mode": 2}


def attend_paged(query, key, value, indices, block=1, mode=3, sinks=None):
    results = []
    for rows, blocks, length in zip((slice(0, 3), slice(3, 5)), TABLE, LENGTHS, strict=True):
        visible = chosen_mask(indices[rows], length, block)
        if mode == 3:
            visible &= causal(len(visible), length)[:, None]
        keys, values = (cache[blocks].flatten(0, 1)[:length] for cache in (key, value))
        results.append(attend(query[rows], keys, values, visible, sinks))
    return [torch.cat(parts) for parts in zip(*results, strict=True)]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@pytest.mark.parametrize(
    ("block", "mode", "has_sinks"), [(1, 3, False), (4, 3, True), (2, 0, False)]
)
def test_sparse_flash_attention_on_a_paged_cache(dtype, block, mode, has_sinks):
    def operator(query, rope, cache, key_rope, indices, sinks, table, totals, lengths):
        key = cache[:, 0]  # Its blocks are not evenly spaced rows.
        return torch_npu.npu_sparse_flash_attention(
            *(query, key, key, indices, SCALE),
            query_rope=rope,
            key_rope=key_rope,
            sinks=sinks,
            block_table=table,
            actual_seq_lengths_query=totals,
            actual_seq_lengths_kv=lengths,
            sparse_block_size=block,
            sparse_mode=mode,
            return_softmax_lse=True,
            **PAGED,
        )

    def formula(query, rope, cache, key_rope, indices, sinks, *_):
        query, key = torch.cat([query, rope], -1), torch.cat([cache[:, 0], key_rope], -1)
        out, highest, sums = attend_paged(query, key, cache[:, 0], indices, block, mode, sinks)
        return out, highest[None], sums[None]

    shapes = (5, 4, 40), (5, 4, 8), (6, 2, 8, 1, 40), (6, 8, 1, 8)
    indices = choices(5, count=5, among=24 // block)
    if not has_sinks:
        indices[1] = -1
    sinks = torch.randn(4) if has_sinks else None
    tensors = (randn(*shape, dtype=dtype) for shape in shapes)
    check(operator, formula, *tensors, indices, sinks, TABLE, TOTALS, LENGTHS)


@pytest.mark.parametrize("layout", ["BSND", "TND"])
def test_sparse_flash_attention_gradients(layout):
    def operator(*tensors):
        lengths = {}
        if layout == "TND":
            tensors = [tensor.flatten(0, 1) for tensor in tensors]
            lengths["actual_seq_lengths_query"] = ints(5, 10).npu()
            lengths["actual_seq_lengths_kv"] = ints(9, 18).npu()
        *inputs, query_rope, key_rope = tensors
        return torch_npu.npu_sparse_flash_attention(
            *(*inputs, SCALE),
            **{"query_rope": query_rope, "key_rope": key_rope, **lengths},
            layout_query=layout,
            layout_kv=layout,
            return_softmax_lse=True,
        )[0].view(2, 5, 3, 16)

    def formula(query, key, value, indices, query_rope, key_rope):
        visible = chosen_mask(indices, 9) & causal(5, 9)[:, None]
        parts = torch.cat([query, query_rope], -1), torch.cat([key, key_rope], -1), value, visible
        return torch.stack([attend(*one)[0] for one in zip(*parts, strict=True)])

    tensors = randn(2, 5, 3, 16), randn(2, 9, 1, 16), randn(2, 9, 1, 16)
    ropes = randn(2, 5, 3, 8), randn(2, 9, 1, 8)
    check_gradients(operator, formula, *tensors, choices(2, 5, count=5, among=9), *ropes)


def test_a_long_selection_is_attended_in_parts():
    query, key = randn(1, 40, 2, 8), randn(1, 600, 1, 8)
    indices = choices(1, 40, count=500, among=600)
    given = (one.npu() for one in (query, key, key, indices))
    out, *_ = torch_npu.npu_sparse_flash_attention(*given, SCALE, sparse_mode=0)
    wide = key[0].double()
    assert_matches(out[0], attend(query[0].double(), wide, wide, chosen_mask(indices[0], 600))[0])


@pytest.mark.parametrize("dtype", EIGHT_BITS)
@pytest.mark.parametrize("shares_values", [True, False])
def test_kv_quant_sparse_flash_attention(dtype, shares_values):
    keys, values = (int8(6, 8, 1, 32).to(dtype) for _ in range(2))
    query, rope, factors = randn(5, 4, 40), randn(6, 8, 1, 8), scales(6, 8, 1, 2)
    indices, cache = choices(5, count=5, among=9), packed_rows(keys, rope, factors).npu()
    out = torch_npu.npu_kv_quant_sparse_flash_attention(
        *(query.npu(), cache, cache if shares_values else values.npu(), indices.npu(), SCALE, 2, 2),
        actual_seq_lengths_query=TOTALS.npu(),
        actual_seq_lengths_kv=LENGTHS.npu(),
        **{"block_table": TABLE.npu(), "tile_size": 16, "rope_head_dim": 8, **PAGED},
    )
    keys, values = (
        (one.float() * factors.repeat_interleave(16, -1)).half().double() for one in (keys, values)
    )
    whole = torch.cat([keys, rope], -1)
    expected = attend_paged(query.double(), whole, keys if shares_values else values, indices)
    assert_matches(out, expected[0])


@needs_float8
def test_hifloat8_is_read_as_the_numbers_that_it_stands_for():
    def results(dtype, codes):
        torch.manual_seed(0)
        query, key = (codes[torch.randint(4, shape)] for shape in ((1, 2, 8, 16), (1, 6, 1, 16)))
        factors = randn(1, 2, 8), scales(1, 2, 8), scales(1, 6, 1)
        given = (one.npu() for one in (query, key, *factors))
        indices = torch_npu.npu_quant_lightning_indexer(
            *given, 0, 0, sparse_count=3, query_dtype=dtype, key_dtype=dtype
        )
        cache = packed_rows(key, randn(1, 6, 1, 8), scales(1, 6, 1, 1)).npu()
        return indices, torch_npu.npu_kv_quant_sparse_flash_attention(
            *(randn(1, 2, 2, 24).npu(), cache, cache, indices, SCALE, 2, 2),
            tile_size=16,
            rope_head_dim=8,
            key_dtype=dtype,
            value_dtype=dtype,
        )

    ours = results(torch_npu.hifloat8, ints(0, 0x08, 0x88, 0x10, dtype=torch.uint8))
    expected = results(None, ints(0, 1, -1, 2, dtype=torch.int8))
    torch.testing.assert_close(ours, expected, rtol=0, atol=0)


def index_scores(query, key, weights):
    products = torch.einsum("...qnd,...kd->...qnk", query, key[..., 0, :])
    return (products.relu() * weights[..., None]).sum(-2)


@pytest.mark.parametrize("dtype", EIGHT_BITS)
def test_quant_lightning_indexer(dtype):
    query, key, weights = int8(5, 8, 16).to(dtype), int8(6, 8, 1, 16).to(dtype), randn(5, 8)
    factors = scales(5, 8), scales(6, 8, 1)
    found = torch_npu.npu_quant_lightning_indexer(
        *(*(one.npu() for one in (query, key, weights, *factors)), 0, 0),
        actual_seq_lengths_query=TOTALS.npu(),
        actual_seq_lengths_key=LENGTHS.npu(),
        block_table=TABLE.npu(),
        layout_query="TND",
        layout_key="PA_BSND",
        sparse_count=9,
    )
    query, key = query.double() * factors[0][..., None], key.double() * factors[1][..., None]
    for rows, blocks, length in zip((slice(0, 3), slice(3, 5)), TABLE, LENGTHS, strict=True):
        scores = index_scores(query[rows], key[blocks].flatten(0, 1)[:length], weights[rows])
        scores = scores.masked_fill(~causal(*scores.shape), -math.inf)
        best, order = scores.sort(descending=True, stable=True)
        assert_matches(found[rows, 0], order.masked_fill(best.isinf(), -1)[:, :9])


@pytest.mark.parametrize("layout", ["BSND", "TND"])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_indexers_loss_and_its_gradients(sparse, layout):
    key_heads = 1 if sparse else 2
    query, key = randn(2, 35, 4, 24), randn(2, 38, key_heads, 24)
    index = randn(2, 35, 3, 8), randn(2, 38, 1, 8), randn(2, 35, 3) / 8
    indices = choices(2, 35, count=36, among=38)
    visible = causal(35, 38) & (chosen_mask(indices, 38)[:, :, 0] if sparse else True)

    keys = key.double().repeat_interleave(4 // key_heads, 2)
    scores = torch.einsum("bqnd,bknd->bqnk", query.double(), keys) * SCALE
    scores = scores.masked_fill(~visible[..., None, :], -math.inf)
    target = scores.softmax(-1).mean(2)
    leaves = [one.double().requires_grad_() for one in index]
    logits = index_scores(*leaves).masked_fill(~visible, -math.inf)
    logs = logits.log_softmax(-1).masked_fill(~visible, 0)
    loss = (target.xlogy(target) - target * logs).sum()
    loss.backward()

    def placed(tensor):
        return (tensor.flatten(0, 1) if layout == "TND" else tensor).npu()

    def statistics(values, heads):
        highest = values.amax(-1)
        both = highest, (values - highest[..., None]).exp().sum(-1)
        return [placed(one.float().view(2, 35, heads, -1)).transpose(-3, -2) for one in both]

    options = {"layout": layout}
    if layout == "TND":
        options |= {"actual_seq_qlen": [35, 70], "actual_seq_klen": [38, 76]}
    ropes = {"query_rope": placed(query[..., 16:]), "key_rope": placed(key[..., 16:])}
    inputs = [placed(one) for one in (query[..., :16], key[..., :16], *index)]
    if sparse:
        results = torch_npu.npu_sparse_lightning_indexer_grad_kl_loss(
            *inputs, placed(indices), *statistics(scores, 1), SCALE, **ropes, **options
        )
    else:
        softmax = torch_npu.npu_dense_lightning_indexer_softmax_lse(*inputs[2:], **options)
        for ours, wanted in zip(softmax, statistics(logits.detach(), 1), strict=True):
            assert_matches(ours, wanted.cpu()[..., 0])
        results = torch_npu.npu_dense_lightning_indexer_grad_kl_loss(
            *inputs, *statistics(scores, 2), *softmax, SCALE, **ropes, **options
        )
    for ours, leaf in zip(results[:3], leaves, strict=True):
        assert_matches(ours.view(leaf.shape), leaf.grad)
    assert_matches(results[3], loss.detach()[None])


@pytest.mark.parametrize("layout", ["BNSD", "TND"])
def test_block_sparse_attention(layout):
    queries, keys = ([7, 4], [11, 6]) if layout == "TND" else ([7, 7], [11, 6])

    def operator(query, key, value, mask):
        return torch_npu.npu_block_sparse_attention(
            *(query, key, value, mask, [3, 4]),
            q_input_layout=layout,
            kv_input_layout=layout,
            num_key_value_heads=2,
            actual_seq_lengths=queries,
            actual_seq_lengths_kv=keys,
            scale_value=SCALE,
            softmax_lse_flag=1,
        )

    def sequences(tensor, lengths):
        if layout == "TND":
            return tensor.split(lengths)
        return [one.transpose(0, 1)[:size] for one, size in zip(tensor, lengths, strict=True)]

    def formula(query, key, value, mask):
        results = []
        parts = sequences(query, queries), sequences(key, keys), sequences(value, keys), mask
        for q, k, v, blocks in zip(*parts, strict=True):
            visible = blocks.repeat_interleave(3, 1).repeat_interleave(4, 2).transpose(0, 1)
            out, highest, sums = attend(q, k, v, visible[: len(q), :, : len(k)].bool())
            results.append((out, (highest + sums.log())[..., None]))
        join = torch.cat if layout == "TND" else lambda each: torch.stack(each).transpose(1, 2)
        return [join(each) for each in zip(*results, strict=True)]

    shapes = [(11, 4), (17, 2), (17, 2)] if layout == "TND" else [(2, 4, 7), *[(2, 2, 11)] * 2]
    tensors = *(randn(*shape, 16) for shape in shapes), (torch.rand(2, 4, 3, 3) < 0.6).char()
    check(operator, formula, *tensors)
    check_gradients(lambda *one: operator(*one)[0], lambda *one: formula(*one)[0], *tensors)


def test_floyd_attention():
    def operator(*tensors):
        *inputs, mask = tensors
        return torch_npu.npu_fused_floyd_attention(*inputs, atten_mask=mask, scale_value=SCALE)

    def formula(query, key_ij, value_ij, key_jk, value_jk, mask):
        def along_paths(ij, jk):
            return ij[:, :, :, None] + jk.transpose(2, 3)[:, :, None]

        scores = (query[..., None, :] * along_paths(key_ij, key_jk)).sum(-1) * SCALE
        scores = scores.masked_fill(mask, -math.inf)
        highest = scores.amax(-1, keepdim=True)
        sums = (scores - highest).exp().sum(-1, keepdim=True)
        out = (scores.softmax(-1)[..., None] * along_paths(value_ij, value_jk)).sum(-2)
        return highest.repeat_interleave(8, -1), sums.repeat_interleave(8, -1), out

    mask = torch.rand(2, 1, 18, 1, 5) < 0.4
    mask[..., 2] = False
    shapes = (18, 3), (18, 5), (18, 5), (5, 3), (5, 3)
    tensors = *(randn(2, 2, *shape, 8) for shape in shapes), mask
    check(operator, formula, *tensors)
    check_gradients(lambda *one: operator(*one)[2], lambda *one: formula(*one)[2], *tensors)


def test_gather_sparse_index():
    table, index, grad = randn(5, 2, 3), ints([4, 0], [1, 4]), randn(2, 2, 2, 3)
    check(torch_npu.npu_gather_sparse_index, lambda rows, places: rows[places], table, index)
    check_gradients(torch_npu.npu_gather_sparse_index, torch.Tensor.__getitem__, table, index)
    found = torch.ops.npu.npu_gather_sparse_index_backward(grad.npu(), table.shape, index.npu())
    expected = torch.zeros(5, 2, 3).double().index_put((index,), grad.double(), accumulate=True)
    assert_matches(found, expected)
