import runpy
from pathlib import Path

import pytest

import torch_npu


def test_the_docs_list_the_operators_as_defined():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text() == tool["current_page"](), "run `make format`"


def test_a_missing_operator_is_named():
    assert not hasattr(torch_npu, "npu_nms_v4")
    with pytest.raises(AttributeError, match="softnpu does not implement the operator npu_nms_v4"):
        torch_npu.npu_nms_v4()
