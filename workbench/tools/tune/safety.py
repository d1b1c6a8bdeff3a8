"""Runs a search's leaders under the checker, since a stray read may give the right answer."""

from collections.abc import Hashable

from workbench.calls.call import Call
from workbench.errors import CompileError, KernelFault, LaunchError
from workbench.tools.check.report import check

TIMEOUT = 30.0  # Seconds for one check.


class Safety:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self.rejected = False  # Whether any has been.
        self._safe: set[Hashable] = set()
        self._obstacle = ""  # What kept the checker from one. The rest would fare no better.

    def is_due(self, key: Hashable) -> bool:
        return self._enabled and not self._obstacle and key not in self._safe

    def fault(self, key: Hashable, call: Call) -> str:
        """Why this configuration is unsafe, or ""."""
        if not self.is_due(key):
            return ""
        try:
            report = check(call.changed(timeout=TIMEOUT), sample=True)
        except (CompileError, KernelFault, LaunchError) as error:
            self._obstacle = str(error).partition("\n")[0]
            return ""
        if report._is_safe:
            self._safe.add(key)
            return ""
        self.rejected = True
        found = next(finding for finding in report.findings if finding.kind != "invalid")
        place = f" at {found.file}, line {found.line}" if found.line else ""
        return f"unsafe: {found.kind}{place}. {found.message}"

    def warnings(self, best: Hashable) -> tuple[str, ...]:
        if not self._enabled or best in self._safe:
            return ()
        why = self._obstacle or "the search was interrupted first."
        return (f"the best configuration did not run under the checker: {why}",)
