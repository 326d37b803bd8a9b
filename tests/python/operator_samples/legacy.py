"""The older operators: layouts, convolutions, recurrent layers, optimisers and detection."""

import torch

from formulas import ints, randn
from operator_samples import FLOAT, floats

_MASKS = "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask"
_WINDOW = "stride padding dilation"
_OPEN_ENDED = {
    "npu_indexing": f"begin end strides {_MASKS}",
    "npu_broadcast": "size",
    "npu_pad": "paddings",
    "npu_one_hot": "input depth",
    "npu_conv2d": _WINDOW,
    "npu_conv3d": _WINDOW,
    "npu_conv_transpose2d": _WINDOW,
    "npu_convolution": _WINDOW,
    "npu_convolution_transpose": _WINDOW,
    "npu_bounding_box_decode": "max_shape",
    "npu_roi_align": "pooled_height pooled_width sample_num",
    "npu_roi_alignbk": "xdiff_shape sample_num",
}
OPEN_ENDED = {
    (operator + overload, name)
    for operator, names in _OPEN_ENDED.items()
    for name in names.split()
    for overload in ("", ".out")
}


def _with_out(name, sample, *shape):
    yield name, sample
    yield f"{name}.out", {**sample, "out": randn(*shape)}


def _layouts():
    x = {"input": randn(4, 6)}
    yield from _with_out(
        "npu_indexing", {**x, "begin": [0, 1], "end": [4, 5], "strides": [2, 1]}, 2, 4
    )
    yield from _with_out("npu_slice", {**x, "offsets": [1, 2], "size": [2, 3]}, 2, 3)
    yield from _with_out("npu_transpose", {**x, "perm": [1, 0]}, 6, 4)
    yield from _with_out("npu_reshape", {**x, "shape": [3, 8]}, 3, 8)
    yield from _with_out("npu_broadcast", {**x, "size": [2, 4, 6]}, 2, 4, 6)
    yield "npu_pad", {**x, "paddings": [1, 0, 2, 3]}
    yield "copy_memory_", {**x, "src": randn(4, 6)}
    yield "npu_prefetch", {**x, "dependency": None, "max_size": 16}
    runs = {"input": randn(2, 4, 8), "updates": randn(2, 2, 8), "axis": 1}
    yield "scatter_update", {**runs, "indices": ints(1, 0)}
    yield "scatter_update_", {**runs, "indices": ints(0, 2)}


def _values():
    x = {"input": randn(4, 6)}
    for name in ("one_", "npu_mish", "npu_alloc_float_status", "npu_clear_float_status"):
        yield name, x
    yield "npu_one_hot", {"input": ints(2, 0, 1), "depth": 3}
    blocks = {"input": randn(1, 32, 2, 2), "other": randn(1, 16, 2, 2)}
    yield "npu_stride_add", {**blocks, "offset1": 1, "offset2": 0, "c1_len": 1}
    yield "npu_max.dim", {**x, "dim": 1}
    yield "npu_min.dim", {**x, "dim": 0}
    yield from _with_out("npu_sort_v2", x, 4, 6)
    factors = {"weight": randn(6), "bias": randn(6)}
    yield "npu_layer_norm_eval", {**x, "normalized_shape": [6], **factors}
    yield "batch_norm_reduce", {**x, "eps": 1e-5}
    mask = ints(159, 15, 77, dtype=torch.uint8)
    yield "_npu_dropout", {**x, "p": 0.5}
    yield "npu_dropout_do_mask", {**x, "mask": mask, "p": 0.5}
    yield "npu_sign_bits_pack", {"input": randn(14), "size": 2}
    yield "npu_sign_bits_unpack", {"input": mask, "size": 2, "dtype": FLOAT}


def _convolution(axes, transposed=False):
    sample = {"input": randn(1, 2, *[3] * axes), "weight": randn(2, 2, *[2] * axes)}
    sample |= {"bias": randn(2), "groups": 1, "padding": [0] * axes}
    sample |= dict.fromkeys(("stride", "dilation"), [1] * axes)
    return sample | ({"output_padding": [0] * axes} if transposed else {})


