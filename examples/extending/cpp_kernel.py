"""Compiles running_sum.cpp, loads it, and calls its operator. Needs a C++ compiler and ninja."""

from pathlib import Path

import torch
from torch.utils import cpp_extension

import softnpu


def load() -> None:
    cpp_extension.load(
        "running_sum",
        [str(Path(__file__).with_name("running_sum.cpp"))],
        extra_include_paths=softnpu.include_paths(),
        extra_ldflags=[*(f"-L{path}" for path in softnpu.library_paths()), "-lsoftnpu"],
        is_python_module=False,
    )


if __name__ == "__main__":
    load()
    print(torch.ops.example.running_sum(torch.ones(4, device="npu")).tolist())
