import re
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "dry_run" / "vllm_32b.py"


def test_a_32b_model_gets_the_cache_that_its_weights_leave_room_for(environment):
    del environment["SOFTNPU_MEMORY"]
    command = [sys.executable, "-m", "softnpu", "run", "--dry", "--devices=2", "--"]
    done = subprocess.run(
        [*command, sys.executable, EXAMPLE],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=1500,
    )
    assert "Generated 4 tokens" in done.stdout, done.stdout[-20000:]
    assert "Graph capturing finished" in done.stdout
    tokens = int(re.search(r"KV cache size: ([\d,]+) tokens", done.stdout)[1].replace(",", ""))
    # Each rank holds 30.5 GiB of weights and 128 KiB for a token, within about 90% of 64 GiB.
    assert 22 < tokens * 2**17 / 2**30 < 29