def _layers():
    yield from _with_out("npu_conv2d", _convolution(2), 1, 2, 2, 2)
    yield from _with_out("npu_conv3d", _convolution(3), 1, 2, 2, 2, 2)
    yield "npu_conv_transpose2d", _convolution(2, transposed=True)
    yield "npu_convolution", _convolution(2)
    yield "npu_convolution_transpose", _convolution(2, transposed=True)

    common = {"input": randn(2, 3, 4), "has_biases": True, "num_layers": 1, "dropout": 0.0}
    common |= {"train": True, "bidirectional": False, "batch_first": False}
    state = randn(1, 3, 2)
    lstm = {"weight": randn(6, 8), "bias": randn(8), "seq_mask": randn(1), "h": state, "c": state}
    yield "npu_lstm", {**common, **lstm, "flag_seq": False, "direction": False}
    gru = {"weight_input": randn(4, 6), "weight_hidden": randn(2, 6), "seq_length": ints(2)}
    yield "npu_gru", {**common, **gru, "hx": state, "bias_input": randn(6), "bias_hidden": randn(6)}

    heads = {f"{name}_layer": randn(1, 2, 3, 4) for name in ("query", "key", "value")}
    scores = {"attention_mask": randn(1, 1, 3, 3), "scale": 0.5, "keep_prob": 0.5}
    yield "npu_fused_attention_score", heads | scores
    attention = {name: randn(16, 256) for name in ("query", "key", "value")}
    for name in ("query", "key", "value", "out_proj"):
        attention |= {f"{name}_weight": randn(256, 256) / 16, f"{name}_bias": randn(256)}
    attention |= dict.fromkeys(("attn_head_num", "attn_dim_per_head", "src_len", "tgt_len"), 16)
    attention |= {"attn_mask": randn(16, 16), "dropout_mask": None, "dropout_prob": 0.5}
    yield "npu_multi_head_attention", {**attention, "softmax_use_float": True}


def _optimisers():
    step = {"lr": 0.1, "beta1": 0.9, "beta2": 0.99, "epsilon": 1e-6, "grad": floats(8)}
    step["out"] = [floats(8), floats(8), floats(8).abs()]
    powers = {"beta1_power": 0.9, "beta2_power": 0.99}
    yield "npu_apply_adam.out", {**step, **powers, "use_locking": None, "use_nesterov": True}


def _detection():
    boxes = torch.tensor([[0.0, 0, 4, 4], [1, 1, 4, 5], [3, 2, 8, 6]])
    for name in ("npu_iou", "npu_ptiou"):
        yield name, {"bboxes": boxes, "gtboxes": boxes[:2] + 1}
    columns = {"input": boxes.t().contiguous(), "gtboxes": boxes.t().contiguous() + 1}
    for name in ("npu_giou", "npu_diou", "npu_ciou"):
        yield name, {**columns, "trans": True}
    coding = {f"{name}{index}": 0.5 for name in ("means", "stds") for index in range(4)}
    yield "npu_bounding_box_encode", {"anchor_box": boxes, "ground_truth_box": boxes + 1, **coding}
    limits = {"max_shape": [9, 9], "wh_ratio_clip": 0.1}
    yield "npu_bounding_box_decode", {"rois": boxes, "deltas": floats(3, 4), **coding, **limits}
    thresholds = {"iou_threshold": torch.tensor(0.4), "scores_threshold": torch.tensor(-9.0)}
    yield "npu_nms_v4", {"input": boxes, "scores": floats(3), "max_output_size": 3, **thresholds}
    pooling = {"rois": torch.tensor([[0.0, 1, 1, 6, 5]]), "spatial_scale": 0.5, "sample_num": 2}
    pooling |= {"pooled_height": 2, "pooled_width": 3, "roi_end_mode": 0}
    yield "npu_roi_align", {"input": floats(1, 2, 4, 4), **pooling}
    yield "npu_roi_alignbk", {"input": floats(1, 2, 2, 3), "xdiff_shape": [1, 2, 4, 4], **pooling}


def samples():
    for family in (_layouts, _values, _layers, _optimisers, _detection):
        yield from family()
