"""Gating, routing and grouped products."""

import torch

from formulas import ints, randn, scales
from operator_samples import floats

UNBOUNDED = {"num_out_tokens", "active_num"}
SIZES = {"expert_num", "expert_capacity"}
OPEN_ENDED = {
    ("npu_moe_init_routing", "expert_idx"),
    ("npu_moe_init_routing_v2", "expert_idx"),
    ("npu_moe_token_permute", "indices"),
}


def samples():
    x, experts, places = randn(3, 8), ints([0, 2], [1, 2], [3, 0]), ints(0, 3, 2, 4, 5, 1)
    groups = {"k": 2, "k_group": 1, "group_count": 2, "norm_type": 1}
    yield "npu_moe_gating_top_k", {"x": x, "bias": randn(8), **groups}
    yield "npu_moe_gating_top_k", {"x": x, "k": 2, "input_ids": ints(0, 2, 1), "tid2eid": experts}
    saved = {"x_norm": torch.rand(3, 8), "grad_y": randn(3, 2), "expertIdx": experts}
    yield "npu_moe_gating_top_k_backward", {**saved, "norm_type": 1}
    finished = torch.tensor([True, False, False])
    yield "npu_moe_gating_top_k_softmax", {"x": x, "finished": finished, "k": 2}
    routed = {"x": x, "expert_idx": experts}
    yield "npu_moe_init_routing", {**routed, "row_idx": places.view(3, 2), "active_num": 3}
    routed |= {"expert_num": 4, "expert_tokens_num_flag": True}
    static = {"quant_mode": 0, "scale": 1 + scales(1), "offset": floats(1)}
    yield "npu_moe_init_routing_v2", {**routed, **static, "active_expert_range": [0, 3]}
    padded = {"drop_pad_mode": 1, "expert_capacity": 2, "quant_mode": 1, "scale": scales(4, 8)}
    yield "npu_moe_init_routing_v2", routed | padded
    yield "npu_moe_init_routing_v2", {"x": x, "expert_idx": experts}
    rows = randn(6, 8)
    yield "npu_moe_token_permute", {"tokens": x, "indices": experts}
    saved = {"tokens": x, "indices": experts, "sorted_indices": places}
    yield "npu_moe_token_permute_grad", {**saved, "grad_permuted_tokens": rows}
    saved = {"permuted_tokens": rows, "sorted_indices": places, "probs": randn(3, 2)}
    yield "npu_moe_token_unpermute", saved
    yield "npu_moe_token_unpermute_grad", {**saved, "grad_unpermuted_tokens": x}
    terms = {"expanded_permuted_rows": rows, "skip1": x, "skip2": x, "bias": randn(4, 8)}
    terms |= {"expanded_src_to_dst_row": places, "export_for_source_row": experts}
    yield "npu_moe_finalize_routing", {**terms, "scales": randn(3, 2)}
    yield "npu_moe_finalize_routing", {**terms, "scales": None, "k": 2}
