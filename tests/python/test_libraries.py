"""Each example prints its device and some numbers. The reference is a process with no NPU."""

import subprocess
import sys
from pathlib import Path

import pytest

from helpers import clean_environment

pytestmark = pytest.mark.full
EXAMPLES = Path(__file__).parents[2] / "examples" / "libraries"
LAUNCH = (
    """-m accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1"""
)


def last_line(devices, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments],
        env=clean_environment(SOFTNPU_DEVICES=str(devices)),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    device, *numbers = done.stdout.splitlines()[-1].split()
    assert device == ("npu" if devices else "cpu")
    assert len(numbers) > 2
    return list(map(float, numbers))


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_numbers_are_the_cpus(example):
    launcher = LAUNCH.split() if example.stem == "accelerate_launch" else []
    ours = last_line(2 if launcher else 1, *launcher, example)
    tolerance = 1e-2 if example.stem == "flash_attention" else 2e-4  # The first is in float16.
    assert ours == pytest.approx(last_line(0, example), abs=tolerance)
