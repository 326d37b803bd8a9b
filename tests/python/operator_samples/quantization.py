"""Quantisation."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import floats


def samples():
    x = randn(4, 16)
    factors = {"scales": 1 + scales(16), "zero_points": floats(16)}
    yield "npu_quantize", {"input": x, **factors, "dtype": torch.qint8}
    yield (
        "npu_dynamic_quant",
        {"input": x, "smooth_scales": randn(2, 16), "group_index": ints(1, 4)},
    )
    for mode in ("pertoken", "perchannel", "pertensor"):
        yield "npu_dynamic_quant", {"input": x, "quant_mode": mode}
    factors = {"kronecker_p1": randn(4, 4), "kronecker_p2": randn(8, 8)}
    yield "npu_kronecker_quant", {"x": randn(2, 4, 8), **factors}
    yield "npu_anti_quant", {"x": int8(4, 16), "scale": scales(16), "offset": floats(16)}
    for name in ("npu_convert_weight_to_int4pack", "softnpu::pack_int4"):
        yield name, {"weight": int8(4, 16, bound=8).int()}
    yield "npu_trans_quant_param", {"scale": scales(16), "offset": floats(16)}
