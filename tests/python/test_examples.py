import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_graph_decode(capsys):
    runpy.run_path(str(EXAMPLES / "graph_decode.py"), run_name="__main__")
    assert "each equal to an eager step" in capsys.readouterr().out
