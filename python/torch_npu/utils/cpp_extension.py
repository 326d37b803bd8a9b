"""Builds a C++ extension against softnpu's headers and libraries."""

from pathlib import Path
from typing import Any

from torch.utils.cpp_extension import CppExtension

_PACKAGE = Path(__file__).parents[1]


def NpuExtension(name: str, sources: list[str], *args: Any, **kwargs: Any) -> Any:
    """A `CppExtension` that can use the C API and `softnpu/launch.h`.

    The vendor's C++ classes, such as those of `torch_npu/csrc`, have no headers here.
    """
    additions = {
        "include_dirs": [str(_PACKAGE / "include")],
        "library_dirs": [str(_PACKAGE / "lib")],
        "runtime_library_dirs": [str(_PACKAGE / "lib")],
        "libraries": ["softnpu", "ascendcl", "opapi"],
    }
    for option, values in additions.items():
        kwargs[option] = [*kwargs.get(option, []), *values]
    return CppExtension(name, sources, *args, **kwargs)
