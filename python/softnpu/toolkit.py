"""Where the C libraries and headers are installed."""

import importlib.metadata
import os
from pathlib import Path


def folder(name: str) -> Path:
    """`lib` or `include`. Found without importing torch_npu, which takes a second."""
    return Path(str(importlib.metadata.distribution("torch_npu").locate_file(f"torch_npu/{name}")))


def compiler_flags() -> list[str]:
    return [f"-I{folder('include')}"]


def linker_flags() -> list[str]:
    libraries = folder("lib")
    # The libraries find PyTorch's by themselves, at run time.
    return [
        f"-L{libraries}",
        f"-Wl,-rpath,{libraries}",
        "-Wl,--allow-shlib-undefined",
        "-lascendcl",
        "-lopapi",
    ]


def put_on_paths() -> None:
    """Lets programs that this process starts load the libraries by name."""
    found = [str(folder("lib")), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, found))
