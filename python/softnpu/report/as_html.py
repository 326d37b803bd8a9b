"""The report as one page, which needs no network and no scripts."""

import re
import shlex
from pathlib import Path

from softnpu.report.excerpts import excerpt
from softnpu.report.markup import Markup, element, section
from softnpu.report.memory_html import collectives_section, memory_section
from softnpu.report.run import FAMILIES, KINDS, Finding, Run, Severity, Site
from softnpu.report.verdicts import Verdict, gap, verdicts
from softnpu.report.wording import counted, tally

_META = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_CAVEAT = (
    "softnpu checks the calls that this run made against the rules that it knows, which are only "
    "some of each chip's. No chip ran this program. The other families are judged from the same "
    "calls, although a program may take another path on another chip."
)
# Maps each severity to the title and the introduction of its section.
_SECTIONS = {
    Severity.ERROR: ("Errors", "Expect these to raise an error or to corrupt a result."),
    Severity.RISK: ("Risks", "Documents or users' reports speak against these. They may work."),
    Severity.UNCHECKED: ("Not checked", "softnpu lacks these. The chip may well have them."),
    Severity.MADE_UP: (
        "Made-up data",
        "The dry run skipped the work behind these. With real numbers, the program may take "
        "another path here, or need other sizes.",
    ),
    Severity.SLOW: ("Slow paths", "These work, but make the host wait for the device."),
}
# A section with more findings than this starts closed, unless they are errors.
_MOST_FINDINGS_OPEN = 12
_CONTEXT_LINES = 2


def render(run: Run) -> str:
    records = run.records
    anchors = {
        finding: f"finding-{number}"
        for number, finding in enumerate(records.findings + records.other_chips_findings, 1)
    }
    style = Markup(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    title = element("title", f"softnpu report: {shlex.join(run.command)}")
    main = element(
        "main",
        _header(run),
        element("ul.verdicts", *(_verdict(verdict, anchors) for verdict in verdicts(run))),
        element("p.muted.caveat", _CAVEAT),
        *_sections(run, anchors),
        _operators(records.operators),
    )
    head = element("head", _META, title, element("style", style))
    return f"<!doctype html>\n{element('html', head, element('body', main), lang='en')}\n"


def _header(run: Run) -> Markup:
    facts = [f"The command {run.outcome}."]
    if run.records.used_device:
        facts.append(f"softnpu stood in for {', '.join(run.records.chips)}.")
    if run.records.is_dry_run:
        facts.append("This was a dry run, which skips the work on large tensors.")
    reason = gap(run)
    return element(
        "header",
        element("p.brand", "softnpu report"),
        element("h1", "Will it run on the chip?"),
        element("p.command", element("code", shlex.join(run.command))),
        element("p.muted", " ".join(facts)),
        element("p.gap", reason) if reason else None,
    )


def _verdict(verdict: Verdict, anchors: dict[Finding, str]) -> Markup:
    counts = re.sub(r"(?<=\d) ", "\N{NO-BREAK SPACE}", tally(verdict.findings))
    if verdict.findings:
        counts = element("a", counts, href=f"#{anchors[verdict.findings[0]]}")
    return element(
        f"li.verdict.{verdict.status.key}",
        element("h2", verdict.family, element("span.tag", "this run") if verdict.was_run else None),
        element("p.muted", FAMILIES[verdict.family]),
        element("p.status", verdict.status.value),
        element("p.tally", counts),
    )


def _sections(run: Run, anchors: dict[Finding, str]) -> list[Markup | None]:
    def findings_section(title: str, introduction: str, findings: list[Finding]) -> Markup | None:
        if not findings:
            return None
        return section(
            title,
            len(findings),
            element("p.muted", introduction),
            *(_finding(finding, anchors[finding], run.folder) for finding in findings),
            is_open=len(findings) <= _MOST_FINDINGS_OPEN or findings[0].severity is Severity.ERROR,
        )

    records = run.records
    elsewhere = "These do not apply to the chip of this run."
    return [
        *(
            findings_section(*texts, [each for each in records.findings if each.severity is level])
            for level, texts in _SECTIONS.items()
        ),
        memory_section(run),
        collectives_section(records.collectives),
        findings_section("Only on other chips", elsewhere, records.other_chips_findings),
    ]


def _finding(finding: Finding, anchor: str, folder: Path) -> Markup:
    everywhere = set(finding.chips) >= set(FAMILIES)
    facts = {
        "Instead": finding.instead,
        "Chips": "all" if everywhere else ", ".join(finding.chips),
        "Source": finding.source,
        "Rule": finding.rule,
    }
    rows = (
        element("div", element("dt", name), element("dd", text))
        for name, text in facts.items()
        if text
    )
    site, library = finding.site, finding.library_site
    return element(
        f"article.{finding.severity.name.lower()}",
        element(
            "h3",
            element("span.kind", KINDS[finding.kind].noun, title=KINDS[finding.kind].meaning),
            element("code", finding.operator),
            element(
                "span.muted.count", "once" if finding.count == 1 else f"{finding.count:,} times"
            ),
        ),
        element("p.message", finding.message.removeprefix(f"{finding.operator}: ")),
        _listing(site.label(folder), site, _CONTEXT_LINES) if site else None,
        _listing(f"through {library.label_in_library(folder)}", library, 0) if library else None,
        element("dl", *rows),
        id=anchor,
    )


def _listing(caption: str, site: Site, context: int) -> Markup:
    lines = [
        element("mark" if number == site.line else "span", element("i", str(number)), text, "\n")
        for number, text in excerpt(site, context).items()
    ]
    code = element("pre", element("code", *lines)) if lines else None
    return element("figure", element("figcaption", caption), code)


def _operators(operators: dict[str, int]) -> Markup | None:
    if not operators:
        return None
    rows = (
        element("li", element("code", name), element("span.muted", f"{calls:,}"))
        for name, calls in operators.items()
    )
    return section(
        "Operators used",
        len(operators),
        element("p.muted", f"{counted(sum(operators.values()), 'call')} in all."),
        element("ul.operators", *rows),
        is_open=True,
    )
