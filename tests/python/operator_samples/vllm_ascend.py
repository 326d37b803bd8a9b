"""The operators of vllm-ascend's extension."""

import softnpu.vllm.extension  # noqa: F401
from formulas import ints, randn
from operator_samples import LONG

UNBOUNDED = {
    "num_org_vocab_padding",
    *(f"{part}_vocab_{end}_index" for part in ("org", "added") for end in ("start", "end")),
}
OPEN_ENDED = {
    ("_C_ascend::get_masked_input_and_mask", "input"),
    ("_C_ascend::npu_moe_init_routing_custom", "expert_idx"),
}


def samples():
    x, gamma = randn(4, 16), randn(16)
    yield "_C_ascend::npu_add_rms_norm_bias", {"x1": x, "x2": x, "gamma": gamma, "beta": gamma}
    yield "_C_ascend::npu_gemma_rms_norm", {"x": x, "gamma": gamma}
    share = {"org_vocab_start_index": 1, "org_vocab_end_index": 3, "num_org_vocab_padding": 1}
    share |= {"added_vocab_start_index": 5, "added_vocab_end_index": 6}
    yield "_C_ascend::get_masked_input_and_mask", {"input": ints(0, 2, 5), **share}
    gating = dict.fromkeys(("k", "k_group", "group_count", "renorm"), 1) | {"out_flag": True}
    gating |= {"group_select_mode": 0, "norm_type": 0, "routed_scaling_factor": 2.0, "eps": 0.0}
    yield "_C_ascend::moe_gating_top_k", {"x": x, "bias_opt": gamma, **gating}
    routes = {"expert_idx": ints([0], [1], [1], [0]), "expert_num": 2}
    yield "_C_ascend::npu_moe_init_routing_custom", {"x": x, **routes}
    by_token = {"indices": ints(0, 1, -1, 1, dtype=LONG)}
    by_sequence = dict.fromkeys(("indices", "seq_len"), ints(0, 1, dtype=LONG))
    for name, choice in ("bgmv", by_token), ("sgmv", by_sequence):
        lora = {"x": x, "weight": randn(2, 8, 16), "y": randn(4, 8), **choice}
        yield f"_C_ascend::{name}_shrink", {**lora, "scale": 0.5}
        yield f"_C_ascend::{name}_expand", {**lora, "slice_offset": 0, "slice_size": 8}
