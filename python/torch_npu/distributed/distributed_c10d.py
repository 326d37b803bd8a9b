"""The collectives and the functions on groups that only the vendor has."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from torch_npu._errors import ErrorCode, coded
from torch_npu.distributed._backend import is_hccl_available
from torch_npu.npu._hardware import refusal

__all__ = [
    "all_gather_into_tensor_uneven",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
    "reinit_process_group",
]

reinit_process_group = refusal(
    "torch_npu.distributed.reinit_process_group",
    "links that can be rebuilt. Destroy the group and make a new one",
)


def _split_rows(whole: torch.Tensor, rows: Sequence[int] | None, group: Any) -> list[torch.Tensor]:
    ranks = dist.get_world_size(group)
    rows = rows or [len(whole) // ranks] * ranks
    if len(rows) != ranks or sum(rows) != len(whole):
        message = f"Split sizes {rows} do not share {len(whole)} rows among {ranks} ranks."
        raise RuntimeError(coded(message, ErrorCode.BAD_VALUE))
    return list(whole.split(list(rows)))


def reduce_scatter_tensor_uneven(
    output: torch.Tensor,
    input: torch.Tensor,
    input_split_sizes: Sequence[int] | None = None,
    op: Any = dist.ReduceOp.SUM,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """Like `reduce_scatter_tensor`, but rank i receives `input_split_sizes[i]` rows."""
    return dist.reduce_scatter(
        output, _split_rows(input, input_split_sizes, group), op, group, async_op
    )


def all_gather_into_tensor_uneven(
    output: torch.Tensor,
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    group: Any = None,
    async_op: bool = False,
) -> Any:
    """Like `all_gather_into_tensor`, but rank i contributes `output_split_sizes[i]` rows."""
    return dist.all_gather(_split_rows(output, output_split_sizes, group), input, group, async_op)
