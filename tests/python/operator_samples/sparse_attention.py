"""Sparse attention, the training of its indexer, and Floyd attention."""

import torch

from formulas import int8, ints, randn, scales
from operator_samples import floats

SIZES = {"self_sizes"}
UNBOUNDED = {"sparse_block_size", "block_shape"}


def packed_rows(numbers, rope, factors):
    """Rows of the cache that npu_kv_quant_sparse_flash_attention reads."""
    parts = [part.view(torch.int8) for part in (numbers, rope, factors)]
    return torch.cat(parts, -1).view(numbers.dtype)


def sparse_flash_samples():
    chosen = {"sparse_indices": ints([[[2, 0]], [[1, -1]]]), "scale_value": 0.3}
    plain = {"query": randn(1, 2, 2, 8), "key": randn(1, 4, 1, 8), "value": randn(1, 4, 1, 8)}
    plain |= {"query_rope": randn(1, 2, 2, 4), "key_rope": randn(1, 4, 1, 4), **chosen}
    paged = {"block_table": ints([0]), "actual_seq_lengths_kv": ints(4), "layout_kv": "PA_BSND"}
    options = {"sinks": floats(2), "return_softmax_lse": True}
    yield "npu_sparse_flash_attention", plain | paged | options
    saved = {"d_out": plain["query"], "out": plain["query"], "sparse_block_size": 1}
    saved |= {"softmax_max": floats(1, 1, 2, 2), "softmax_sum": torch.ones(1, 1, 2, 2)}
    yield "npu_sparse_flash_attention_grad", plain | saved

    numbers = int8(1, 4, 1, 8)
    cache = packed_rows(numbers, plain["key_rope"], scales(1, 4, 1, 2))
    quantized = {"query": randn(1, 2, 2, 12), "key": cache, "value": numbers, **chosen}
    quantized |= {"key_quant_mode": 2, "value_quant_mode": 2, "tile_size": 4, "rope_head_dim": 4}
    yield "npu_kv_quant_sparse_flash_attention", quantized | paged


def indexer_samples():
    pick = {"query": int8(3, 2, 8), "key": int8(2, 2, 1, 8), "weights": randn(3, 2)}
    pick |= {"query_dequant_scale": scales(3, 2), "key_dequant_scale": scales(2, 2, 1)}
    pick |= {"actual_seq_lengths_query": ints(3), "actual_seq_lengths_key": ints(4)}
    pick |= {"block_table": ints([1, 0]), "layout_query": "TND", "layout_key": "PA_BSND"}
    modes = {"query_quant_mode": 0, "key_quant_mode": 0, "sparse_count": 2}
    yield "npu_quant_lightning_indexer", pick | modes

    index = {"query_index": randn(2, 2, 8), "key_index": randn(3, 1, 8), "weights": randn(2, 2)}
    index |= {"actual_seq_qlen": [2], "actual_seq_klen": [3], "layout": "TND"}
    yield "npu_dense_lightning_indexer_softmax_lse", index
    loss = {"query": randn(2, 2, 8), "key": randn(3, 1, 8), "scale_value": 0.3, **index}
    loss |= {"query_rope": randn(2, 2, 4), "key_rope": randn(3, 1, 4)}
    loss |= {"softmax_max": floats(1, 2, 2), "softmax_sum": torch.ones(1, 2, 2)}
    softmax = {"softmax_max_index": 9 + floats(1, 2), "softmax_sum_index": torch.ones(1, 2)}
    yield "npu_dense_lightning_indexer_grad_kl_loss", loss | softmax
    chosen = {"sparse_indices": ints([[1, -1]], [[2, 0]])}
    yield "npu_sparse_lightning_indexer_grad_kl_loss", loss | chosen


def samples():
    yield from sparse_flash_samples()
    yield from indexer_samples()

    blocks = {"query": randn(3, 2, 8), "key": randn(4, 1, 8), "value": randn(4, 1, 8)}
    blocks |= {"block_sparse_mask": torch.eye(2).char().repeat(1, 2, 1, 1), "block_shape": [2, 2]}
    blocks |= {"actual_seq_lengths": [3], "actual_seq_lengths_kv": [4], "scale_value": 0.3}
    blocks |= {"q_input_layout": "TND", "kv_input_layout": "TND", "num_key_value_heads": 1}
    yield "npu_block_sparse_attention", blocks
    saved = dict.fromkeys(("d_out", "attention_out"), blocks["query"])
    yield "npu_block_sparse_attention_backward", blocks | saved | {"softmax_lse": floats(3, 2, 1)}

    paths = {"query_ik": randn(1, 2, 2, 3, 8), "atten_mask": floats(1, 1, 2, 1, 4) > 0.5}
    paths |= dict.fromkeys(("key_ij", "value_ij"), randn(1, 2, 2, 4, 8)) | {"scale_value": 0.1}
    paths |= dict.fromkeys(("key_jk", "value_jk"), randn(1, 2, 4, 3, 8))
    yield "npu_fused_floyd_attention", paths
    saved = dict.fromkeys(("grad_output", "attention_out"), paths["query_ik"])
    saved |= dict.fromkeys(("softmax_max", "softmax_sum"), torch.ones(1, 2, 2, 3, 8))
    yield "npu_fused_floyd_attention_backward", paths | saved

    yield "npu_gather_sparse_index", {"input": randn(4, 3), "index": ints([3, 0], [1, 3])}
    gathered = {"grad": randn(2, 3), "self_sizes": [4, 3], "index": ints(3, 0)}
    yield "npu_gather_sparse_index_backward", gathered
