"""The ways to install softnpu, each in a new environment outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml

from helpers import clean_environment

pytestmark = pytest.mark.full
ROOT = Path(__file__).parents[2]
TORCH = torch.__version__.partition("+")[0]

LIBRARY = {
    "requirements.txt": "setuptools>=70.1\n-r npu.txt\ntransformers>=5\npytest >= 6.0,<9.0.0\n",
    "npu.txt": "torch==2.7.1\ntorch-npu==2.7.1.post4\ntorchvision==0.22.1\ntriton-ascend==3.2.1\n",
    "pyproject.toml": '[project]\nname = "downstream"\nversion = "1"\n'
    'dependencies = ["torch-npu==2.7.1"]\n[tool.setuptools]\npy-modules = []\n',
    "test_chip.py": "import torch\ndef test_chip():\n"
    f"    assert torch.__version__.startswith('{TORCH}')\n"
    "    assert torch.npu.get_device_name() == 'Ascend310P3'\n",
}


@pytest.fixture
def library(tmp_path):
    for name, text in LIBRARY.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def bash(script, folder, **variables):
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.check_output(
        command, cwd=folder, env=clean_environment(**variables), text=True
    )


def test_the_recipe_keeps_softnpu_and_its_torch(library):
    recipe = re.search(r"```sh\n(.*?)```", (ROOT / "docs" / "testing.md").read_text(), re.S)[1]
    script = f"""{recipe}
        python "$ROOT/examples/chat.py" --model distilbert/distilgpt2 --max-new-tokens 8
        softnpu golden "$ROOT/specs/add_v2" --dtype float16
        pip install -q pytest==6.2.5 pluggy==1.0.0
        pytest -p no:anyio --softnpu-soc Ascend310P3
    """
    output = bash(script, library, TORCH=TORCH, SOFTNPU=f"git+{ROOT.as_uri()}", ROOT=str(ROOT))
    assert output.count("1 passed") == 2 and "8 tokens at" in output


def test_the_actions_scripts(library):
    """Runs the steps as GitHub would, but for those that use its cache."""
    subprocess.run([sys.executable, "-m", "venv", library / "venv"], check=True)
    known = {
        "inputs.torch": TORCH,
        "inputs.torch-index": "",
        "inputs.post": "4",
        "inputs.requirements": "requirements.txt",
        "inputs.run": "softnpu info\npytest --softnpu-soc Ascend310P3",
    }
    outputs = library / "outputs"
    for step in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]:
        if "run" not in step:
            continue
        outputs.write_text("")
        printed = bash(
            f". venv/bin/activate\n{step['run']}",
            library,
            GITHUB_ACTION_PATH=str(ROOT),
            GITHUB_OUTPUT=str(outputs),
            RUNNER_TEMP=str(library),
            **{name: known[text.strip("${ }")] for name, text in step["env"].items()},
        )
        for name, value in re.findall(r"(\w+)=(.*)", outputs.read_text()):
            known[f"steps.{step['id']}.outputs.{name}"] = value
    assert f"{TORCH}.post4+softnpu" in printed and "1 passed" in printed
    assert Path(known["steps.install.outputs.wheel"]).is_file()
