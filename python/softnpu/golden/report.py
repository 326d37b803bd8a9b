"""Formats results as a summary for the terminal, as JSON and as JUnit XML."""

import dataclasses
import json
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from softnpu.golden.escapes import one_line, printable
from softnpu.golden.result import PATHWAYS, STATUSES, Result

JSON_VERSION = 1
_MAX_FAILURES_SHOWN = 20


def _tally(results: Sequence[Result]) -> str:
    counts = Counter(result.status for result in results)
    if set(counts) == {"absent"}:
        return "absent"
    return ", ".join(f"{counts[status]} {status}" for status in STATUSES if counts[status])


def summary(results: Sequence[Result]) -> str:
    cells: dict[tuple[str, str], dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.pathway:
            cells[result.op, result.dtype][result.pathway].append(result)
    pathways = [name for name in PATHWAYS if any(name in row for row in cells.values())]
    rows = [["operator", "dtype", *pathways]] if cells else []
    rows += [[*key, *(_tally(row[name]) for name in pathways)] for key, row in cells.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    parts = ["\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)]

    bad = sorted(
        (result for result in results if result.is_bad), key=lambda result: bool(result.pathway)
    )
    for result in bad[:_MAX_FAILURES_SHOWN]:
        names = (result.op, result.dtype, result.pathway, result.case)
        title = one_line(", ".join(filter(None, names)))
        parts.append(f"{result.status.upper()} {title}\n" + textwrap.indent(_details(result), "  "))
    if len(bad) > _MAX_FAILURES_SHOWN:
        parts.append(f"And {len(bad) - _MAX_FAILURES_SHOWN} more, which --json and --junit list.")
    parts.append(
        "\n".join(
            dict.fromkeys(
                f"absent: {result.message}" for result in results if result.status == "absent"
            )
        )
    )
    ran = [result for result in results if result.status != "absent"]
    parts.append(_tally(ran) or "Nothing could run.")
    return printable("\n\n".join(filter(None, parts)))


def _details(result: Result) -> str:
    return f"{result.message}\nrepeat: {result.command}"


def as_json(results: Sequence[Result]) -> str:
    def finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in fields
        }

    rows = [dataclasses.asdict(result, dict_factory=finite) for result in results]
    return json.dumps({"version": JSON_VERSION, "results": rows}, indent=1) + "\n"


def as_junit(results: Sequence[Result]) -> str:
    tags = {"failed": "failure", "error": "error", "absent": "skipped"}
    counts = Counter(result.status for result in results)
    totals = {
        "tests": len(results),
        "failures": counts["failed"],
        "errors": counts["error"],
        "skipped": counts["absent"],
    }
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(value) for key, value in totals.items()}, name="softnpu golden"
    )
    for result in results:
        group = ".".join(filter(None, (result.op, result.pathway))) or result.spec
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=one_line(group),
            name=one_line(f"{result.dtype} {result.case}".strip() or "spec"),
        )
        if result.status in tags:
            outcome = ElementTree.SubElement(
                case, tags[result.status], message=printable(result.message)
            )
            outcome.text = printable(_details(result)) if result.is_bad else None
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
