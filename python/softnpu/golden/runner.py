"""Decides what to run, runs it, and writes the reports."""

import argparse
import dataclasses
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from softnpu.arrays import dtype_name
from softnpu.golden import case_file, pathways, report, spec
from softnpu.golden.cases import Case
from softnpu.golden.errors import UsageError
from softnpu.golden.operators import OPERATORS, Operator, users_own
from softnpu.golden.pathways import Pathway
from softnpu.golden.result import PATHWAYS, Result
from softnpu.golden.spec import BrokenSpec, Spec
from softnpu.golden.trial import Trial
from torch_npu import npu

Job = tuple[Spec, Operator, Case, dict[str, Pathway]]


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.results: list[Result] = []
        try:
            self.dtypes = {dtype_name(name) for name in options.dtype}
        except ValueError as error:
            raise UsageError(f"--dtype: {error}") from None
        self.kernel = pathways.users_kernel(options.kernel) if options.kernel else None

    def run(self) -> list[Result]:
        jobs = list(self._jobs())
        for one, operator, case, routes in tqdm(jobs, unit="case", disable=None, leave=False):
            trial = Trial(one, operator, case, self.options.seed)
            self.results += (trial.run(name, pathway) for name, pathway in routes.items())
        for result in self.results:
            result.command = self._command(result)
        return self.results

    def _jobs(self) -> Iterator[Job]:
        options = self.options
        loaded = [one for path in spec.find_files(options.paths) for one in spec.load(path)]
        chosen = [one for one in loaded if not options.op or one.op in ("", *options.op)]
        named = {one.op for one in chosen}
        if (unknown := set(options.op) - named) and "" not in named:
            raise UsageError(f"--op: none of the given specs is for {min(unknown)}")
        specs = [one for one in chosen if isinstance(one, Spec)]
        if self.kernel and len({one.op for one in specs}) > 1:
            raise UsageError("--kernel stands for one operator: choose it with --op")
        for one in chosen:
            if isinstance(one, BrokenSpec):
                self.results.append(
                    Result(one.op, "", "", "", "error", str(one.path), f"{one.path}: {one.cause}")
                )

        own = case_file.read(options.cases, _targets(loaded)) if options.cases else None
        for one in specs:
            operator = _operator(one)
            cases = _generated(one, operator) if own is None else own.get(one.op, [])
            by_dtype: dict[str, list[Case]] = {}
            for case in cases:
                if (not self.dtypes or case.dtypes[0] in self.dtypes) and (
                    not options.case or case.name in options.case
                ):
                    by_dtype.setdefault(case.dtypes[0], []).append(case)
            for dtype, alike in by_dtype.items():
                # A case file's dtypes were checked against only one of an operator's specs.
                if one.standard(dtype) is None:
                    continue
                if routes := self._routes(one, operator, dtype):
                    yield from ((one, operator, case, routes) for case in alike)

    def _routes(self, one: Spec, operator: Operator, dtype: str) -> dict[str, Pathway]:
        """Notes the wanted pathways that are absent, and gives the others."""
        routes: dict[str, Pathway] = {}
        if self.kernel:
            routes, reason = (
                {"kernel": self.kernel},
                "--kernel is reached by the kernel pathway alone",
            )
        elif operator.kernel is None:
            reason = f"softnpu has no operator {one.op}"
        elif dtype not in operator.dtypes:
            reason = f"{one.op} does not take {dtype}"
        elif dtype == "bfloat16" and not npu.is_bf16_supported():
            reason = f"{npu.get_device_name()} has no bfloat16"
        else:
            routes = pathways.built_in(operator)
            reason = f"{one.op} has only the pathways {', '.join(routes)}"
        wanted = [name for name in PATHWAYS if name in (self.options.pathway or PATHWAYS)]
        self.results += (
            Result(one.op, name, dtype, "", "absent", str(one.path), reason)
            for name in wanted
            if name not in routes
        )
        return {name: routes[name] for name in wanted if name in routes}

    def _command(self, result: Result) -> str:
        options = self.options
        flags = {
            "op": result.op,
            "dtype": result.dtype,
            "pathway": result.pathway,
            "case": result.case,
            "cases": options.cases,
            "kernel": options.kernel,
            "seed": str(options.seed),
            "soc": os.environ.get("SOFTNPU_SOC"),
        }
        path = f"./{result.spec}" if result.spec.startswith("-") else result.spec
        return shlex.join(
            [
                "softnpu",
                "golden",
                path,
                *(f"--{flag}={value}" for flag, value in flags.items() if value),
            ]
        )


def _operator(one: Spec) -> Operator:
    return OPERATORS.get(one.op) or users_own(one.golden)


def _targets(loaded: Sequence[Spec | BrokenSpec]) -> case_file.Targets:
    broken = {one.op: None for one in loaded if isinstance(one, BrokenSpec)}
    return broken | {one.op: (one, _operator(one)) for one in loaded if isinstance(one, Spec)}


def _generated(one: Spec, operator: Operator) -> list[Case]:
    return [
        dataclasses.replace(case, dtypes=(dtype,) * operator.inputs)
        for dtype in one.standards or operator.dtypes
        for case in operator.cases
    ]


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def main(options: argparse.Namespace) -> int:
    npu.init()
    results = _Run(options).run()
    encoding = sys.stdout.encoding
    print(report.summary(results).encode(encoding, "backslashreplace").decode(encoding))
    for path, render in ((options.json, report.as_json), (options.junit, report.as_junit)):
        if path:
            _write(path, render(results))
    if any(result.is_bad for result in results):
        return 1
    return 0 if any(result.status == "passed" for result in results) else 2
