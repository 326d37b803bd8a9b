"""The time and host memory of the dry-run examples, beside those of their imports alone."""

import re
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


def _seconds_and_mebibytes(program: str, options: list[str]) -> tuple[float, float]:
    # The peak that `wait4` gives would start from this process's size.
    program += "\nprint(open('/proc/self/status').read())"
    command = [
        sys.executable,
        "-m",
        "softnpu",
        "run",
        *options,
        "--",
        sys.executable,
        "-c",
        program,
    ]
    start = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, int(re.findall(r"VmHWM:\s*(\d+)", output)[0]) / 1024


def _rows_of(work: str, example: str, options: list[str], most_seconds: float) -> Iterator[str]:
    programs = ((_EXAMPLES / example).read_text(), _IMPORTS)
    rounds = [[_seconds_and_mebibytes(each, options) for each in programs] for _ in range(_ROUNDS)]
    for index, (unit, most) in enumerate((("s", most_seconds), ("MiB", _MOST_MEBIBYTES))):
        ours, peer = (
            Figure("the imports", [each[side][index] for each in rounds], unit) for side in (0, 1)
        )
        name = f"dry run, {work}" if unit == "s" else "its peak memory"
        yield cost_row(f"{name} (at most {most} {unit})", ours, peer, round(most / peer.median, 1))


def rows() -> Iterator[str]:
    yield from _rows_of("7B, 4 tokens from 2,048", "generate_7b.py", ["--dry"], 60)
    yield from _rows_of("70B, 2 steps as 1 of 64", "fsdp_70b.py", ["--dry", "--ranks=64"], 120)
