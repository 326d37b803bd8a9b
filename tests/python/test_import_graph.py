"""The Python packages import in one direction only."""

import ast
import graphlib
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "python"


def import_graph(root):
    """For each module under `root`, the modules that it takes names from.

    Imports inside functions count too: deferring one hides a cycle but does not remove it.
    """
    files = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in [*root.rglob("*.pyi"), *root.rglob("*.py")]
    }

    def targets(node, package):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            source = ".".join(filter(None, [*above, node.module]))
            submodules = (f"{source}.{alias.name}" for alias in node.names)
            return [name if name in files else source for name in submodules]
        return []

    return {
        module: {
            target
            for node in ast.walk(ast.parse(path.read_bytes()))
            for target in targets(node, path.relative_to(root).parent.parts)
            if target in files
        }
        for module, path in files.items()
    }


def test_no_module_imports_itself_through_others():
    graph = import_graph(SOURCES)
    assert "torch_npu.npu._state" in graph["torch_npu.npu.devices"]
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError lists the modules of a cycle.


def test_a_deferred_relative_import_counts(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text("from package import child\nname = 1")
    (tmp_path / "package/child.py").write_text("def late():\n    from . import name")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(import_graph(tmp_path)).prepare()
