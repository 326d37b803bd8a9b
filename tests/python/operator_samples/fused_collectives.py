"""Products that are fused with a collective."""

from formulas import int8, randn, scales


def collective_samples(hcom):
    x, plain = randn(4, 32), {"x2": randn(32, 16), "bias": randn(16), "hcom": hcom}
    quantized = {"x2": int8(32, 16), "hcom": hcom}
    name = "npu_mm_all_reduce_base"
    yield name, {"x1": x, **plain, "x3": randn(4, 16)}
    factors = {"dequant_scale": scales(16), "pertoken_scale": scales(4)}
    yield name, {"x1": int8(4, 32), **quantized, **factors}
    factors = {"antiquant_scale": scales(16).half(), "antiquant_offset": randn(16)}
    yield name, {"x1": x, **quantized, **factors}
    for name in ("npu_mm_reduce_scatter_base", "npu_all_gather_base_mm"):
        yield name, {"input": x, **plain, "world_size": 2}
        factors = {"x1_scale": scales(4, 1), "x2_scale": scales(1, 16), "comm_mode": "aiv"}
        yield name, {"input": int8(4, 32), **quantized, **factors, "world_size": 2}
