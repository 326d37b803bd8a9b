"""The report as JSON. docs/report.md describes the fields."""

import dataclasses
import json

from softnpu.report.run import DeviceMemory, Finding, Run, Site
from softnpu.report.verdicts import verdicts


def render(run: Run) -> str:
    records = run.records
    report = {
        "version": 1,
        "findings": [_finding(finding) for finding in records.findings],
        "other_chips_findings": [_finding(finding) for finding in records.other_chips_findings],
        "verdicts": {verdict.family: verdict.status.key for verdict in verdicts(run)},
        "operators": records.operators,
        "memory": [_memory(device) for device in records.memory],
        "collectives": [dataclasses.asdict(collective) for collective in records.collectives],
        "dry_run": records.is_dry_run,
        "chips": records.chips,
        "command": run.command,
        "exit_status": run.exit_status,
        "signal": run.signal_name,
    }
    return json.dumps(report, indent=2, ensure_ascii=False) + "\n"


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "rule": finding.rule,
        "operator": finding.operator,
        "message": finding.message,
        **_site(finding.site),
        **_site(finding.library_site, prefix="library_"),
        "count": finding.count,
        "chips": finding.chips,
        "source": finding.source,
        "instead": finding.instead,
    }


def _memory(memory: DeviceMemory) -> dict[str, object]:
    return {
        "device": memory.device,
        "capacity": memory.capacity,
        "peak_allocated": memory.peak_allocated,
        "peak_reserved": memory.peak_reserved,
        "refused": memory.refused,
        "holders": [
            {
                **_site(holder.site),
                **_site(holder.library_site, prefix="library_"),
                "bytes": holder.bytes,
                "blocks": holder.blocks,
            }
            for holder in memory.holders
        ],
    }


def _site(site: Site | None, prefix: str = "") -> dict[str, object]:
    return {
        f"{prefix}file": site.file if site else None,
        f"{prefix}line": site.line if site and site.line else None,
    }
