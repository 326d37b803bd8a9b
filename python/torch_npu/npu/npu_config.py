"""The vendor's options. Only `allow_internal_format` changes what softnpu does."""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any

from torch_npu import _C
from torch_npu._errors import ErrorCode, coded
from torch_npu.npu._hardware import refusal
from torch_npu.npu._state import init, is_initialized
from torch_npu.npu.core_limits import (  # noqa: F401
    get_device_limit,
    get_stream_limit,
    reset_stream_limit,
    set_device_limit,
    set_stream_limit,
)
from torch_npu.npu.devices import synchronize

_CHOICES = {
    "ACL_AICORE_NUM": [str(count) for count in range(1, 33)],
    "ACL_OP_COMPILER_CACHE_MODE": ["disable", "enable", "force"],
    "ACL_OP_DEBUG_LEVEL": ["0", "1", "2", "3", "4"],
    "ACL_OP_SELECT_IMPL_MODE": ["high_performance", "high_precision"],
    "ACL_PRECISION_MODE": ["allow_fp32_to_fp16", "must_keep_origin_dtype"],
}


def set_option(option: Mapping[str, Any]) -> None:
    if not isinstance(option, Mapping):
        raise TypeError(coded("npu option must be a dict.", ErrorCode.BAD_PARAMETER))
    texts = {name: str(value) for name, value in option.items()}
    for name, value in texts.items():
        if value not in _CHOICES.get(name, [value]):
            message = f"value of {name} should be in {_CHOICES[name]} but got {value}"
            raise ValueError(coded(message, ErrorCode.BAD_PARAMETER))
    _C._npu_setOption(texts)


def _switch(name: str, on: object) -> None:
    _C._npu_setOption({name: "enable" if on else "disable"})


def _is_on(name: str, by_default: bool) -> bool:
    value = _C._npu_getOption(name)
    return value == b"enable" if value else by_default


def set_compile_mode(jit_compile: bool = False) -> None:
    if is_initialized():
        synchronize()
    _switch("jitCompile", jit_compile)


def is_jit_compile_false() -> bool:
    init()
    return _C._npu_is_jit_compile_false()


def set_mm_bmm_format_nd(is_nd: bool = True) -> None:
    _switch("MM_BMM_ND_ENABLE", is_nd)


def get_mm_bmm_format_nd() -> bool:
    return _is_on("MM_BMM_ND_ENABLE", by_default=True)


class _Config:
    """`torch.npu.config`. As in the vendor's, `allow_internal_format` can be set but not read."""

    def __setattr__(self, name: str, value: object) -> None:
        if name != "allow_internal_format":
            raise AttributeError(f"torch.npu.config has no option '{name}'")
        _switch("ALLOW_INTERNAL_FORMAT", value)


class _Precision:
    """Holds `allow_hf32`. The chip may then round float32 operands to HF32; softnpu never does."""

    def __init__(self, option: str, by_default: bool) -> None:
        self._option, self._by_default = option, by_default

    @property
    def allow_hf32(self) -> bool:
        return _is_on(self._option, self._by_default)

    @allow_hf32.setter
    def allow_hf32(self, allowed: bool) -> None:
        if not isinstance(allowed, bool):
            message = f"allow_hf32 must be a bool, but got {type(allowed).__name__}"
            raise TypeError(coded(message, ErrorCode.BAD_TYPE))
        _switch(self._option, allowed)


class CubeMathType(IntEnum):
    KEEP_DTYPE = 0
    ALLOW_FP32_DOWN_PRECISION = 1
    USE_FP16 = 2
    USE_HF32 = 3
    FORCE_GRP_ACC_FOR_FP32 = 4
    USE_FP32_ADD = 4


class _Matmul(_Precision):
    @property
    def cube_math_type(self) -> CubeMathType | None:
        value = _C._npu_getOption("CUBE_MATH_TYPE")
        return CubeMathType(int(value)) if value else None

    @cube_math_type.setter
    def cube_math_type(self, value: CubeMathType) -> None:
        if not isinstance(value, CubeMathType):
            raise TypeError(f"value should be one of Enum CubeMathType, but got {type(value)}")
        _C._npu_setOption({"CUBE_MATH_TYPE": str(value.value)})


config = _Config()
matmul = _Matmul("ALLOW_MATMUL_HF32", by_default=False)
conv = _Precision("ALLOW_CONV_HF32", by_default=True)

init_dump = refusal("torch.npu.init_dump", "the toolkit's dump service")
set_dump = refusal("torch.npu.set_dump", "the toolkit's dump service")
finalize_dump = refusal("torch.npu.finalize_dump", "the toolkit's dump service")
set_aoe = refusal("torch.npu.set_aoe", "the toolkit's graph compiler")
