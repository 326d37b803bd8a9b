"""Measures softnpu and its peers in turns, and prints a Markdown table."""

import argparse
import importlib
import re
import sys
import time
from pathlib import Path

import torch

from figures import HEADER
from torch_npu import _C

GROUPS = ["products", "overhead", "model", "attention", "bucketize", "graphs", "golden"]
GROUPS += ["checker", "engine", "training", "triton", "dry_run", "vllm"]


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"Measured on {model[1] if model else 'an unnamed CPU'}, with {torch.get_num_threads()} "
        f"threads, the `{_C.apply_isa_setting()}` kernels and torch {torch.__version__}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    print(f"{describe_machine()}\n\n{HEADER}", flush=True)
    durations = []
    for group in groups:
        start = time.monotonic()
        for row in importlib.import_module(f"bench_{group}").rows():
            print(row, flush=True)
        durations.append(f"{group} {time.monotonic() - start:.0f} s")
    print(f"\nTook: {', '.join(durations)}", file=sys.stderr)


if __name__ == "__main__":
    main()
