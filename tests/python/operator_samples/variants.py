"""Layouts and modes that take other paths through the checks and the kernels."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import HALF, LONG, floats


def samples():
    tokens, runs = randn(2, 2, 16), randn(4, 2, 4, 16)
    caches = {"key_cache": runs, "value_cache": runs, "slot_mapping": ints(1, 9)}
    yield "npu_scatter_pa_kv_cache", {"key": tokens, "value": tokens, **caches}
    angles = randn(2, 1, 3, 16)
    latent = {"kv": randn(2, 1, 3, 32), "gamma": randn(16), "cos": angles, "sin": angles}
    latent |= dict.fromkeys(("k_cache", "ckv_cache"), randn(4, 2, 1, 16))
    latent |= {"index": ints(0, 2, 4, 6, dtype=LONG), "cache_mode": "PA_BLK_NZ"}
    yield "npu_kv_rmsnorm_rope_cache", latent

    paged = {"query": randn(2, 1, 32), "num_heads": 2, "actual_seq_lengths_kv": [3, 7]}
    paged |= {"block_table": ints([0, 1], [2, 3]), "atten_mask": torch.rand(2, 8) > 0.8}
    paged |= dict.fromkeys(("key", "value"), int8(4, 2, 1, 4, 16))
    paged |= {"key_antiquant_scale": scales(2, 8), "key_antiquant_mode": 1}
    paged |= {"value_antiquant_scale": scales(4, 2, 4), "value_antiquant_mode": 5}
    yield "npu_fused_infer_attention_score", paged
    x, statistic = randn(4, 2, 32), 1 + torch.rand(2, 2, 4, 8)
    plain = {"query": x, "key": x, "value": x, "head_num": 2, "input_layout": "SBH"}
    saved = {"dy": x, "attention_in": x, "softmax_max": statistic, "softmax_sum": statistic}
    yield "npu_fusion_attention_grad", {**plain, **saved, "sink": floats(2)}
    ragged = {"query": randn(5, 2, 8), "key": randn(7, 1, 8), "weights": randn(5, 2)}
    ragged |= {"actual_seq_lengths_query": ints(3, 5), "actual_seq_lengths_key": ints(4, 7)}
    ragged |= {"layout_query": "TND", "layout_key": "TND", "sparse_count": 2}
    yield "npu_lightning_indexer", ragged

    batches = {"x1": int8(2, 4, 32), "x2": int8(2, 32, 16), "bias": int8(2, 1, 16).int()}
    batches |= {"scale": scales(16), "pertoken_scale": scales(8), "output_dtype": HALF}
    yield "npu_quant_matmul", batches
    grouped = {"antiquant_scale": scales(2, 16).half(), "antiquant_group_size": 32}
    yield "npu_weight_quant_batchmatmul", {"x": randn(4, 64), "weight": int8(64, 16), **grouped}
    rows = {"x": int8(4, 32), "x_scale": scales(4), "group_list": ints(1, 4, dtype=LONG)}
    experts = {"weight": int8(2, 1, 2, 16, 32), "weight_scale": scales(2, 32)}
    yield "npu_grouped_matmul_swiglu_quant", rows | experts
    counted = {"group_list": ints([1, 3], [0, 1], dtype=LONG), "group_list_type": 2}
    counted |= {"split_item": 3, "group_type": 0, "act_type": 1}
    yield "npu_grouped_matmul", {"x": [randn(4, 32)], "weight": [randn(2, 32, 16)], **counted}
    padded = dict.fromkeys(("skip1", "skip2", "bias", "export_for_source_row"))
    padded |= {"expanded_permuted_rows": randn(2, 2, 8), "scales": randn(3, 2), "drop_pad_mode": 1}
    yield (
        "npu_moe_finalize_routing",
        {**padded, "expanded_src_to_dst_row": ints(0, 3, -1, 2, -1, 1)},
    )
