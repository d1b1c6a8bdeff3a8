"""Chooses the trials, decides which failures are the kernel's, and shrinks those."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import name_of
from workbench.core.spelling import spelt
from workbench.tools import progress
from workbench.tools.verify import repeat, sizes, values
from workbench.tools.verify.example import FLOATS, Trial, is_integer, leaves
from workbench.tools.verify.survey import survey, unfollowed
from workbench.tools.verify.trials import Outcome, Trials
from workbench.tools.verify.values import Refused

SECONDS = 60.0  # Unless a budget is given.
_BUILDS = 4  # For other sizes, unless a budget is given. Each takes as long as fifty small trials.
_SMALL, _MOST = 1 << 14, 1 << 17  # Elements: of an example that is cut down, and of a trial.
_HOPELESS = 6  # Failures along an axis, with no success.


class Stop(Exception):
    """Its argument says why: "budget" or "hang"."""


class Search:
    def __init__(
        self, trials: Trials, budget: float | None, seed: int, report: progress.Report
    ) -> None:
        self.trials, self.example, self._report = trials, trials.example, report
        self._follows = survey(trials)
        self._deadline = time.monotonic() + (budget or SECONDS)
        self._halfway = self._deadline - (budget or SECONDS) / 2
        self._kernels = max(len(trials.built), 1)
        self._builds = math.inf if budget else self._kernels * (1 + _BUILDS)
        self._random, self._share = np.random.default_rng(seed), 0.0
        self._passing: dict[int, list[int]] = {}  # By axis, the other lengths that are right.
        self._shrinkable: set[int] = set()
        self.failures: dict[object, Trial] = {}
        self.excused: set[Trial] = set()  # They failed at lengths that an option rules out.
        self.notes: list[str] = []

    def run(self) -> None:
        example, follows = self.example, self._follows
        self.notes += (f"{name} was not varied: it is no array." for name in example.opaque)
        base = self._allowed(Trial(example.sizes.free))
        if not follows:
            self.notes.append("Nothing was varied: the reference ignores its arguments.")
        else:
            self.notes += (
                f"The values of {name} were not varied: the reference does not depend on them."
                for name in self._unread()
            )
        # If these fail, a failure at another size would say nothing of sizes.
        for trial in (example.itself, base)[: 1 + follows]:
            if self._try(trial).status == "error":
                axes = range(len(example.sizes.free))
                self._shrinkable = {a for a in axes if not (self._bound() or self._tied(a))}
                self._blame(trial)
                return
        if follows:
            base = self._sizes(base)
            self._share = max(self._share, 0.5)
            self._values(base)
            self._layouts(base)
            self._types(base)
            if not self.failures and any(array.is_float for array in example.varied):
                for kind in values.DOUBTFUL:
                    self._vary(kind, [base._replace(values=kind)])

    def _unread(self) -> list[str]:
        """The inputs that keep the example's values. Outputs and scratch memory need no telling."""
        launches, is_kernel = self.trials.first.launches, self.trials.subject.is_kernel
        written = {a.name for launch in launches for a in launch.arguments if a.writable}
        return [
            a.name
            for a in self.example.arrays
            if a.name in self.example.held
            and (a.name not in written if is_kernel else isinstance(a.given, mx.array))
        ]

    def _try(self, trial: Trial, extra: int = 0) -> Outcome:
        """With ``extra``, it may compile that many more times than the limit."""
        if trial not in self.trials.done and time.monotonic() > self._deadline:
            raise Stop("budget")
        self._share += (1 - self._share) / 100
        self._report(self._share, f"{len(self.trials.done)} tried; {len(self.failures)} failed")
        return self.trials.run(trial, self._builds + extra * self._kernels)

    def _allowed(self, trial: Trial) -> Trial:
        """It, or the same with values that `assume=` takes."""
        for adapted in ("", *values.ADAPTATIONS):
            with suppress(Refused):
                self.trials.check_assumed(other := trial._replace(adapted=adapted))
                return other
        return trial

    def _along(self, base: Trial, axis: int, lengths: Iterable[int]) -> Iterator[Trial]:
        """For each length, the nearest that is allowed, or else itself, to be refused."""
        most = max(_MOST, 2 * self.example.elements(base))
        for length in lengths:
            nearby = (base.along(axis, n) for n in sizes.near(length, base.lengths[axis]))
            fitting = [t for t in nearby if t != base and self.example.elements(t) <= most]
            for trial in map(self._allowed, fitting):
                with suppress(Refused):
                    self.trials.check_assumed(trial)
                    self.trials.expected(trial)
                    yield trial
                    break
            else:
                yield from fitting[:1]

    def _sizes(self, base: Trial) -> Trial:
        """Vary each axis. Returns the sizes at which to vary the rest."""
        axes = range(len(base.lengths))
        if not axes:
            self.notes.append("Sizes were not varied: no argument has an axis longer than 1.")
        seen: list[dict[Trial, Outcome]] = [{} for _ in axes]
        for axis in axes:  # A large example makes every trial slow.
            if self.example.elements(base) > _SMALL and base.lengths[axis] > 128:
                for trial in self._along(base, axis, [64]):
                    seen[axis][trial] = outcome = self._try(trial)
                    base = trial if outcome.status == "passed" else base
        launches = self.trials.first.launches
        groups = {n for k in launches for n in (*k.threadgroup, math.prod(k.threadgroup)) if n > 1}
        # A threadgroup is cut to the grid, so a small example hides its size.
        asked = leaves([""], [self.trials.subject.fixed.get("threadgroup")]).values()
        groups |= {256, *(int(n) for n in asked if is_integer(n) and n > 1)}
        queues = [self._along(base, a, sizes.awkward(base.lengths[a], groups)) for a in axes]
        try:
            for turn in zip_longest(*queues):  # In turns, since the builds may run out.
                for axis, next_trial in enumerate(turn):
                    statuses = [outcome.status for outcome in seen[axis].values()]
                    if next_trial and ("passed" in statuses or statuses.count("error") < _HOPELESS):
                        seen[axis][next_trial] = self._try(next_trial)
                if time.monotonic() > self._halfway:
                    self.notes.append("Some lengths were left out, to leave time for the rest.")
                    break
            blamed = [t for axis in axes for t in self._judge_axis(base, axis, seen[axis])]
        except (Stop, KeyboardInterrupt):
            for axis in (axis for axis in axes if not (self._bound() or self._tied(axis))):
                for trial in sorted(seen[axis], key=self.example.elements):
                    self._keep(trial)
            raise
        blamed.sort(key=self.example.elements)
        for trial in [trial for trial in blamed if self._keep(trial)]:
            self._shrink(trial)
        return base

    def _judge_axis(self, base: Trial, axis: int, seen: dict[Trial, Outcome]) -> list[Trial]:
        """The failures that are the kernel's. It is not to blame for an option that is fixed."""
        length = self.example.sizes.free[axis]
        name, bound, tied = self.example.axes(length)[0], self._bound(), self._tied(axis)

        def having(status: str) -> list[Trial]:
            return [trial for trial, outcome in seen.items() if outcome.status == status]

        if longest := max((trial.lengths[axis] for trial in having("error")), default=0):
            for trial in self._along(base, axis, sizes.friendly(base.lengths[axis], longest)):
                seen[trial] = self._try(trial, extra=1)
        right = having("passed")
        if having("error") and (bound or tied):  # A maximum over part of an array may be lucky.
            kinds = values.COUNTING, values.FALLING
            right = [
                t for t in right if not any(self._try(t._replace(values=k)).failed for k in kinds)
            ]
        self._passing[axis] = passed = sorted({trial.lengths[axis] for trial in right} - {length})
        errors, excused = having("error"), []
        if errors and max(passed, default=0) <= 1:
            if bound or tied:
                excused, self._passing[axis] = errors, []
                self.notes.append(f"{name} was not varied: {bound or tied}.")
            else:
                array, holds = name.partition(".")[0], f"{name} == {length}"
                need = spelt(f"assume=lambda {array}: {holds}", f"--assume {holds}")
                self.notes.append(
                    f"It is right only where {name} is {length}. If meant, give {need}."
                )
        elif errors and bound:
            low = 1 if passed[0] < length or passed[-1] >= 2 * length else length
            high = max(passed[-1], length)
            if excused := [trial for trial in errors if not low <= trial.lengths[axis] <= high]:
                self.notes.append(f"{name} was varied only from {low} to {high}: {bound}.")
        elif not errors:
            reasons = [seen[trial].reason for trial in having("skipped") if seen[trial].reason]
            high = max([length, *passed])
            beyond = [seen[t].reason for t in having("skipped") if t.lengths[axis] > high]
            if len(reasons) > len(passed):
                how = "had few lengths" if passed else "was not varied"
                self.notes.append(f"{name} {how}: {max(reasons, key=reasons.count)}.")
            elif high <= 256 and (why := max(beyond, default="")):  # One threadgroup may hold that.
                self.notes.append(f"{name} was varied only up to {high}: {why}.")
        self.excused.update(excused)
        if all(trial.lengths[axis] > length for trial in excused) and (passed or not excused):
            self._shrinkable.add(axis)
        return [trial for trial, outcome in seen.items() if outcome.failed and trial not in excused]

    def _bound(self) -> str:
        """What holds the kernel to a range of sizes, whichever axis changes."""
        for option in ("grid", "groups", "threadgroup_memory"):
            if self.trials.subject.fixed.get(option) not in (None, {}):
                return f"{spelt(f'{option}=')} is fixed. A rule would follow the inputs"
        return next(
            (f"the size of {name} does not follow it" for name in unfollowed(self.example)), ""
        )

    def _tied(self, axis: int) -> str:
        """What may stand for this very length, and stays as it is."""
        example, fixed = self.example, self.trials.subject.fixed
        length = example.sizes.free[axis]
        extents = {length, *(a.data.size for a in example.arrays if length in a.data.shape)}
        for name, number in leaves(list(fixed), list(fixed.values())).items():
            if name.partition("[")[0] == "threadgroup" and self._threadgroup_follows(axis):
                continue
            if is_integer(number) and number > 1:
                is_size = name.startswith(("threadgroup", "shape"))
                if number in extents or (not is_size and length % number == 0):
                    return f"{name.split('[')[0]} is fixed. A rule would follow the inputs"
        for number in sorted(example.numbers - example.extents(example.itself).keys()):
            if number > 1 and any(n % number == 0 or abs(n - number) < 3 for n in extents):
                return f"the argument {number} does not follow it"
        return next((f"{name} does not follow it" for name in example.opaque), "")

    def _threadgroup_follows(self, axis: int) -> bool:
        """Whether it was cut to a shorter length, as a rule would have it, and that failed too."""
        trials, length = self.trials, self.example.sizes.free[axis]
        return any(
            1 < trial.lengths[axis] < length
            and trial.lengths[axis] in group
            and length not in group
            and trials.done.get(trial, Outcome("skipped")).failed
            for trial, group in trials.threadgroups.items()
        )

    def _mixed(self, base: Trial, count: int) -> Iterator[Trial]:
        """Lengths that were right one at a time, together. The first are ragged, and not short."""
        for turn in range(count):
            trial = base
            for axis in self._random.permutation(len(base.lengths)):
                passed = self._passing.get(axis) or [base.lengths[axis]]
                ragged = [n for n in passed if n > 32 and n % 32] if not turn else None
                longer = trial.along(axis, int(self._random.choice(ragged or passed)))
                if self.example.elements(longer) <= max(_SMALL, self.example.elements(base)):
                    trial = longer
            yield trial

    def _vary(self, what: str, trials: Iterable[Trial]) -> None:
        """Try them until one fails, and say so if none could be tried."""
        outcomes = []
        for trial in map(self._allowed, trials):
            outcomes.append(outcome := self._try(trial))
            if not outcome.failed:
                continue
            # Lengths that a fixed grid covers one at a time, it may not cover together.
            plain = self._allowed(Trial(trial.lengths))
            if not (self._bound() and self._try(plain).failed):
                self._blame(trial)
                return
            self.excused |= {trial, plain}
        if outcomes and outcomes[0].reason and all(o.status == "skipped" for o in outcomes):
            self.notes.append(f"Not tried with {what}: {outcomes[0].reason}.")

    def _values(self, base: Trial) -> None:
        varied = self.example.varied
        if len(base.lengths) > 1:
            self._vary("several lengths at once", self._mixed(base, 4))
        for kind in values.FINITE if varied else ():
            trials = [trial._replace(values=kind) for trial in (base, *self._mixed(base, 3))]
            if len(varied) > 1:
                trials += [trials[1]._replace(only=array.name) for array in varied[:6]]
            self._vary(kind, trials)
        if self.example.has_only_masks:
            masks = (array.name for array in varied if array.is_float)
            self.notes += (f"{name} kept its values, since it looks like a mask." for name in masks)
        sorted_names = (array.name for array in varied if values.is_sorted(array.data))
        self.notes += (f"{name} was kept sorted, as in the example." for name in sorted_names)

    def _layouts(self, base: Trial) -> None:
        if all(a.contiguous for launch in self.trials.first.launches for a in launch.arguments):
            return
        arrays = self.example.arrays
        for layout in values.LAYOUTS:
            if layout != "transposed" or any(array.data.ndim > 1 for array in arrays):
                trials = [trial._replace(layout=layout) for trial in (base, *self._mixed(base, 1))]
                trials += [trials[0]._replace(only=array.name) for array in arrays if arrays[1:]]
                self._vary(f"{layout} inputs", trials)

    def _types(self, base: Trial) -> None:
        longest = [
            base.along(axis, max(passed)) for axis, passed in self._passing.items() if passed
        ]
        for dtype in FLOATS if self.example.element else ():
            if dtype != self.example.element:
                if self._builds < math.inf:  # One for each type, and none for its other sizes.
                    self._builds = len(self.trials.built) + self._kernels
                trials = [trial._replace(dtype=dtype) for trial in (base, *longest)]
                trials += [trials[0]._replace(values=kind) for kind in values.FINITE]
                self._vary(name_of(dtype), trials)

    def _blame(self, trial: Trial) -> None:
        if self._keep(trial):
            self._shrink(trial)

    def _slot(self, trial: Trial) -> object:
        """A wrong result is another bug if it needs a layout, a type or cancellation."""
        outcome = self.trials.done[trial]
        needs = outcome.cause == "mismatch" and (
            bool(trial.layout),
            bool(trial.dtype),
            trial.values == values.CLUSTERED,
        )
        return outcome.status, outcome.cause, needs

    def _keep(self, trial: Trial) -> bool:
        """Whether it is the first to fail in its way."""
        failed = trial in self.trials.done and self.trials.done[trial].failed
        return failed and self.failures.setdefault(self._slot(trial), trial) is trial

    def _shrink(self, trial: Trial) -> None:
        """Put the simplest trial that fails in the same way in its place."""
        first, slot = self.trials.done[trial], self._slot(trial)
        if first.cause == "hang":  # Each would take the whole timeout.
            raise Stop("hang")

        def prefer(*candidates: Trial) -> bool:
            for other in map(self._allowed, candidates):
                outcome = self._try(other, extra=3 * (first.status == "error"))
                if (outcome.status, outcome.cause) == (first.status, first.cause):
                    self.failures[slot] = other
                    return True
            return False

        prefer(trial._replace(dtype=None, layout=""), trial._replace(dtype=None))
        prefer(self.failures[slot]._replace(values=values.LIKE, only=""))
        for axis in sorted(self._shrinkable):
            now = self.failures[slot]
            prefer(*(now.along(axis, length) for length in sizes.smaller(now.lengths[axis])))
            low = max(sizes.smaller(self.failures[slot].lengths[axis]), default=0)
            while (high := self.failures[slot].lengths[axis]) > low + 1:
                middle = self.failures[slot].along(axis, (low + high) // 2)
                low = low if prefer(middle) else middle.lengths[axis]
        if (small := self.failures[slot]).values in (values.LIKE, values.EXAMPLE):
            prefer(small._replace(values=values.COUNTING))
            if self._findings(self.failures[slot]) > self._findings(small):  # As `exp` overflows.
                self.failures[slot] = small
        if repeat.listed(self.example, now := self.failures[slot]) is None:
            prefer(*(now._replace(period=period) for period in repeat.PERIODS))

    def _findings(self, trial: Trial) -> int:
        report = self.trials.done[trial].report
        return len(report.findings) if report else 0
