import subprocess
import sys
from pathlib import Path

import pytest

from helpers import clean_environment


@pytest.mark.parametrize("count", [150, pytest.param(10_000, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("schedule", "first_seed"), [("eager", 0), ("lazy", 100_000), ("random:5", 200_000)]
)
def test_the_checker_agrees_with_a_happens_before_model(schedule, first_seed, count):
    script = Path(__file__).with_name("random_programs.py")
    done = subprocess.run(
        [sys.executable, script, str(first_seed), str(count)],
        env=clean_environment(SOFTNPU_CHECK="1", SOFTNPU_SCHEDULE=schedule),
        capture_output=True,
        text=True,
        timeout=120 + count,
    )
    assert done.returncode == 0, done.stderr
    assert 0.1 < int(done.stdout) / count < 0.6, "both kinds of program must be common"
