"""The findings on the run's own chip as SARIF 2.1.0, which code review tools read."""

import json
import shlex
from pathlib import Path
from urllib.parse import quote

from softnpu.report.run import KINDS, Finding, Run, Severity, Site
from softnpu.report.verdicts import gap

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "SRCROOT"
_LEVELS = {
    Severity.ERROR: "error",
    Severity.RISK: "warning",
    Severity.UNCHECKED: "warning",
    Severity.MADE_UP: "note",
    Severity.SLOW: "note",
}
# Stands in for a missing site, because GitHub requires a location of every result.
_UNKNOWN_SITE = Site("<unknown>", 0)


def render(run: Run) -> str:
    findings = run.records.findings
    rules = {_rule_id(finding): _rule(finding) for finding in findings}
    log = {
        "$schema": _SCHEMA,
        "version": "2.1.0",
        "runs": [
            {
                "tool": {"driver": {"name": "softnpu", "rules": list(rules.values())}},
                "invocations": [_invocation(run)],
                "originalUriBaseIds": {_ROOT: {"uri": run.folder.as_uri().removesuffix("/") + "/"}},
                "results": [_result(finding, run.folder) for finding in findings],
            }
        ],
    }
    return json.dumps(log, indent=2, ensure_ascii=False) + "\n"


def _rule_id(finding: Finding) -> str:
    return f"{finding.kind}/{finding.rule}" if finding.rule else finding.kind


def _rule(finding: Finding) -> dict[str, object]:
    return {
        "id": _rule_id(finding),
        "shortDescription": _message(KINDS[finding.kind].meaning),
        "defaultConfiguration": {"level": _LEVELS[finding.severity]},
    }


def _invocation(run: Run) -> dict[str, object]:
    invocation: dict[str, object] = {
        "commandLine": shlex.join(run.command),
        "exitCode": run.exit_status,
        "executionSuccessful": run.status == 0,
    }
    if run.signal_name:
        invocation["exitSignalName"] = run.signal_name
    if reason := gap(run):
        invocation["toolExecutionNotifications"] = [{"message": _message(reason)}]
    return invocation


def _result(finding: Finding, folder: Path) -> dict[str, object]:
    paragraphs = [
        finding.sentence,
        finding.instead and f"Instead: {finding.instead}",
        finding.source and f"Source: {finding.source}",
    ]
    result: dict[str, object] = {
        "ruleId": _rule_id(finding),
        "level": _LEVELS[finding.severity],
        "message": _message("\n\n".join(filter(None, paragraphs))),
        "locations": [_location(finding.site or _UNKNOWN_SITE, folder)],
        "occurrenceCount": finding.count,
        "properties": {"kind": finding.kind, "operator": finding.operator, "chips": finding.chips},
    }
    if finding.library_site:
        label = {"message": _message("The library's call.")}
        result["relatedLocations"] = [_location(finding.library_site, folder) | label]
    return result


def _location(site: Site, folder: Path) -> dict[str, object]:
    path = site.path_under(folder)
    if path.is_absolute():
        artifact = {"uri": path.as_uri()}
    else:
        artifact = {"uri": quote(bytes(path)), "uriBaseId": _ROOT}
    region = {"region": {"startLine": site.line}} if site.line else {}
    return {"physicalLocation": {"artifactLocation": artifact, **region}}


def _message(text: str) -> dict[str, str]:
    """Even in plain text, SARIF reads {0} as a placeholder and [a](b) as a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
