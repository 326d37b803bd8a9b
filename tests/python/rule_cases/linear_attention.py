"""Cases for linear_attention.rules."""

from torch import bfloat16, float16, float32

import torch_npu
from rule_cases import case, ints, t


def delta_operands(tokens=2, size=16, dtype=bfloat16):
    heads = {name: t(tokens, 1, size, dtype=dtype) for name in ("query", "key", "value")}
    return heads | {"beta": t(tokens, 1, dtype=dtype), "actual_seq_lengths": ints([tokens])}


def recurrent(tokens=2, size=16):
    state, slots = t(tokens, 1, size, size, dtype=bfloat16), ints(list(range(tokens)))
    return torch_npu.npu_recurrent_gated_delta_rule(
        **delta_operands(tokens, size), state=state, ssm_state_indices=slots, scale=1.0
    )


def chunked(size=16, dtype=bfloat16, state=bfloat16):
    return torch_npu.npu_chunk_gated_delta_rule(
        **delta_operands(2, size, dtype), initial_state=t(1, 1, size, size, dtype=state), scale=1.0
    )


def fused_conv(width=3, channels=64, **options):
    x, weight, cache = t(1, 1, channels), t(width, channels), t(1, width - 1, channels)
    return torch_npu.npu_fused_causal_conv1d(x, weight, cache, **options)


case("delta-rule-dtype", lambda dtype: chunked(dtype=dtype), bfloat16, float16)
case("recurrent-delta-rule-sizes", lambda size: recurrent(size=size), 512, 528)
case("recurrent-delta-rule-long-sequence", recurrent, 8, 9)
case("chunk-delta-rule-sizes", chunked, 128, 144)
case("chunk-delta-rule-wide-state", lambda dtype: chunked(state=dtype), bfloat16, float32)
case("causal-conv-width", fused_conv, 3, 4)
case("fused-causal-conv-channels", lambda channels: fused_conv(channels=channels), 64, 72)
case("fused-causal-conv-idle-arguments", lambda name: fused_conv(activation=name), "None", "silu")
