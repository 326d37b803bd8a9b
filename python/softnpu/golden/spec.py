"""Finding and reading spec files, in the class form and the legacy one."""

import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from softnpu import arrays
from softnpu.arrays import Array
from softnpu.golden.errors import SpecError, UsageError, describe
from softnpu.golden.standards import Standard

_DECLARATION = re.compile(rb"__(spec|golden)__\s*[:=]")


@dataclass
class Spec:
    path: Path
    op: str
    golden: Callable[..., Any]
    standards: dict[str, Standard] | None  # None in the legacy form.
    third_party: Callable[..., list[Array]] | None = None

    def standard(self, dtype: str) -> Standard | None:
        if self.standards is not None:
            return self.standards.get(dtype)
        return Standard("stat_rel_err" if arrays.is_inexact(np.dtype(dtype)) else "binary_equal")


@dataclass
class BrokenSpec:
    path: Path
    op: str  # Empty if the file failed before it named any.
    cause: str


def find_files(paths: Sequence[Path]) -> list[Path]:
    """In a folder, takes only files that look like specs, because loading a file runs it."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist")
        found = (
            [path]
            if not path.is_dir()
            else [
                file
                for file in sorted(path.rglob("*.py"))
                if not any(part.startswith(".") for part in file.relative_to(path).parts)
                and file.is_file()
                and (file.name == "golden.py" or _DECLARATION.search(file.read_bytes()))
            ]
        )
        if not found:
            raise UsageError(f"{path} holds no spec file")
        files |= {file.resolve(): file for file in found}
    return list(files.values())


def load(path: Path) -> Iterator[Spec | BrokenSpec]:
    try:
        namespace = _run(path)
        classes, functions = _declared(namespace)
    except (Exception, SystemExit) as error:
        yield BrokenSpec(path, "", describe(error))
        return
    for op in functions | classes:
        try:
            if op in classes:
                yield _from_class(path, op, _named(namespace, classes[op], "class"), namespace)
            else:
                yield Spec(path, op, _named(namespace, functions[op], "function"), None)
        except (SpecError, ValueError) as error:
            yield BrokenSpec(path, str(op), str(error))


def _run(path: Path) -> dict[str, Any]:
    """Runs a spec file, which may import modules from its own folder.

    Those are removed from sys.modules afterwards, as another spec may have modules of that name.
    """
    folder, known = path.resolve().parent, set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        return runpy.run_path(str(path))
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            if Path(vars(sys.modules[name]).get("__file__") or "/").parent == folder:
                del sys.modules[name]


def _declared(namespace: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    classes = dict(_table(namespace.get("__spec__") or {}, "__spec__"))
    legacy = _table(namespace.get("__golden__", {}), "__golden__")
    functions = dict(_table(legacy.get("kernel", {}), "__golden__['kernel']"))
    if not classes and not functions:
        raise SpecError("it declares no operator in __spec__ or __golden__['kernel']")
    return classes, functions


def _table(value: Any, name: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise SpecError(f"{name} must be a dict, but is {value!r}")
    return value


def _named(namespace: dict[str, Any], name: Any, kind: str) -> Any:
    if not isinstance(name, str) or not callable(namespace.get(name)):
        raise SpecError(f"it names the {kind} {name!r}, which the file does not define")
    return namespace[name]


def _from_class(path: Path, op: str, owner: type, namespace: dict[str, Any]) -> Spec:
    golden, name = getattr(owner, "golden", None), owner.__name__
    if not callable(golden):
        raise SpecError(f"{name} has no golden method")
    standards = {}
    for dtype, entry in _table(getattr(owner, "tolerance", None), f"{name}.tolerance").items():
        fields = _table(entry, f"{name}.tolerance[{dtype!r}]")
        standards[arrays.dtype_name(dtype)] = Standard(
            fields.get("standard", ""), fields.get("level")
        )
    if not standards:
        raise SpecError(f"{name}.tolerance lists no dtype")
    crossed = {dtype for dtype, standard in standards.items() if standard.name == "cross_check"}
    if others := crossed.difference(arrays.FLOATS):
        raise SpecError(f"cross_check is not defined for {', '.join(sorted(others))}")
    peers = _table(getattr(owner, "third_party", {}), f"{name}.third_party") if crossed else {}
    if crossed and not peers:
        raise SpecError(f"cross_check needs {name}.third_party")
    return Spec(path, op, golden, standards, _third_party(peers, namespace) if crossed else None)


def _third_party(peers: Mapping[str, Any], namespace: dict[str, Any]) -> Callable[..., list[Array]]:
    library = "torch" if "torch" in peers else next(iter(peers))
    try:
        function = namespace.get(peers[library]) or pkgutil.resolve_name(peers[library])
    except Exception as error:
        raise SpecError(
            f"cannot find the third party {peers[library]!r}: {describe(error)}"
        ) from None

    def call(*inputs: Array, **attributes: Any) -> list[Array]:
        return as_outputs(
            function(
                *(map(arrays.to_tensor, inputs) if library == "torch" else inputs), **attributes
            )
        )

    return call


def as_outputs(returned: Any) -> list[Array]:
    """Converts one array or tensor, or a sequence of them, to a list of NumPy arrays."""
    many = isinstance(returned, list | tuple)
    return [arrays.to_array(output) for output in (returned if many else [returned])]
