"""Runs the tests of Ascend/pytorch and Ascend/op-plugin, unmodified, from their checkouts."""

import argparse
import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from tqdm import tqdm

HERE = Path(__file__).resolve().parent


@dataclass
class Outcome:
    path: str
    area: str
    test: str
    status: str
    cause: str


def read_table(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def run_program(command: list[str], folder: Path, devices: str, seconds: float) -> str | None:
    """Says what went wrong if the program crashed or ran out of time."""
    defaults = {"SOFTNPU_MEMORY": "8G", "GLOO_SOCKET_IFNAME": "lo"}
    environment = {**defaults, **os.environ, "SOFTNPU_DEVICES": devices}
    with (folder / "output").open("w+", errors="replace") as output:
        child = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = child.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"The file ran for over {seconds:g} s."
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        ran = (folder / "log").stat().st_size > 0
        return None if ran and status >= 0 else f"Exit status {status}: {output.read()[-2000:]}"


def run_file(row: dict[str, str], upstream: Path, seconds: float) -> list[Outcome]:
    with tempfile.TemporaryDirectory() as name:
        log = Path(name, "log")
        log.touch()
        command = [sys.executable, HERE / "run_file.py", upstream / row["repo"] / row["path"], log]
        crash = run_program([*map(str, command), row["area"]], Path(name), row["devices"], seconds)
        lines = [json.loads(line) for line in log.read_text().splitlines()]
    results = {test: (status, cause) for test, status, cause in lines}
    results |= {test: (status, cause) for test, status, cause in lines if status == "failed"}
    if crash is not None:
        results = {f"#{number}": ("failed", crash) for number in range(int(row["tests"]))}
    # A class that fails to set up reports once, for all its tests.
    broken = [
        cause for test, (status, cause) in results.items() if "(" in test and status == "failed"
    ]
    for number in range(len(results), int(row["tests"]) if broken else 0):
        results[f"#{number}"] = ("failed", broken[0])
    return [Outcome(row["path"], row["area"], test, *result) for test, result in results.items()]


def report(outcomes: list[Outcome]) -> int:
    """Prints the failures that are not known differences, and returns their number."""
    known = read_table("differences.tsv")
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    unexpected = 0
    for outcome in outcomes:
        counts[outcome.area][outcome.status] += 1
        if outcome.status == "failed" and not any(
            row["path"] == outcome.path and fnmatch(outcome.test.rpartition(".")[2], row["test"])
            for row in known
        ):
            unexpected += 1
            cause = outcome.cause.partition("\n[ERROR]")[0].strip().rpartition("\n")[2]
            if not outcome.test.startswith("#") or outcome.test == "#0":  # Once for a whole file.
                print(f"{outcome.path} {outcome.test}: {cause[:200]}")
    print("\n| area | passed | failed | skipped | rate |\n| --- | --- | --- | --- | --- |")
    for area, count in sorted(counts.items()):
        rate = count["passed"] / max(1, count["passed"] + count["failed"])
        print(
            f"| {area} | {count['passed']} | {count['failed']} | {count['skipped']} | {rate:.1%} |"
        )
    return unexpected


def main() -> int:
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    parser.add_argument("upstream", type=Path, help="a folder that holds pytorch/ and op-plugin/")
    parser.add_argument("only", nargs="*", help="areas, or parts of paths")
    parser.add_argument("--seconds", type=float, default=600, help="the limit for each file")
    parser.add_argument("--jobs", type=int, default=1, help="files at a time, on one device each")
    parser.add_argument("--json", type=Path, help="where to write every outcome, with its cause")
    arguments = parser.parse_intermixed_args()

    upstream = arguments.upstream.resolve()
    rows = [
        row
        for row in read_table("files.tsv")
        if any(
            word == row["area"] or ("_" in word and word in row["path"]) for word in arguments.only
        )
        or not arguments.only
    ]
    if not rows:
        parser.error(f"no listed file matches {' '.join(arguments.only)}")
    for repo in {row["repo"] for row in rows}:
        if not (upstream / repo / "test").is_dir():
            parser.error(f"{upstream / repo} is not a checkout of Ascend/{repo}")

    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // arguments.jobs)))
    outcomes: list[Outcome] = []
    with tqdm(total=len(rows), unit="file", disable=None) as progress:
        # Distributed tests share one port, so they go one at a time.
        for alone, jobs in ((False, arguments.jobs), (True, 1)):
            chosen = [row for row in rows if (row["area"] == "distributed") == alone]
            with ThreadPoolExecutor(jobs) as pool:
                for found in pool.map(
                    lambda row: run_file(row, upstream, arguments.seconds), chosen
                ):
                    outcomes += found
                    progress.update()
    if arguments.json:
        arguments.json.write_text(json.dumps([vars(outcome) for outcome in outcomes], indent=1))
    return 1 if report(outcomes) else 0


sys.exit(main())
