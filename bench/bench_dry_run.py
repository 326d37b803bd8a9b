"""The time and host memory of the dry-run examples, beside those of their imports alone."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from figures import Figure, cost_row

_EXAMPLES = Path(__file__).parents[1] / "examples" / "dry_run"
_IMPORTS = "from transformers import LlamaForCausalLM"
_ROUNDS = 3
_MOST_MEBIBYTES = 2048


def _seconds_and_mebibytes(command: list[str]) -> tuple[float, float]:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"This failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def _rows_of(work: str, example: str, options: list[str], most_seconds: float) -> Iterator[str]:
    dry_run = [sys.executable, "-m", "softnpu", "run", "--dry", *options, "--"]
    commands = (
        [*dry_run, sys.executable, str(_EXAMPLES / example)],
        [sys.executable, "-c", _IMPORTS],
    )
    rounds = [[_seconds_and_mebibytes(command) for command in commands] for _ in range(_ROUNDS)]
    for index, (unit, most) in enumerate((("s", most_seconds), ("MiB", _MOST_MEBIBYTES))):
        ours, peer = (
            Figure("the imports", [each[side][index] for each in rounds], unit) for side in (0, 1)
        )
        name = f"dry run, {work}" if unit == "s" else "its peak memory"
        yield cost_row(f"{name} (at most {most} {unit})", ours, peer, round(most / peer.median, 1))


def rows() -> Iterator[str]:
    yield from _rows_of("7B, 4 tokens from 2,048", "generate_7b.py", [], 60)
    yield from _rows_of("70B, 2 steps as 1 rank of 64", "fsdp_70b.py", ["--ranks=64"], 120)
