"""The few lines that go to the terminal."""

from collections import Counter

from softnpu.report.run import Run
from softnpu.report.verdicts import Status, gap, verdicts
from softnpu.report.wording import peak_of, printable, tally

_FINDINGS_SHOWN = 5
_MESSAGE_WIDTH = 160


def summary(run: Run) -> list[str]:
    records = run.records
    lines = []
    if records.used_device:
        lines.append(f"On {', '.join(records.chips)}: {tally(records.findings)}.")
        lines += _worst_findings(run)
        lines += _families_by_status(run)
    if records.is_dry_run:
        lines.append(peak_of(records.memory[0]))
    if reason := gap(run):
        lines.append(reason)
    return [printable(line).replace("\n", " ") for line in lines]


def _worst_findings(run: Run) -> list[str]:
    # Findings that differ only in the library's frame read the same here, and share a line.
    lines: Counter[str] = Counter()
    for finding in run.records.findings:
        place = f"{finding.site.label(run.folder)}: " if finding.site else ""
        text = finding.sentence.partition("\n")[0]
        if len(text) > _MESSAGE_WIDTH:
            text = text[:_MESSAGE_WIDTH] + "..."
        lines[f"  {place}{finding.kind}: {text}"] += 1
    shown = list(lines)[:_FINDINGS_SHOWN]
    if rest := lines.total() - sum(lines[line] for line in shown):
        shown.append(f"  ... and {rest:,} more")
    return shown


def _families_by_status(run: Run) -> list[str]:
    families: dict[Status, list[str]] = {status: [] for status in Status}
    for verdict in verdicts(run):
        families[verdict.status].append(verdict.family)
    return [f"{status.value}: {', '.join(names)}." for status, names in families.items() if names]
