"""The gated delta rule and causal convolutions, the vendor's and vllm-ascend's."""

import torch

import softnpu.vllm.extension  # noqa: F401
from formulas import ints, randn
from operator_samples import floats

UNBOUNDED = {"num_computed_tokens", "pad_slot_id"}
OPEN_ENDED = {
    ("npu_fused_causal_conv1d", "block_size"),
    ("npu_fused_causal_conv1d_v2", "block_size"),
}


def narrow(*shape):
    return randn(*shape, dtype=torch.bfloat16) / 4


def delta_rules():
    heads = {"query": narrow(3, 1, 16), "key": narrow(3, 1, 16), "value": narrow(3, 2, 16)}
    heads |= {"beta": narrow(3, 2).abs(), "g": -floats(3, 2).abs()}
    plain = {"actual_seq_lengths": ints(2, 1), "scale": 0.5}
    yield "npu_chunk_gated_delta_rule", {**heads, **plain, "initial_state": narrow(2, 2, 16, 16)}
    heads |= {"state": narrow(4, 2, 16, 16), "gk": -floats(3, 2, 16).abs()}
    heads |= {"ssm_state_indices": ints(3, 0, 1), "num_accepted_tokens": ints(2, 1)}
    yield "npu_recurrent_gated_delta_rule", heads | plain
    yield "npu_recurrent_gated_delta_rule_functional", heads | plain
    offset = {"actual_seq_lengths": ints(0, 2, 1), "scale": 0.5}
    yield "_C_ascend::npu_recurrent_gated_delta_rule", heads | offset
    renamed = {"actual_seq_lengths": ints(2, 1), "scale_value": 0.5}
    yield "_C_ascend::npu_recurrent_gated_delta_rule_310", heads | renamed

    k, v = narrow(1, 1, 5, 8), narrow(1, 2, 5, 8)
    stage = {"k": k, "g": -floats(1, 2, 5).abs().cumsum(2), "cu_seqlens": [0, 2, 5]}
    states = {"w": v, "u": v, "initial_state": floats(2, 2, 8, 8), "output_final_state": True}
    yield "_C_ascend::chunk_gated_delta_rule_fwd_h", stage | states
    yield (
        "_C_ascend::chunk_fwd_o",
        {**stage, "q": k, "v": v, "h": narrow(1, 2, 2, 8, 8), "scale": 0.5},
    )


def convolutions():
    x, weight, cache = randn(5, 64), randn(3, 64), randn(4, 4, 64)
    common = {"x": x, "weight": weight, "conv_states": cache}
    common |= {"query_start_loc": ints(0, 3, 5), "num_accepted_tokens": ints(2, 1)}
    blocks = {"cache_indices": ints([0, 1], [2, 3]), "num_computed_tokens": ints(3, 1)}
    blocks |= {"block_idx_first_scheduled_token": ints(0, 0), "initial_state_idx": ints(0, 0)}
    blocks |= {"block_idx_last_scheduled_token": ints(1, 0), "block_size": 4, "conv_mode": "pangu"}
    yield "npu_fused_causal_conv1d", common | blocks
    yield "npu_fused_causal_conv1d_v2", common | blocks

    modes = {"activation_mode": 1, "pad_slot_id": -1, "run_mode": 1}
    optional = {"bias": randn(64), "cache_indices": ints(3, 1)}
    optional |= {"initial_state_mode": torch.tensor([True, True])}
    yield "_C_ascend::npu_causal_conv1d_310", common | optional | modes
    optional |= {name: common[name] for name in ("query_start_loc", "num_accepted_tokens")}
    custom = {"output": randn(5, 64), "x": x, "weight": weight, "conv_state": cache, **modes}
    custom |= {f"{name}_opt": value for name, value in optional.items()}
    yield "_C_ascend::npu_causal_conv1d_custom", custom

    masked = {"input": randn(4, 2, 64), "weight": weight, "mask": floats(2, 4) > 0}
    yield "npu_masked_causal_conv1d", masked
    yield "npu_masked_causal_conv1d_backward", {"grad_output": randn(4, 2, 64), **masked}


def samples():
    yield from delta_rules()
    yield from convolutions()
