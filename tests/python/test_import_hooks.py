import importlib.util
import sys

from torch_npu._import_hooks import after_import


def test_a_callback_runs_once_when_the_module_is_complete(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("value = 3")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    after_import("imported_late", lambda module: seen.append(module.value))
    assert importlib.util.find_spec("imported_late") is not None
    assert seen == []
    importlib.reload(importlib.import_module("imported_late"))
    assert seen == [3]
    after_import("imported_late", lambda module: seen.append(module.value + 1))
    assert seen == [3, 4]
    del sys.modules["imported_late"]
