"""Supplies the two modules that vllm-ascend's build makes for one chip, with the toolkit."""

import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from torch_npu import _C

_EXTENSION = "vllm_ascend.vllm_ascend_C"
_SOURCES = {_EXTENSION: "extension.py", "vllm_ascend._build_info": "build_info.py"}
_FOLDER = Path(__file__).parents[1] / "softnpu" / "vllm"


def _leave_memory_to_the_host() -> None:
    """vLLM fills nine tenths of a device with its cache, and by default that is the whole host."""
    if not os.environ.get("SOFTNPU_MEMORY", "").strip() and not _C.is_dry_run():
        share = _C.host_memory() // 2 // int(os.environ.get("SOFTNPU_DEVICES", "").strip() or 1)
        os.environ["SOFTNPU_MEMORY"] = f"{min(share, _C.chip().memory) >> 20}M"


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SOURCES or PathFinder.find_spec(_EXTENSION, path) is not None:
            return None
        _leave_memory_to_the_host()
        return importlib.util.spec_from_file_location(name, _FOLDER / _SOURCES[name])


def install() -> None:
    sys.meta_path.insert(0, _Finder())
