"""Runs single trials: asks the reference, runs the subject, and says what came of it."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from workbench.core.launch import Launch, Size
from workbench.core.spelling import spelt
from workbench.errors import CompileError, KernelFault, LaunchError
from workbench.tools.check.findings import Finding
from workbench.tools.check.report import Report
from workbench.tools.reference import as_numpy
from workbench.tools.verify import values
from workbench.tools.verify.example import Example, Trial
from workbench.tools.verify.judge import Judge, Results, scale_of, widened
from workbench.tools.verify.outputs import misfit, outputs_of
from workbench.tools.verify.subject import Function, Run, Subject, element_types, for_reference
from workbench.tools.verify.values import Refused

_FIRST_TIMEOUT, _LEAST_TIMEOUT = 120.0, 10.0


class NeedsBuild(Refused):
    """It would compile a kernel, and that has been done often enough."""


@dataclass(frozen=True)
class Outcome:
    status: Literal["passed", "skipped", "warning", "error"]
    reason: str = ""  # Empty for one that `assume=` refuses.
    cause: object = None  # Equal for failures that are probably one bug.
    report: Report | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("warning", "error")


class Trials:
    """Making one runs the example, where an exception is the caller's to see."""

    def __init__(
        self,
        subject: Subject,
        example: Example,
        reference: Function,
        assume: Function | None,
        tolerances: tuple[float | None, float | None],
        grad: bool,
    ) -> None:
        self.subject, self.example = subject, example
        self._reference, self._assume = reference, assume
        self.built: set[object] = set()
        self.threadgroups: dict[Trial, Size] = {}  # As launched: cut down to the grid.
        self.warned: dict[object, Finding] = {}  # By the checker, in trials that passed.

        trial, began = example.itself, time.monotonic()
        try:
            want = _quietly(reference, *self._plain(trial))
        except Exception as error:
            raise LaunchError(f"the reference {_raised(error)} on the example itself.") from error
        args = example.arguments(trial)
        self.first: Run = _quietly(subject.run, args, _FIRST_TIMEOUT, self._admit)
        self._timeout = _LEAST_TIMEOUT + 10 * (time.monotonic() - began)
        self.unchecked = self.first.unchecked
        if subject.is_kernel and self.first.launches:
            example.keep_channels(self.first.launches[0].textures)
            trial = example.itself
        self._outputs = outputs_of(subject, example, args, self.first, want)
        types = [dtype for launch in self.first.launches for dtype in element_types(launch)]
        example.element = next(
            (d for d in types if any(a.dtype == d for a in example.arrays)), None
        )
        try:
            wanted = self._wanted(self._plain(trial))
            if self.first.result is not None:
                self._outputs.named(self.first.result, args)
        except (Refused, LaunchError) as error:
            said = str(error).rstrip(".")
            option = spelt("reference=", "--ref")
            raise LaunchError(f"{option} does not fit {subject.name}: {said}.") from None
        scales = {name: scale_of(value) for name, value in wanted.items()}
        is_finite = all(map(_is_finite, wanted.values()))
        self._judge = Judge(example, self._wanted, *tolerances, grad, scales, is_finite)
        self.done = {trial: self._judged(trial, args, self.first, wanted)}

    def run(self, trial: Trial, builds: float) -> Outcome:
        """``builds`` is how many kernels may have been compiled in all."""
        if trial not in self.done:
            try:
                self.done[trial] = self._run(trial, builds)
            except NeedsBuild as refusal:
                return Outcome("skipped", str(refusal))
            except Refused as refusal:
                self.done[trial] = Outcome("skipped", str(refusal))
        return self.done[trial]

    def check_assumed(self, trial: Trial) -> None:
        if self._assume:
            args = self._plain(trial)
            try:
                assumed = bool(_quietly(self._assume, *args))
            except Exception as error:
                raise Refused(f"{spelt('assume=')} {_raised(error)}") from error
            if not assumed:
                raise Refused  # With no reason, since the user needs no telling.

    def expected(self, trial: Trial) -> Results:
        """What the reference says, which costs no launch. Raises `Refused`."""
        args = self._plain(trial)
        try:
            try:
                wanted = self._wanted(args)
            except Exception:
                if not trial.dtype:
                    raise
                wanted = self._wanted(self.example.each(widened, self._plain(trial)))  # For NumPy.
        except Exception as error:
            raise Refused(f"the reference {_raised(error)}") from error
        if self._outputs.arguments and trial != self.example.itself:
            written = self._outputs.named(None, args)
            if problem := misfit({name: array.shape for name, array in written.items()}, wanted):
                raise Refused(problem)
        return wanted

    def _plain(self, trial: Trial) -> tuple:
        return self.example.each(for_reference, self.example.arguments(trial._replace(layout="")))

    def _wanted(self, args: tuple) -> Results:
        wanted = self._outputs.named(_quietly(self._reference, *args), args)
        for value in wanted.values():
            as_numpy(value)
        return wanted

    def _admit(self, launch: Launch, builds: float = math.inf) -> None:
        build = launch.source, launch.entry, launch.constants
        if build not in self.built and len(self.built) >= builds:
            more = spelt("budget=")
            raise NeedsBuild(f"each needs a compile of its own. Give {more} to try more")
        self.built.add(build)

    def _run(self, trial: Trial, builds: float) -> Outcome:
        self.check_assumed(trial)
        wanted, args = self.expected(trial), self.example.arguments(trial)

        def admit(launch: Launch) -> None:
            types = element_types(launch)
            given = trial.dtype and any(a.dtype == trial.dtype for a in launch.arguments)
            if given and self.example.element in types and trial.dtype not in types:
                raise Refused("the type in the template or the define is fixed")
            shapes = {output.name: output.shape for output in launch.outputs}
            if self.subject.is_kernel and shapes and (problem := misfit(shapes, wanted)):
                raise Refused(f"{problem}. A rule for {spelt('shape=')} would follow the inputs")
            self._admit(launch, builds)
            self.threadgroups[trial] = launch.threadgroup

        try:
            run = _quietly(self.subject.run, args, self._timeout, admit)
        except Refused:
            raise
        except KernelFault as fault:
            outcome = Outcome("error", str(fault), "hang" if fault.timed_out else "fault")
        except CompileError as error:
            place = f"{error.file}, line {error.line}: " if error.line else ""
            reason = f"it does not compile: {place}{error.message}"
            outcome = Outcome("error" if trial.dtype else "warning", reason, error.line)
        except Exception as error:  # It refuses these arguments, which is no wrong answer.
            raise Refused(f"{self.subject.name} {_raised(error)}") from error
        else:
            self.unchecked = self.unchecked or run.unchecked
            outcome = self._judged(trial, args, run, wanted)
        doubtful = outcome.failed and trial.values in values.DOUBTFUL
        return replace(outcome, status="warning") if doubtful else outcome

    def _judged(self, trial: Trial, args: tuple, run: Run, wanted: Results) -> Outcome:
        if unsafe := next((report for report in run.reports if not report._is_safe), None):
            return self._found(unsafe, next(f for f in unsafe.findings if f.kind != "invalid"))
        got = self._outputs.named(run.result, args)
        difference, slight = self._judge.difference(trial, got, wanted)
        report = next((report for report in run.reports if report.findings), None)
        if not (difference or slight):
            return Outcome("error", f"{difference.describe()}.", "mismatch", report)
        if invalid := next((report for report in run.reports if not report.ok), None):
            outcome = self._found(invalid, invalid.findings[0])
            # Such as a cast to `device` of a small input, which MLX passes as `constant`.
            by_size = trial != self.example.itself and not trial.dtype
            return replace(outcome, status="warning") if by_size else outcome
        if not difference:
            reason = f"small results lose accuracy. {difference.describe()}."
            return Outcome("warning", reason, "slight", report)
        if trial.values not in values.DOUBTFUL:
            self._keep_warnings(trial, run, got)
        return Outcome("passed")

    def _keep_warnings(self, trial: Trial, run: Run, got: Results) -> None:
        """On odd values, a NaN that the reference has too is no news. One of a Mac's alone is."""
        usual = trial.values in (values.EXAMPLE, values.LIKE) and not trial.dtype
        for finding in (finding for report in run.reports for finding in report.findings):
            if finding.kind != "nan" or usual or all(map(_is_finite, got.values())):
                self.warned.setdefault((finding.kind, finding.file, finding.line), finding)

    def _found(self, report: Report, finding: Finding) -> Outcome:
        kernel = "" if self.subject.is_kernel else f" in {report.name}"
        place = f" at line {finding.line}" if finding.line else ""
        reason = f"{finding.kind}{kernel}{place}. {finding.message}"
        return Outcome("error", reason, (report.name, finding.kind, finding.line), report)


def _quietly(function: Function, *args: Any) -> Any:
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*args)


def _is_finite(value: Any) -> bool:
    return bool(np.isfinite(as_numpy(value)[0]).all())


def _raised(error: Exception) -> str:
    said = str(error).strip().partition("\n")[0].rstrip(".")[:200]
    return f"raises {type(error).__name__}" + f" ({said})" * bool(said)
