"""The operators of vllm-ascend's extension for quantised DeepSeek models and sparse attention."""

import torch

import softnpu.vllm.extension  # noqa: F401
from formulas import int8, ints, randn, scales
from operator_samples import LONG
from operator_samples.sparse_attention import packed_rows

OPEN_ENDED = {("_C_ascend::npu_dequant_swiglu_quant", "x")}


def experts():
    rows = {"x": int8(4, 32), "x_scale": scales(4), "group_list": ints(1, 4, dtype=LONG)}
    stacked = {"weight": int8(2, 32, 16), "weight_scale": scales(2, 16)}
    listed = {name: list(tensor) for name, tensor in stacked.items()}
    name = "_C_ascend::grouped_matmul_swiglu_quant"
    yield name, rows | stacked
    yield f"{name}_weight_nz", {**rows, **stacked, "swiglu_limit": 1.0}
    yield f"{name}_weight_nz_tensor_list", rows | listed
    yield f"{name}_v2", rows | listed
    sums = {"x": int8(4, 16).int(), "weight_scale": scales(16), "activation_scale": 9 * scales(4)}
    yield "_C_ascend::npu_dequant_swiglu_quant", {**sums, "quant_mode": 1, "swiglu_mode": 1}


def prolog_call(tokens=2, hidden=32, compressed=8, latent=16, rope=4, head_size=8, heads=2):
    down, up = latent + rope + compressed, heads * (head_size + rope)
    call = {
        "input": randn(tokens, hidden),
        "wdqkv": int8(down, hidden),
        "wuq": int8(up, compressed),
    }
    call |= {"gamma1": randn(compressed), "beta1": randn(compressed), "gamma2": randn(latent)}
    call |= {"cos": randn(tokens, 1, 1, rope), "sin": randn(tokens, 1, 1, rope)}
    call |= {"wuk": randn(heads, head_size, latent), "slotmapping": torch.randperm(8)[:tokens]}
    for number, width in enumerate([down, up]):
        step = {"descale": scales(width) / 10, "bias": 20 * int8(width).int()}
        step |= {"quant_scale": torch.tensor([0.04]).half(), "quant_offset": int8(1, bound=8)}
        call |= {f"{name}{number}": value for name, value in step.items()}
    call |= dict.fromkeys(("kv_cache", "kv_cache_out0"), randn(2, 4, 1, latent))
    call |= dict.fromkeys(("kv_cache_rope", "kv_cache_out1"), randn(2, 4, 1, rope))
    call |= {"q_out0": randn(tokens, heads, latent), "q_out1": randn(tokens, heads, rope)}
    call |= {"enable_inner_out": True, "inner_out": randn(tokens, compressed)}
    call |= {"cache_mode": "krope_ctkv", "quant_mode": "per_tensor_quant_asymm"}
    return call | dict.fromkeys(("ctkv_scale", "q_nope_scale"))


def attention():
    yield "_C_ascend::mla_preprocess", prolog_call()
    product = {"x": randn(3, 2, 8), "weight": randn(2, 8, 4), "out": randn(3, 2, 4)}
    yield "_C_ascend::batch_matmul_transpose", product

    pick = {"query": randn(1, 3, 2, 8), "key": randn(1, 4, 1, 8), "weights": randn(1, 3, 2)}
    pick["sparse_count"] = 2
    yield "_C_ascend::npu_lightning_indexer", pick
    factors = {"query_dequant_scale": scales(1, 3, 2), "key_dequant_scale": scales(1, 4, 1)}
    numbers = {"query": int8(1, 3, 2, 8), "key": int8(1, 4, 1, 8)}
    yield "_C_ascend::npu_lightning_indexer_quant", pick | numbers | factors

    chosen = {"sparse_indices": ints([[[2, 0]], [[1, -1]]]), "scale_value": 0.3}
    plain = {"query": randn(1, 2, 2, 8), "key": randn(1, 4, 1, 8), "value": randn(1, 4, 1, 8)}
    yield "_C_ascend::npu_sparse_flash_attention", plain | chosen
    cache = packed_rows(int8(1, 4, 1, 8), randn(1, 4, 1, 4), scales(1, 4, 1, 2))
    packed = {"query": randn(1, 2, 2, 12), "key": cache, "value": cache, "return_softmax_lse": True}
    packed |= {"key_quant_mode": 2, "value_quant_mode": 2, "tile_size": 4, "rope_head_dim": 4}
    yield "_C_ascend::npu_kv_quant_sparse_flash_attention", packed | chosen


def samples():
    yield from experts()
    yield from attention()
    yield "_C_ascend::npu_rms_norm_dynamic_quant", {"x": randn(4, 16), "gamma": randn(16)}
    rows = {"input": randn(4, 8), "indices": ints([3], [1]), "updates": randn(2, 8)}
    yield "_C_ascend::npu_scatter_nd_update_v2", rows
