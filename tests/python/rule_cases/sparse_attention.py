"""Cases for the rules of sparse attention, its indexers and Floyd attention."""

import torch

import torch_npu
from rule_cases import case, ints, t

FLOAT, INT, INT8 = torch.float32, torch.int32, torch.int8


def vary(rule, call, name, valid, broken, **fixed):
    case(rule, lambda value: call(**fixed, **{name: value}), valid, broken)


def paged(**options):
    pages = {"block_table": ints([[0]]), "actual_seq_lengths_kv": ints([4]), "layout_kv": "PA_BSND"}
    return pages | {"attention_mode": 2} | options


def attend(rows=1, heads=2, depth=512, count=1, block=16, strided=False, sinks=False, **options):
    key = t(1, block, 1, depth + strided)[..., :depth]
    return torch_npu.npu_sparse_flash_attention(
        *(t(1, rows, heads, depth), key, key, t(1, rows, 1, count, dtype=INT), 1.0),
        query_rope=t(1, rows, heads, 64),
        key_rope=t(1, block, 1, 64),
        sinks=t(heads, dtype=FLOAT) if sinks else None,
        **paged(**options),
    )


def attend_quantized(tile_size=128, **options):
    key = t(1, 32, 1, 640 + 4 * 512 // tile_size, dtype=INT8)
    return torch_npu.npu_kv_quant_sparse_flash_attention(
        *(t(1, 1, 2, 576), key, key, t(1, 1, 1, 1, dtype=INT), 1.0, 2, 2),
        **paged(tile_size=tile_size, **options),
    )


vary("sparse-attention-empty", attend, "rows", 1, 0)
vary("sparse-attention-no-indices", attend, "count", 1, 0)
vary("sparse-attention-mode", attend, "attention_mode", 2, 0)
vary("sparse-attention-sizes", attend, "depth", 512, 128)
vary("sparse-attention-quantized-sizes", attend_quantized, "tile_size", 128, 64)
vary("sparse-attention-heads", attend, "heads", 4, 3)
vary("sparse-attention-sinks", attend, "sinks", False, True)
vary("sparse-attention-selected-block", attend, "sparse_block_size", 16, 32)
vary("sparse-attention-quantized-selected-block", attend_quantized, "sparse_block_size", 16, 32)
vary("sparse-attention-950-selected-block", attend, "sparse_block_size", 1, 2)
vary("sparse-attention-cache-block", attend, "block", 16, 8)
vary("sparse-attention-strided-key", attend, "strided", False, True)
vary("sparse-attention-paged-softmax", attend, "return_softmax_lse", False, True)


def pick(depth=128, factors=torch.float16):
    inputs = t(1, 1, 8, depth, dtype=INT8), t(1, 4, 1, depth, dtype=INT8), t(1, 1, 8)
    scales = t(1, 1, 8, dtype=factors), t(1, 4, 1, dtype=factors)
    return torch_npu.npu_quant_lightning_indexer(*inputs, *scales, 0, 0)


vary("quant-indexer-sizes", pick, "depth", 128, 64)
vary("quant-indexer-int8-factors", pick, "factors", torch.float16, FLOAT)


def loss(heads=32, index_heads=8, count=1024):
    index = t(1, 1, index_heads, 128), t(1, 2, 1, 128), t(1, 1, index_heads)
    softmax = t(1, 1, 1, heads, dtype=FLOAT)
    return torch_npu.npu_sparse_lightning_indexer_grad_kl_loss(
        *(t(1, 1, heads, 512), t(1, 2, 1, 512), *index),
        *(t(1, 1, 1, count, dtype=INT), softmax, softmax, 1.0),
    )


vary("indexer-loss-sizes", loss, "index_heads", 8, 4)
vary("indexer-loss-heads", loss, "heads", 32, 16)
vary("indexer-loss-count", loss, "count", 1024, 100)


def on_blocks(depth=64, block=128, dtype=torch.float16, **options):
    rows = t(1, 1, 4, depth, dtype=dtype)
    return torch_npu.npu_block_sparse_attention(
        *(rows, rows, rows, t(1, 1, 1, 1, dtype=INT8), [128, block]),
        **{"q_input_layout": "BNSD", "kv_input_layout": "BNSD", **options},
    )


def on_blocks_backward(depth):
    return torch_npu.npu_block_sparse_attention_backward(
        *[t(1, 1, 4, depth)] * 5,
        *(t(1, 1, 4, 1, dtype=FLOAT), t(1, 1, 1, 1, dtype=INT8), None, None, None),
        *("BNSD", "BNSD", 1, 1.0),
    )


vary("block-sparse-key-block", on_blocks, "block", 256, 64)
vary("block-sparse-head-size", on_blocks, "depth", 128, 32)
vary("block-sparse-precision", on_blocks, "inner_precise", 0, 1, dtype=torch.bfloat16)
vary("block-sparse-lengths", on_blocks, "actual_seq_lengths", [4], None, actual_seq_lengths_kv=[4])
case("block-sparse-backward-head-size", on_blocks_backward, 128, 256)


def over_paths(rows):
    first, second = t(1, 1, rows, 128, 32), t(1, 1, 128, 128, 32)
    return torch_npu.npu_fused_floyd_attention(first, first, first, second, second)


case("floyd-sizes", over_paths, 16, 8)
