"""The vendor's additions to `torch.distributed`."""

import torch

from torch_npu.distributed.distributed_c10d import (
    all_gather_into_tensor_uneven,
    is_hccl_available,
    reduce_scatter_tensor_uneven,
    reinit_process_group,
)

__all__ = [
    "all_gather_into_tensor_uneven",
    "is_available",
    "is_hccl_available",
    "reduce_scatter_tensor_uneven",
    "reinit_process_group",
]

_make_hccl_premul_sum = torch._C._distributed_c10d._make_nccl_premul_sum


def is_available() -> bool:
    return torch.distributed.is_available()
