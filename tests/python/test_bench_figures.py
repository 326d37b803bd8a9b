"""The benchmark's table claims a difference only where it exceeds the noise."""

import runpy
from pathlib import Path

import pytest

FIGURES = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "figures.py"))


@pytest.mark.parametrize(
    ("kind", "peer", "target", "ratio", "verdict"),
    [
        ("speed_row", [0.9, 1.3, 1.4], 1, "≈ 1.30 (0.90 to 1.40)", "at least 1 (within noise)"),
        ("speed_row", [0.5, *[2] * 8, 9], 1, "2.00 (2.00 to 2.00)", "at least 1"),
        ("speed_row", [0.5, 0.6, 0.7], 1, "0.60 (0.50 to 0.70)", "at least 1 (missed)"),
        ("cost_row", [0.25, 0.5, 0.5], 1.5, "2.00 (2.00 to 4.00)", "at most 1.5 (missed)"),
        ("cost_row", [0.25, 0.5, 0.5], 3, "2.00 (2.00 to 4.00)", "at most 3 (within noise)"),
    ],
)
def test_a_ratio_and_its_verdict(kind, peer, target, ratio, verdict):
    ours, theirs = FIGURES["Figure"]("ours", [1] * len(peer)), FIGURES["Figure"]("peer", peer)
    assert FIGURES[kind]("work", ours, theirs, target).endswith(f"| {ratio} | {verdict} |")
