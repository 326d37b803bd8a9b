"""Prints each piece of work beside its peer, measured in the same run."""

import argparse
import importlib

import torch

from measure import describe_machine
from torch_npu import npu

GROUPS = ["products", "overhead", "model", "attention", "bucketize", "graphs", "golden"]
GROUPS += ["checker", "engine", "training"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)}")
    groups = parser.parse_args().groups or GROUPS
    if unknown := set(groups) - set(GROUPS):
        parser.error(f"unknown group {unknown.pop()}")
    print(describe_machine())
    print("\n| work | softnpu | peer | ratio | target |\n| --- | --- | --- | --- | --- |")
    with torch.no_grad():
        for group in groups:
            for row in importlib.import_module(f"bench_{group}").rows():
                print(row, flush=True)
            npu.empty_cache()


if __name__ == "__main__":
    main()
