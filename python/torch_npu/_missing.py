"""Makes the error for a name that upstream has, and softnpu lacks, say so.

Any other unknown name, such as a typo, gets Python's usual error. Either way `hasattr` and
`importlib.util.find_spec` still answer no, since libraries use them to choose a path.
"""

import dis
import importlib.abc
import sys
from collections.abc import Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import torch

from torch_npu import _C
from torch_npu._import_hooks import after_import

# `tools/missing_names.py` writes this file: operators as `npu::name`, and Python names in full.
NAMES_FILE = Path(__file__).with_name("missing_names.txt")
_NAMES = frozenset(NAMES_FILE.read_text().split())


def _reported(name: str, what: str) -> str:
    lack = f"softnpu does not implement {what}"
    _C.log_missing(name, f"{lack}.")
    return lack


def explain_operators(namespace: str, blame_every_name: bool = False) -> None:
    """For `torch.ops.<namespace>`. Blame every name if upstream's own list is not known."""

    class Namespace(torch._ops._OpNamespace):
        __module__ = "torch._ops"  # Operators inherit it, and traced graphs name them by it.

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError as error:
                qualified = f"{namespace}::{name}"
                if qualified not in _NAMES and (not blame_every_name or name.startswith("__")):
                    raise
                lack = _reported(qualified, f"the operator {qualified}")
                raise AttributeError(f"{error}: {lack}") from None

    getattr(torch.ops, namespace).__class__ = Namespace


def _lack_of_attribute(module: str, name: str) -> str | None:
    if module in ("torch_npu", "torch_npu.atb") and {f"npu::{name}", f"atb::{name}"} & _NAMES:
        return _reported(name, f"the operator {name}")
    dotted = f"{module}.{name}"
    return _reported(dotted, dotted) if dotted in _NAMES else None


def _is_importing_a_name(frame: FrameType) -> bool:
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM"


def _explain_attributes(module: ModuleType) -> None:
    find = vars(module).get("__getattr__")

    def find_or_explain(name: str) -> Any:
        message = f"module '{module.__name__}' has no attribute '{name}'"
        try:
            if find is None:
                raise AttributeError(message)
            return find(name)
        except AttributeError:
            if (lack := _lack_of_attribute(module.__name__, name)) is None:
                raise
        # `from module import name` would replace an AttributeError's text with its own.
        error = ImportError if _is_importing_a_name(sys._getframe(1)) else AttributeError
        raise error(f"{message}: {lack}")

    vars(module)["__getattr__"] = find_or_explain


class _LastFinder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        # The caller is importlib's `_find_spec`. Its own caller either imports, or only asks.
        if name in _NAMES and sys._getframe(2).f_code.co_name != "find_spec":
            message = f"No module named '{name}': {_reported(name, name)}"
            raise ModuleNotFoundError(message, name=name)


def install() -> None:
    for namespace in ("npu", "atb"):
        explain_operators(namespace)
    parents = {name.rpartition(".")[0] for name in _NAMES} - {""}
    for parent in parents | {"torch_npu", "torch_npu.atb"}:
        after_import(parent, _explain_attributes)
    sys.meta_path.append(_LastFinder())
