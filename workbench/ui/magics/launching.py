"""A cell's launch, with the tools that its flags ask for, each shown in turn."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from IPython.display import display

from workbench.calls import destinations
from workbench.calls.call import Call
from workbench.calls.launch_rules import Rule, seen
from workbench.calls.options import in_order, merged
from workbench.errors import CompileError, KernelFault, LaunchError
from workbench.kernels.base import BaseKernel
from workbench.tools.bench.timing import bench
from workbench.tools.check.report import Report, check
from workbench.tools.check.second_opinion import disagreement
from workbench.tools.debug.start import debug, debug_first_fault, preserved
from workbench.tools.interact.runner import Runner
from workbench.tools.profile.counts import profile
from workbench.tools.reference import Difference
from workbench.ui.magics import flags, observe
from workbench.ui.magics.verify import verify
from workbench.ui.views import cards


class Launching:
    """``args``, ``named`` and ``options`` become those of the launch that was made."""

    def __init__(
        self,
        shell: Any,
        given: flags.Given,
        kernel: BaseKernel,
        inputs: tuple[list[Any], dict[str, Any]],
        options: dict[str, Any],
    ) -> None:
        self._shell, self._given, self._kernel = shell, given, kernel
        (self.args, self.named), self.options = inputs, options
        self._tolerances = given.values("rtol", "atol")

    def run(self, finished: Callable[[cards.Card], cards.Card]) -> Call:
        """``finished`` adds to the card what only the cell knows."""
        given, kernel = self._given, self._kernel
        controls = self._controls()
        reference = self._reference()
        if (into := given.value("--into")) is not None:
            self._follow_destinations(into)
        if self.named and given.has("--tune --verify"):  # A name may be a setting's, such as seed.
            with contextlib.suppress(LaunchError, CompileError):  # The launch will meet it again.
                self.args, self.named = list(self._in_order()), {}
        if given.has("--tune"):
            self._tune(reference)
        call = kernel._bind(*self.args, **self.named, **self.options, **given.values("into"))
        written = call.written(self.args, self.named)
        if controls:
            runner = Runner(kernel, tuple(self.args), self.options, [*controls])
            runner.ready(written)

        verified = self._verify()  # Before the launch, which may write to the example.
        checks = given.has("--check --verify") and not call.launch.is_empty
        report = check(call) if checks else None
        before = preserved(call) if given.has("--debug") and not call.launch.is_empty else None
        is_safe = report is None or report._is_safe
        if report and not is_safe:  # On a GPU, such a kernel could overwrite other arrays.
            card, results = observe.checked(kernel.name, report.results), dict(report.results)
        else:
            try:
                card, results = observe.launch(call, written, self._capture())
            except KernelFault:
                self._debug(before, None, report)
                raise
            if report and (text := disagreement(report, results, **self._tolerances)):
                card = dataclasses.replace(card, disagreement=text)
        given.namespace.update(
            {output.name: results[output.name] for output in call.launch.outputs}
        )
        if reference is not None and results:
            card = observe.compared(card, results, reference, self._tolerances)
        display(finished(dataclasses.replace(card, invalid=cards.refused(call.invalid()))))

        if controls and is_safe:
            from workbench.tools.interact.widget import Interactive

            display(Interactive(runner, controls))
        else:
            observe.draw(results, everything=bool(given.has("--show --interact")))
        if report is not None and given.has("--check"):
            display(report)
        if verified is not None:
            display(verified)
        if not call.launch.is_empty:
            with observe.warnings_into([], kernel.name):  # The card has already told of them.
                self._debug(before, card.difference, report)
                self._measure(call, is_safe)
        return call

    def _follow_destinations(self, into: Any) -> None:
        """Tuning, `verify` and the callable do without the arrays, but need what they imply."""
        arrays = destinations.by_output(into, tuple(self._given.line.outputs))
        implied, first = destinations.implied(arrays), seen("", self.args[0]) if self.args else None
        for name in ("shape", "dtype"):
            usual, given = getattr(first, name, None), self.options.get(name)
            values = {key: v for key, v in implied[name].items() if usual is None or v != usual}
            if values and isinstance(given, dict | None):
                self.options = self.options | {name: values | (given or {})}

    def _debug(
        self, before: Call | None, difference: Difference | None, report: Report | None
    ) -> None:
        if before is None:
            return
        if (thread := self._given.value("--debug")) is None:
            self._kernel.trace = debug_first_fault(before, difference, report)
        else:
            self._kernel.trace = debug(before, thread)
        display(self._kernel.trace)

    def _measure(self, call: Call, is_safe: bool) -> None:
        given = self._given
        if given.has("--profile"):
            display(profile(call, sample=not given.has("--no-sample")))
        if given.has("--bench") and is_safe:
            display(bench(call, **given.values("flops", "nbytes"), **self._budget()))

    def _verify(self) -> object:
        if not self._given.has("--verify"):
            return None
        line, namespace = self._given.line, self._given.namespace
        options = self.named | self.options | self._tolerances | self._budget()
        return verify(self._kernel, line, namespace, tuple(self.args), options)

    def _budget(self) -> dict[str, Any]:
        return {} if self._given.has("--tune") else self._given.values("budget")

    def _controls(self) -> dict[str, Any]:
        """The launch takes the values at which they start."""
        if not (varied := self._given.pairs("--interact")):
            return {}
        from workbench.tools.interact.widget import controls_for, values_of

        runner = Runner(self._kernel, tuple(self.args), self.named | self.options, [*varied])
        controls = controls_for(runner, varied)
        (self.args, self.options), self.named = runner.arguments(values_of(controls)), {}
        return controls

    def _reference(self) -> Any:
        """Taken before the launch, which may write to the arrays that it was made from."""
        given = self._given
        reference = given.value("--ref")
        if given.has("--ref") and reference is None:
            raise LaunchError(f"--ref {given.line.given['--ref']} is None, not an array.")
        if callable(reference):
            args = self.args if _takes(reference, self.args) else self._in_order()
            with flags.blamed("--ref", given.line.given["--ref"], given.namespace):
                reference = reference(*map(self._kept, args))
        return self._kept(reference)

    def _kept(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self._kept(item) for name, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(self._kept, value))
        if isinstance(value, list):
            return list(map(self._kept, value))
        is_written = self._given.has("--into") or not self._given.line.outputs
        if is_written and isinstance(value, np.ndarray):
            return value.copy()
        return observe.readable(value)

    def _in_order(self) -> tuple:
        names = self._kernel._parameters((*self.args, *self.named.values()), self.options)
        for name in self.named.keys() - names:
            raise LaunchError(f"{self._kernel.name} has no parameter {name!r}.")
        return in_order(self._kernel.name, "argument", names, tuple(self.args), self.named)

    def _tune(self, reference: Any) -> None:
        given, kernel = self._given, self._kernel
        extra = {"space": given.value("--tune"), "reference": reference, **self._tolerances}
        extra |= given.values("budget") | {"resume": self._earlier()}
        extra |= {"check": False} if given.has("--no-check") else {}
        kernel.tuning = kernel.tune(*self.args, **self.named, **self.options, **extra)
        display(kernel.tuning)
        # The result has a value for a grid that follows no input, but it still follows defines.
        own = {n: rule for n in ("grid", "groups") if isinstance(rule := self.options.get(n), Rule)}
        self.options = merged(self.options, kernel.tuning.options) | own

    def _earlier(self) -> Any:
        """What --resume names or, if it stands alone, the last run's tuning if there was one."""
        given = self._given
        if given.line.given.get("--resume"):
            return given.value("--resume")
        earlier = given.namespace.get(self._kernel.name)
        return earlier.tuning if given.has("--resume") and isinstance(earlier, BaseKernel) else None

    def _capture(self) -> contextlib.AbstractContextManager:
        if not self._given.has("--capture"):
            return contextlib.nullcontext()
        from workbench.ui.dashboard.captures import captured

        gputrace = not self._given.has("--no-gputrace")
        return captured(self._shell, self._kernel.name, gputrace=gputrace)


def _takes(function: Callable, args: list[Any]) -> bool:
    """Whether it can do without the arguments that were given by name."""
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        return False
    except ValueError:  # It does not say.
        pass
    return bool(args)
