"""Describes this installation, for a bug report: `python -m torch_npu.utils.collect_env`."""

import os
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils import collect_env as pytorch

from torch_npu import _C, version
from torch_npu.npu.utils import get_cann_version


class SystemEnv(NamedTuple):
    """A field is None if it could not be found out."""

    torch_version: str
    torch_npu_version: str
    is_debug_build: str
    gcc_version: str | None
    clang_version: str | None
    cmake_version: str | None
    os: str | None
    libc_version: str
    python_version: str
    python_platform: str
    pip_version: str
    pip_packages: str | None
    conda_packages: str | None
    caching_allocator_config: str
    is_xnnpack_available: str
    cpu_info: str | None
    cann_version: str


_REPORT = """\
PyTorch version: {torch_version}
Torch-npu version: {torch_npu_version}
Device: softnpu, standing in for {chip}
Is debug build: {is_debug_build}
OS: {os}
GCC version: {gcc_version}
Clang version: {clang_version}
CMake version: {cmake_version}
Libc version: {libc_version}

Python version: {python_version}
Python platform: {python_platform}
Is XNNPACK available: {is_xnnpack_available}

CPU:
{cpu_info}

CANN:
{cann_version}

Versions of relevant libraries:
{packages}"""


def get_torch_npu_install_path() -> str:
    """The folder that holds the `torch_npu` package."""
    return str(Path(__file__).parents[2])


def get_torch_npu_version() -> str:
    return version.__version__


def check_path_owner_consistent(path: str | os.PathLike[str]) -> None:
    """Despite its name, the vendor's function only checks that the path exists."""
    if not os.path.exists(path):
        raise RuntimeError(f"The path does not exist: {path}")


def check_directory_path_readable(path: str | os.PathLike[str]) -> None:
    check_path_owner_consistent(path)
    if os.path.islink(path):
        raise RuntimeError(f"Invalid path is a symbolic link: {path}")
    if not os.access(path, os.R_OK):
        raise RuntimeError(f"The path permission check failed: {path}")


def get_env_info() -> SystemEnv:
    pip_version, pip_packages = pytorch.get_pip_packages(pytorch.run)
    return SystemEnv(
        torch_version=torch.__version__,
        torch_npu_version=get_torch_npu_version(),
        is_debug_build=str(torch.version.debug),
        gcc_version=pytorch.get_gcc_version(pytorch.run),
        clang_version=pytorch.get_clang_version(pytorch.run),
        cmake_version=pytorch.get_cmake_version(pytorch.run),
        os=pytorch.get_os(pytorch.run),
        libc_version=pytorch.get_libc_version(),
        python_version=" ".join(sys.version.split()),
        python_platform=pytorch.get_python_platform(),
        pip_version=pip_version,
        pip_packages=pip_packages,
        conda_packages=pytorch.get_conda_packages(pytorch.run),
        caching_allocator_config=os.environ.get("PYTORCH_NPU_ALLOC_CONF", ""),
        is_xnnpack_available=str(getattr(torch._C, "_is_xnnpack_enabled", bool)()),
        cpu_info=pytorch.get_cpu_info(pytorch.run),
        cann_version=get_cann_version(),
    )


def pretty_str(envinfo: SystemEnv) -> str:
    fields = {
        name: "Could not collect" if value is None else value
        for name, value in envinfo._asdict().items()
    }
    lists = {envinfo.pip_version: fields["pip_packages"], "conda": fields["conda_packages"]}
    packages = "\n".join(
        f"[{installer}] {line}"
        for installer, lines in lists.items()
        for line in lines.splitlines() or ["No relevant packages"]
    )
    return _REPORT.format(**fields, packages=packages, chip=_C.chip().name)


def get_pretty_env_info() -> str:
    return pretty_str(get_env_info())


def main() -> None:
    print("Collecting environment information...")
    print(get_pretty_env_info())


if __name__ == "__main__":
    main()
