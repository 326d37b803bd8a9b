"""Sharing, cloning, exporting and printing device tensors."""

from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_npu import _C
from torch_npu._errors import not_supported


def install() -> None:
    _keep_storage_unshared()
    _keep_formats_in_clones()
    _name_the_device_for_dlpack()
    _print_from_the_host()


def _keep_storage_unshared() -> None:
    """PyTorch reports accelerator storage as shared, but no other process can map softnpu's."""
    storage_type: Any = torch.UntypedStorage
    is_shared = storage_type.is_shared

    def is_shared_unless_npu(self: torch.UntypedStorage) -> bool:
        return self.device.type != "npu" and is_shared(self)

    def unless_npu(share: Any) -> Any:
        def share_or_refuse(self: torch.UntypedStorage, *args: Any, **kwargs: Any) -> Any:
            if self.device.type == "npu":
                raise not_supported(
                    "softnpu does not implement sharing an npu tensor with another process. Send "
                    "tensor.cpu(), or use a collective."
                )
            return share(self, *args, **kwargs)

        return share_or_refuse

    storage_type.is_shared = is_shared_unless_npu
    storage_type._share_fd_cpu_ = unless_npu(storage_type._share_fd_cpu_)
    storage_type._share_filename_cpu_ = unless_npu(storage_type._share_filename_cpu_)


def _name_the_device_for_dlpack() -> None:
    """`torch.from_dlpack` asks for this first, and PyTorch does not know the device's new name."""
    dlpack_device = torch.Tensor.__dlpack_device__

    def dlpack_device_or_npu(self: torch.Tensor) -> Any:
        if self.device.type == "npu":
            return DLDeviceType.kDLExtDev, self.device.index
        return dlpack_device(self)

    torch.Tensor.__dlpack_device__ = dlpack_device_or_npu  # type: ignore[method-assign]


def _keep_formats_in_clones() -> None:
    """`copy.deepcopy` clones storages, and PyTorch's own clone would drop a private format."""
    clone = torch.UntypedStorage.clone

    def clone_with_format(self: torch.UntypedStorage) -> Any:
        return _C.clone_storage(self) if self.device.type == "npu" else clone(self)

    torch.UntypedStorage.clone = clone_with_format  # type: ignore[method-assign, assignment]


def _print_from_the_host() -> None:
    """Prints a CPU copy, because the chip refuses PyTorch's formatting operators on some inputs."""
    format_values = torch._tensor_str._tensor_str

    def format_host_values(tensor: torch.Tensor, indent: int) -> Any:
        on_device = tensor.device.type == "npu" and torch._C._has_storage(tensor)
        return format_values(tensor.cpu() if on_device else tensor, indent)

    torch._tensor_str._tensor_str = format_host_values
