"""Runs one of upstream's test files as its own program would, and logs each test's outcome."""

import json
import os
import runpy
import sys
import traceback
import unittest
from pathlib import Path
from typing import Any

import quick_spawn

_OUTCOMES = {
    "addSuccess": "passed",
    "addExpectedFailure": "passed",
    "addFailure": "failed",
    "addError": "failed",
    "addUnexpectedSuccess": "failed",
    "addSubTest": "failed",
    "addSkip": "skipped",
}


def _log_outcomes(log: Path) -> None:
    process = os.getpid()

    def wrap(method: str, outcome: str) -> None:
        original = getattr(unittest.TestResult, method)

        def logged(self: unittest.TestResult, test: unittest.TestCase, *details: Any) -> None:
            original(self, test, *details)
            cause = details[-1] if details else ""
            if cause is None or os.getpid() != process:  # A subtest that passed, or a forked rank.
                return
            if isinstance(cause, tuple):
                cause = "".join(traceback.format_exception(*cause))
            name = getattr(test, "test_case", test).id().removeprefix("__main__.")
            with log.open("a") as file:
                print(json.dumps([name, outcome, cause]), file=file)

        setattr(unittest.TestResult, method, logged)

    for method, outcome in _OUTCOMES.items():
        wrap(method, outcome)


def run(path: Path, log: Path, area: str) -> None:
    _log_outcomes(log)
    sys.argv = [str(path)]
    sys.path.insert(0, str(path.parent))
    if area == "distributed":
        quick_spawn.install()
    namespace = runpy.run_path(str(path), run_name="__main__")
    if log.stat().st_size == 0:  # The file has no main block.
        loader = unittest.defaultTestLoader
        cases = [
            value
            for value in namespace.values()
            if isinstance(value, type) and issubclass(value, unittest.TestCase)
        ]
        unittest.TextTestRunner().run(unittest.TestSuite(map(loader.loadTestsFromTestCase, cases)))


if __name__ == "__main__":
    run(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
