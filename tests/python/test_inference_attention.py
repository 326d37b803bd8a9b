"""Fused inference attention and its relatives, against the float64 formula."""

import itertools
import random

import pytest
import torch

import softnpu
import torch_npu
from attention_reference import (
    assert_near,
    attention,
    compressed_mask,
    hidden_by_mode,
    paginate,
    to_layout,
)
from helpers import faults, on_npu

fused = torch_npu.npu_fused_infer_attention_score
fused_v2 = torch_npu.npu_fused_infer_attention_score_v2
BATCHED = ["BSH", "BSND", "BNSD", "BNSD_BSND", "BSH_BNSD", "BSND_BNSD", "BSH_NBSD", "BNSD_NBSD"]


def operands(
    batch=2, heads=4, key_heads=2, rows=5, keys=37, depth=32, value_depth=None, dtype=torch.float16
):
    shapes = [
        (heads, rows, depth),
        (key_heads, keys, depth),
        (key_heads, keys, value_depth or depth),
    ]
    return [torch.randn(batch, *shape).to(dtype) for shape in shapes]


def batched_reference(query, key, value, scale=0.2):
    return torch.stack(
        [attention(*parts, scale)[0] for parts in zip(query, key, value, strict=True)]
    )


def call_bnsd(query, key, value, **options):
    defaults = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "scale": 0.2}
    return on_npu(fused, query, key, value, **defaults | options)


