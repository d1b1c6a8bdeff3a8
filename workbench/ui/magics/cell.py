"""Turns a ``%%metal`` cell into the Python calls that do the work."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from IPython.display import display

from workbench.calls.buffer import Buffer
from workbench.calls.options import NAMES, merged
from workbench.calls.values import is_struct, members_of
from workbench.engines import engine_for
from workbench.errors import LaunchError, did_you_mean
from workbench.kernels import body, file
from workbench.kernels.base import BaseKernel
from workbench.msl import tokens
from workbench.tools.bench.timing import bench
from workbench.tools.check.report import check
from workbench.tools.check.second_opinion import disagreement
from workbench.tools.profile.counts import profile
from workbench.tools.reference import difference
from workbench.ui.magics import flags, observe
from workbench.ui.views import cards, explain

_SIZES = ("shape", "grid", "groups")  # They suit one set of inputs, so a kernel forgets them.
_PER_KERNEL = ("threadgroup", "threadgroup_memory")
_BODY_FLAGS = "-o -T --template --header --atomic --no-contiguous --shape --dtype --init"
_FILE_FLAGS = "--include --constants --threadgroup-memory"
_LAUNCH_FLAGS = " ".join(["-i --grid --groups --ref", *flags.LAUNCHING])
_SHOWN_KERNELS = 12


class Cell:
    def __init__(self, shell: Any, line: str, cell: str) -> None:
        self.shell, self.namespace = shell, shell.user_ns
        self.source = "\n"  # Line 1 is the magic.
        cell = cell.replace("\r\n", "\n").replace("\r", "\n")
        while line.rstrip().endswith("\\"):
            more, _, cell = cell.partition("\n")
            line, self.source = f"{line.rstrip()[:-1]} {more}", self.source + "\n"
        self.source += cell
        explain.note_cell(shell, self.source)
        self.line = flags.parse(line)
        self.whole = tokens.is_whole_file(self.source)
        self.space = self._value("--tune")
        if self._has("--tune") and not isinstance(self.space, Mapping):
            raise LaunchError("--tune takes a dict of lists, such as {'threadgroup': [64, 256]}.")

    def run(self) -> None:
        launches = not self._has("--no-run") and bool(not self.whole or self._has(_LAUNCH_FLAGS))
        options = self._options(name for name in NAMES if launches or name not in _SIZES)
        found, chosen = self._file(options, launches) if self.whole else self._body()
        if chosen and launches:
            options = self._launch(chosen, options)
        else:
            display(self._compile(list(found.values()), options))
        for name, kernel in found.items():
            forgotten = _SIZES + (_PER_KERNEL if chosen and kernel is not chosen else ())
            kernel._set_defaults({key: v for key, v in options.items() if key not in forgotten})
            if name.isidentifier() and not (launches and name in self.line.outputs):
                self.namespace[name] = kernel

    def _has(self, names: str) -> str:
        """The first of these flags that the cell has."""
        return next((flag for flag in names.split() if flag in self.line.given), "")

    def _value(self, flag: str) -> Any:
        text = self.line.given.get(flag)
        return None if text is None else flags.evaluate(flag, text, self.namespace)

    def _values(self, *names: str) -> dict[str, Any]:
        return {name: self._value(f"--{name}") for name in names if self._has(f"--{name}")}

    def _options(self, names: Iterable[str]) -> dict[str, Any]:
        options = {}
        for name in sorted(names):
            flag = "--" + name.replace("_", "-")
            if text := self.line.given.get(flag):
                options[name] = self._option(flag, text)
        for flag, pairs in self.line.pairs.items():
            values = {name: self._option(flag, e) for name, e in pairs.items()}
            name = "defines" if flag == "-D" else "template"
            with flags.blamed(f"--{name}", self.line.given.get(f"--{name}", ""), self.namespace):
                options[name] = dict(options.get(name) or ()) | values
        return options

    def _option(self, flag: str, text: str) -> Any:
        """Its value or, if it uses a name that is being tuned, a function of the configuration."""
        if self.space and flags.names_in(text) & self.space.keys():
            return lambda config: flags.evaluate(flag, text, {**self.namespace, **config})
        return flags.evaluate(flag, text, self.namespace)

    def _body(self) -> tuple[dict[str, BaseKernel], BaseKernel]:
        if flag := self._has(_FILE_FLAGS):
            raise LaunchError(f"{flag} is for a whole file, but this cell has no `kernel void`.")
        if not self.line.outputs:
            raise LaunchError(
                "name the kernel's outputs with -o, as in `%%metal add -i a b -o out`."
            )
        for name, text in self.line.inputs:
            if not (name or text.isidentifier()):
                raise LaunchError(f"-i {text}: the kernel needs a name for it, as in -i x={text}.")
        inputs = [name or text for name, text in self.line.inputs]
        if self.line.name in inputs:
            raise LaunchError(
                f"the kernel would replace its own input {self.line.name!r}. Rename the kernel."
            )
        kernel = body.kernel(
            self.source,
            inputs,
            self.line.outputs,
            name=self.line.name or "kernel",
            atomic=bool(self._has("--atomic")),
            contiguous=not self._has("--no-contiguous"),
            **self._values("header", "math"),
        )
        return {self.line.name: kernel}, kernel

    def _file(
        self, options: dict[str, Any], launches: bool
    ) -> tuple[dict[str, BaseKernel], BaseKernel | None]:
        if flag := self._has(_BODY_FLAGS):
            raise LaunchError(
                f"{flag} is for a kernel's body, but this cell is a whole file, whose kernels write"
                " in place. List their arguments after -i."
            )
        found = file.compile(
            self.source,
            self._some_defines(options),
            device=options.get("device"),
            **self._values("include", "math"),
        )
        name, names = self.line.name, list(found)
        if launches and name not in names and len(names) > 1:
            raise LaunchError(
                f"say which kernel to launch, as in `%%metal {names[0]} -i ...`."
                f"{did_you_mean(name, names)} This file has: {', '.join(names[:_SHOWN_KERNELS])}."
            )
        if name and name not in names:
            self.namespace[name] = found
        chosen = name if name in names else names[0] if len(names) == 1 else None
        return {name: found[name] for name in names}, found[chosen] if chosen else None

    def _some_defines(self, options: dict[str, Any]) -> Any:
        """A file may not compile until the names that are being tuned have a value."""
        if self.space is None:
            return options.get("defines")
        from workbench.tools.tune.space import Space

        space = Space(self.space, None)
        return space.options(space.config(space.points[0]), options).get("defines")

    def _inputs(self) -> tuple[list[Any], dict[str, Any]]:
        """Arguments by position and by name. A body's are all by position."""
        values = [(name, flags.evaluate("-i", e, self.namespace)) for name, e in self.line.inputs]
        named = {name: value for name, value in values if name and self.whole}
        return [value for name, value in values if name not in named], named

    def _reference(self, args: list[Any]) -> Any:
        """Taken before the launch, which may write to the arrays that it was made from."""

        def kept(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {name: kept(item) for name, item in value.items()}
            if isinstance(value, tuple):
                return tuple(map(kept, value))
            if self.whole and isinstance(value, np.ndarray):
                return value.copy()
            return value.array() if isinstance(value, Buffer) else value

        reference = self._value("--ref")
        if self._has("--ref") and reference is None:
            raise LaunchError(f"--ref {self.line.given['--ref']} is None, not an array.")
        if callable(reference):
            with flags.blamed("--ref", self.line.given["--ref"], self.namespace):
                reference = reference(*map(kept, args))
        return kept(reference)

    def _launch(self, kernel: BaseKernel, options: dict[str, Any]) -> dict[str, Any]:
        """Returns the options that it used, which tuning may have changed."""
        args, named = self._inputs()
        reference, tolerances = self._reference(args), self._values("rtol", "atol")
        if self.space is not None:
            extra = {"space": self.space, "reference": reference, **tolerances}
            display(tuning := kernel.tune(*args, **named, **options, **extra))
            options = merged(options, tuning.options)
        call = kernel._bind(*args, **named, **options)
        given = dict(zip((a.name for a in call.launch.arguments), args, strict=False)) | named
        for name in [name for name, value in given.items() if is_struct(value)]:
            given.update(members_of(name, given[name]))
        written = {
            argument.name: given[argument.name]
            for argument in call.launch.arguments
            if argument.writable and not argument.is_output
        }

        report = check(call) if self._has("--check") and not call.launch.is_empty else None
        if report is None or report.ok:
            card, results = observe.launch(call, written, self._capture(kernel.name))
            if report and (text := disagreement(report, results, **tolerances)):
                card = dataclasses.replace(card, disagreement=text)
        else:  # On a GPU, such a kernel could overwrite other arrays.
            card, results = observe.checked(kernel.name, report.results), dict(report.results)
        if not self.whole:
            self.namespace.update(results)
        if reference is not None and results:
            found = difference(results, reference, **tolerances)
            card = dataclasses.replace(card, difference=found)
        display(dataclasses.replace(card, usage=self._usage(kernel)))

        if report is not None:
            display(report)
        if not call.launch.is_empty:
            with observe.warnings_into([], kernel.name):  # The card has already told of them.
                if self._has("--profile"):
                    display(profile(call))
                if self._has("--bench") and (report is None or report.ok):
                    display(bench(call, **self._values("flops")))
        return options

    def _capture(self, name: str) -> contextlib.AbstractContextManager:
        if not self._has("--capture"):
            return contextlib.nullcontext()
        from workbench.ui.dashboard.captures import captured

        return captured(self.shell, name, gputrace=not self._has("--no-gputrace"))

    def _usage(self, kernel: BaseKernel) -> list[str]:
        """The call that repeats the launch, where it needs more than the inputs."""
        sizes = [(name, self.line.given.get(f"--{name}")) for name in _SIZES]
        words = [
            f"{name}=({text})" if "," in flags.masked(text) else f"{name}={text}"
            for name, text in sizes
            if text
        ]
        if not words or self.space or not (self.whole or self.line.name):
            return []
        inputs = [f"{n}={e}" if n and self.whole else e for n, e in self.line.inputs]
        return [f"{kernel.name}({', '.join(inputs + words)})"]

    def _compile(self, found: list[BaseKernel], options: dict[str, Any]) -> cards.Card:
        if self.whole:
            engine = engine_for(options.get("device"))
            usage = [
                k._usage(options) for k in found[:_SHOWN_KERNELS] if isinstance(k, file.FileKernel)
            ]
            more = [f"And {len(found) - len(usage)} more."] * (len(found) > len(usage))
            title = self.line.name or ", ".join(kernel.name for kernel in found[: len(usage)])
            return cards.Card(
                title, f"compiled {cards.place(engine.device)}", remarks=more, usage=usage
            )
        (kernel,) = found
        try:
            engine, launch = kernel._bind(*self._inputs()[0], **options, **self._options(_SIZES))
            obstacle = "its arrays are empty" if launch.is_empty else ""
        except LaunchError as error:
            if error.wrong_call or not error.unknown:
                raise
            obstacle = f"there is no variable {error.unknown!r}"
        if obstacle:
            return cards.Card(kernel.name, f"will compile at its first call, since {obstacle}")
        facts, warnings = cards.resources(engine.prepare(launch))
        subtitle = f"compiled {cards.place(engine.device)}, not run"
        return cards.Card(
            kernel.name, subtitle, facts, warnings=warnings, usage=self._usage(kernel)
        )
