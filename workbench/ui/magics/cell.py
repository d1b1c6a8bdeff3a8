"""Turns a ``%%metal`` cell into the Python calls that do the work."""

import contextlib
import dataclasses
import keyword
from collections.abc import Mapping
from typing import Any

from IPython.display import display

from workbench.calls import launch_rules as rules
from workbench.calls.call import Call
from workbench.calls.options import NAMES, merged
from workbench.engines import engine_for
from workbench.errors import CompileError, LaunchError, did_you_mean
from workbench.kernels import body, file
from workbench.kernels.base import BaseKernel
from workbench.msl import habits, tokens
from workbench.tools.tune.space import Space, with_config
from workbench.ui.magics import flags
from workbench.ui.magics.flag_rules import SIZES, FlagRules, fitted
from workbench.ui.magics.launching import Launching
from workbench.ui.views import cards, explain

_PER_KERNEL = (*SIZES, "threadgroup", "threadgroup_memory")
_BODY_FLAGS = "-o -T --template --header --atomic --no-contiguous --shape --dtype --init --into"
_FILE_FLAGS = "--include --constants --threadgroup-memory"
_LAUNCH_FLAGS = " ".join(["-i --grid --groups --ref", *flags.LAUNCHING])
_SHOWN_KERNELS, _SHOWN_COMMAS = 12, 3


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
        self.given = flags.Given(self.line, self.namespace)
        self.whole = tokens.is_whole_file(self.source)
        self.space = self.given.value("--tune")
        if self.given.has("--tune") and not isinstance(self.space, Mapping):
            raise LaunchError("--tune takes a dict of lists, such as {'threadgroup': [64, 256]}.")
        space = None if self.space is None else Space(self.space)
        self._first = space.config(space.points[0]) if space else {}
        self._arguments: dict[int, Any] = {}  # By place after -i, each evaluated once.
        self._flags = self._flag_rules(())

    def run(self) -> None:
        launches = not self.given.has("--no-run") and bool(
            not self.whole or self.given.has(_LAUNCH_FLAGS)
        )
        found, chosen = self._file(launches) if self.whole else self._body()
        options = self._options(launches)
        if chosen and launches:
            self._flags.watch_reference([*found, *self.line.outputs])
            options = self._launch(chosen, options)
        else:
            options = self._compile(list(found.values()), chosen, options)
        for name, kernel in found.items():
            own = kernel is chosen
            kernel._set_defaults(options if own else self._shared(kernel, options, bool(chosen)))
            if name.isidentifier() and not (launches and name in self.line.outputs):
                self.namespace[name] = kernel
        if self.whole and self.space and chosen and self.line.name not in ("", *found):
            self.namespace[self.line.name].tuning = chosen.tuning

    def _flag_rules(self, parameters: tuple[str, ...]) -> FlagRules:
        """``parameters`` are a whole file's. Until they are known, a variable names itself."""
        loose, places = iter(parameters), {}
        for place, (name, text) in enumerate(self.line.inputs):
            if (name := name or next(loose, text)).isidentifier():
                places[name] = place
        texts = {name: self.line.inputs[place][1] for name, place in places.items()}
        texts |= {n: n for n in parameters if n not in texts and n not in self.namespace}

        def value_of(name: str) -> Any:
            if name not in places:
                raise LaunchError(f"-i does not give {name!r}.", unknown=name)
            return self._argument(places[name])

        return FlagRules(self.line, self.namespace, texts, value_of, self._first, self.whole)

    def _options(self, launches: bool) -> dict[str, Any]:
        options = {}
        for name in sorted(NAMES):
            try:
                options[name] = self._flags.option(name)
            except LaunchError as error:
                if launches or name not in SIZES or not error.unknown:
                    raise
        return {name: value for name, value in options.items() if value is not None}

    def _shared(self, kernel: BaseKernel, options: dict[str, Any], chosen: bool) -> dict[str, Any]:
        """For a file's other kernels. Where one lacks a rule's input, it keeps the cell's value."""
        assert isinstance(kernel, file.FileKernel)
        shared = {k: v for k, v in options.items() if k not in (_PER_KERNEL if chosen else SIZES)}
        values, names = self._first_values(), set[str]()
        if any(map(self._flags.inputs_of, shared.values())):
            with contextlib.suppress(LaunchError):
                names = set(kernel._names(engine_for(options.get("device")), values))
        for option in rules.BY_KEY & shared.keys():
            shared[option] = {
                key: value
                if self._flags.inputs_of(value) <= names
                else values[option].get(key, value)
                for key, value in shared[option].items()
            }
        return shared

    def _first_values(self) -> dict[str, Any]:
        """A file may not compile until its rules, and the names that are tuned, have values."""
        values = {option: self._flags.first_values(option) for option in rules.BY_KEY}
        return with_config(values, self._first)

    def _body(self) -> tuple[dict[str, BaseKernel], BaseKernel]:
        if advice := habits.for_kernel_head(self.source):
            raise CompileError("this cell defines a function, but no kernel.", hint=advice)
        if flag := self.given.has(_FILE_FLAGS):
            raise LaunchError(f"{flag} is for a whole file, but this cell has no `kernel void`.")
        if not self.line.outputs:
            raise LaunchError(
                "name the kernel's outputs with -o, as in `%%metal add -i a b -o out`."
            )
        for name, text in self.line.inputs:
            if not (name or text.isidentifier()):
                raise LaunchError(f"-i {text}: the kernel needs a name for it, as in -i x={text}.")
        inputs = [name or text for name, text in self.line.inputs]
        self._spare_inputs([self.line.name], inputs)
        kernel = body.kernel(
            self.source,
            inputs,
            self.line.outputs,
            name=self.line.name or "kernel",
            atomic=bool(self.given.has("--atomic")),
            contiguous=not self.given.has("--no-contiguous"),
            **self.given.values("header", "math", "metal"),
        )
        return {self.line.name: kernel}, kernel

    def _spare_inputs(self, kernels: list[str], inputs: list[str]) -> None:
        texts = [text for _, text in self.line.inputs] + [self.line.given.get("--into", "")]
        read = {name for text in texts for name in flags.names_in(text)}
        for name in (read & self.namespace.keys()).union(inputs).intersection(kernels):
            if name in inputs or not isinstance(self.namespace[name], BaseKernel | file.Library):
                raise LaunchError(
                    f"the kernel would replace its own input {name!r}. Rename the kernel."
                )

    def _file(self, launches: bool) -> tuple[dict[str, BaseKernel], BaseKernel | None]:
        if flag := self.given.has(_BODY_FLAGS):
            raise LaunchError(
                f"{flag} is for a kernel's body, but this cell is a whole file, whose kernels write"
                " in place. List their arguments after -i."
            )
        values, device = self._first_values(), self._flags.option("device")
        device = device(self._first) if callable(device) else device
        settings = self.given.values("include", "math", "metal")
        found = file.compile(self.source, values["defines"], device=device, **settings)
        name, names = self.line.name, list(found)
        self._spare_inputs([name, *names], [])
        if launches and name not in names and len(names) > 1:
            raise LaunchError(
                f"say which kernel to launch, as in `%%metal {names[0]} -i ...`."
                f"{did_you_mean(name, names)} This file has: {', '.join(names[:_SHOWN_KERNELS])}."
            )
        if name and name not in names:
            self.namespace[name] = found
        chosen = name if name in names else names[0] if len(names) == 1 else None
        if chosen and self.line.given:
            with contextlib.suppress(LaunchError, CompileError):  # The launch will meet it again.
                waiting = {option: self._flags.waiting(option) for option in rules.BY_KEY}
                given = merged(waiting, values) | self.given.values("timeout")
                self._flags = self._flag_rules(found[chosen]._names(engine_for(device), given))
        return {name: found[name] for name in names}, found[chosen] if chosen else None

    def _argument(self, place: int) -> Any:
        if place not in self._arguments:
            text = self.line.inputs[place][1]
            if text not in self.namespace and text in self.line.pairs.get("--interact", ()):
                from workbench.tools.interact.widget import control

                self._arguments[place] = control(text, self.given.pairs("--interact")[text]).value
            else:
                self._arguments[place] = flags.evaluate("-i", text, self.namespace)
        return self._arguments[place]

    def _inputs(self) -> tuple[list[Any], dict[str, Any]]:
        """Arguments by position and by name. A body's are all by position."""
        values = [(name, self._argument(i)) for i, (name, _) in enumerate(self.line.inputs)]
        named = {name: value for name, value in values if name and self.whole}
        return [value for name, value in values if name not in named], named

    def _launch(self, kernel: BaseKernel, options: dict[str, Any]) -> dict[str, Any]:
        """Returns the callable's options, which tuning may have changed."""
        made = Launching(self.shell, self.given, kernel, self._inputs(), options)
        call = made.run(lambda card: self._with_usage(card, kernel, made.options))
        return self._lasting(kernel, made.options, call, (made.args, made.named))

    def _lasting(
        self, kernel: BaseKernel, options: dict[str, Any], call: Call, inputs: tuple
    ) -> dict[str, Any]:
        args, named = inputs
        scope = kernel._scope(kernel._inputs(tuple(args), options | named), options)
        return fitted(options, scope, call.launch, self.line.given)

    def _with_usage(self, card: cards.Card, kernel: BaseKernel, options: dict) -> cards.Card:
        """With the call that repeats the launch, and the sizes that other inputs would need."""
        sizes = {name: text for name in SIZES if (text := self.line.given.get(f"--{name}"))}
        words = [
            f"{name}=({text})" if "," in flags.masked(text) else f"{name}={text}"
            for name, text in sizes.items()
            if not (self.space or self._flags.inputs_of(options.get(name)))
        ]
        inputs = [_by_name(n, e) if n and self.whole else e for n, e in self.line.inputs]
        commas = list(dict.fromkeys(habits.comma_indices(self.source)))
        usage = [f"{kernel.name}({', '.join(inputs + words)})"]
        # A file's call would lack the arguments that its controls give.
        is_callable = "--interact" not in self.line.given if self.whole else self.line.name
        return dataclasses.replace(
            card,
            warnings=[*self._flags.warnings, *commas[:_SHOWN_COMMAS], *card.warnings],
            remarks=[*card.remarks, *self._flags.remarks],
            usage=usage if sizes and is_callable else [],
        )

    def _compile(
        self, found: list[BaseKernel], chosen: BaseKernel | None, options: dict[str, Any]
    ) -> dict[str, Any]:
        """Show a card without launching. Returns the callable's options."""
        call, obstacle = None, ""
        if chosen and (self.line.inputs or not self.whole):
            try:
                args, named = self._inputs()
                for name in SIZES:
                    self._flags.option(name)  # It may name a variable that does not exist yet.
                call = chosen._bind(*args, **named, **options)
            except LaunchError as error:
                if not self.whole and (error.wrong_call or not error.unknown):
                    raise
                obstacle = f"there is no variable {error.unknown!r}"
        # With no inputs to measure, a fixed size has no shapes to hold for.
        lost = [
            n for n in SIZES if n in options and not (call or self._flags.inputs_of(options[n]))
        ]
        remarks = [f"--{n} uses no input, so it is not kept: give {n}= in each call." for n in lost]
        if self.whole:
            display(self._file_card(found, options))
        elif call is None or call.launch.is_empty:
            why = obstacle or "its arrays are empty"
            subtitle = f"will compile at its first call, since {why}"
            display(cards.Card(found[0].name, subtitle, remarks=remarks))
        else:
            facts, warnings = cards.resources(call.engine.prepare(call.launch))
            subtitle = f"compiled {cards.place(call.engine.device)}, not run"
            invalid = cards.refused(call.invalid())
            card = cards.Card(found[0].name, subtitle, facts, warnings=warnings, invalid=invalid)
            display(self._with_usage(card, found[0], options))
        if chosen and call:
            return self._lasting(chosen, options, call, self._inputs())
        return {name: value for name, value in options.items() if name not in lost}

    def _file_card(self, found: list[BaseKernel], options: dict[str, Any]) -> cards.Card:
        engine, values, errors = engine_for(options.get("device")), self._first_values(), []
        listed = [k for k in found[:_SHOWN_KERNELS] if isinstance(k, file.FileKernel)]
        if options.get("defines", {}).keys() <= values["defines"].keys():
            usage = [kernel._usage(options | values) for kernel in listed]
            errors = [e for k in listed for e in engine.invalid(k._source_with(()), k.name)]
        else:  # A define waits for the inputs.
            usage = [f"{kernel.name}(...)" for kernel in listed]
        more = [f"And {len(found) - len(usage)} more."] * (len(found) > len(usage))
        title = self.line.name or ", ".join(kernel.name for kernel in listed)
        subtitle, invalid = f"compiled {cards.place(engine.device)}", cards.refused(errors)
        return cards.Card(title, subtitle, remarks=more, usage=usage, invalid=invalid)


def _by_name(name: str, value: str) -> str:
    return f"**{{{name!r}: {value}}}" if keyword.iskeyword(name) else f"{name}={value}"
