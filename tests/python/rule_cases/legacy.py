"""Cases for legacy.rules."""

from torch import float16, float32, int32, int64

import torch_npu
from rule_cases import case, ints, t


def indexing(shrunk):
    return torch_npu.npu_indexing(t(2, 4), [0, 0], [1, 2], [1, 1], shrink_axis_mask=shrunk)


def scatter_update(dtype):
    return torch_npu.scatter_update(t(1, 4, 8, dtype=dtype), ints([1]), t(1, 2, 8, dtype=dtype), 1)


def attention_score(dtype):
    return torch_npu.npu_fused_attention_score(*[t(1, 1, 16, 16, dtype=dtype)] * 4, 1.0, 1.0)


def multi_head_attention(tokens):
    rows, weight = t(tokens, 256), t(256, 256)
    tensors = [rows] * 3 + [weight] * 3 + [t(tokens, tokens), weight] + [None] * 5
    return torch_npu.npu_multi_head_attention(*tensors, 16, 16, tokens, tokens, 0.0, True)


def ciou(boxes=1024, is_cross=False):
    return torch_npu.npu_ciou(t(4, boxes), t(4, boxes), True, is_cross)


case("indexing-changes-rank", indexing, 0, 1)
case("reshape-strided", lambda step: torch_npu.npu_reshape(t(4 * step)[::step], [2, 2]), 1, 2)
case("scatter-update-dtype", scatter_update, int32, int64)
case("attention-score-dtype", attention_score, float16, float32)
case("multi-head-attention-unaligned", multi_head_attention, 16, 8)
case("giou-mode", lambda trans: torch_npu.npu_giou(t(4, 3), t(4, 3), trans), True, False)
case("ciou-unaligned", ciou, 1024, 100)
case("ciou-cross", lambda is_cross: ciou(is_cross=is_cross), False, True)
