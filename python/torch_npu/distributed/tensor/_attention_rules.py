"""Attention splits by batch or by head."""

from collections.abc import Iterator
from typing import Any

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from torch_npu.distributed.tensor._handler import handled
from torch_npu.distributed.tensor._sharding import Sharding

# A call with any of these arguments is replicated.
_NOT_SPLIT = (
    "pse",
    "padding_mask",
    "prefix",
    "actual_seq_qlen",
    "actual_seq_kvlen",
    "sink",
    "dropout_mask",
    "query_rope",
    "q_start_idx",
    "kv_start_idx",
)


def _of_mask(mask: Any, dim: int) -> Placement:
    """A mask of four axes has batches and heads first, and may be broadcast along either."""
    return (
        Shard(dim) if mask is not None and mask.ndim == 4 and mask.shape[dim] != 1 else Replicate()
    )


def _splits(call: Any) -> Iterator[tuple[Shard, Shard]]:
    """Each split, as the placements of tensors in the call's layout and of softmax statistics."""
    if call.keep_prob == 1 and all(getattr(call, name, None) is None for name in _NOT_SPLIT):
        layout = call.input_layout.upper()
        for dim, letter in enumerate("BN"):
            if letter in layout:
                yield Shard(layout.index(letter)), Shard(dim)


@handled(
    "npu_fusion_attention",
    "npu_fusion_attention_v2",
    "npu_fusion_attention_v3",
    "softnpu::npu_fusion_attention_v2.dropout",
    "softnpu::npu_fusion_attention_v3.dropout",
)
def _fusion_attention(call: Any) -> Iterator[Sharding]:
    for part, statistic in _splits(call):
        mask = _of_mask(call.atten_mask, statistic.dim)
        yield Sharding(
            part, statistic, statistic, query=part, key=part, value=part, atten_mask=mask
        )


@handled(
    "npu_fusion_attention_grad",
    "npu_fusion_attention_grad_v2",
    "npu_fusion_attention_grad_v3",
    "softnpu::npu_fusion_attention_grad_v2.dropout",
    "softnpu::npu_fusion_attention_grad_v2.masked",
)
def _fusion_attention_grad(call: Any) -> Iterator[Sharding]:
    for part, statistic in _splits(call):
        yield Sharding(
            *[part] * 3,
            **dict.fromkeys(("query", "key", "value", "dy", "attention_in"), part),
            softmax_max=statistic,
            softmax_sum=statistic,
            atten_mask=_of_mask(call.atten_mask, statistic.dim),
        )


# PyTorch's scaled_dot_product_attention runs as the operators below. They take BNSD, but their
# output is BSND.
_SPLITS_OF_INPUT_AND_OUTPUT = ((Shard(0), Shard(0)), (Shard(1), Shard(2)))


@handled("softnpu::attention", "softnpu::attention.dropout")
def _scaled_dot_product(call: Any) -> Iterator[Sharding]:
    for part, out in () if call.dropout_p else _SPLITS_OF_INPUT_AND_OUTPUT:
        mask = _of_mask(call.mask, part.dim)
        yield Sharding(out, part, part, query=part, key=part, value=part, mask=mask)


@handled("softnpu::attention_backward")
def _scaled_dot_product_backward(call: Any) -> Iterator[Sharding]:
    for part, out in () if call.dropout_p else _SPLITS_OF_INPUT_AND_OUTPUT:
        mask = _of_mask(call.mask, part.dim)
        mask_gradient = mask if mask.is_shard() else Partial()
        yield Sharding(
            *[part] * 3,
            mask_gradient if call.of_mask else Replicate(),
            **dict.fromkeys(("query", "key", "value", "row_max", "row_sum"), part),
            mask=mask,
            dy=out,
            out=out,
        )
