"""What `verify` found."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.units import counted
from workbench.tools.check.findings import Finding, Severity
from workbench.tools.check.report import Report


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """Arguments on which it goes wrong, as small as were found."""

    args: tuple
    reason: str
    findings: Sequence[Finding]
    severity: Severity
    inputs: str  # The arguments, in words.
    repeat: str  # A line of Python.
    _report: Report | None = None

    def __repr__(self) -> str:
        lines = [f"{self.severity} on {self.inputs}: {self.reason}"]
        for finding in self.findings:
            quoted = self._report._quote(finding.file, finding.line) if self._report else ""
            is_told = finding.message in self.reason
            said = (quoted,) if is_told else (finding._heading(), quoted, finding.message)
            lines += *said, finding.cure
        return "\n".join(filter(None, [*lines, f"Repeat it: {self.repeat}"]))


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """True in an ``if`` or an ``assert`` if it is ``ok``."""

    name: str
    trials: int  # How many were run and judged.
    failures: Sequence[Failure]  # The errors, or else the warnings. The smallest first.
    varied: Sequence[str]  # What differed from the example in the trials that passed.
    notes: Sequence[str]  # What could not be varied or checked, and why.
    warnings: Sequence[Finding]  # The checker's, in trials that passed.
    stopped: str | None  # "budget", "interrupt" or "hang".
    _device: str = ""

    @property
    def ok(self) -> bool:
        """Whether no failure is an error, and more than the example was tried."""
        return bool(self.varied) and not self._has_errors

    @property
    def _has_errors(self) -> bool:
        return any(failure.severity == "error" for failure in self.failures)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        rest = [f"Passed with {'; '.join(self.varied)}."] if self.varied and self.ok else []
        rest += *self.notes, *(f"{f._heading()}: {f.message}" for f in self.warnings)
        parts = f"verify of {self.name}: {self._summary()}", *map(repr, self.failures)
        return "\n\n".join(filter(None, [*parts, "\n".join(rest)]))

    def _summary(self) -> str:
        if not (self._has_errors or self.varied):
            return "not verified, since nothing was varied"
        found = self.failures and counted(len(self.failures), self.failures[0].severity)
        partly = ", but not all was tried" * bool(self.notes and not self._has_errors)
        return f"{found or 'no failure'} in {counted(self.trials, 'trial')}{partly}"
