"""Experts that are spread over ranks, against the same layer in one process."""

from pathlib import Path

import pytest

from test_distributed import run_ranks

PROGRAMS = Path(__file__).with_name("expert_rank_programs.py")
LAYERS = """
    layers arrival_order replayed_and_compiled bad_input_on_one_rank resharding_products
    expert_products
"""


def test_two_ranks_under_the_checker(tmp_path):
    run_ranks(tmp_path, 2, f"{LAYERS} a_rank_stays_away", PROGRAMS, SOFTNPU_CHECK="1")


def test_four_ranks(tmp_path):
    run_ranks(tmp_path, 4, f"{LAYERS} subgroups", PROGRAMS)


@pytest.mark.full
def test_the_lazy_schedule(tmp_path):
    run_ranks(tmp_path, 2, LAYERS, PROGRAMS, SOFTNPU_SCHEDULE="lazy")
