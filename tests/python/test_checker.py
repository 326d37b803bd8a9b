import subprocess
import sys
from pathlib import Path

import pytest

from helpers import clean_environment, run_python, softnpu_command


def run_pytest(*arguments, folder=None):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *map(str, arguments)]
    return subprocess.run(
        command, cwd=folder, env=clean_environment(), capture_output=True, text=True
    )


@pytest.mark.parametrize("schedule", ["eager", "lazy", "random:3"])
def test_the_checker(schedule):
    done = run_pytest(
        Path(__file__).with_name("checker_programs.py"),
        "--softnpu-check",
        f"--softnpu-schedule={schedule}",
    )
    assert done.returncode == 0, done.stdout


FORGETS_TO_WAIT = """
    import torch
    pair = torch.npu.current_stream(), torch.npu.Stream()
    for streams in [pair, pair[::-1]] * 8:
        x = torch.zeros((), device="npu")
        torch.npu.synchronize()
        with torch.npu.stream(streams[0]):
            for _ in range(3):
                x += 1
        with torch.npu.stream(streams[1]):
            y = x.clone()
        torch.npu.synchronize()
        print(int(y), end="")
"""


def test_schedules_turn_a_missing_wait_into_wrong_numbers():
    eager, lazy, *drawn = (
        run_python(FORGETS_TO_WAIT, SOFTNPU_SCHEDULE=schedule).stdout
        for schedule in ("eager", "lazy", "random:1", "random:1", "random:2")
    )
    assert (eager, lazy) == ("3" * 16, "0" * 16)
    assert drawn[0] == drawn[1] != drawn[2]


def test_the_plugin_acts_before_conftests_and_only_when_asked(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import shutil, sys\nprint('smi', shutil.which('npu-smi') is not None, 'torch' in "
        "sys.modules)"
    )
    (tmp_path / "test_it.py").write_text(
        "def test_it():\n"
        "    import torch\n"
        "    print(torch.npu.get_device_name())\n"
        "    x = torch.ones(4, device='npu')\n"
        "    with torch.npu.stream(torch.npu.Stream()): x + 1\n"
    )
    plain = run_pytest("-s", folder=tmp_path)
    assert plain.returncode == 0 and "smi False False" in plain.stdout
    asked = run_pytest("-s", "--softnpu-soc", "Ascend310P3", "--softnpu-check", folder=tmp_path)
    assert all(
        words in asked.stdout for words in ("smi True False", "Ascend310P3", "race", "1 failed")
    )
    assert "Unsupported soc version" in run_pytest("--softnpu-soc", "H100", folder=tmp_path).stderr


def test_a_fault_left_by_a_failed_test_does_not_fail_the_next(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import torch\n"
        "def test_first():\n"
        "    torch.ones(4, device='npu')[torch.tensor([9], device='npu')]\n"
        "    raise ValueError\n"
        "def test_second():\n"
        "    torch.npu.synchronize()\n"
    )
    output = run_pytest("--softnpu-devices", "1", folder=tmp_path).stdout
    assert "1 failed, 1 passed" in output and "ERROR test_it.py::test_first" in output


@pytest.mark.parametrize(
    ("soc", "arguments", "words"),
    [
        ("Ascend910B3", "info", "| 1 910B3 | OK"),
        ("Ascend910B3", "info -l", "Total Count : 2 NPU ID : 0"),
        ("Ascend310P3", "info -t board -i 1", "Chip Type : Ascend Chip Name : 310P3"),
        ("Ascend910_9391", "info -t board -i 0 -c 0", "NPU Name : 9391 Chip Name : Ascend910"),
        ("Ascend910B3", "info -t board -i 2", None),
        ("Ascend910B3", "set -t reset", None),
    ],
)
def test_npu_smi(soc, arguments, words):
    done = softnpu_command("run", "--soc", soc, "--devices", 2, "--", "npu-smi", *arguments.split())
    assert (done.returncode == 0) == (words is not None)
    assert (words or "") in " ".join(done.stdout.split())
