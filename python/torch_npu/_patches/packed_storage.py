"""Patches for the places where PyTorch reaches a storage's memory without calling an operator.

In a private format that memory is rearranged, so the bytes there are not the tensor's values in
order. PyTorch has no hook for a backend in these places.
"""

import functools
from typing import Any

import torch
import torch.utils.dlpack

from torch_npu import _C


def install() -> None:
    _use_logical_bytes_in_legacy_files()
    _refuse_to_share_by_address()


def _use_logical_bytes_in_legacy_files() -> None:
    """`pickle` and the non-zip form of `torch.save` both use PyTorch's legacy file format."""
    storage_type: Any = torch.UntypedStorage
    write_file, set_from_file = storage_type._write_file, storage_type._set_from_file

    def write_logical_bytes(self: torch.UntypedStorage, *args: Any) -> Any:
        return write_file(self.cpu() if _C.is_packed(self) else self, *args)

    def read_logical_bytes(self: torch.UntypedStorage, *args: Any) -> Any:
        result = set_from_file(self, *args)
        _C.finish_legacy_read(self)
        return result

    storage_type._write_file = write_logical_bytes
    storage_type._set_from_file = read_logical_bytes


def _require_plain(storage: torch.UntypedStorage, action: str) -> None:
    if _C.is_packed(storage):
        raise RuntimeError(
            f"Cannot {action} in a private format, since the result would hold its values out of "
            "order. Convert it first with torch_npu.npu_format_cast(tensor, torch_npu.Format.ND)."
        )


def _refuse_to_share_by_address() -> None:
    storage_type: Any = torch.UntypedStorage
    get_item, to_dlpack = storage_type.__getitem__, torch.utils.dlpack.to_dlpack
    swap_memory: Any = getattr(storage_type, "_swap_data_ptr_", None)

    def get_item_in_order(self: torch.UntypedStorage, index: Any) -> Any:
        if isinstance(index, slice):
            _require_plain(self, "slice a storage")
        return get_item(self, index)

    def swap_in_order(self: torch.UntypedStorage, other: torch.UntypedStorage) -> Any:
        for storage in (self, other):
            _require_plain(storage, "swap the memory of a storage")
        return swap_memory(self, other)

    @functools.wraps(to_dlpack)
    def export_in_order(data: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if isinstance(data, torch.Tensor) and data.device.type == "npu":
            _require_plain(data.untyped_storage(), "export a tensor")
        return to_dlpack(data, *args, **kwargs)

    storage_type.__getitem__ = get_item_in_order
    if swap_memory is not None:
        storage_type._swap_data_ptr_ = swap_in_order
    for module in (torch, torch.utils.dlpack):
        vars(module)["to_dlpack"] = export_in_order
