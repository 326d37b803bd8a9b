"""`torch.npu.aclnn`: the counterpart of `torch.backends.cudnn`."""

import contextlib
import sys
import types
from collections.abc import Iterator

from torch_npu.npu.aclnn.backends import version
from torch_npu.npu.npu_config import conv

__all__ = ["flags", "version"]


@contextlib.contextmanager
def flags(allow_hf32: bool = True) -> Iterator[None]:
    before, conv.allow_hf32 = conv.allow_hf32, allow_hf32
    try:
        yield
    finally:
        conv.allow_hf32 = before


class _Module(types.ModuleType):
    """Programs assign to `allow_hf32`, which only a property can notice."""

    @property
    def allow_hf32(self) -> bool:
        return conv.allow_hf32

    @allow_hf32.setter
    def allow_hf32(self, allowed: bool) -> None:
        conv.allow_hf32 = allowed


sys.modules[__name__].__class__ = _Module
