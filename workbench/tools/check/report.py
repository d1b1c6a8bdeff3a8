"""`k.check`: runs a launch on the CPU, and reports what would go wrong on a GPU, line by line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import mlx.core as mx

from workbench.core.launch import Launch, Size, Source
from workbench.engines.base import Plan
from workbench.engines.cpu.watch import checking
from workbench.tools.check.findings import Finding, counted, findings_of


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The findings, errors first. The launch ran on copies, so its arguments are unchanged."""

    name: str
    findings: tuple[Finding, ...]
    outputs: Any  # What a call returns.
    results: Mapping[str, mx.array]  # By name, all that the kernel may write, as it left it.
    _grid: Size = field(default=(1, 1, 1))
    _texts: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    def __repr__(self) -> str:
        parts = [f"check of {self.name}: {self._summary()}"]
        for finding in self.findings:
            places = (finding.file, finding.line), (finding.other_file, finding.other_line)
            shown = [self._quote(*place) for place in dict.fromkeys(places)]
            shown += [f"  called from {file}, line {line}" for file, line in finding.callers]
            lines = finding._heading(), *shown, finding.message, finding.cure
            parts.append("\n".join(filter(None, lines)))
        return "\n\n".join(parts)

    def _summary(self) -> str:
        severities = [finding.severity for finding in self.findings]
        counts = (counted(severities.count(s), s) for s in dict.fromkeys(severities))
        return ", ".join(counts) or "no findings"

    def _quote(self, file: str | None, line: int | None) -> str:
        lines = self._texts.get(file or "", "").split("\n")
        text = lines[line - 1].strip() if line and line <= len(lines) else ""
        return text and f"  {line} | {text[:200]}"


def check(plan: Plan, args: tuple, options: Mapping[str, Any]) -> Report:
    report = check_launch(on_cpu(plan, args, options))
    outputs = report.outputs
    return replace(report, outputs=outputs[0] if len(outputs) == 1 else outputs or None)


def check_launch(launch: Launch) -> Report:
    """Its ``outputs`` are always a tuple."""
    faults, outputs, results = checking.check(launch)
    findings = findings_of(faults, launch)
    files = {file for finding in findings for file in (finding.file, finding.other_file) if file}
    files.update(file for finding in findings for file, _ in finding.callers)
    texts = texts_of(launch.source, files)
    return Report(launch.name, findings, tuple(outputs), results, launch.grid, texts)


def on_cpu(plan: Plan, args: tuple, options: Mapping[str, Any]) -> Launch:
    return plan(*args, **{**options, "device": "cpu", "stream": None})[1]


def texts_of(source: Source, files: Iterable[str]) -> dict[str, str]:
    """The text of each file as it is now, the user's own first."""
    wanted = set(files)
    texts = {file: text for file, text in source.texts if file in wanted}
    for file in sorted(wanted - texts.keys()):
        try:
            texts[file] = Path(file).read_text(encoding="utf-8-sig", errors="replace")
        except (OSError, ValueError):
            texts[file] = ""  # A `#line` may name any file.
    return texts
