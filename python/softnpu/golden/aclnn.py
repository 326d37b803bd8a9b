"""Calls operators through the C API, on PyTorch's memory and current stream."""

import contextlib
import ctypes
from ctypes import byref, c_int64, c_uint64, c_void_p
from typing import Any

import torch

import torch_npu

_ND = 2
_FEATURE_UNSUPPORTED = 200006
_DTYPES = {
    torch.float32: 0,
    torch.float16: 1,
    torch.int8: 2,
    torch.int32: 3,
    torch.uint8: 4,
    torch.int16: 6,
    torch.int64: 9,
    torch.float64: 11,
    torch.complex64: 16,
    torch.bfloat16: 27,
}

_library = ctypes.CDLL("libopapi.so")
_library.aclCreateTensor.restype = _library.aclCreateScalar.restype = c_void_p
_library.aclGetRecentErrMsg.restype = ctypes.c_char_p


class Missing(Exception):
    """The library reports the operator as unsupported, as SOFTNPU_MISSING_OPS asks it to."""


def _check(status: int) -> None:
    if status != 0:
        kind = Missing if status == _FEATURE_UNSUPPORTED else RuntimeError
        raise kind(f"status {status}: {_library.aclGetRecentErrMsg().decode()}")


def _describe(value: Any, cleanup: contextlib.ExitStack) -> Any:
    if isinstance(value, float):
        scalar = c_void_p(
            _library.aclCreateScalar(byref(ctypes.c_double(value)), _DTYPES[torch.float64])
        )
        cleanup.callback(_library.aclDestroyScalar, scalar)
        return scalar
    if not isinstance(value, torch.Tensor):
        return value
    axes, storage = c_int64 * value.dim(), value.untyped_storage()
    tensor = c_void_p(
        _library.aclCreateTensor(
            axes(*value.shape),
            c_uint64(value.dim()),
            _DTYPES[value.dtype],
            axes(*value.stride()),
            c_int64(int(value.storage_offset())),
            _ND,
            byref(c_int64(storage.nbytes() // value.itemsize)),
            c_uint64(1),
            c_void_p(storage.data_ptr()),
        )
    )
    cleanup.callback(_library.aclDestroyTensor, tensor)
    return tensor


def call(name: str, *arguments: Any) -> None:
    """Calls `<name>GetWorkspaceSize` and then `<name>`. A float is passed as an aclScalar."""
    size, executor = c_uint64(), c_void_p()
    with contextlib.ExitStack() as cleanup:
        described = [_describe(argument, cleanup) for argument in arguments]
        _check(_library[f"{name}GetWorkspaceSize"](*described, byref(size), byref(executor)))
        workspace = torch.empty(size.value, dtype=torch.uint8, device="npu")
        stream = c_void_p(torch_npu.npu.current_stream().npu_stream)
        _check(_library[name](c_void_p(workspace.data_ptr()), size, executor, stream))


def add(left: torch.Tensor, right: torch.Tensor, alpha: float = 1) -> torch.Tensor:
    out = left.new_empty(
        torch.broadcast_tensors(left, right)[0].shape, dtype=torch.result_type(left, right)
    )
    call("aclnnAdd", left, right, float(alpha), out)
    return out


def bucketize(
    values: torch.Tensor, boundaries: torch.Tensor, out_int32: bool = False, right: bool = False
) -> torch.Tensor:
    out = values.new_empty(values.shape, dtype=torch.int32 if out_int32 else torch.int64)
    call("aclnnBucketize", values, boundaries, bool(out_int32), bool(right), out)
    return out


def matmul(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    batches = (torch.empty(operand.shape[:-2]) for operand in (left, right))
    batch = torch.broadcast_tensors(*batches)[0].shape
    out = left.new_empty(
        (*batch, *left.shape[-2:-1], *(right.shape[-1:] if right.dim() > 1 else ()))
    )
    call("aclnnMatmul", left, right, out, 0)
    return out
