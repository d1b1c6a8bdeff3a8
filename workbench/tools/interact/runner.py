"""Runs a kernel again with new values for some of its scalars, defines and function constants."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.calls import launch_rules as rules
from workbench.calls.buffer import Buffer
from workbench.calls.call import Bindable
from workbench.calls.options import NAMES, Options, in_order, merged, split
from workbench.calls.values import is_tensor, to_array, to_number
from workbench.core.textures import TextureLayout
from workbench.errors import LaunchError, did_you_mean
from workbench.msl.tokens import identifiers
from workbench.tools.tune.space import with_config

_SCALAR = re.compile(r"\bconstant\b[\w\s:<>]*[&*]\s*(\w+)")
_CONSTANT = re.compile(r"(\w+)\s*\[\[\s*function_constant\b[^\]]*\]\]\s*;")


class Frame(NamedTuple):
    results: dict[str, Any]  # By name, the outputs and copies of what was written in place.
    seconds: float
    clock: str  # As from `Call.timed`.
    warnings: tuple[str, ...]
    textures: Mapping[str, TextureLayout]  # The results that were textures are among these.


@dataclass
class _State:
    """What an argument that is written in place has held."""

    argument: Any
    first: Any
    before: Any  # The last run.
    after: Any = None  # Unknown, if that run failed.


class Runner:
    """``varied`` names what each run gives a value. An argument of such a name is only its start.

    A kernel that writes in place starts each run from what its arguments held before the last, so
    moving a control to and fro changes nothing. Only a run that ``advances`` goes on from there.
    """

    def __init__(self, kernel: Bindable, args: tuple, options: Options, varied: list[str]) -> None:
        self.name = kernel.name
        self._kernel, self._states = kernel, dict[str, _State]()
        self._options = {name: value for name, value in options.items() if name in NAMES}
        self._texts = kernel._texts()
        constants = {name for text in self._texts for name in _CONSTANT.findall(text)}
        self._homes = dict.fromkeys(constants, "constants")
        defaults = merged(kernel._defaults, self._options)
        self._starts: dict[str, Any] = {"threadgroup": defaults.get("threadgroup")}
        for option in sorted(rules.BY_KEY):
            self._homes |= dict.fromkeys(entries := rules.entries(defaults, option), option)
            self._starts |= entries

        # A file may not compile without them, and so cannot name its parameters.
        scalars = {name for text in self._texts for name in _SCALAR.findall(text)}
        unset = [name for name in varied if name not in scalars and self._starts.get(name) is None]
        waiting = dict.fromkeys(unset, len)  # As any rule would.
        self._names = kernel._parameters(args, merged(defaults, self._placed(waiting)))
        named = split(options, self._names)
        rest = [name for name in self._names if name not in varied]
        names = self._names if len(args) + len(named) > len(rest) else rest
        later = (name for name in self._names if name in rest or name in named)
        names = [*names[: len(args)], *(name for name in later if name not in names[: len(args)])]
        values = in_order(kernel.name, "argument", tuple(names), args, named)
        self._arguments = dict(zip(names, values, strict=True))
        self._starts |= self._arguments
        self._refuse_unused(varied, defaults)

    def start(self, name: str) -> Any:
        """The value that the call already gave this name, if it is one that a control can have."""
        value = self._starts.get(name)
        if isinstance(value, mx.array | np.ndarray | np.generic) and value.size == 1:
            return value.item()
        return value if isinstance(value, int | float | str | mx.Dtype | tuple) else None

    def arguments(self, values: Options) -> tuple[list[Any], dict[str, Any]]:
        """Those of the call with these values, and its launch options."""
        given = self._arguments | {
            name: _like(name, self._arguments.get(name), value)
            for name, value in values.items()
            if name in self._names
        }
        rest = {name: value for name, value in values.items() if name not in self._names}
        return [given[name] for name in self._names], merged(self._options, self._placed(rest))

    def ready(self, written: Options, advances: bool = False) -> None:
        """Give the arguments that a launch will write what they should start from."""
        for name, argument in written.items():
            self._set_back(name, argument, advances)

    def run(self, values: Options, advances: bool = False) -> Frame:
        args, options = self.arguments(values)
        call = self._kernel._bind(*args, **options)
        self.ready(written := call.written(args, {}), advances)
        if not call.launch.is_empty:
            call.engine.prepare(call.launch)
        outputs, seconds, clock = call.changed(warnings=()).timed()
        for name, argument in written.items():
            outputs[name] = self._states[name].after = _copy(argument)
        return Frame(outputs, seconds, clock, call.launch.warnings, call.launch.textures)

    def rewind(self) -> None:
        """The next run starts from what the arguments held at first."""
        for state in self._states.values():
            state.before = state.first

    def _set_back(self, name: str, argument: Any, advances: bool) -> None:
        state = self._states.get(name)
        if state is None or state.argument is not argument:
            self._states[name] = _State(argument, now := _copy(argument), now)
            return
        left, state.after = state.after, None
        if left is not None and _bytes(now := _copy(argument)) != _bytes(left):
            state.first = state.before = now  # Another cell wrote this, and it must not be lost.
        elif left is not None and advances:
            state.before = left
        elif isinstance(argument, Buffer):
            argument.write(state.before)
        else:
            (argument.detach() if is_tensor(argument) else argument)[...] = state.before

    def _placed(self, values: Options) -> dict[str, Any]:
        """As launch options. A name that has no other home is a define."""
        homes: dict[str, Any] = {}
        for name in values.keys() & self._homes.keys():
            homes.setdefault(self._homes[name], {})[name] = None
        return with_config(homes, dict(values))

    def _refuse_unused(self, varied: list[str], options: Options) -> None:
        used = {*self._names, "threadgroup"}.union(*map(identifiers, self._texts))
        used.update(name for rule in rules.functions(options) for name in rules.parameters(rule))
        for name in varied:
            if name not in used:
                raise LaunchError(
                    f"{self._kernel.name} never uses {name!r}, so a control for it would change"
                    f" nothing.{did_you_mean(name, [*used, *NAMES])}"
                )


def _like(name: str, start: Any, value: Any) -> Any:
    """In the type that the call gave it, since another type would compile another kernel."""
    if not isinstance(value, Real):
        return value
    if isinstance(start, mx.array | np.generic | np.ndarray) and start.size == 1:
        number = to_number(value, to_array(start, repr(name)).dtype, repr(name))
        if isinstance(start, mx.array):
            return mx.array(number, start.dtype).reshape(start.shape)
        return np.full(start.shape, number, start.dtype)[()]
    return float(value) if type(start) is float else value


def _copy(argument: Any) -> Any:
    if is_tensor(argument):
        return argument.detach().clone()
    return argument.array() if isinstance(argument, Buffer) else argument.copy()


def _bytes(array: Any) -> bytes:
    held: Any = to_array(array, "a tensor") if is_tensor(array) else array
    return bytes(memoryview(held))
