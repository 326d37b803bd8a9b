"""Phrases that the page and the terminal's summary share."""

import re
from collections import Counter
from collections.abc import Iterable

from softnpu.report.run import KINDS, DeviceMemory, Finding

# Control characters but the tab and the line feed, and the surrogates that stand for bad bytes.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def sized(size: float) -> str:
    """For example, "1.50 GiB"."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >= 2**power:
            return f"{size / 2**power:.2f} {unit}"
    return counted(int(size), "byte")


def peak_of(memory: DeviceMemory) -> str:
    text = (
        f"npu:{memory.device} peaked at {sized(memory.peak_allocated)} allocated and "
        f"{sized(memory.peak_reserved)} reserved, of {sized(memory.capacity)}."
    )
    return f"{text} It had no room for {sized(memory.refused)} more." if memory.refused else text


def tally(findings: Iterable[Finding]) -> str:
    """For example, "2 refused calls, 1 host wait"."""
    numbers = Counter(finding.kind for finding in findings)
    parts = [counted(numbers[name], kind.noun) for name, kind in KINDS.items() if numbers[name]]
    return ", ".join(parts) or "no findings"
