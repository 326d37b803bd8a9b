"""softnpu: a software Ascend NPU, behind the vendor's Python API. It drives no real hardware."""

from torch_npu import _compatibility  # noqa: F401

# isort: split
from torch_npu import _C, _registration, npu, utils, version
from torch_npu.version import __version__

__all__ = ["_C", "__version__", "npu", "utils", "version"]

_registration.register()
