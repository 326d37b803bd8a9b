"""Activations, dropout, scatters and the optimiser step."""

import torch

from formulas import ints, randn
from operator_samples import FLOAT, LONG

OPEN_ENDED = {("npu_clipped_swiglu", "group_index")}
UNBOUNDED = {"seed", "offset"}
SIZES = {"size"}


def samples():
    x, half = randn(4, 16), randn(4, 8)
    for name in ("npu_gelu", "npu_fast_gelu", "fast_gelu", "npu_silu", "npu_silu_"):
        yield name, {"input": x}
    yield "npu_gelu_backward", {"grad_output": x, "input": x}
    yield "npu_fast_gelu_backward", {"grad": x, "input": x}
    yield "npu_swiglu", {"input": x}
    yield "npu_swiglu_backward", {"grad_output": half, "input": x}
    yield "npu_geglu", {"input": x}
    yield "npu_geglu_grad", {"grad_output": half, "input": x, "gelu": half}
    yield "npu_clipped_swiglu", {"x": x, "group_index": ints(1, 2, dtype=LONG)}
    yield "npu_dtype_cast", {"input": x, "dtype": FLOAT}
    yield "softnpu::add_v2", {"x1": x, "x2": x}
    yield "softnpu::tensor_redirect", {"x": x}
    yield "npu_top_k_top_p", {"logits": x, "p": torch.rand(4).half(), "k": ints(1, 2, 3, 16)}
    yield "npu_softmax_cross_entropy_with_logits", {"input": x, "labels": x}
    yield "npu_dropout_with_add_softmax", {"input": x, "x1": x, "alpha": 2, "prob": 0.5, "dim": 1}
    mask = {"input": x, "size": [4, 16], "p": 0.5, "seed": 1, "offset": 0}
    yield "_npu_dropout_gen_mask.Tensor", mask
    order = {"perm": [1, 0], "shape": [8, 8], "transpose_first": True}
    yield "npu_confusion_transpose", {"input": x, **order}
    for name in ("npu_scatter_nd_update", "npu_scatter_nd_update_"):
        yield name, {"input": x, "indices": ints([0], [2]), "updates": randn(2, 16)}
    rates = dict.fromkeys(("beta1_power", "beta2_power", "beta1", "beta2"), 0.9)
    rates |= dict.fromkeys(("lr", "weight_decay", "epsilon"), 0.01)
    step = {"grad": x, "max_grad_norm": x.abs(), "amsgrad": True, "maximize": False}
    yield "npu_apply_adam_w.out", {**rates, **step, "out": [x, x, x.abs()]}
