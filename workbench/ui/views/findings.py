"""How a check looks: the marked source, then each finding in words and as a picture."""

from typing import TYPE_CHECKING

from workbench.ui.views import html
from workbench.ui.views.html import Html, Mark, tag

if TYPE_CHECKING:
    from workbench.tools.check.findings import Finding
    from workbench.tools.check.report import Report

_MAX_SHOWN = 12
_WHOLE_TEXT = 30  # Longer texts show only the lines around their marks.


def report_card(report: "Report") -> Html:
    shown, body = report.findings[:_MAX_SHOWN], details(report)
    if not shown:
        text = "No bad access, race, divergence, unwritten value, NaN, overflow or failed assert"
        body.append(html.muted(f"{text} in this launch."))
    return html.card(
        report.name,
        *body,
        subtitle="checked on the CPU engine",
        status=report._summary(),
        tone=shown[0].severity if shown else "ok",
        styles=("findings.css",) if shown else (),
    )


def details(report: "Report") -> list[Html]:
    shown = report.findings[:_MAX_SHOWN]
    body = [*_listings(report), *(_finding(report, *pair) for pair in enumerate(shown, 1))]
    if rest := len(report.findings) - len(shown):
        body.append(html.note(f"{rest} more are in .findings, and print() shows them all."))
    return body


def _listings(report: "Report") -> list[Html]:
    marks: dict[str, dict[int, list[tuple[html.Tone | None, str]]]] = {}
    for number, finding in enumerate(report.findings[:_MAX_SHOWN], 1):
        places = (finding.file, finding.line), (finding.other_file, finding.other_line)
        for file, line in dict.fromkeys((*places, *finding.callers)):
            if file and line:
                tone = finding.severity if (file, line) in places else None
                label = f"{number}. {finding.kind}" if tone else f"leads to {number}"
                marks.setdefault(file, {}).setdefault(line, []).append((tone, label))
    parts = []
    for file, text in report._texts.items():
        if file in marks and text:
            lines = {
                line: Mark(next(filter(None, tones), None), ["\n".join(labels)])
                for line, found in marks[file].items()
                for tones, labels in [zip(*found, strict=True)]
            }
            name = html.muted(file) if [*marks] != ["source"] else None
            context = 2 if text.count("\n") > _WHOLE_TEXT else None
            listing = html.listing(text, lines, context=context)
            parts.append(tag("div", name, listing, cls="wb-wrapping"))
    return parts


def _finding(report: "Report", number: int, finding: "Finding") -> Html:
    from workbench.ui.views.diagrams import diagram

    file = "" if finding.file == "source" else f" of {finding.file}"
    place = f", line {finding.line}{file}" if finding.line else ""
    heading = tag("b", f"{number}. {finding.kind} ({finding.severity}){place}")
    return tag(
        "div",
        html.note(heading, "\n", finding.message, tone=finding.severity),
        diagram(finding, report._grid),
        tag("div", finding.cure, cls="wb-cure"),
        cls=f"wb-finding wb-{finding.severity}",
    )
