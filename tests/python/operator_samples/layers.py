"""Norms, rotary embeddings and matrix products."""

from formulas import int8, ints, pack_int4, randn, scales
from operator_samples import HALF, LONG, floats


def _norms_and_rope():
    x, gamma = randn(4, 16), randn(16)
    yield "npu_rms_norm", {"input": x, "gamma": gamma}
    yield "npu_gemma_rms_norm", {"input": x, "gamma": gamma}
    yield "npu_rms_norm_backward", {"dy": x, "input": x, "gamma": gamma, "rstd": floats(4, 1)}
    added = {"x1": x, "x2": x, "gamma": gamma}
    yield "npu_add_rms_norm", added
    yield "npu_add_layer_norm", {**added, "beta": gamma}
    smooth = {"smooth_scale1": gamma, "smooth_scale2": gamma, "output_mask": [True, True]}
    yield "npu_add_rms_norm_dynamic_quant", {**added, "beta": gamma, **smooth}
    fixed = dict.fromkeys(("scales1", "scales2"), 1 + scales(16))
    fixed |= dict.fromkeys(("zero_points1", "zero_points2"), int8(16, bound=9).int())
    yield "npu_add_rms_norm_quant", {**added, **fixed}

    heads, angles = randn(2, 3, 2, 16), randn(2, 3, 1, 16)
    rotary = {"input": heads, "r1": angles, "r2": angles}
    yield "npu_rotary_mul", rotary
    yield "npu_rotary_mul", {**rotary, "rotate": randn(16, 16)}
    yield "npu_rotary_mul_backward", {"grad": heads, **rotary}
    yield "npu_interleave_rope", {"x": heads, "cos": angles, "sin": angles}
    yield "npu_apply_rotary_pos_emb", {"query": heads, "key": heads, "cos": angles, "sin": angles}
    cached = {"query": randn(2, 32), "key": randn(2, 16), "cos_sin_cache": x, "head_size": 16}
    yield "_npu_rotary_embedding", {"positions": ints(0, 3), **cached, "is_neox_style": True}
    sections = {"positions": ints([0, 3], [1, 2], [2, 2]), "mrope_section": [4, 2, 2]}
    yield "npu_mrope", {**sections, **cached}


def _products():
    x, weight = randn(4, 32), randn(32, 16)
    yield "npu_linear", {"input": x, "weight": randn(8, 32), "bias": randn(8)}
    batches = {"input": randn(2, 4, 8), "mat2": randn(2, 8, 3), "output_sizes": [2, 12]}
    yield "npu_bmmV2", batches
    orders = {"perm_x1": [1, 0, 2], "perm_x2": [0, 1, 2], "perm_y": [1, 0, 2]}
    yield "npu_transpose_batchmatmul", {"input": randn(4, 2, 8), "weight": randn(2, 8, 3), **orders}
    yield "_npu_matmul_add_fp32", {"x": randn(32, 4), "weight": weight, "C": floats(4, 16)}

    quantized = {"x1": int8(4, 32), "x2": int8(32, 16), "scale": scales(16)}
    yield "npu_quant_matmul", {**quantized, "offset": floats(16), "bias": int8(16).int()}
    yield "npu_quant_matmul", {**quantized, "pertoken_scale": scales(4), "output_dtype": HALF}
    int4 = {"x2": pack_int4(int8(32, 16, bound=8)), "scale": scales(2, 16), "output_dtype": HALF}
    yield "npu_quant_matmul", {**quantized, **int4, "group_sizes": [0, 0, 16]}
    factors = {"antiquant_scale": scales(16, dtype=HALF), "antiquant_offset": randn(16)}
    factors |= {"quant_scale": 1 + scales(16), "quant_offset": floats(16), "bias": randn(16)}
    yield "npu_weight_quant_batchmatmul", {"x": x, "weight": int8(32, 16), **factors}

    ends = ints(1, 4, dtype=LONG)
    for name, group_list in (("npu_grouped_matmul", ends), ("npu_grouped_matmul.List", [1, 4])):
        groups = {"group_list": group_list, "split_item": 2, "group_type": 0}
        yield name, {"x": [x], "weight": [randn(2, 32, 16)], "bias": [randn(2, 16)], **groups}
        groups |= {"weight": [int8(2, 32, 16)]}
        factors = {"antiquant_scale": [scales(2, 16).half()], "antiquant_offset": [randn(2, 16)]}
        yield name, {"x": [x], **factors, **groups}
        factors = {"scale": [scales(2, 16)], "per_token_scale": [scales(4)], "output_dtype": HALF}
        yield name, {"x": [int8(4, 32)], **factors, **groups}
    yield "npu_grouped_matmul", {"x": [x, x], "weight": [weight, weight], "group_type": -1}
    summed = {"group_list": ints(8, 32, dtype=LONG), "split_item": 2, "group_type": 2}
    yield "npu_grouped_matmul", {"x": [x], "weight": [weight], **summed}
    rows = {"x": int8(4, 32), "x_scale": scales(4), "group_list": ends}
    experts = {"weight": int8(2, 32, 16), "weight_scale": scales(2, 16)}
    yield "npu_grouped_matmul_swiglu_quant", rows | experts
    experts = {name: [tensor] for name, tensor in experts.items()}
    yield "npu_grouped_matmul_swiglu_quant_v2", {**rows, **experts, "smooth_scale": 1 + scales(2)}


def samples():
    yield from _norms_and_rope()
    yield from _products()
