"""`wb.compare`: kernels and plain functions on the same inputs, timed in turns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench import engines
from workbench.calls import launch_rules as rules
from workbench.calls.call import Bindable
from workbench.calls.options import is_function, merged, resolved, split
from workbench.calls.values import shown
from workbench.core import units
from workbench.engines.base import Engine, Staged
from workbench.errors import LaunchError, WorkbenchError
from workbench.tools.bench import sampling, staging
from workbench.tools.bench.peaks import launch_cost
from workbench.tools.bench.timing import clock_name, percent, positive
from workbench.tools.reference import matches


@dataclass(frozen=True)
class Entry(sampling.Sampled):
    """One candidate, at one size, on one device."""

    name: str  # With its device, if there are several.
    size: Any
    device: str | None  # None for a function, which runs wherever its own code does.
    samples: tuple[float, ...]
    wall_time: bool
    mismatch: str | None = None  # How its results differ from the first candidate's.
    slowdown: float = 1.0  # Its time over the fastest's.
    tied: bool = False  # Whether it and another cannot be told apart as the fastest.
    _standing: str = ""

    def __repr__(self) -> str:
        at = "" if self.size is None else f" at {self.size}"
        standing = self._standing and f", {self._standing}"
        return f"<{self.name}{at}: {units.seconds(self.median)}{standing}>"


@dataclass(frozen=True, repr=False)
class Comparison:
    """``result["name"]`` or ``result["name", size]`` gives an entry."""

    entries: Sequence[Entry]
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def agree(self) -> bool:
        return not any(entry.mismatch for entry in self.entries)

    @property
    def winners(self) -> dict[Any, str | None]:
        """For each size, the one that beat all the others. None for a tie, or a disagreement."""
        return {
            size: None
            if any(entry.tied or entry.mismatch for entry in entries)
            else min(entries, key=lambda entry: entry.slowdown).name
            for size, entries in self._by_size().items()
        }

    @property
    def winner(self) -> str | None:
        """The one that won at every size, if any did."""
        names = set(self.winners.values())
        return names.pop() if len(names) == 1 else None

    @property
    def verdict(self) -> str:
        if not self.agree:
            return "The results disagree, so there is no winner."
        sizes: dict[str, list[str]] = {}
        for size, entries in self._by_size().items():
            names = [entry.name for entry in entries if entry.tied]
            tied = f"All {len(names)}" if 2 < len(names) == len(entries) else " and ".join(names)
            outcome = f"{tied} tie within the noise" if tied else f"{self.winners[size]} is fastest"
            if _is_in_doubt(entries):
                outcome = f"{tied} differ, but noise or the cost of a launch may explain it"
            sizes.setdefault(outcome, []).append(str(size))
        if len(sizes) == 1:
            return f"{next(iter(sizes))}{' at every size' * (len(self.winners) > 1)}."
        return "; ".join(f"{outcome} at {', '.join(at)}" for outcome, at in sizes.items()) + "."

    def __getitem__(self, key: Any) -> Entry:
        name, size = key if isinstance(key, tuple) else (key, self.entries[-1].size)
        for entry in self.entries:
            if (entry.name, entry.size) == (name, size):
                return entry
        names = list(dict.fromkeys(entry.name for entry in self.entries))
        raise KeyError(f"no entry {key!r}: the names are {names}, and the sizes {[*self.winners]}")

    def __repr__(self) -> str:
        cautions = [f"Warning: {warning}" for warning in self.warnings]
        return "\n".join([*cautions, *aligned(self._table()), self.verdict, *self.notes])

    def _by_size(self) -> dict[Any, list[Entry]]:
        sizes = dict.fromkeys(entry.size for entry in self.entries)
        return {size: [entry for entry in self.entries if entry.size == size] for size in sizes}

    def _table(self) -> list[tuple[str, ...]]:
        rows = [("size", "", "median", "spread", "clock", "")]
        for e in self.entries:
            time = units.seconds(e.median), percent(e.spread), clock_name(e.wall_time)
            rows.append((str(e.size), e.name, *time, e._standing))
        return [row[self.entries[0].size is None :] for row in rows]


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


class _Candidate(NamedTuple):
    name: str
    engine: Engine | None
    stage: Callable[[], Staged]
    results: Mapping[str, Any]
    warnings: tuple[str, ...] = ()


def compare(
    *given: Any,
    inputs: Callable[[Any], Any] | None = None,
    sizes: Iterable[Any] | None = None,
    devices: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: float | None = None,
    **options: Any,
) -> Comparison:
    """Time kernels and functions in turns, and check their results against the first one's.

        wb.compare({"mine": add, "mlx": mx.add}, a, b)
        wb.compare(add, mx.add, sizes=[2**10, 2**20], inputs=lambda n: (mx.ones(n), mx.ones(n)))

    The candidates come first: one by one, in a list, or in a dict by name. Each kernel runs on each
    of ``devices``, with the launch ``options``, which may be rules or functions of the size.
    ``budget`` is the seconds for each candidate at each size.
    """
    candidates, args = _candidates(given)
    split(options, ())
    matches(0.0, 0.0, rtol, atol)
    budget = positive(budget, "budget") or sampling.BUDGET
    if (inputs is None) != (sizes is None) or (inputs and args) or not callable(inputs or len):
        raise LaunchError(
            "give either the inputs themselves, or sizes= and a function that makes them, as in"
            " sizes=[256, 1024], inputs=lambda n: (mx.ones(n), mx.ones(n))."
        )
    places = [None] if devices is None else _listed(devices, "devices")
    places = list(dict.fromkeys(p and str(engines.engine_for(p).device) for p in places))
    entries, cautions, notes = list[Entry](), list[str](), list[str]()
    for size in [None] if sizes is None else _listed(sizes, "sizes"):
        if inputs:
            args = tuple(made) if isinstance(made := inputs(size), tuple | list) else (made,)
        runners = [
            runner
            for name, candidate in candidates.items()
            for runner in _runners(name, candidate, args, options, size, places)
        ]
        try:
            samples = sampling.race([runner.stage for runner in runners], budget * len(runners), 3)
        except sampling.RunFailed as failure:
            raise failure.error from None
        found = _ranked(runners, samples, size, _mismatches(runners, rtol, atol))
        at = "" if size is None else f" at {size}"
        for runner, entry in zip(runners, found, strict=True):
            problems = filter(None, (*runner.warnings, entry.mismatch))
            cautions += [f"{entry.name}{at}: {problem}" for problem in problems]
            cautions += (runner.engine or engines.engine_for(None)).slowdowns()
            if not runner.results and len(runners) > 1:
                notes.append(f"{entry.name} returns nothing, so it was not checked.")
        entries += found
    if len({entry.wall_time for entry in entries}) > 1:
        notes.append("Wall time includes Python and the launch, and kernel time does not.")
    if max(entry.spread for entry in entries) > sampling.NOISY:
        notes.append("The machine is noisy, so a small difference shows as a tie.")
    return Comparison(tuple(entries), tuple(dict.fromkeys(cautions)), tuple(dict.fromkeys(notes)))


def _candidates(given: tuple) -> tuple[dict[str, Any], tuple]:
    boxed = bool(given) and isinstance(given[0], Mapping | list | tuple)
    listed = given[0] if boxed else list(takewhile(callable, given))
    candidates = {}
    for key in listed:
        candidate = listed[key] if isinstance(listed, Mapping) else key
        if not callable(candidate):
            raise LaunchError(f"compare takes kernels and functions, not {shown(candidate)}.")
        base = str(key) if isinstance(listed, Mapping) else _name(key)
        name, number = base, 1
        while name in candidates:
            name = f"{base} ({(number := number + 1)})"
        candidates[name] = candidate
    if not candidates:
        raise LaunchError("compare needs kernels or functions first, as in compare(k, f, a, b).")
    return candidates, given[1 if boxed else len(listed) :]


def _name(candidate: Any) -> str:
    name = getattr(candidate, "__name__", "").strip("<>") or "function"
    return f"mx.{name}" if getattr(mx, name, None) is candidate else name


def _listed(values: Any, name: str) -> list[Any]:
    if isinstance(values, np.ndarray | mx.array):
        values = values.tolist()
    if isinstance(values, str) or not isinstance(values, Iterable):
        return [values]
    if not (values := [tuple(value) if isinstance(value, list) else value for value in values]):
        raise LaunchError(f"{name}= is empty, so there is nothing to compare.")
    return values if name == "devices" else list(dict.fromkeys(values))


def _runners(
    name: str, candidate: Any, args: tuple, options: dict, size: Any, places: list
) -> Iterable[_Candidate]:
    if not isinstance(candidate, Bindable):
        mx.eval(values := [staging.for_function(value) for value in args])
        function = staging.Function(lambda: candidate(*map(staging.for_function, values)))
        yield _Candidate(name, None, lambda: function, function.results())
        return
    options = _at_size(candidate, args, merged(candidate._defaults, options), size)
    for place in places:
        call = candidate._bind(*args, **merged(options, {"device": place}))
        results, _, unwritten = staging.first_run(call)
        label = f"{name} on {place}" if len(places) > 1 else name
        problems = (*call.launch.warnings, *filter(None, [unwritten]))
        yield _Candidate(label, call.engine, partial(staging.stage, call), results, problems)


def _at_size(kernel: Bindable, args: tuple, options: dict, size: Any) -> dict[str, Any]:
    """The options, with values in place of the functions of the size. Rules stay."""
    if not rules.follows_inputs(options):
        return options
    for name in rules.BY_KEY:
        if is_function(options.get(name)):
            options[name] = options[name](size)
    try:
        inputs = kernel._inputs(args, {k: v for k, v in options.items() if k != "device"})
    except WorkbenchError:  # The call itself will say why.
        inputs = {}
    scope = kernel._scope(inputs, options)

    def is_rule(function: Callable) -> bool:
        names = rules.parameters(function)
        if isinstance(function, rules.Rule) or len(names) > 1:
            return True
        if not names or (name := names[0]) not in scope:
            return (size is None or not names) and not rules.accepts(function, size)
        if name not in inputs:  # It names a define, which may be the one that it gives.
            return function is not scope.given[name]
        # Where either would do, a number's name stands for the size, and an array's for the array.
        if size is not None and type(inputs[name]) is not rules.Shaped:
            return not rules.accepts(function, size)
        return rules.accepts(function, inputs[name]) or not rules.accepts(function, size)

    ruled = {name: value for name, value in options.items() if name in rules.RULED}
    others = {name: value for name, value in options.items() if name not in ruled}
    return resolved(others, lambda f: f(size)) | resolved(
        ruled, lambda f: f if is_rule(f) else f(size)
    )


def _mismatches(
    runners: list[_Candidate], rtol: float | None, atol: float | None
) -> list[str | None]:
    first = next((runner for runner in runners if runner.results), runners[0])
    problems: list[str | None] = []
    for runner in runners:
        got, want = runner.results, first.results
        if runner is first or not got:
            problems.append(None)
        elif (shared := got.keys() & want.keys()) or len(got) == len(want):
            # A whole file may write more than a function returns, so names count first.
            by_name = shared and (shared == got.keys() or shared == want.keys())
            pairs = [(n, n) for n in got if n in shared] if by_name else zip(got, want)  # noqa: B905
            found = matches(got, {own: want[other] for own, other in pairs}, rtol, atol)
            problems.append(None if found else found.describe(first.name))
        else:
            gives = f"it gives {', '.join(got)}, but {first.name} gives {', '.join(want)}."
            problems.append(f"{gives} Return a dict by name.")
    return problems


def _ranked(
    runners: list[_Candidate],
    samples: list[sampling.Samples],
    size: Any,
    problems: list[str | None],
) -> list[Entry]:
    entries = [
        Entry(
            r.name, size, str(r.engine.device) if r.engine else None, taken, not r.engine, problem
        )
        for r, taken, problem in zip(runners, samples, problems, strict=True)
    ]
    fastest = min((e for e in entries if not e.mismatch), key=lambda entry: entry.median)
    engine = runners[entries.index(fastest)].engine

    def is_level(entry: Entry) -> bool:
        # Against a wall time, a kernel must win with its launch counted too.
        unfair = engine and entry.wall_time and not fastest.wall_time
        handicap = launch_cost(engine, False) if unfair else 0
        ours = [sample + handicap for sample in fastest.samples]
        return not (entry.mismatch or sampling.beats(ours, entry.samples))

    level = [entry.name for entry in entries if is_level(entry)]
    entries = [
        replace(e, slowdown=e.median / fastest.median, tied=len(level) > 1 and e.name in level)
        for e in entries
    ]
    return [replace(entry, _standing=_standing(entry, entries)) for entry in entries]


def _standing(entry: Entry, entries: Sequence[Entry]) -> str:
    if any(other.mismatch for other in entries):  # Either side may be the wrong one.
        return "disagrees" if entry.mismatch else ""
    in_doubt = _is_in_doubt(entries)
    if entry.slowdown == 1 and (in_doubt or not entry.tied):
        return "fastest" + ", but uncertain" * in_doubt
    return sampling.standing(entry.slowdown, entry.tied, in_doubt)


def _is_in_doubt(entries: Sequence[Entry]) -> bool:
    """Whether there is a gap too wide to call a tie, and yet no proof of it."""
    return any(entry.tied and entry.slowdown >= sampling.WIDE for entry in entries)
