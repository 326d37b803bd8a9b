"""Rewrites the list of upstream's names that softnpu lacks, from checkouts of upstream.

    python tools/missing_names.py UPSTREAM

UPSTREAM holds pytorch/ (Ascend's) and op-plugin/. Their files are read as text.
"""

import argparse
import ast
import json
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from torch_npu import _missing


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def operators(upstream: Path) -> Iterator[str]:
    for table in (
        upstream / "op-plugin/op_plugin/config/op_plugin_functions.yaml",
        upstream / "pytorch/torch_npu/csrc/aten/npu_native_functions.yaml",
    ):
        for section in re.findall(r"^custom\w*:\n(.*?)(?=^\w+:|\Z)", text_of(table), re.M | re.S):
            yield from (f"npu::{name}" for name in re.findall(r"- func: *(\w+)", section))
    for source in (upstream / "op-plugin/op_plugin/ops/atb").glob("*.cpp"):
        yield from (f"atb::{name}" for name in re.findall(r'\.def\(\s*"(\w+)', text_of(source)))


def python_names(checkout: Path) -> Iterator[str]:
    """The recorded public names, every module, and what each module lists or defines."""
    recorded = json.loads(text_of(checkout / "test/torch_npu_schema.json"))
    yield from (name for name in recorded if name.startswith("torch_npu."))
    for source in (checkout / "torch_npu").rglob("*.py"):
        module = ".".join(source.relative_to(checkout).with_suffix("").parts)
        module = module.removesuffix(".__init__")
        if module.startswith("torch_npu.csrc"):
            continue
        yield module
        for node in ast.parse(text_of(source)).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.name.startswith("_"):
                yield f"{module}.{node.name}"
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                listed = (part for part in ast.walk(node.value) if isinstance(part, ast.Constant))
                yield from (f"{module}.{part.value!s}" for part in listed)


def first_missing_part(dotted: str) -> str | None:
    """The name as far as the first part that a module lacks. Classes are not looked into."""
    parts = dotted.split(".")
    for length in range(1, len(parts) + 1):
        name = ".".join(parts[:length])
        try:
            if not isinstance(pkgutil.resolve_name(name), ModuleType):
                return None
        except AttributeError:
            return name
    return None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("upstream", type=Path)
    upstream = parser.parse_args().upstream
    for name in ("pytorch", "op-plugin"):
        if not (upstream / name).is_dir():
            parser.error(f"{upstream / name} is missing")
    is_defined = torch._C._jit_get_schemas_for_operator
    missing = {name for name in operators(upstream) if not is_defined(name)}
    # This one changes PyTorch for the rest of the process when it is imported.
    names = (name for name in python_names(upstream / "pytorch") if "transfer_to_npu" not in name)
    missing.update(filter(None, map(first_missing_part, names)))
    _missing.NAMES_FILE.write_text("".join(f"{name}\n" for name in sorted(missing)))
    print(f"{_missing.NAMES_FILE.name}: {len(missing)} names")


if __name__ == "__main__":
    main()
