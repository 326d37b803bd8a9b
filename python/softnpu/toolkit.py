"""Locates softnpu's replacements for the vendor's toolkit: C libraries, headers and npu-smi."""

import ctypes
import importlib.metadata
import os
import sys
from pathlib import Path

_REPEAT_INITIALIZE = 100002


def folder(name: str) -> Path:
    """Finds the installed `lib` or `include` folder without the slow import of torch_npu."""
    return Path(str(importlib.metadata.distribution("torch_npu").locate_file(f"torch_npu/{name}")))


def compiler_flags() -> list[str]:
    return [f"-I{folder('include')}"]


def linker_flags() -> list[str]:
    libraries = folder("lib")
    # In conda, PyTorch's libraries lie beside a newer C++ library than the system's, and need it.
    torch_library = importlib.metadata.distribution("torch").locate_file("torch/lib/libc10.so")
    # PyTorch's libraries are not named here: ours locate them at run time.
    return [
        f"-L{libraries}",
        f"-Wl,-rpath,{libraries}",
        f"-Wl,-rpath,{Path(str(torch_library)).resolve().parent}",
        "-Wl,--allow-shlib-undefined",
        "-lascendcl",
        "-lopapi",
    ]


def put_on_paths() -> None:
    """Lets programs that this process starts find the libraries and npu-smi by name."""
    for variable, first in (
        ("LD_LIBRARY_PATH", folder("lib")),
        ("PATH", Path(__file__).with_name("bin")),
    ):
        os.environ[variable] = os.pathsep.join(filter(None, [str(first), os.environ.get(variable)]))
    # The toolkit's set-up script sets these, and libraries such as DeepSpeed read them unchecked.
    for variable in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"):
        os.environ.setdefault(variable, str(folder("lib").parent))
    os.environ["_SOFTNPU_PYTHON"] = sys.executable  # The interpreter that bin/npu-smi starts.


def load_runtime() -> ctypes.CDLL:
    """Loads libascendcl.so, which needs no PyTorch."""
    library = ctypes.CDLL(str(folder("lib") / "libascendcl.so"))
    library.aclrtGetSocName.restype = library.aclGetRecentErrMsg.restype = ctypes.c_char_p
    return library


def runtime() -> ctypes.CDLL:
    """As load_runtime, but raises RuntimeError for a bad setting."""
    library = load_runtime()
    if (status := library.aclInit(None)) == 0:
        library.aclFinalize()
    elif status != _REPEAT_INITIALIZE:
        raise RuntimeError(
            library.aclGetRecentErrMsg().decode(errors="replace").partition("\n[ERROR]")[0]
        )
    return library
