"""Takes samples of a run's time, and tells a difference from noise."""

import math
import random
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from statistics import median, quantiles

from workbench.engines.base import Staged
from workbench.errors import WorkbenchError

BUDGET = 0.3  # Seconds of samples for each thing timed, unless it is too slow for the fewest.
FEWEST, MOST = 7, 200
NOISY = 0.1  # A wider `spread` than this deserves a word.
MARGIN = 0.03  # Where code and data happen to lie moves a time by this much, run after run.
WIDE = 1.15  # A ratio of times that is not called a tie.

_BATCH_SECONDS = {False: 1e-3, True: 1e-2}  # By `wall_time`: a wait costs some 0.2 ms.
_MOST_REPEATS = 2000
_WARM_SECONDS = 0.02  # An idle GPU takes about this long to raise its clock.
_DOUBT = 0.001  # The chance, on each side, that `ratio`'s interval misses.
_SITTINGS = 4

Samples = tuple[float, ...]
clock = time.perf_counter


def spread(samples: Sequence[float]) -> float:
    """The range of the middle half, as a share of the median."""
    if len(samples) < 2:
        return 0.0
    low, middle, high = quantiles(samples, n=4, method="inclusive")
    return (high - low) / middle


class Sampled:
    samples: Samples

    @property
    def median(self) -> float:
        return median(self.samples)

    @property
    def spread(self) -> float:
        """The range of the middle half of the samples, as a share of the median."""
        return spread(self.samples)


def ratio(slow: Sequence[float], fast: Sequence[float]) -> tuple[float, float, float]:
    """The median ratio of samples taken side by side, between the bounds of a sign test.

    Pairs cancel drift, and signs assume nothing of the noise, which has a long tail.
    """
    ratios = sorted(a / b for a, b in zip(slow, fast, strict=True))
    count, outside, chance = len(ratios), -1, 0.0
    while (chance := chance + math.comb(count, outside + 1) / 2**count) <= _DOUBT:
        outside += 1
    if outside < 0:
        return 0.0, median(ratios), math.inf
    return ratios[outside], median(ratios), ratios[-1 - outside]


def beats(fast: Sequence[float], slow: Sequence[float]) -> bool:
    """The best times must show it too: a busy scheduler can favour one for many turns on end."""
    return min(ratio(slow, fast)[0], min(slow) / min(fast)) > 1 + MARGIN


def standing(slowdown: float, tied: bool, in_doubt: bool = False) -> str:
    """How one stands to the fastest. A wide gap that the noise hides is not called a tie."""
    if tied and slowdown < WIDE and not in_doubt:
        return "tie"
    return f"{slowdown:,.{2 if slowdown < 10 else 0}f}× as long" + ", but uncertain" * tied


class Sampler:
    """Runs a staged launch in batches that are long enough for its clock."""

    def __init__(self, staged: Staged, repeats: int = 1) -> None:
        self.staged, self.repeats = staged, repeats
        self.spent = 0.0  # With whatever surrounds the runs.

    def sample(self) -> float:
        """The seconds of one run."""
        start = clock()
        seconds = self.staged.run(self.repeats)
        self.spent += clock() - start
        return max(seconds / self.repeats, 1e-9)

    def calibrate(self) -> float:
        """Lengthen the batch until it will do, and return the last sample."""
        wanted = _BATCH_SECONDS[self.staged.wall_time]
        while True:
            before, each = self.spent, self.sample()
            done = each * self.repeats >= wanted or self.spent - before > 20 * wanted
            if done or self.repeats >= _MOST_REPEATS:
                return each
            self.repeats = min(math.ceil(1.5 * wanted / each), 10 * self.repeats, _MOST_REPEATS)

    def warm(self) -> None:
        """The first run pays for pages and caches, so it must not set the batch."""
        self.sample()
        if self.spent < 50 * _WARM_SECONDS:
            self.calibrate()
        for _ in range(MOST):
            if self.spent >= _WARM_SECONDS:
                break
            self.calibrate()


def measure(staged: Staged, budget: float = BUDGET) -> Samples:
    sampler, samples = Sampler(staged), list[float]()
    sampler.warm()
    end = sampler.spent + budget
    while len(samples) < FEWEST or (sampler.spent < end and len(samples) < MOST):
        samples.append(sampler.sample())
    return tuple(samples)


class RunFailed(Exception):
    """Which of a race's launches failed, and how."""

    def __init__(self, index: int, error: WorkbenchError) -> None:
        self.index, self.error = index, error


def race(stages: Sequence[Callable[[], Staged]], budget: float, legs: int = 1) -> list[Samples]:
    """As many samples of each, taken in turns, in ``budget`` seconds for all if they are quick.

    All are staged afresh several times and in other orders, so none keeps a lucky place in memory.
    It runs up to ``legs`` times as long while a wide gap is still in doubt.
    """
    samples: list[list[float]] = [[] for _ in stages]
    repeats: dict[int, int] = {}
    order, shuffle, start = list(range(len(stages))), random.Random(0).shuffle, clock()
    i = 0
    try:
        for sitting in range(1, legs * _SITTINGS + 1):
            with ExitStack() as stack:
                samplers = {}
                for i in order:
                    samplers[i] = Sampler(stack.enter_context(closing(stages[i]())))
                    (samplers[i].sample if i in repeats else samplers[i].warm)()
                    samplers[i].repeats = repeats.setdefault(i, samplers[i].repeats)
                for turn in range(MOST // _SITTINGS):
                    if turn >= 3 and clock() - start > budget * sitting / _SITTINGS:
                        break
                    shuffle(turns := list(order))
                    for i in turns:
                        samples[i].append(samplers[i].sample())
            order = order[1:] + order[:1]
            if not sitting % _SITTINGS and _is_settled(samples):
                break
    except WorkbenchError as error:
        raise RunFailed(i, error) from None
    return [tuple(each) for each in samples]


def _is_settled(samples: Sequence[Sequence[float]]) -> bool:
    fastest = min(samples, key=median)
    return all(beats(fastest, other) or ratio(other, fastest)[1] < WIDE for other in samples)
