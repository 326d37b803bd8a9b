"""Attention for inference and for training."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import HALF, LONG, floats, triangle

UNBOUNDED = {"pre_tokens", "next_tokens", "pre_tockens", "next_tockens", "prefix", "dropout_key"}
SIZES = {"sparse_count"}


def _inference_attention():
    query, keys, pages = randn(2, 2, 3, 16), randn(2, 2, 4, 16), int8(4, 2, 4, 16)
    plain = {"query": query, "key": keys, "value": keys, "input_layout": "BNSD"}
    terms = {"atten_mask": torch.rand(2, 1, 3, 8) > 0.8, "pse_shift": randn(2, 2, 3, 8)}
    paged = {**plain, "query": query[:, :, :1], "key": pages, "value": pages, "block_size": 4}
    paged |= {"block_table": ints([0, 1], [2, 3])}
    ropes = {"query_rope": query, "key_rope": keys}
    factor, stacked = 1 + scales(2, 16), scales(2, 2, 16).half()
    out = [query, floats(2, 2, 3, 1)]

    lengths = {"num_heads": 2, "actual_seq_lengths": [3, 2], "actual_seq_lengths_kv": [4, 3]}
    full = {**plain, **terms, **lengths, "quant_scale2": factor, "quant_offset2": factor}
    yield "npu_prompt_flash_attention", full
    antiquant = {"num_heads": 2, "antiquant_scale": stacked, "antiquant_offset": stacked}
    yield "npu_incre_flash_attention", {**paged, **antiquant, "actual_seq_lengths": [3, 7]}
    yield "npu_incre_flash_attention", {**plain, "query": paged["query"], "num_heads": 2}
    name = "npu_fused_infer_attention_score"
    prefix = dict.fromkeys(("key_shared_prefix", "value_shared_prefix"), keys[:1])
    paddings = dict.fromkeys(("query_padding_size", "kv_padding_size"), ints(0, dtype=LONG))
    separate = {
        f"{cache}_antiquant_{part}": stacked[0]
        for cache in ("key", "value")
        for part in ("scale", "offset")
    }
    ragged = dict.fromkeys(("query", "key", "value"), randn(5, 2, 16)) | {"input_layout": "TND"}
    ragged |= dict.fromkeys(("actual_seq_lengths", "actual_seq_lengths_kv"), (2, 5))
    for sample in (
        {**full, **prefix, "actual_shared_prefix_len": [2]},
        {**plain, **lengths, **paddings},
        {**plain, **lengths, **ropes, "softmax_lse_flag": True},
        {**paged, **antiquant, "actual_seq_lengths_kv": [3, 7]},
        {**paged, **separate, "num_heads": 2, "actual_seq_lengths_kv": [3, 7]},
    ):
        yield name, sample
        if "softmax_lse_flag" not in sample:
            like = sample["query"].to(torch.int8 if "quant_scale2" in sample else HALF)
            yield f"{name}.out", {**sample, "out": [like, out[1]]}
    yield name, {**ragged, "num_heads": 2, "sparse_mode": 4, "atten_mask": triangle()}
    yield f"{name}.out", {**plain, **terms, **lengths, "softmax_lse_flag": True, "out": out}
    yield f"_{name}_get_max_workspace", full
    shaped = {"query": query, "value": keys, "input_layout": "BNSD"}
    yield f"_{name}_infer_output", {**shaped, "num_heads": 2}

    name += "_v2"
    lengths = {"num_query_heads": 2, "actual_seq_qlen": [3, 2], "actual_seq_kvlen": [4, 3]}
    full = {**plain, **terms, **lengths, **ropes, "learnable_sink": randn(2)}
    separate = {
        f"dequant_{part}_{cache}": stacked[0]
        for cache in ("key", "value")
        for part in ("scale", "offset")
    }
    yield name, {**full, "quant_scale_out": factor, "quant_offset_out": factor}
    paged |= {**separate, "num_query_heads": 2, "actual_seq_kvlen": [3, 7]}
    yield name, paged
    yield f"{name}.out", {**paged, "out": [paged["query"], out[1]]}
    yield f"{name}.out", {**full, "return_softmax_lse": True, "out": out}
    yield f"_{name}_get_max_workspace", full
    yield f"_{name}_infer_output", {**shaped, "num_query_heads": 2}


def _training_attention():
    x, statistic = randn(2, 2, 4, 16), 1 + torch.rand(2, 2, 4, 8)
    plain = {"query": x, "key": x, "value": x, "head_num": 2, "input_layout": "BNSD"}
    plain |= {"pse": randn(2, 2, 4, 4), "atten_mask": torch.rand(4, 4) > 0.8, "sink": floats(2)}
    plain |= {"keep_prob": 0.5}
    saved = {"dy": x, "attention_in": x, "softmax_max": statistic, "softmax_sum": statistic}
    x, statistic = randn(5, 2, 16), 1 + torch.rand(5, 2, 8)
    ragged = {"query": x, "key": x, "value": x, "head_num": 2, "input_layout": "TND"}
    ragged |= {"atten_mask": torch.rand(3, 3) > 0.8, "sparse_mode": 5, "prefix": [1, 1]}
    ragged_saved = {"dy": x, "attention_in": x, "softmax_max": statistic, "softmax_sum": statistic}
    lists = dict.fromkeys(("actual_seq_qlen", "actual_seq_kvlen"), (2, 5))
    tensors = dict.fromkeys(lists, ints(2, 5, dtype=LONG))
    seeds = dict.fromkeys(("seed", "offset"), ints(4, dtype=LONG))
    ropes = dict.fromkeys(("query_rope", "key_rope"), plain["query"])
    bits = {"dropout_mask": int8(16).view(torch.uint8)}

    forward, gradient = "npu_fusion_attention", "npu_fusion_attention_grad"
    for name, more, lengths in (
        (forward, bits, lists),
        (f"{forward}_v2", ropes, lists),
        (f"{forward}_v3", {}, tensors),
        (f"softnpu::{forward}_v2.dropout", ropes, lists),
        (f"softnpu::{forward}_v3.dropout", {}, tensors),
    ):
        yield name, plain | more
        yield name, ragged | lengths
    for name, more, lengths in (
        (gradient, {}, lists),
        (f"{gradient}_v2", ropes, lists),
        (f"{gradient}_v3", seeds, tensors),
        (f"softnpu::{gradient}_v2.masked", bits, lists),
        (f"softnpu::{gradient}_v2.dropout", seeds, lists),
    ):
        yield name, plain | saved | more
        yield name, ragged | ragged_saved | lengths
    x, statistic = plain["query"], saved["softmax_max"]
    yield f"{forward}_v3.out", {**plain, "out": [x, statistic, statistic, x, *seeds.values()]}
    gradients = [x, x, x, plain["pse"], plain["sink"]]
    yield f"{gradient}_v3.out", {**plain, **saved, **seeds, "out": gradients}

    sdpa = {"query": x, "key": x, "value": x, "mask": plain["pse"], "dropout_p": 0.5}
    sdpa |= {"is_causal": False, "scale": 0.25}
    yield "softnpu::attention", sdpa | {"dropout_p": 0.0}
    yield "softnpu::attention.dropout", sdpa
    saved = dict.fromkeys(("dy", "out"), x.transpose(1, 2))
    saved |= dict.fromkeys(("row_max", "row_sum"), statistic[..., 0])
    saved |= {"dropout_key": torch.tensor(4), "of_mask": True}
    yield "softnpu::attention_backward", sdpa | saved


def _other_attention():
    parts = {"lse": [floats(4), floats(4)], "local_out": [randn(4, 8), randn(4, 8)]}
    yield "npu_attention_update", {**parts, "update_type": 1}
    ragged = {"actual_seq_qlen": ints(0, 4), "input_layout": "TND", "input_softmax_layout": "TND"}
    for out, statistic, layout in (((4, 1, 16), (1, 2, 4, 8), {}), ((4, 2, 16), (4, 2, 8), ragged)):
        parts = dict(layout)
        for part in ("prev", "cur"):
            parts |= {f"{part}_attn_out": randn(*out), f"{part}_softmax_max": floats(*statistic)}
            parts |= {f"{part}_softmax_sum": 1 + torch.rand(statistic)}
        yield "npu_ring_attention_update", parts

    inputs = {"query": randn(2, 3, 2, 8), "key": randn(2, 4, 1, 8), "weights": randn(2, 3, 2)}
    inputs |= {"actual_seq_lengths_query": ints(3, 2), "actual_seq_lengths_key": ints(4, 3)}
    yield "npu_lightning_indexer", {**inputs, "sparse_count": 2, "return_value": True}
    paged = {"layout_key": "PA_BSND", "block_table": ints([1], [0]), "sparse_count": 2}
    yield "npu_lightning_indexer", inputs | paged
    chosen = {"dy": randn(2, 3, 1, 2), "sparse_indices": torch.randint(3, (2, 3, 1, 2)).int()}
    yield "npu_lightning_indexer_grad", inputs | chosen


def samples():
    yield from _inference_attention()
    yield from _training_attention()
    yield from _other_attention()