@pytest.mark.parametrize("seed", range(40))
def test_batched_layouts(isa, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    layout = pick.choice(BATCHED)
    batch, key_heads, group = pick.randint(1, 3), pick.randint(1, 3), pick.choice([1, 2, 5])
    heads, rows, keys = key_heads * group, pick.choice([1, 2, 31, 97]), pick.choice([3, 65, 530])
    dtype = pick.choice([torch.float16, torch.bfloat16])
    depths = pick.choice([(16, 16), (40, 24), (128, 128), (33, 71)])
    query, key, value = operands(batch, heads, key_heads, rows, keys, *depths, dtype)
    query_lengths = [pick.randint(1, rows) for _ in range(batch)]
    key_lengths = [pick.randint(0, keys) for _ in range(batch)]
    mode = pick.randint(0, 4) if rows > 1 else 0
    before, after = pick.randint(0, 50), pick.randint(0, 9)
    mask = torch.rand(batch, 1, rows, keys + 3) < 0.3 if mode < 2 else compressed_mask()
    bias = torch.randn(1, heads, rows, keys).to(dtype) if pick.random() < 0.5 else None

    out, sums = on_npu(
        fused, *(to_layout(tensor, layout.split("_")[0]) for tensor in (query, key, value)),
        atten_mask=mask, pse_shift=bias, actual_seq_lengths=query_lengths,
        actual_seq_lengths_kv=key_lengths, num_heads=heads, num_key_value_heads=key_heads,
        scale=0.2, input_layout=layout, sparse_mode=mode, pre_tokens=before, next_tokens=after,
        softmax_lse_flag=True,
    )  # fmt: skip

    expected = torch.zeros(batch, heads, rows, depths[1], dtype=torch.float64)
    for index, (length, count) in enumerate(zip(query_lengths, key_lengths, strict=True)):
        hidden = mask[index, :, :length, :count] if mode < 2 else False
        if mode != 1 and rows > 1:
            hidden = hidden_by_mode(mode, length, count, before, after) | hidden
        expected[index, :, :length], expected_sums = attention(
            query[index, :, :length], key[index, :, :count], value[index, :, :count], 0.2, hidden,
            None if bias is None else bias[0, :, :length, :count],
        )  # fmt: skip
        assert_near(sums[index, :, :length, 0], expected_sums)
    assert_near(out, to_layout(expected, layout.split("_")[-1]))


@pytest.mark.parametrize("seed", range(30))
def test_ragged_and_paged(isa, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    layout = pick.choice(["TND", "NTD", "NTD_TND", "TND_NTD"])
    form, mode, rope = pick.choice([None, 3, 4, 5]), pick.choice([0, 3, 4]), pick.choice([0, 16])
    key_heads, heads, block_size = 2, pick.choice([2, 6]), pick.choice([16, 48])
    lengths = [(pick.choice([1, 1, 7, 70]), pick.choice([0, 1, 90, 301])) for _ in range(3)]
    queries = [torch.randn(heads, rows, 48 + rope).half() for rows, _ in lengths]
    pairs = [
        (torch.randn(key_heads, keys, 48 + rope).half(), torch.randn(key_heads, keys, 32).half())
        for _, keys in lengths
    ]
    sinks = torch.randn(heads).bfloat16() if seed % 2 else None

    def join(parts, letters=layout[:3]):
        return torch.cat(list(parts), 1).transpose(0, letters.index("N")).contiguous()

    def shape_cache(cache):
        if form in (None, 3):
            return cache.flatten(2) if form else cache
        cache = cache.transpose(1, 2)
        return (cache if form == 4 else cache.unflatten(3, (-1, 16)).transpose(2, 3)).contiguous()

    key_lengths = [keys for _, keys in lengths]
    if form:
        table, key, value = paginate(pairs, block_size)
    else:
        table, key, value = None, *map(join, zip(*pairs, strict=True))
        key_lengths = list(itertools.accumulate(key_lengths))
    query = join(queries)
    out, sums = on_npu(
        fused_v2, query[..., :48], shape_cache(key[..., :48]), shape_cache(value),
        query_rope=query[..., 48:] if rope else None,
        key_rope=shape_cache(key[..., 48:]) if rope else None,
        atten_mask=compressed_mask() if mode else None, block_table=table, block_size=block_size,
        actual_seq_qlen=list(itertools.accumulate(rows for rows, _ in lengths)),
        actual_seq_kvlen=key_lengths, learnable_sink=sinks, num_query_heads=heads,
        num_key_value_heads=key_heads, softmax_scale=0.15, input_layout=layout, sparse_mode=mode,
        pre_tokens=40, next_tokens=0, return_softmax_lse=True,
    )  # fmt: skip

    expected = [
        attention(part, *pair, 0.15, hidden_by_mode(mode, *size, 40) if mode else None, sinks=sinks)
        for part, pair, size in zip(queries, pairs, lengths, strict=True)
    ]
    assert_near(out, join((result for result, _ in expected), layout[-3:]))
    assert_near(sums, join((total[..., None] for _, total in expected), "TND"))


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("mode", "shape"),
    [(0, (1, 2, 1, 32)), (0, (1,)), (1, (2, 1, 37, 1)), (2, (2, 1, 1)), (3, (2, 2, 37, 1))],
)
def test_int8_cache(isa, rows, mode, shape):
    query = operands(rows=rows)[0]
    stored = torch.randint(-128, 128, (2, 2, 2, 37, 32), dtype=torch.int8)
    scales, offsets = torch.rand(2, *shape) / 50, torch.randn(2, *shape) * 9
    expected = batched_reference(
        query, *((stored[i] + offsets[i].double()) * scales[i] for i in (0, 1))
    )
    separate = {
        f"{cache}_antiquant_{name}": value
        for index, cache in enumerate(["key", "value"])
        for name, value in {"scale": scales[index], "offset": offsets[index], "mode": mode}.items()
    }
    assert_near(call_bnsd(query, *stored, **separate)[0], expected)
    if mode < 2:
        stacked = {"antiquant_scale": scales, "antiquant_offset": offsets, "antiquant_mode": mode}
        assert_near(call_bnsd(query, *stored, **stacked)[0], expected)


@pytest.mark.parametrize("mode", [4, 5])
def test_int8_pages_in_runs_with_a_scale_for_each_slot(isa, mode):
    query = operands(rows=1, depth=64)[0]
    stored = torch.randint(-128, 128, (2, 2, 2, 70, 64), dtype=torch.int8)
    scales = torch.rand(2, 2 if mode == 5 else 1, 70, 1) / 50
    table, key, value, paged_scales = paginate(list(zip(*stored, scales, strict=True)), 32)
    key, value = (
        cache.transpose(1, 2).unflatten(3, (2, 32)).transpose(2, 3).contiguous()
        for cache in (key, value)
    )
    paged_scales = paged_scales[..., 0].mT.contiguous()
    out, _ = call_bnsd(
        query,
        key,
        value,
        block_table=table,
        actual_seq_lengths_kv=[70],
        key_antiquant_mode=mode,
        value_antiquant_mode=mode,
        key_antiquant_scale=paged_scales,
        value_antiquant_scale=paged_scales,
    )
    assert_near(out, batched_reference(query, *(stored * scales.double())))


def test_int8_output():
    inputs = operands()
    scale, offset = torch.rand(4, 1, 32) * 300, torch.randn(4, 1, 32)
    out, _ = call_bnsd(*inputs, quant_scale2=scale, quant_offset2=offset)
    exact = (batched_reference(*inputs) * scale + offset).clamp(-128, 127)
    assert out.dtype == torch.int8
    assert (out.cpu() - exact).abs().max() < 0.501


def test_shared_prefix_precedes_every_sequence():
    query, key, value = operands()
    _, key_prefix, value_prefix = operands(batch=1, keys=20)
    out, _ = call_bnsd(
        query, key, value, key_shared_prefix=key_prefix, value_shared_prefix=value_prefix,
        actual_shared_prefix_len=[11], actual_seq_lengths_kv=[30],
    )  # fmt: skip
    key, value = (
        torch.cat([prefix[:, :, :11].expand(2, -1, -1, -1), own[:, :, :30]], 2)
        for prefix, own in ((key_prefix, key), (value_prefix, value))
    )
    assert_near(out, batched_reference(query, key, value))


def test_padding_sizes_align_to_the_right():
    query, key, value = operands()
    out, _ = call_bnsd(
        query, key, value, actual_seq_lengths=[3], actual_seq_lengths_kv=[20],
        query_padding_size=torch.tensor([1]), kv_padding_size=torch.tensor([5]),
    )  # fmt: skip
    expected = batched_reference(query[:, :, 1:4], key[:, :, 12:32], value[:, :, 12:32])
    assert_near(out, torch.nn.functional.pad(expected, (0, 0, 1, 1)))


def test_padding_sizes_do_nothing_without_lengths():
    inputs = operands()
    paddings = dict.fromkeys(("query_padding_size", "kv_padding_size"), torch.tensor([2]))
    with pytest.warns(softnpu.ChipWarning, match="no effect"):
        out, _ = call_bnsd(*inputs, **paddings)
    assert_near(out, batched_reference(*inputs))


def test_decoding_gives_zeros_where_padding_passes_the_start():
    query, key, value = operands(rows=1)
    padding = {"actual_seq_lengths_kv": [33, 20], "kv_padding_size": torch.tensor([5])}
    out, _ = call_bnsd(query, key, value, **padding)
    expected = batched_reference(query, key[:, :, 12:32], value[:, :, 12:32])
    expected[0] = 0
    assert_near(out, expected)
    with pytest.raises(RuntimeError, match="kv_padding_size holds 5"):
        call_bnsd(*operands(), **padding)[0].cpu()


def test_out_form_with_its_helpers():
    inputs = operands(rows=1)
    query, key, value = (tensor.npu() for tensor in inputs)
    heads = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD"}
    options = heads | {"scale": 0.2, "actual_seq_lengths": [29]}
    workspace = torch_npu._npu_fused_infer_attention_score_get_max_workspace(
        query, key, value, **options
    )
    out, sums = torch_npu._npu_fused_infer_attention_score_infer_output(query, value, **heads)
    assert (workspace.dtype, sums.shape) == (torch.float16, (0,))
    spare = torch.ones(1).half().npu()
    returned = fused.out(query, key, value, **options, workspace=workspace, out=[out, spare])
    assert returned[0].data_ptr() == out.data_ptr()
    assert spare.item() == 0
    assert_near(out, batched_reference(*inputs))
    with pytest.raises(RuntimeError, match="out must have shape"):
        fused.out(query, key, value, **options, out=[out[:1], spare])


def test_prompt_and_incremental_forms():
    query, key, value = operands()
    options = {"num_heads": 4, "num_key_value_heads": 2, "input_layout": "BNSD", "scale_value": 0.2}
    out = on_npu(torch_npu.npu_prompt_flash_attention, query, key, value, **options)
    assert_near(out, batched_reference(query, key, value))
    out = on_npu(
        torch_npu.npu_incre_flash_attention,
        query[:, :, :1],
        key,
        value,
        actual_seq_lengths=[9, 9],
        **options,
    )
    assert_near(out, batched_reference(query[:, :, :1], key[:, :, :9], value[:, :, :9]))


def test_fake_tensors_get_shapes_and_checks():
    query, key, value = (tensor.to("meta") for tensor in operands(value_depth=16))
    options = {"num_heads": 4, "input_layout": "BNSD_BSND", "softmax_lse_flag": True}
    out, sums = fused(query, key, value, num_key_value_heads=2, **options)
    assert (out.shape, sums.shape, sums.dtype) == ((2, 5, 4, 16), (2, 4, 5, 1), torch.float32)
    with pytest.raises(RuntimeError, match="value must have 4 heads"):
        fused(query, key, value, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layout": "bnsd"}, "input_layout must be one of"),
        ({"input_layout": "BSH"}, "query must have 3 dimensions"),
        ({"num_heads": 0}, "num_heads should be greater than 0"),
        ({"num_key_value_heads": 3}, "num_key_value_heads must divide"),
        ({"actual_seq_lengths_kv": [38]}, r"actual_seq_lengths_kv must lie in \[0, 37\]"),
        ({"actual_seq_lengths": [-1, 2]}, "actual_seq_lengths must lie in"),
        ({"atten_mask": torch.zeros(5, 36).bool()}, "atten_mask must cover 5 queries and 37 keys"),
        ({"atten_mask": torch.zeros(5, 37)}, "atten_mask must be bool"),
        ({"sparse_mode": 3}, r"atten_mask must have shape \[2048, 2048\]"),
        ({"sparse_mode": 7}, "sparse_mode must be one of"),
        ({"pse_shift": torch.zeros(1, 4, 4, 37)}, "pse_shift must cover"),
        ({"block_table": torch.zeros(2, 1).int()}, "actual_seq_lengths_kv must be given"),
        (
            {"block_table": torch.zeros(1, 1).int(), "actual_seq_lengths_kv": [3]},
            "block_table must have a row",
        ),
        ({"key_antiquant_scale": torch.ones(1)}, "key_antiquant_scale must be None unless"),
        ({"query_rope": torch.zeros(2, 4, 5, 8).half()}, "key_rope must be given"),
        ({"dequant_scale1": torch.ones(1)}, "does not implement the argument dequant_scale1"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(RuntimeError, match=message):
        call_bnsd(*operands(), **options)


@pytest.mark.parametrize("block", [-1, 2])
def test_a_block_outside_the_cache_is_a_fault(block):
    with faults(f"block_table holds {block}"):
        call_bnsd(
            *operands(), block_table=torch.tensor([[0], [block]]).int(), actual_seq_lengths_kv=[5]
        )
        torch.npu.synchronize()


def test_cpu_tensors_are_refused():
    query, key, value = operands()
    with pytest.raises(RuntimeError, match="'CPU' backend"):
        fused(query, key, value)
    with pytest.raises(RuntimeError, match="cpu, which holds key"):
        fused(query.npu(), key, value)
