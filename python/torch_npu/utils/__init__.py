"""The vendor's utilities."""

from torch_npu import version
from torch_npu.utils import storage
from torch_npu.utils.combine_tensors import (
    get_part_combined_tensor,
    is_combined_tensor_valid,
    npu_combine_tensors,
)

__all__ = [
    "get_cann_version",
    "get_part_combined_tensor",
    "is_combined_tensor_valid",
    "npu_combine_tensors",
    "storage",
]


def get_cann_version(module: str = "CANN") -> str:
    """The toolkit release that softnpu follows. Every module of the toolkit has the same one."""
    return version.cann
