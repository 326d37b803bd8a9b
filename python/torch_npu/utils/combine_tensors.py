"""Moves many tensors into one flat buffer, so that one operator can work on them all."""

from collections.abc import Sequence

import torch

from torch_npu._errors import ErrorCode, coded

__all__ = ["get_part_combined_tensor", "is_combined_tensor_valid", "npu_combine_tensors"]


def _stored_elements(tensor: torch.Tensor) -> int:
    """This counts the padding of a private format too."""
    return tensor.untyped_storage().nbytes() // tensor.itemsize


def _check_combinable(tensors: Sequence[torch.Tensor]) -> None:
    def refuse(rule: str, code: ErrorCode) -> RuntimeError:
        return RuntimeError(coded(f"Tensors to combine must {rule}.", code))

    if any(tensor is None for tensor in tensors):
        raise refuse("not have `None`", ErrorCode.BAD_PARAMETER)
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise refuse("have the same dtype", ErrorCode.BAD_TYPE)
        if tensor.device.type != "npu":
            raise refuse(f"be on NPU, got {tensor.device.type}", ErrorCode.BAD_VALUE)
        if tensor.device != tensors[0].device:
            raise refuse("be on the same NPU", ErrorCode.BAD_VALUE)
        if not tensor.is_contiguous():
            raise refuse("be contiguous", ErrorCode.BAD_VALUE)


def npu_combine_tensors(
    list_of_tensor: Sequence[torch.Tensor], require_copy_value: bool = True
) -> torch.Tensor | None:
    """Returns the buffer, or None if it would be empty. Values that are not copied become zeros."""
    _check_combinable(list_of_tensor)
    if not (total := sum(map(_stored_elements, list_of_tensor))):
        return None
    combined, start = list_of_tensor[0].new_zeros(total), 0
    for tensor in list_of_tensor:
        storage = tensor.untyped_storage()
        values = storage.clone() if require_copy_value else None
        torch.ops.npu.npu_change_data_ptr(tensor, combined, start)
        if values is not None:
            storage.copy_(values)
        start += _stored_elements(tensor)
    return combined


def get_part_combined_tensor(
    combined_tensor: torch.Tensor | None, index: int, size: int
) -> torch.Tensor | None:
    """A tensor that shares `size` elements of the buffer, from `index` on."""
    if combined_tensor is None or size == 0:
        return None
    if index + size > (stored := _stored_elements(combined_tensor)):
        message = (
            f"(index + size) ({index + size}) > "
            f"torch_npu.get_storage_size(combined_tensor) ({stored})"
        )
        raise RuntimeError(coded(message, ErrorCode.BAD_VALUE))
    part = combined_tensor.new_empty(size)
    torch.ops.npu.npu_change_data_ptr(part, combined_tensor, index)
    return part


def is_combined_tensor_valid(
    combined_tensor: torch.Tensor | None, list_of_tensor: Sequence[torch.Tensor | None]
) -> bool:
    """Whether all the tensors still lie in the buffer."""
    if combined_tensor is None:
        return not list_of_tensor
    start = combined_tensor.data_ptr()
    addresses = range(start, start + combined_tensor.untyped_storage().nbytes())
    return all(
        tensor is not None
        and tensor.is_contiguous()
        and (tensor.numel() == 0 or tensor.data_ptr() in addresses)
        for tensor in list_of_tensor
    )
