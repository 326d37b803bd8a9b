"""Reading and writing KV caches."""

from formulas import int8, ints, randn
from operator_samples import LONG, floats

MAY_BE_NEGATIVE = {"slot_mapping", "slot_indices", "index"}


def samples():
    cache, tokens, table = randn(4, 4, 2, 16), randn(2, 2, 16), ints([0, 1], [2, 3])
    caches = {"key_cache": cache, "value_cache": cache}
    new = {"key": tokens, "value": tokens, **caches}
    yield "_npu_reshape_and_cache", {**new, "slot_indices": ints(1, 9)}
    for name in ("npu_scatter_pa_kv_cache", "npu_scatter_pa_kv_cache_functional"):
        yield name, {**new, "slot_mapping": ints(1, 9), "cache_mode": "Norm"}
    lengths = {"block_tables": table, "seq_lens": ints(1, 1), "seq_offset": ints(0, 4)}
    yield "npu_gather_pa_kv_cache", new | lengths
    paged = {"query": tokens, **caches, "num_kv_heads": 2, "num_heads": 2, "scale_value": 0.25}
    paged |= {"block_table": table, "context_lens": ints(3, 7), "out": tokens}
    yield "_npu_paged_attention", paged
    yield "_npu_paged_attention_get_workspace", paged
    yield "_npu_paged_attention_splitfuse", {**paged, "mask": randn(2, 8), "seq_len": ints(1, 1)}
    alike = dict.fromkeys(("query", "key", "value", "out"), randn(3, 2, 16))
    sizes = {"num_heads": 2, "num_kv_heads": 2, "scale_value": 0.3}
    yield "_npu_flash_attention", {**alike, **sizes, "mask": randn(2, 2), "seq_len": ints(1, 2)}
    yield "_npu_flash_attention_unpad", {**alike, **sizes, "seq_len": ints(1, 2)}

    angles = randn(2, 1, 1, 16)
    latent = {"kv": randn(2, 1, 1, 32), "gamma": randn(16), "cos": angles, "sin": angles}
    latent |= {"index": ints(0, 3, dtype=LONG)}
    caches = dict.fromkeys(("k_cache", "ckv_cache"), randn(2, 1, 4, 16))
    yield "npu_kv_rmsnorm_rope_cache", latent | caches
    caches = dict.fromkeys(("k_cache", "ckv_cache"), int8(2, 4, 1, 16))
    caches |= dict.fromkeys(("k_rope_scale", "c_kv_scale"), floats(16))
    caches |= dict.fromkeys(("k_rope_offset", "c_kv_offset"), floats(16))
    latent |= {"kv": angles, "v": angles, "cache_mode": "PA"}
    yield "npu_kv_rmsnorm_rope_cache", latent | caches
