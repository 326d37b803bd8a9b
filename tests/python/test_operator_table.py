import runpy
from pathlib import Path


def test_the_docs_list_the_operators_as_defined():
    tool = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text() == tool["current_page"](), "run `make format`"
