"""Operators that treat each element, each row or each column by itself."""

from collections.abc import Iterator
from typing import Any

from torch.distributed.tensor import Partial, Placement, Replicate, Shard

from torch_npu.distributed.tensor._handler import handled
from torch_npu.distributed.tensor._sharding import Sharding, planned


def _shards(dims: int) -> Iterator[Shard]:
    return map(Shard, range(dims))


@planned("fast_gelu", "npu_fast_gelu", "npu_fast_gelu_backward")
def _elementwise(call: Any) -> Iterator[Sharding]:
    for part in _shards(call.input.ndim):
        yield Sharding(part, input=part, grad=part)


@planned("npu_swiglu", "npu_swiglu_backward")
def _swiglu(call: Any) -> Iterator[Sharding]:
    for part in _shards(call.input.ndim):
        if part.dim != call.dim % call.input.ndim:
            yield Sharding(part, input=part, grad_output=part)


@planned("npu_rms_norm")
def _rms_norm(call: Any) -> Iterator[Sharding]:
    for rows in _shards(call.input.ndim - call.gamma.ndim):
        yield Sharding(rows, rows, input=rows)


@planned("npu_rms_norm_backward")
def _rms_norm_backward(call: Any) -> Iterator[Sharding]:
    for rows in _shards(call.input.ndim - call.gamma.ndim):
        yield Sharding(rows, Partial(), dy=rows, input=rows, rstd=rows)


@planned("npu_add_rms_norm")
def _add_rms_norm(call: Any) -> Iterator[Sharding]:
    for rows in _shards(call.x1.ndim - call.gamma.ndim):
        yield Sharding(rows, rows, rows, x1=rows, x2=rows)


@handled("npu_layer_norm_eval")
def _layer_norm(call: Any) -> Iterator[Sharding]:
    for rows in _shards(call.input.ndim - len(call.normalized_shape)):
        yield Sharding(rows, input=rows)


def _rotary_splits(call: Any) -> Iterator[tuple[Shard, Placement]]:
    """Each split of the input, with that of the cosines and sines, which may be broadcast."""
    if call.r1.ndim == call.input.ndim:
        for rows in _shards(call.input.ndim - 1):
            yield rows, Replicate() if call.r1.shape[rows.dim] == 1 else rows


@planned("npu_rotary_mul")
def _rotary_mul(call: Any) -> Iterator[Sharding]:
    for rows, angles in _rotary_splits(call):
        yield Sharding(rows, input=rows, r1=angles, r2=angles)


@planned("npu_rotary_mul_backward")
def _rotary_mul_backward(call: Any) -> Iterator[Sharding]:
    for rows, angles in _rotary_splits(call):
        slopes = angles if angles.is_shard() else Partial()
        yield Sharding(rows, slopes, slopes, grad=rows, input=rows, r1=angles, r2=angles)


@handled("npu_transpose")
def _transpose(call: Any) -> Iterator[Sharding]:
    for new, old in enumerate(call.perm):
        yield Sharding(Shard(new), input=Shard(old % len(call.perm)))


def _splits_by_sample(call: Any) -> bool:
    """A mean is left whole, because ignored targets and weights give ranks unequal shares of it."""
    has_z_loss = call.lse_square_scale_for_zloss or getattr(call, "return_zloss", False)
    return bool(call.reduction != "mean" and not has_z_loss)


@handled("npu_cross_entropy_loss")
def _cross_entropy(call: Any) -> Iterator[Sharding]:
    if _splits_by_sample(call):
        loss = Shard(0) if call.reduction == "none" else Partial()
        yield Sharding(loss, Shard(0), input=Shard(0), target=Shard(0))


@handled("npu_cross_entropy_loss_backward")
def _cross_entropy_backward(call: Any) -> Iterator[Sharding]:
    if _splits_by_sample(call):
        loss = Shard(0) if call.reduction == "none" else Replicate()
        yield Sharding(Shard(0), grad_loss=loss, log_prob=Shard(0), target=Shard(0))


# Routing moves whole tokens, so each rank can move some of every token's columns.
_COLUMNS = Shard(1)


@planned("npu_moe_token_permute", "npu_moe_token_permute_grad")
def _permute(call: Any) -> Iterator[Sharding]:
    yield Sharding(_COLUMNS, tokens=_COLUMNS, grad_permuted_tokens=_COLUMNS)


@handled("npu_moe_token_unpermute")
def _unpermute(call: Any) -> Iterator[Sharding]:
    if call.restore_shape is None:
        yield Sharding(_COLUMNS, permuted_tokens=_COLUMNS)


@handled("npu_moe_token_unpermute_grad")
def _unpermute_grad(call: Any) -> Iterator[Sharding]:
    if call.restore_shape is None:
        yield Sharding(
            _COLUMNS, Partial(), permuted_tokens=_COLUMNS, grad_unpermuted_tokens=_COLUMNS
        )


@handled("npu_apply_adam_w.out")
def _apply_adam_w(call: Any) -> Iterator[Sharding]:
    for part in getattr(call.out[0], "placements", ()):
        if not part.is_partial():
            yield Sharding(grad=part, max_grad_norm=part, out=part)
