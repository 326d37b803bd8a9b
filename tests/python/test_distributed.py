import subprocess
import sys
from pathlib import Path

import pytest

from helpers import clean_environment

PROGRAMS = Path(__file__).with_name("rank_programs.py")
COLLECTIVES = """
    reductions movements ring_and_subgroups private_formats stream_order under_capture
    fused_products refusals mismatches
"""


def run_ranks(folder, size, programs, script=PROGRAMS, **settings):
    environment = clean_environment(SOFTNPU_DEVICES=str(size), OMP_NUM_THREADS="1", **settings)
    logs = [folder / f"rank{rank}" for rank in range(size)]
    ranks = []
    for rank, log in enumerate(logs):
        command = [sys.executable, script, folder / "store", str(rank), str(size)]
        with log.open("w") as file:
            ranks.append(subprocess.Popen(command + programs.split(), env=environment, stderr=file))
    try:
        statuses = [rank.wait(240) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert statuses == [0] * size, "\n".join(log.read_text() for log in logs)


@pytest.mark.parametrize("size", [2, 4])
def test_collectives_and_training(tmp_path, size):
    run_ranks(tmp_path, size, f"{COLLECTIVES} training")


@pytest.mark.parametrize("setting", [{"SOFTNPU_CHECK": "1"}, {"SOFTNPU_SCHEDULE": "lazy"}], ids=str)
def test_under_the_checker_and_the_lazy_schedule(tmp_path, setting):
    run_ranks(tmp_path, 2, f"{COLLECTIVES} training", **setting)


def test_fused_products_name_a_bad_argument(tmp_path):
    run_ranks(tmp_path, 2, "fused_products_with_bad_arguments")


def test_lost_ranks_are_errors(tmp_path):
    run_ranks(tmp_path, 2, "a_rank_is_late a_rank_never_joins a_rank_dies")


@pytest.mark.full
def test_eight_ranks(tmp_path):
    run_ranks(tmp_path, 8, "reductions movements training")
