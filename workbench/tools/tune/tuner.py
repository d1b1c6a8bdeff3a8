"""`k.tune`: searches a space of configurations for the fastest that is right."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from statistics import median
from typing import Any
from warnings import warn

from workbench.calls.call import Bindable
from workbench.core import cache, units
from workbench.core.deadline import Deadline
from workbench.core.dtypes import name_of
from workbench.core.launch import Launch
from workbench.core.spelling import spelt
from workbench.engines.base import Engine, Staged
from workbench.errors import (
    CompileError,
    LaunchError,
    WorkbenchError,
    WorkbenchWarning,
    did_you_mean,
)
from workbench.msl.tokens import identifiers
from workbench.tools import progress
from workbench.tools.bench import sampling, staging
from workbench.tools.bench.timing import busy, noise, positive
from workbench.tools.tune.configured import Configured
from workbench.tools.tune.result import SHOWN, Trial, Tuning, load_tuning
from workbench.tools.tune.search import Search
from workbench.tools.tune.space import Point, Space, describe
from workbench.tools.tune.trials import Trials
from workbench.tracing.recording import settle

MAX_TRIALS = 128  # Unless a budget or max_trials is given.
FINALISTS = 8
_IN_REACH = 1.3  # Of the best time. A few samples can be this far out.
_MAX_HEATS = 10  # They go on while any trial's earlier time is below the winner's.
_FINAL_SECONDS = 0.15  # For each finalist.
_LEGS = 3  # A race may run this many times as long, while a wide gap is in doubt.
_QUICK_SECONDS = 0.02
_LONG_SECONDS = 0.1  # No noise makes a run of this length several times slower.
_SETTINGS = "space constraints reference verify rtol atol fresh budget max_trials seed resume"
_NOT_TUNED = ("device", "stream", "timeout")
_FIRST_STANDS = "No other configuration beat the first beyond the noise, so the first stands."


def tune(kernel: Bindable, args: tuple, options: Mapping[str, Any]) -> Tuning:
    tuner = _Tuner(kernel, args, dict(options))
    try:
        with progress.bars[-1](f"Tuning {tuner.name}") as tuner.report:
            tuner.search()
            tuner.decide()
    except LaunchError as error:
        if hint := did_you_mean(error.unknown, [*_SETTINGS.split(), "check"]):
            raise LaunchError(f"unknown option {error.unknown!r}.{hint}") from None
        raise
    except KeyboardInterrupt:
        tuner.stopped = "interrupt"
        if not tuner.right():
            raise
        with suppress(KeyboardInterrupt):
            tuner.confirm()
    finally:
        losses = tuner.trials.losses(tuner.stopped == "interrupt")
        for loss in losses:
            warn(loss, WorkbenchWarning, stacklevel=3)
    return tuner.result(losses)


class _Tuner:
    report: progress.Report

    def __init__(self, kernel: Bindable, args: tuple, options: dict[str, Any]) -> None:
        self._start = sampling.clock()
        settings = {name: options.pop(name, None) for name in _SETTINGS.split()}
        settings["check"] = _takes_check(kernel, args, options)
        self._space = Space(settings["space"], settings["constraints"])
        self._budget = positive(settings["budget"], "budget", endless=True) or math.inf
        most = positive(settings["max_trials"], "max_trials", endless=True)
        self._most = most or (MAX_TRIALS if settings["budget"] is None else math.inf)
        self._search = Search(self._space, settings["seed"])
        self._given, self._resume = options, settings["resume"]
        self._workers = min(os.cpu_count() or 1, 16)
        self._done: dict[Point, Trial] = {}
        self._resumed = 0
        self._winner: Point | None = None
        self.name = kernel.name
        self.stopped: str | None = None
        settle()  # An earlier launch's fault is no trial's.
        self._kernel, self._cautions = kernel, list[str]()
        self._configured = Configured(kernel, args, options, self._space)
        self.trials = Trials(kernel, args, options, settings)

    def right(self) -> list[Point]:
        """Those that passed, fastest first. Noise only slows a run, so the least time counts."""
        passed = (point for point, trial in self._done.items() if trial.samples)
        return sorted(passed, key=lambda point: min(self._done[point].samples))

    def search(self) -> None:
        """Compile a batch on all cores, then time it: a compiler beside a trial would slow it."""
        if self._resume is not None:
            self._take_over(self._resume)
        pool, compiling = ThreadPoolExecutor(self._workers, "workbench-tune"), Deadline()
        try:
            while not self._must_stop() and (batch := self._next_batch()):
                jobs = {p: pool.submit(compiling.call, self._compile(p)) for p in batch}
                while wait(jobs.values(), 0.1).not_done:  # A bare wait can miss an interrupt.
                    self._show("compiling")
                for point, job in jobs.items():
                    with self.trials.rejecting(partial(self._reject, point)):
                        job.result()
                        best = next((self._done[p].median for p in self.right()), None)
                        call = self.trials.call(self._options(point))
                        samples = self.trials.run(call, point, best)
                        self._done[point] = Trial(self._space.config(point), samples)
                    self._show("timing")
                    if self._must_stop():
                        break
        finally:
            compiling.interrupt()
            pool.shutdown(wait=False, cancel_futures=True)

    def decide(self) -> None:
        """Hold finals until their winner is safe."""
        while self._winner is None or not self._is_safe(self._winner):
            self._winner = None
            self._check_leaders()
            self._finals()
            if self._winner is None:
                return

    def _check_leaders(self) -> None:
        """The fastest few, and the first. Once time is up, only those that could be the best."""
        while self.right():
            leaders = *self.right()[: SHOWN if self._left() > 0 else 1], self._first()
            due = next(filter(self.trials.safety.is_due, leaders), None)
            if due is None:
                return
            self._is_safe(due)

    def _is_safe(self, point: Point) -> bool:
        if self.trials.safety.is_due(point):
            self._show("checking the leaders", done=1.0)
            with self.trials.rejecting(partial(self._reject, point)):
                self.trials.check_safety(self.trials.call(self._options(point)), point)
        return not self._done[point].rejected

    def _finals(self) -> None:
        """Time the leaders again, in turns: the search timed each briefly, at another moment."""
        field: list[Point] = []
        for _ in range(_MAX_HEATS):
            if not (newcomers := self._challengers(field)):
                break
            self._show("timing the finalists", done=1.0)
            field = [p for p in field if p == self._winner or self._done[p].tied] + newcomers
            if (first := self._first()) not in field and not self._is_far_behind(first):
                field.append(first)
            self._race(field)
            if self._left() <= 0 and self._winner:
                break

    def confirm(self) -> None:
        """After an interrupt, race the leader with the first, if that takes only a moment."""
        field = [self._first(), self.right()[0]]
        quick = all(median(self._done[point].samples) < _QUICK_SECONDS for point in field)
        if self._winner is None and field[0] != field[1] and quick:
            self._race(field)

    def result(self, losses: list[str]) -> Tuning:
        if not (right := self.right()):
            raise self._failure()
        first, winner = self._first(), self._winner
        if winner is None or winner not in right:  # There was no race, so only a wide gap counts.
            winner = min(right, key=lambda point: median(self._done[point].samples))
            if _IN_REACH * median(self._done[winner].samples) > min(self._done[first].samples):
                winner = first
        level = (1 + sampling.MARGIN) * median(self._done[winner].samples)
        for point in right:
            if point != winner and median(self._done[point].samples) <= level:
                self._done[point] = replace(self._done[point], tied=True)
        values, best = self._options(winner), self._space.config(winner)
        engine, launch = self.trials.call(values)
        options, shapes = self._configured.lasting(best)
        kept = {name: value for name, value in options.items() if name not in _NOT_TUNED}
        options.pop("timeout", None)  # It was for the trials.
        stands = winner == first and any(trial.tied for trial in self._done.values())
        notes = (_FIRST_STANDS,) * stands + noise(self._done[winner].samples) + busy()
        cautions = (
            *launch.warnings,
            *self._unused(launch),
            *self.trials.warnings,
            *self.trials.safety.warnings(winner),
            *engine.slowdowns(),
            *self._cautions,
            *losses,
        )
        return Tuning(
            name=launch.name,
            device=_place(engine),
            space=self._space.values,
            size=self._space.size,
            trials=tuple(self._done.values()),
            best=best,
            options=kept,
            seconds=sampling.clock() - self._start,
            stopped=self.stopped,
            wall_time=self.trials.wall_time,
            warnings=cautions,
            notes=notes,
            _subject=_subjects(launch)[0],
            _shapes=shapes,
            _dtypes=_dtypes(launch),
            _values={name: values[name] for name in kept} | _sizes(values, launch),
            _kernel=self._kernel.with_options(**options),
        )

    def _first(self) -> Point:
        """The first that was right. It stands unless another beats it."""
        return next(point for point, trial in self._done.items() if trial.samples)

    def _is_far_behind(self, point: Point) -> bool:
        best = median(self._done[self.right()[0]].samples)
        return min(self._done[point].samples) > max(3 * best, _LONG_SECONDS)

    def _options(self, point: Point) -> dict[str, Any]:
        return self._configured.values(self._space.config(point))

    def _compile(self, point: Point) -> Callable[[], None]:
        """The user's functions run here, on the user's thread."""
        with suppress(WorkbenchError):  # The trial itself meets it again.
            return partial(self.trials.compile, self._options(point))
        return lambda: None

    def _reject(self, point: Point, reason: str) -> None:
        self._done[point] = Trial(self._space.config(point), rejected=reason)

    def _left(self) -> float:
        return self._budget - (sampling.clock() - self._start)

    def _must_stop(self) -> bool:
        tried, reserve = len(self._done) - self._resumed, min(0.1 * self._budget, 2.0)
        if self._space.whole and len(self._done) == self._space.size:
            return True
        if tried >= self._most:
            self.stopped = "max_trials"
        elif self._done and self._left() < reserve:
            self.stopped = "budget"
        return bool(self.stopped)

    def _next_batch(self) -> list[Point]:
        allowed = self._most + self._resumed
        if self._budget == math.inf and self._space.whole and self._space.size <= allowed:
            untried = (point for point in self._space.points if point not in self._done)
            return list(islice(untried, 2 * self._workers))
        times = {point: min(trial.samples, default=None) for point, trial in self._done.items()}
        return self._search.propose(times, math.ceil(min(self._workers, allowed - len(times))))

    def _challengers(self, entered: list[Point]) -> list[Point]:
        """The next to race: those near the best, and later any that seem to beat the winner."""
        rest = [point for point in self.right() if point not in entered]
        if not rest:
            return []
        if self._winner:
            to_beat = median(self._done[self._winner].samples)
            rest = [point for point in rest if median(self._done[point].samples) < to_beat]
        else:
            reach = _IN_REACH * median(self._done[rest[0]].samples)
            rest = [point for point in rest if min(self._done[point].samples) <= reach]
        if not rest:
            return []
        engine, launch = self.trials.call(self._options(rest[0]))
        room = engine.device.memory_size // 8 // (staging.bytes_of(launch) + 1)
        # Each runs some twenty times, whatever the budget.
        affordable = self._left() / (20 * median(self._done[rest[0]].samples))
        return rest[: max(int(min(FINALISTS, room, affordable)), 2)]

    def _race(self, field: list[Point]) -> None:
        stages: dict[Point, Callable[[], Staged]] = {}
        for point in field:
            with self.trials.rejecting(partial(self._reject, point)):
                call = self.trials.call(self._options(point))
                self.trials.check(call, point)  # A race in a kernel need not show every time.
                stages[point] = partial(self.trials.stage, call)
        self._winner = None
        while stages:
            try:
                budget = min(_FINAL_SECONDS * len(stages), max(self._left(), 0))
                legs = _LEGS if self._left() > _LEGS * budget else 1
                times = sampling.race([*stages.values()], budget, legs)
                taken = dict(zip(stages, times, strict=True))
                break
            except sampling.RunFailed as failure:
                del stages[point := list(stages)[failure.index]]
                with self.trials.rejecting(partial(self._reject, point)):
                    raise failure.error from None
        else:
            return
        ranked = sorted(taken, key=lambda point: median(taken[point]))
        if (first := self._first()) in taken:
            ranked = [p for p in ranked if p == first or sampling.beats(taken[p], taken[first])]
        self._winner = winner = ranked[0]
        self._done = {point: replace(trial, tied=False) for point, trial in self._done.items()}
        for point, samples in taken.items():
            tied = point != winner and not sampling.beats(taken[winner], samples)
            self._done[point] = Trial(self._space.config(point), samples, None, True, tied)

    def _take_over(self, resume: Any) -> None:
        earlier = resume if isinstance(resume, Tuning) else load_tuning(resume)
        found = {p: t for t in earlier.trials if (p := self._space.point(t.config)) is not None}
        if not (first := next((point for point, t in found.items() if t.samples), None)):
            raise LaunchError(f"{spelt('resume=')} holds no timed configuration of this space.")
        engine, launch = call = self.trials.call(self._options(first))
        if earlier.device != _place(engine) or earlier._subject not in _subjects(launch):
            raise LaunchError(
                f"{spelt('resume=')} holds times of {earlier.name} on {earlier.device},"
                " for another kernel"
                " text, other shapes or another device. Tune without it."
            )
        if earlier._dtypes is None:
            self._cautions.append(
                "the tuning that was resumed does not record its arrays' types. If they were not"
                " these, tune again without it."
            )
        elif earlier._dtypes != _dtypes(launch):
            raise LaunchError(
                f"{spelt('resume=')} holds times for arrays of {', '.join(earlier._dtypes)},"
                " but these are"
                f" {', '.join(_dtypes(launch))}. Tune without it."
            )
        self._done = {p: replace(t, finalist=False, tied=False) for p, t in found.items()}
        self._resumed = len(found)
        with self.trials.rejecting(partial(self._reject, first)):
            self.trials.check(call, first)  # It was the reference, if none is given.

    def _show(self, doing: str, done: float | None = None) -> None:
        total, right = min(self._space.size, self._most + self._resumed), self.right()
        share = max(len(self._done) / total, (sampling.clock() - self._start) / self._budget)
        status = [f"{doing}; {len(self._done):,} tried of {self._space.size:,}"]
        status += [f"{len(self._done) - len(right):,} rejected"] * (len(right) < len(self._done))
        for best in (self._done[point] for point in right[:1]):
            status.append(f"best {units.seconds(best.median or 0)} with {describe(best.config)}")
        self.report(done or min(share, 1.0), "; ".join(status))

    def _unused(self, launch: Launch) -> Iterator[str]:
        """A misspelt name is just another define, and every value of it would tie."""
        used = {name for _, text in launch.source.texts for name in identifiers(text)}
        for name, values in self._space.values.items():
            idle = len(values) > 1 and name not in used and name != "threadgroup"
            if idle and not self._space.steers(name, self._given):
                hint = did_you_mean(name, [*used, "threadgroup"])
                yield f"the kernel never uses {name!r}, so its values make no difference.{hint}"

    def _failure(self) -> Exception:
        reasons = Counter(trial.rejected for trial in self._done.values())
        error = self.trials.first_error
        if len(reasons) == 1 and isinstance(error, CompileError):
            return error
        examples = {t.rejected: describe(t.config) for t in reversed(self._done.values())}
        lines = [
            f"  {examples[reason]}{f' and {count - 1} more' * (count > 1)}: {reason}"
            for reason, count in reasons.most_common(5)
        ]
        head = f"every configuration of {self.name} that was tried was rejected."
        if self.trials.safety.rejected:
            unchecked = spelt("check=False", "--no-check")
            lines.append(f"If the checker's errors do no harm, give {unchecked}.")
        return LaunchError("\n".join([head, *lines]))


def _takes_check(kernel: Bindable, args: tuple, options: dict[str, Any]) -> bool:
    """Takes ``check=`` out of the options, unless it names one of the kernel's arguments."""
    if "check" not in options:
        return True
    with suppress(WorkbenchError):
        if "check" in kernel._inputs(args, options):
            return True
    if not isinstance(options["check"], int | None):
        return True
    return options.pop("check") not in (False, 0)


def _place(engine: Engine) -> str:
    return f"{engine.device} ({engine.device.name})"


def _dtypes(launch: Launch) -> tuple[str, ...]:
    return tuple(name_of(a.dtype) for a in launch.arguments if not a.is_constant)


def _sizes(values: Mapping[str, Any], launch: Launch) -> dict[str, Any]:
    """The grid, even where it is the default."""
    return {} if values.get("groups") is not None else {"grid": launch.grid}


def _subjects(launch: Launch) -> list[str]:
    """Without the blank lines that stand for a cell's flags; and with them, as older files have."""
    shapes = [None if a.is_constant else a.shape for a in launch.arguments]
    whole = [text for _, text in launch.source.texts]
    bare = [text.lstrip("\n") for text in whole]
    return [cache.digest(launch.name, texts, shapes) for texts in (bare, whole)]
