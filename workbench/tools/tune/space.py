"""The configurations that a tuner may try, and the launch options of each."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import mlx.core as mx
import numpy as np

from workbench.calls.launch_rules import BY_KEY, functions, parameters
from workbench.calls.options import identifier, merged, resolved
from workbench.calls.values import shown
from workbench.errors import LaunchError, did_you_mean

Config = dict[str, Any]
Point = tuple[int, ...]  # A configuration, as the place of each value in its list.

MAX_LISTED = 100_000  # Of a larger space, only a random sample this large is listed.
MAX_VALUES = 4096  # For one name.
MAX_NAMES = 64


class Space:
    """``points`` are those that the constraints allow, with the last name varying fastest."""

    def __init__(self, space: Any, constraints: Any = None) -> None:
        if not isinstance(space, Mapping) or not 0 < len(space) <= MAX_NAMES:
            raise LaunchError(
                f"tune needs space=, a dict of 1 to {MAX_NAMES} lists such as"
                f" {{'threadgroup': [64, 256], 'TILE': [4, 8]}}, not {shown(space)}."
            )
        self.values = {identifier(n, "in space,"): _values(n, v) for n, v in space.items()}
        self.shape = tuple(map(len, self.values.values()))
        self._constraints = _constraints(constraints)
        self.whole = math.prod(self.shape) <= MAX_LISTED  # Whether `points` has them all.
        every: Iterable[Point] = np.ndindex(self.shape) if self.whole else self._sample()
        self.points = [point for point in every if self.allows(point)]
        if not self.points:
            count = min(math.prod(self.shape), MAX_LISTED)
            raise LaunchError(f"the constraints allow none of {count:,} configurations.")
        share = len(self.points) / MAX_LISTED
        self.size = len(self.points) if self.whole else round(share * math.prod(self.shape))

    def config(self, point: Point) -> Config:
        return {name: v[i] for (name, v), i in zip(self.values.items(), point, strict=True)}

    def point(self, config: Config) -> Point | None:
        """None for a configuration that is not in this space."""
        try:
            pairs = self.values.items()
            point = tuple([*map(label, v)].index(label(config[name])) for name, v in pairs)
        except (KeyError, ValueError):
            return None
        return point if len(config) == len(point) and self.allows(point) else None

    def allows(self, point: Point) -> bool:
        config = self.config(point) if self._constraints else {}
        return all(self.call(rule, config, "a constraint") for rule in self._constraints)

    def neighbours(self, point: Point) -> list[Point]:
        """Those that differ from it in one value, by at most a few places in the list."""
        near = (
            (*point[:axis], i, *point[axis + 1 :])
            for axis, (at, count) in enumerate(zip(point, self.shape, strict=True))
            for i in range(max(at - 4, 0), min(at + 5, count))
            if i != at
        )
        return list(filter(self.allows, near))

    def options(
        self, config: Config, given: Mapping[str, Any], rules: Collection[Callable] = ()
    ) -> dict[str, Any]:
        """``given`` with the configuration in it, and its functions called, but for ``rules``."""

        def value_of(function: Callable) -> Any:
            if any(function is rule for rule in rules):
                return function
            return self.call(_binding(function), config, "an option")

        return with_config(resolved(given, value_of), config)

    def steers(self, name: str, given: Mapping[str, Any]) -> bool:
        """Whether a function among the options depends on this name, as far as a sample shows."""
        if any(name in parameters(function) for function in functions(given)):
            return True

        def made(config: Config) -> list[str]:
            found = []
            for function in functions(given):
                with suppress(LaunchError):
                    found.append(repr(self.call(_binding(function), config, "")))
            return found

        configs = map(self.config, self.points[:: len(self.points) // 8 + 1])
        others = self.values[name][:8]
        return any(made(c | {name: other}) != made(c) for c in configs for other in others)

    def call(self, function: Callable[[Config], Any], config: Config, what: str) -> Any:
        try:
            return function(dict(config))
        except KeyError as error:
            hint = did_you_mean(str(error.args and error.args[0]), self.values)
            raise LaunchError(f"{what} asks for {error}, which is not in space.{hint}") from error
        except (ArithmeticError, TypeError, ValueError, LookupError, AttributeError) as error:
            raise LaunchError(
                f"{what} raised {type(error).__name__} for {describe(config)}: {error}"
            ) from error

    def _sample(self) -> Iterable[Point]:
        drawn = np.random.default_rng(0).integers(self.shape, size=(MAX_LISTED, len(self.shape)))
        drawn[0] = 0
        return dict.fromkeys(map(tuple, drawn.tolist()))


def with_config(given: Mapping[str, Any], config: Config) -> dict[str, Any]:
    """Each name goes to the option that has it already, or else is a define."""
    options = dict(given)
    for name in BY_KEY:
        if isinstance(options.get(name), list | tuple):  # MLX's lists of pairs.
            options[name] = dict(options[name])
    for name, value in config.items():
        homes = (h for h in ("template", "constants") if name in (options.get(h) or ()))
        home = next(homes, "defines")
        options = merged(options, {name: value} if name == "threadgroup" else {home: {name: value}})
    return options


def label(value: Any) -> str:
    """Short, and different for different values: 1, 1.0 and True are three."""
    if isinstance(value, tuple):
        return "×".join(map(label, value))
    return value.__name__ if isinstance(value, type) else str(value).removeprefix("mlx.core.")


def describe(config: Config) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in config.items())


def _values(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, np.ndarray | mx.array):
        given = given.tolist()
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise LaunchError(f"space[{name!r}] must be a list of values, such as [{shown(given)}].")
    values = {}
    for count, value in enumerate(sorted(given, key=_order) if isinstance(given, set) else given):
        if count == MAX_VALUES:
            raise LaunchError(f"space[{name!r}] has more than {MAX_VALUES:,} values. Take fewer.")
        values[label(_plain(value))] = _plain(value)
    if not values:
        raise LaunchError(f"space[{name!r}] is empty. Give it at least one value.")
    return tuple(values.values())


def _order(value: Any) -> tuple[float, str]:
    return value if isinstance(value, int | float) else 0, label(value)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray | mx.array):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _constraints(given: Any) -> list[Callable[[Config], Any]]:
    rules = list(given) if isinstance(given, list | tuple) else [] if given is None else [given]
    for rule in rules:
        if not callable(rule):
            raise LaunchError(
                "a constraint is a function of the configuration, such as"
                f" lambda c: c['TILE'] <= 32, not {shown(rule)}."
            )
    return list(map(_binding, rules))


def _binding(function: Callable[..., Any]) -> Callable[[Config], Any]:
    """A function takes the configuration, or else those of its values that it names."""
    names = parameters(function)

    def call(config: Config) -> Any:
        if len(names) == 1 and names[0] not in config:
            return function(config)
        return function(**{name: config[name] for name in names})

    return call
