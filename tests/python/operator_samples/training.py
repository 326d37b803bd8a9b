"""Losses, fused norms, feed-forward blocks, hyper-connections and sampling."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import LONG, floats

UNBOUNDED = {"ignore_index", "vocab_start_index", "vocab_end_index", "top_k", "ks_max"}
OPEN_ENDED = {("npu_fused_linear_online_max_sum", "target")}


def losses():
    labels = {"target": ints(1, 0, 4, dtype=LONG), "weight": scales(5)}
    yield "npu_cross_entropy_loss", {"input": randn(3, 5), **labels}
    saved = {"grad_loss": randn(1), "log_prob": randn(3, 5)}
    yield "npu_cross_entropy_loss_backward", saved | labels

    matrices = {"input": randn(3, 16), "weight": randn(128, 16)}
    share = {"target": ints(1, 200, 9), "vocab_start_index": 8, "vocab_end_index": 135}
    yield "npu_fused_linear_online_max_sum", {**matrices, **share, "return_logits": True}
    sums = {"logits_max": floats(3) + 9, "sum_exp_logits": 1 + scales(3)}
    logits = {"predicted_logits": floats(3), "vocab_parallel_logits": randn(3, 128)}
    yield "npu_fused_cross_entropy_loss_with_max_sum", sums | logits
    saved = {"grad": floats(3), "masked_target": ints(0, 0, 1), **matrices}
    saved["target_mask"] = ints(0b11011111, dtype=torch.uint8)
    yield "npu_fused_linear_cross_entropy_loss_with_max_sum_backward", saved | sums


def norms():
    x, factors = randn(2, 4, 8), {"weight": randn(4), "bias": randn(4)}
    yield "npu_group_norm_silu", {"input": x, "group": 2, **factors}
    groups = {"input": x, "num_groups": 2, **factors}
    yield "npu_group_norm_swish", groups
    yield (
        "npu_group_norm_swish_grad",
        {"grad": x, "mean": randn(2, 2), "rstd": randn(2, 2), **groups},
    )

    gamma, saved = randn(8), {"mean": floats(2, 4, 1), "rstd": floats(2, 4, 1)}
    yield "npu_deep_norm", {"x": x, "gx": x, "beta": gamma, "gamma": gamma}
    yield "npu_deep_norm_backward", {"dy": x, "x": x, "gx": x, "gamma": gamma, **saved}
    added = {"x1": x, "x2": x, "gamma": gamma}
    yield "npu_add_layer_norm_backward", {"dy_opt": x, "dsum_opt": x, **added, **saved}
    yield "npu_add_rms_norm_cast", added


def feed_forward():
    def pair(name, make):
        return {f"{name}1": make(2, 16), f"{name}2": make(2, 16)}

    weights = {"weight1": int8(2, 16, 16), "weight2": int8(2, 16, 16), "activation": "relu"}
    widened = pair("antiquant_scale", lambda *shape: scales(*shape).half())
    widened |= pair("antiquant_offset", randn) | pair("bias", randn)
    yield "npu_ffn", {"x": randn(3, 16), "expert_tokens": [1, 2], **weights, **widened}
    quantized = pair("deq_scale", scales) | {"scale": 10 * scales(2), "offset": floats(2)}
    yield "npu_ffn", {"x": int8(3, 16), "expert_tokens_index": [1, 3], **weights, **quantized}


def hyper_connections():
    x, row, gates, mix = randn(2, 4, 16), randn(2, 16), floats(2, 4), floats(2, 4, 4)
    weights = {"x": x, "phi": floats(24, 64), "alpha": floats(3), "gamma": floats(4, 16)}
    yield "npu_mhc_pre", {**weights, "bias": floats(24), "out_flag": 1}
    saved = {"inv_rms": floats(2), "h_mix": floats(2, 24), "h_pre": gates, "h_post": gates}
    grads = {"grad_h_in": row, "grad_h_post": gates, "grad_h_res": mix, "grad_x_post": x}
    yield "npu_mhc_pre_backward", weights | saved | grads
    after = {"x": x, "h_res": mix, "h_out": row, "h_post": gates}
    yield "npu_mhc_post", after
    yield "npu_mhc_post_backward", {"grad_y": x, **after}
    yield "npu_mhc_sinkhorn", {"x": mix, "num_iters": 2, "out_flag": 1}
    yield "npu_mhc_sinkhorn_backward", {"grad_y": mix, "norm": scales(128), "sum": 1 + scales(32)}


def samples():
    for family in losses, norms, feed_forward, hyper_connections:
        yield from family()
    yield "npu_gelu_mul", {"input": randn(2, 32)}
    scores, options = randn(1, 2, 32, 32), {"mask": floats(32, 32) > 1, "scale": 0.5}
    yield "npu_scaled_masked_softmax", {"x": scores, **options}
    options["fixed_triu_mask"] = False
    yield "npu_scaled_masked_softmax_backward", {"y_grad": scores, "y": scores, **options}

    limits = {"logits": floats(2, 16), "top_k": ints(4, 0), "top_p": torch.tensor([0.9, 1.0])}
    yield "npu_top_k_top_p_sample", {**limits, "q": scales(2, 16), "min_ps": scales(2)}
    yield "npu_top_k_top_p_sample", {**limits, "post_sample": "multiNomial"}
    yield "npu_sim_exponential_", {"input": floats(2, 3)}
