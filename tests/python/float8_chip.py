"""Only the 950 has float8, and a process keeps the chip that it starts with."""

import os

import pytest
import torch

from helpers import run_python

CHIP = "Ascend950PR_9599"
needs_float8 = pytest.mark.skipif(os.environ.get("SOFTNPU_SOC") != CHIP, reason="runs on a 950")
EIGHT_BITS = [
    pytest.param(torch.int8, id="int8"),
    pytest.param(torch.float8_e4m3fn, marks=needs_float8, id="float8"),
]


def count_passed_on_a_950(*files):
    """Runs the files' tests that have float8 in their names. None may fail."""
    arguments = ["-q", "-p", "no:cacheprovider", "-k", "float8", *map(str, files)]
    program = f"import pytest, sys; sys.exit(pytest.main({arguments}))"
    return int(run_python(program, SOFTNPU_SOC=CHIP).stdout.rpartition(" passed")[0].split()[-1])
