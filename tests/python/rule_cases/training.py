"""Cases for training.rules."""

import torch
from torch import bfloat16, float16, float32, int64, uint8

import torch_npu
from rule_cases import case, t


def loss(rows):
    return torch_npu.npu_cross_entropy_loss(t(rows, 2), t(rows, dtype=int64))


def loss_gradient(smoothing):
    saved = t(1), t(4, 2), t(4, dtype=int64)
    return torch_npu.npu_cross_entropy_loss_backward(*saved, label_smoothing=smoothing)


def max_sum_gradient(words):
    saved = t(4, dtype=float32), t(4, 16), t(words, 16), t(1, dtype=uint8), t(4, dtype=int64)
    return torch_npu.npu_fused_linear_cross_entropy_loss_with_max_sum_backward(
        *saved, softmax=t(4, words, dtype=float32)
    )


case("cross-entropy-rows", loss, 200000, 200001)
case("cross-entropy-gradient-options", loss_gradient, 0.0, 0.1)
case("max-sum-gradient-vocabulary", max_sum_gradient, 128, 127)


def group_norm_silu(dtype):
    return torch_npu.npu_group_norm_silu(t(2, 4, dtype=float32), *t(2, 4, dtype=dtype), 2)


def group_norm_swish(dtype):
    return torch_npu.npu_group_norm_swish(t(2, 4), 2, *t(2, 4, dtype=dtype))


def group_norm_gradient(channels):
    x, factors, saved = t(1, channels), t(channels), t(1, 1)
    return torch_npu.npu_group_norm_swish_grad(x, x, 1, factors, factors, saved, saved, [True] * 3)


def masked_softmax(keys=32, causal=False):
    return torch_npu.npu_scaled_masked_softmax(
        t(1, 1, 32, keys), t(32, keys, dtype=torch.bool), 1, causal
    )


case("group-norm-silu-narrow-weight", group_norm_silu, float32, float16)
case("group-norm-swish-weight-dtype", group_norm_swish, float16, float32)
case("group-norm-swish-gradient-channels", group_norm_gradient, 4000, 4001)
case("gelu-mul-sizes", lambda width: torch_npu.npu_gelu_mul(t(2, width)), 1024, 1056)
case("masked-softmax-sizes", masked_softmax, 64, 48)
case("masked-softmax-triangle", lambda causal: masked_softmax(causal=causal), False, True)


def experts(count):
    return torch_npu.npu_ffn(t(count, 16), *t(2, count, 16, 16), "relu", expert_tokens=[1] * count)


def ffn(width=16, **options):
    matrices = (t(16, columns, dtype=bfloat16) for columns in (16, 16, width))
    return torch_npu.npu_ffn(*matrices, "relu", **options)


case("ffn-experts", experts, 256, 257)
case("ffn-output-width", ffn, 16, 32)
case("ffn-bfloat16-precision", lambda mode: ffn(inner_precise=mode), 0, 1)
case("ffn-bfloat16-bias", lambda dtype: ffn(bias2=t(16, dtype=dtype)), float32, bfloat16)


def mhc_pre(width):
    weights = (t(*shape, dtype=float32) for shape in ([24, 4 * width], [3], [24]))
    return torch_npu.npu_mhc_pre(t(2, 4, width), *weights)


case("mhc-streams", lambda n: torch_npu.npu_mhc_sinkhorn(t(2, n, n, dtype=float32)), 4, 5)
case("mhc-width", mhc_pre, 16, 24)
