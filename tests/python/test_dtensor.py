import subprocess
import sys
from pathlib import Path

import pytest

from helpers import clean_environment, needs_torch, run_python

PROGRAMS = Path(__file__).with_name("dtensor_programs.py")


def run_on_ranks(size, programs):
    launcher = [
        sys.executable,
        "-m",
        "torch_npu.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run(
        [*launcher, f"--nproc-per-node={size}", PROGRAMS, *programs.split()],
        env=clean_environment(SOFTNPU_DEVICES=str(size), OMP_NUM_THREADS="1"),
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr


def test_two_ranks_agree_with_one_process():
    run_on_ranks(2, "by_rows attention experts older_operators compiled fused_collectives adam_w")


@needs_torch("2.10", "pipeline whose first send and receive agree in dtype")
def test_a_pipeline_of_two_ranks_agrees_with_one_process():
    run_on_ranks(2, "pipeline")


@pytest.mark.full
def test_a_mesh_of_two_axes():
    run_on_ranks(4, "two_axes")


def test_the_rules_wait_for_dtensor():
    run_python(
        """
        import sys, torch, torch_npu
        assert "torch.distributed.tensor" not in sys.modules
        import torch._dynamo, torch_npu.distributed.fsdp
        assert "torch_npu.distributed.tensor" in sys.modules
        """
    )
