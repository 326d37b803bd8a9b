"""Products split by the rows of the left side, the columns of the right, or the axis they sum."""

from collections.abc import Iterator
from typing import Any

from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from torch_npu._errors import not_supported
from torch_npu.distributed.tensor._handler import handled, handled_collective
from torch_npu.distributed.tensor._sharding import Sharding

_QUANTIZATION = ("scale", "offset", "antiquant_scale", "antiquant_offset", "per_token_scale")


@handled("npu_grouped_matmul", "npu_grouped_matmul.List")
def _grouped_matmul(call: Any) -> Iterator[Sharding]:
    groups_inner_axis = call.group_type not in (None, -1, 0)
    if groups_inner_axis or call.act_type or any(getattr(call, name) for name in _QUANTIZATION):
        return
    x_last, weight_last = call.x[0].ndim - 1, call.weight[0].ndim - 1
    if any(x.ndim != x_last + 1 for x in call.x):
        return
    bias = Shard(call.bias[0].ndim - 1) if call.bias else Replicate()
    yield Sharding(Shard(x_last), weight=Shard(weight_last), bias=bias)
    if not call.bias:
        yield Sharding(Partial(), x=Shard(x_last), weight=Shard(weight_last - 1))
    if call.group_list is None and call.split_item in (None, 0, 1):
        for rows in map(Shard, range(x_last)):
            yield Sharding(rows, x=rows)


@handled("npu_grouped_matmul_add_")
def _grouped_matmul_add(call: Any) -> Iterator[Sharding]:
    if not call.transpose_weight:
        yield Sharding(weight=Shard(1), self=Shard(call.self.ndim - 1))


@handled("npu_conv2d")
def _conv2d(call: Any) -> Iterator[Sharding]:
    yield Sharding(Shard(0), input=Shard(0))
    if call.groups == 1:
        yield Sharding(Shard(1), weight=Shard(0), bias=Shard(0))


def _require_mesh_of_group(call: Any) -> None:
    meshes = [one.device_mesh for one in vars(call).values() if isinstance(one, DTensor)]
    if meshes[0].shape != (call.world_size,):
        raise not_supported("A fused collective needs a mesh of one axis, with world_size ranks.")


@handled_collective("npu_all_gather_base_mm")
def _all_gather_mm(call: Any) -> Iterator[Sharding]:
    _require_mesh_of_group(call)
    rows = {"input": Shard(0), "x1_scale": Shard(0)}
    yield Sharding(**rows)
    scale = Replicate() if call.x2_scale is None else Shard(call.x2_scale.ndim - 1)
    yield Sharding(Shard(1), **rows, x2=Shard(1), bias=Shard(0), x2_scale=scale)


@handled_collective("npu_mm_reduce_scatter_base")
def _mm_reduce_scatter(call: Any) -> Iterator[Sharding]:
    """As upstream, the bias and the scales are the ranks' own, joined end to end."""
    _require_mesh_of_group(call)
    yield Sharding(
        Shard(0), input=Shard(1), x2=Shard(0), bias=Shard(0), x1_scale=Shard(1), x2_scale=Shard(0)
    )
