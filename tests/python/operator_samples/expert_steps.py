"""The steps around a layer of experts that need no other rank."""

import torch

from formulas import int8, ints, pack_int4, randn, scales
from microscaled import E8M0, FLOAT4, mx_rows, mx_weights
from operator_samples import LONG, floats

OPEN_ENDED = {
    ("npu_moe_compute_expert_tokens", "num_expert"),
    ("npu_moe_update_expert", "world_size"),
    ("npu_moe_update_expert", "eplb_table"),
    ("npu_grouped_matmul_finalize_routing", "output_bs"),
    ("npu_grouped_matmul_finalize_routing", "w"),
    ("npu_grouped_matmul_finalize_routing", "scale"),
}


def bookkeeping():
    ends = {"sorted_expert_for_source_row": ints(0, 0, 2), "num_expert": 3}
    yield "npu_moe_compute_expert_tokens", ends
    counts = {"expert_token_num_per_rank": ints([1, 2], [1, 0])}
    yield "npu_moe_re_routing", {"tokens": randn(4, 8), "per_token_scales": scales(4), **counts}
    table = {"expert_ids": ints([0, 1], [1, 0]), "eplb_table": ints([1, 2, 0], [2, 0, 1])}
    pruning = {"expert_scales": scales(2, 2), "pruning_threshold": scales(2)}
    pruning["active_mask"] = torch.tensor([True, False])
    yield "npu_moe_update_expert", {**table, **pruning, "local_rank_id": 1, "world_size": 2}
    gating = {"k": 2, "finished": torch.tensor([True, False]), "output_softmax": True}
    yield "npu_moe_gating_top_k_softmax_v2", {"x": randn(2, 8), **gating}


def products():
    groups = {"group_list": ints(1, 3, dtype=LONG)}
    placed = {"logit": scales(4), "row_index": ints(1, 0, 1, 2, dtype=LONG), **groups}
    shared = {"shared_input": randn(2, 16, dtype=torch.bfloat16), "output_bs": 3}
    operands = {
        "x": int8(4, 32),
        "w": pack_int4(int8(2, 32, 16, bound=8)),
        "scale": scales(2, 1, 16),
    }
    operands |= {"bias": floats(2, 16), "offset": floats(2, 1, 16), "pertoken_scale": scales(4)}
    yield "npu_grouped_matmul_finalize_routing", {**operands, **placed, **shared}
    operands = {
        "x": randn(4, 32),
        "quantized_weight": int8(2, 16, 32),
        "weight_scale": scales(2, 16),
    }
    factors = {"x_scale": scales(4), "smooth_scale": randn(32)}
    yield "npu_quant_grouped_matmul_dequant", {**operands, **factors, **groups}
    factors = {"x1_scale": scales(2, 4), "x2_scale": scales(16).bfloat16()}
    yield "npu_quant_matmul_reduce_sum", {"x1": int8(2, 4, 32), "x2": int8(2, 32, 16), **factors}
    for name in ("npu_grouped_matmul_add", "npu_grouped_matmul_add_"):
        yield name, {"self": floats(16, 4), "x": randn(4, 8), "weight": randn(4, 4), **groups}

    (x, x_scale, _), (weight, scale, _) = mx_rows(4, 64), mx_weights(2, 64, 8)
    common = {"x_dtype": FLOAT4, "weight_dtype": FLOAT4, "weight": [weight], **groups}
    factors = {"scale": [scale], "per_token_scale": [x_scale], "scale_dtype": E8M0}
    layout = {"group_type": 0, "split_item": 2, "output_dtype": torch.bfloat16}
    yield "npu_grouped_matmul", {"x": [x], **common, **factors, **layout}


def routing_maps():
    flags = {"routing_map": torch.tensor([[1, 0, 1], [0, 1, 1]], dtype=torch.bool)}
    x, probs, permute = randn(2, 8), randn(2, 3), "npu_moe_token_permute_with_routing_map"
    unpermute = "npu_moe_token_unpermute_with_routing_map"
    for padded, indices in [(False, ints(0, 2, 1, 3)), (True, ints(0, 1, 0))]:
        common, rows = {"drop_and_pad": padded, **flags}, randn(len(indices), 8)
        yield permute, {"tokens": x, "probs": probs, "num_out_tokens": 4, **common}
        grads = {"permuted_token_out_grad": rows, "probs_grad": randn(len(indices))}
        grads |= {"sorted_indices": indices, **common}
        yield f"{permute}_grad", {**grads, "experts_num": 3, "tokens_num": 2}
        yield f"_{permute}_backward", grads
        common |= {"permuted_tokens": rows, "restore_shape": [2, 8], "probs": probs}
        for name in (unpermute, f"_{unpermute}"):
            yield name, {"sorted_indices": indices, **common}
        notes = {"out_index": ints(0, 2, 1) if padded else indices, "permuted_token_id": indices}
        yield f"{unpermute}_grad", {"unpermuted_tokens_grad": x, **notes, **common}


def samples():
    yield from bookkeeping()
    yield from products()
    yield from routing_maps()
