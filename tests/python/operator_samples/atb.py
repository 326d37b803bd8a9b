"""The ATB library's newer operators."""

from formulas import int8, ints, randn, scales
from operator_samples import floats

MAY_BE_NEGATIVE = {"slotmapping"}
ON_HOST = {"seqlen"}
SIZED_BY_DATA = {"atb::npu_paged_cache_load"}
OPEN_ENDED = {
    ("npu_fused_add_topk_div", "mapping_table"),
    ("npu_fused_add_topk_div.out", "mapping_table"),
}
SIZES_OF_HEADS = {"num_heads": 2, "num_kv_heads": 2, "scale_value": 0.25}


def paged():
    cache, tokens, table = randn(4, 4, 2, 16), randn(2, 2, 16), ints([0, 1], [2, 3])
    keys = {"query": tokens, "key_cache": cache, **SIZES_OF_HEADS, "block_table": table}
    keys |= {"context_lens": ints(3, 7), "out": tokens}
    yield "_npu_paged_attention_mla", {**keys, "mla_vheadsize": 8, "out": randn(2, 2, 8)}
    both = {**keys, "value_cache": cache}
    alibi = {**both, "context_lens": [3, 7], "mask": randn(2, 2, 1, 8), "mask_type": 2}
    yield "_npu_paged_attention_v2.out", alibi
    yield "_npu_paged_attention_v2_get_workspace", alibi

    chunks = {**both, "mask": randn(8, 8), "seq_len": ints(1, 1)}
    yield "_npu_flash_attention_qlens", chunks
    yield "_npu_paged_attention_splitfuse_v2", chunks
    yield (
        "_npu_flash_attention_prefix_v2.out",
        {**chunks, "seq_len": [1, 1], "context_lens": [3, 7]},
    )
    prefix = {"query": tokens, "key": cache, "value": cache, "block_tables": table}
    prefix |= {"seqlen": [1, 1], "kv_seqlen": [3, 7], "q_headnum": 2, "kv_headnum": 2}
    yield "npu_self_attention_prefix_encoder", {**prefix, "qk_scale": 0.25}
    yield "npu_self_attention_prefix_encoder.out", {**prefix, "qk_scale": 0.25, "output": tokens}

    quantized = both | dict.fromkeys(("key_cache", "value_cache"), int8(4, 4, 2, 16))
    by_channel = dict.fromkeys(("k_descale", "v_descale"), scales(32))
    by_head = dict.fromkeys(("k_descale", "v_descale"), scales(2)) | {"query": int8(2, 2, 16)}
    for quant_type, factors in ((1, by_channel), (3, by_head)):
        types = {"quant_type": quant_type, "outdata_type": 1}
        yield "_npu_paged_attention_quant", quantized | factors | types

    write = {"key": tokens, "key_cache": cache, "slot_indices": ints(1, 9)}
    yield "_npu_reshape_and_cache_siso", write
    load = {"key_cache": cache, "value_cache": cache, "block_table": table}
    load |= {"context_lens": ints(1, 1), "seq_starts": ints(0, 4)}
    yield "npu_paged_cache_load", load
    yield "npu_paged_cache_load.out", {**load, "key": tokens, "value": tokens}


def unpaged():
    alike = dict.fromkeys(("query", "key", "value", "out"), randn(3, 2, 16)) | SIZES_OF_HEADS
    yield "_npu_flash_attention_unpad_v2", {**alike, "seq_len": ints(1, 2)}
    yield "_npu_flash_attention_v3", {**alike, "mask": randn(2, 2), "seq_len": ints(1, 2)}
    yield "_npu_flash_attention_v2.out", {**alike, "mask": randn(2, 2, 2, 2), "seq_len": [1, 2]}

    ring = dict.fromkeys(("q_nope", "q_rope", "k_nope", "k_rope", "value"), randn(3, 2, 16))
    ring |= {"mask": randn(4, 4), "seqlen": ints([1, 2], [2, 1]), "head_num": 2, "kv_head_num": 2}
    ring |= {"pre_out": randn(3, 2, 16), "prev_lse": floats(2, 3)}
    ring |= {"mask_type": "mask_type_triu", "calc_type": "calc_type_default"}
    yield "npu_ring_mla", ring
    yield "npu_ring_mla.out", {**ring, "output": randn(3, 2, 16), "softmax_lse": floats(2, 3)}


def latent():
    name = "npu_multi_head_latent_attention"
    call = {"q_nope": randn(2, 2, 32), "q_rope": randn(2, 2, 16), "ctkv": randn(4, 4, 1, 32)}
    call |= {"k_rope": randn(4, 4, 1, 16), "block_tables": ints([0, 1], [2, 3])}
    call |= {"context_lens": [3, 7], "q_headnum": 2, "qk_scale": 0.2, "kv_headnum": 1}
    yield name, call
    quantized = {"q_nope": int8(2, 2, 32), "ctkv": int8(4, 1, 4, 32), "k_rope": randn(4, 1, 4, 16)}
    quantized |= {"qk_descale": scales(2), "pv_descale": scales(2), "cache_mode": "int8_nzcache"}
    yield name, call | quantized
    yield f"{name}.out", {**call, "output": randn(2, 2, 32)}
    call = {**call, "return_lse": True, "calc_type": "calc_type_ring"}
    yield f"{name}.lse", call
    yield f"_{name}_get_workspace.lse", call
    yield f"{name}.lse_out", {**call, "output": randn(2, 2, 32), "lse": randn(2, 2, 1)}

    call = {"input": randn(2, 32), "gamma2": randn(16), "cos": randn(2, 4), "sin": randn(2, 4)}
    call |= {"wdqkv": int8(1, 1, 28, 32), "wuq": int8(24, 8), "wuk": randn(2, 8, 16)}
    call |= {"kv_cache": randn(2, 4, 1, 16), "kv_cache_rope": randn(2, 4, 1, 4)}
    call |= {"slotmapping": ints(1, 6), "quant_mode": "per_tensor_quant_asymm"}
    for number, (depth, width) in enumerate([(32, 28), (8, 24)]):
        step = {"gamma": randn(depth), "beta": randn(depth), "descale": scales(width)}
        step |= {"quant_scale": randn(1), "quant_offset": int8(1), "bias": int8(width).int()}
        call |= {f"{name}{number}": value for name, value in step.items()}
    yield "npu_mla_preprocess", call
    outs = {"q_out0": randn(2, 2, 16), "kv_cache_out0": call["kv_cache"]}
    outs |= {"q_out1": randn(2, 2, 4), "kv_cache_out1": call["kv_cache_rope"]}
    yield "npu_mla_preprocess.out", call | outs


def others():
    x = randn(3, 8)
    yield (
        "_npu_quantize_per_tensor",
        {"x": x, "scale": x[0], "zero_point": int8(8), "y": int8(3, 8)},
    )
    norm = {"self": x, "gamma": x[0], "beta": x[1], "scale": randn(1), "offset": int8(1)}
    yield "_npu_quant_rms_norm", {**norm, "output": int8(3, 8)}
    yield "_npu_group_topk", {"self": x, "k": 1, "group_num": 2, "n": 2}
    router = {"x": x, "add_num": x[0], "group_num": 2, "n": 2, "k": 2}
    router |= {"mapping_num": ints(*[1, 2] * 4), "mapping_table": int8(8, 2).int().abs()}
    router |= {"enable_expert_mapping": True}
    yield "npu_fused_add_topk_div", router
    yield "npu_fused_add_topk_div.out", {**router, "y": floats(3, 2), "indices": int8(3, 2).int()}


def samples():
    for family in (paged, unpaged, latent, others):
        yield from family()
