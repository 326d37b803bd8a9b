"""torch.npu.FloatTensor, torch.npu.FloatStorage and their siblings."""

import warnings
from typing import Any, NoReturn

import torch
from torch.storage import _LegacyStorage

from torch_npu._errors import ErrorCode, coded

_DTYPES = {
    "Bool": torch.bool,
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Half": torch.float16,
    "BFloat16": torch.bfloat16,
    "Float": torch.float32,
    "Double": torch.float64,
}


class _TensorType(type):
    dtype: torch.dtype
    layout = torch.strided
    is_npu = True
    is_cuda = is_sparse = False
    _warned = False

    def __instancecheck__(cls, instance: object) -> bool:
        return (
            isinstance(instance, torch.Tensor)
            and instance.device.type == "npu"
            and (instance.dtype, instance.layout) == (cls.dtype, cls.layout)
        )

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not _TensorType._warned:
            _TensorType._warned = True
            warnings.warn(
                "The torch.npu.*Tensor constructors are no longer recommended: use "
                "torch.tensor(data, dtype=..., device='npu').",
                stacklevel=2,
            )
        return torch.empty(0, dtype=cls.dtype, device="npu").new(*args, **kwargs)

    def __repr__(cls) -> str:
        return f"<class '{cls.__name__}'>"


class _Storage(_LegacyStorage):
    @classmethod
    def from_buffer(cls, *args: Any, **kwargs: Any) -> NoReturn:
        message = "from_buffer: Not available for NPU storage"
        raise RuntimeError(coded(message, ErrorCode.UNAVAILABLE))


def _make_types() -> dict[str, type]:
    types: dict[str, type] = {}
    for name, dtype in _DTYPES.items():
        # Tensor.type reads the device from a type's name, and storages read it from the module's.
        fields = {"__module__": "torch_npu.npu", "dtype": dtype, "_dtype": dtype}
        types[f"{name}Tensor"] = _TensorType(f"torch.npu.{name}Tensor", (), fields)
        types[f"{name}Storage"] = type(f"{name}Storage", (_Storage,), fields)
    return types


LEGACY_TYPES = _make_types()
