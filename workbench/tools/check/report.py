"""`k.check`: runs a launch on the CPU, and reports what would go wrong on a GPU, line by line."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import mlx.core as mx

from workbench.calls.call import Call, returned
from workbench.core.launch import Size, Source
from workbench.core.units import counted
from workbench.engines.listeners import Checker
from workbench.msl.includes import text_of
from workbench.msl.lint import verdict
from workbench.tools.check.findings import Finding, findings_of, invalid


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """The findings, the most harmful first. It ran on copies, so its arguments are unchanged."""

    name: str
    findings: Sequence[Finding]
    outputs: Any  # What a call returns.
    results: Mapping[str, mx.array]  # By name, all that the kernel may write, as it left it.
    _grid: Size = field(default=(1, 1, 1))
    _texts: Mapping[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def _is_safe(self) -> bool:
        """Whether it may run on a device: text that only Apple refuses does no harm there."""
        return all(f.severity != "error" or f.kind == "invalid" for f in self.findings)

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


def check(call: Call, sample: bool = False) -> Report:
    """With ``sample``, a large launch runs only the groups at its edges and some between. Its
    results are then incomplete, and it looks for no unwritten output and no NaN.
    """
    launch = call.launch
    faults, results = call.watch(Checker(sample))
    refused = map(invalid, verdict.of_launch(launch.source, launch.entry))
    findings = (*refused, *findings_of(faults, launch))
    files = {file for finding in findings for file in (finding.file, finding.other_file) if file}
    files.update(file for finding in findings for file, _ in finding.callers)
    outputs = returned([results[output.name] for output in launch.outputs])
    texts = texts_of(launch.source, files)
    return Report(launch.name, findings, outputs, results, launch.grid, texts)


def texts_of(source: Source, files: Iterable[str]) -> dict[str, str]:
    """The text of each file, the user's own first."""
    wanted = set(files)
    ordered = (*(file for file, _ in source.texts if file in wanted), *sorted(wanted))
    return {file: text_of(source, file) for file in ordered}
