"""Reads and merges the files in which the processes record their findings.

Each process that uses the device has two files. NAME.jsonl gains a line when an entry first occurs.
NAME.counts is an array of native 64-bit integers, one for each line, that the process has mapped
into its memory. So both are up to date whenever the process dies, but for a partial last line.
"""

import json
import struct
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from softnpu.report import memory_files
from softnpu.report.run import KINDS, Collective, Finding, Records, Site

_COUNT = struct.Struct("=Q")
_IDENTITY = ("kind", "rule", "operator", "site", "library_site")


def read(folder: Path) -> Records:
    chips: dict[str, str] = {}
    operators: Counter[str] = Counter()
    # The keys are a collective's name and its number of ranks.
    calls: Counter[tuple[str, int]] = Counter()
    sizes: Counter[tuple[str, int]] = Counter()
    tallies = {"collective-calls": calls, "collective-bytes": sizes}
    counts: Counter[tuple[str, ...]] = Counter()
    # For each finding, one of its entries: from a chip on which it applies, if there is one.
    entries: dict[tuple[str, ...], dict[str, Any]] = {}
    for path in sorted(folder.rglob("*.jsonl")):
        for entry, count in _entries(path):
            chips[entry["chip"]] = entry["family"]
            if entry["kind"] == "operator":
                operators[entry["operator"]] += count
                continue
            if entry["kind"] in tallies:
                tallies[entry["kind"]][entry["operator"], int(entry["rule"])] += count
                continue
            key = (*(entry[field] for field in _IDENTITY), *entry["chips"])
            counts[key] += count
            if key not in entries or not _applies(entries[key]):
                entries[key] = entry

    def findings(applying: bool) -> list[Finding]:
        keys = (key for key, entry in entries.items() if _applies(entry) == applying)
        return sorted((_finding(entries[key], counts[key]) for key in keys), key=_order)

    return Records(
        chips=dict(sorted(chips.items())),
        findings=findings(applying=True),
        other_chips_findings=findings(applying=False),
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        memory=memory_files.read(folder),
        collectives=sorted(
            (Collective(*key, calls[key], sizes[key]) for key in calls),
            key=lambda each: (-each.bytes, each.name, each.ranks),
        ),
    )


def _entries(path: Path) -> Iterator[tuple[dict[str, Any], int]]:
    """Yields each whole entry of one process, with how often it occurred."""
    lines = path.read_bytes().split(b"\n")
    for line, (count,) in zip(lines, _counts(path.with_suffix(".counts"), len(lines)), strict=True):
        try:
            entry = json.loads(line.decode(errors="replace"), strict=False)
        except json.JSONDecodeError:
            continue
        # A process can die after it writes a line and before it counts it.
        yield entry, max(count, 1)


def _counts(path: Path, number: int) -> Iterator[tuple[int, ...]]:
    size = number * _COUNT.size
    try:
        with path.open("rb") as file:
            data = file.read(size)
    except FileNotFoundError:
        data = b""
    return _COUNT.iter_unpack(data.ljust(size, b"\0"))


def _applies(entry: dict[str, Any]) -> bool:
    return entry["family"] in entry["chips"]


def _finding(entry: dict[str, Any], count: int) -> Finding:
    return Finding(
        kind=entry["kind"],
        rule=entry["rule"],
        operator=entry["operator"],
        message=entry["message"],
        site=Site.parse(entry["site"]),
        library_site=Site.parse(entry["library_site"]),
        chips=tuple(entry["chips"]),
        source=entry["source"],
        instead=entry["instead"],
        count=count,
    )


def _order(finding: Finding) -> tuple[int, Site, str, str]:
    site = finding.site or Site("", 0)
    return list(KINDS).index(finding.kind), site, finding.operator, finding.rule
