"""The CI recipe of docs/testing.md, in a new environment outside the checkout."""

import re
import subprocess
from pathlib import Path

import pytest

from helpers import clean_environment

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[2]

LIBRARY = {
    "requirements.txt": "torch==2.7.1\ntorch-npu==2.7.1\ntransformers>=5\n",
    "pyproject.toml": '[project]\nname = "downstream"\nversion = "1"\n'
    'dependencies = ["torch-npu==2.7.1"]\n[tool.setuptools]\npy-modules = []\n',
    "test_chip.py": "import torch\ndef test_chip():\n"
    "    assert torch.npu.get_device_name() == 'Ascend310P3'\n",
}


def wheel():
    subprocess.run(["make", "wheel"], cwd=ROOT, check=True)
    return str(max((ROOT / "dist").glob("*.whl"), key=lambda path: path.stat().st_mtime))


def repository():
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, repository])
def test_a_library_that_pins_the_vendors_package(tmp_path, source):
    for name, text in LIBRARY.items():
        (tmp_path / name).write_text(text)
    recipe = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.S)[1]
    script = f"""{recipe}
        python "$ROOT/examples/chat.py" --model distilbert/distilgpt2 --max-new-tokens 8
        softnpu golden "$ROOT/specs/add_v2" --dtype float16
    """
    output = subprocess.check_output(
        ["bash", "-ec", script],
        cwd=tmp_path,
        env=clean_environment(SOFTNPU=source(), ROOT=str(ROOT)),
        text=True,
    )
    assert "1 passed" in output and "8 tokens at" in output
