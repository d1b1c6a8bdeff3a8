"""Chooses the configurations to try next, from a model of the times so far.

The model is a Gaussian process over the logarithm of the time. Two configurations are alike if
few of their values differ, and by few places; how much each name matters is fitted as it goes.
"""

import math
from collections.abc import Mapping

import numpy as np

from workbench.errors import LaunchError
from workbench.tools.tune.space import Point, Space

_FIRST = 8  # Spread over the space, before there is anything to model.
_CANDIDATES = 1500  # Scored for each choice, beside the neighbours of the best.
_REMEMBERED = 120  # The model costs the cube of this.
_FITTING_STEPS = 40
# How many standard deviations of doubt count in a configuration's favour: by turns, it looks
# further afield and refines the best.
_CURIOSITY = (2.0, 0.0)

Times = Mapping[Point, float | None]  # None for one that was rejected.


class Search:
    def __init__(self, space: Space, seed: int | None = None) -> None:
        if not (seed is None or (isinstance(seed, int | np.integer) and seed >= 0)):
            raise LaunchError(f"seed must be a whole number that is not negative, not {seed!r}.")
        self._space, self._random = space, np.random.default_rng(seed or 0)
        self._steps = np.maximum(np.array(space.shape) - 1, 1)
        # The logarithms of each name's weight, and then of the noise.
        self._prior = np.log([*[1.5 / len(space.shape) ** 0.5] * len(space.shape), 0.03])
        self._fitted = self._prior

    def propose(self, times: Times, count: int) -> list[Point]:
        """Up to ``count`` that are not in ``times``. The very first is the user's first."""
        good = sorted((time, point) for point, time in times.items() if time is not None)
        if not (pool := self._pool(times, [point for _, point in good[:3]])):
            return []
        if len(times) < _FIRST or len(good) < 3:
            return self._spread(pool, list(times), count)

        rejected = [point for point, time in times.items() if time is None]
        kept = good[: _REMEMBERED - min(len(rejected), _REMEMBERED // 3)]
        known = np.array([point for _, point in kept] + rejected[-(_REMEMBERED // 3) :])
        logs = np.log([time for time, _ in kept])
        # How slow the slow ones are must not drown the differences among the fast.
        logs = np.log1p(3 * (logs - logs[0]))
        scores = np.append(logs, [np.quantile(logs, 0.75)] * (len(known) - len(kept)))
        scores = (scores - scores.mean()) / (scores.std() or 1)
        self._fit(known, scores)

        candidates, chosen = np.array(pool), list[int]()
        distances = self._distances(known, known)
        lower = np.linalg.cholesky(self._covariance(distances, self._fitted))
        basis = np.linalg.solve(lower, self._likeness(known, candidates))
        mean = basis.T @ np.linalg.solve(lower, scores)
        for _ in range(min(count, len(pool))):
            variance = np.maximum(1 - (basis**2).sum(0), 1e-9)
            promise = mean - _CURIOSITY[(len(times) + len(chosen)) % 2] * np.sqrt(variance)
            promise[chosen] = math.inf
            chosen.append(pick := int(promise.argmin()))
            # Trying it will remove the doubt about those like it, so a batch does not bunch.
            shared = self._likeness(candidates[[pick]], candidates)[0] - basis[:, pick] @ basis
            basis = np.vstack([basis, shared / np.sqrt(variance[pick] + np.exp(self._fitted[-1]))])
        return [pool[pick] for pick in chosen]

    def _pool(self, times: Times, leaders: list[Point]) -> list[Point]:
        pool = [point for point in self._space.points if point not in times]
        if len(pool) > _CANDIDATES:
            drawn = self._random.choice(len(pool), _CANDIDATES, replace=False)
            pool = [pool[i] for i in (0, *drawn)]
        near = [p for leader in leaders for p in self._space.neighbours(leader) if p not in times]
        return list(dict.fromkeys(pool + near))

    def _spread(self, pool: list[Point], tried: list[Point], count: int) -> list[Point]:
        """Each has the values that have been tried least."""
        candidates, chosen = np.array(pool), list[int]()
        seen = sum((candidates == point).sum(1) for point in tried) + self._random.random(len(pool))
        for _ in range(min(count, len(pool))):
            chosen.append(pick := int(seen.argmin()) if tried or chosen else 0)
            seen += (candidates == candidates[pick]).sum(1)
            seen[pick] = math.inf
        return [pool[pick] for pick in chosen]

    def _distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """For each pair and name. Any change counts, since a list need not be in order."""
        apart = np.abs(a[:, None] - b[None]) / self._steps
        return 0.25 * (apart > 0) + apart**2

    def _likeness(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.exp(-self._distances(a, b) @ np.exp(self._fitted[:-1]))

    def _covariance(self, distances: np.ndarray, settings: np.ndarray) -> np.ndarray:
        noise = np.exp(settings[-1]) + 1e-4
        return np.exp(-distances @ np.exp(settings[:-1])) + noise * np.eye(len(distances))

    def _fit(self, known: np.ndarray, scores: np.ndarray) -> None:
        """Climb the posterior a little way, from where the last fit ended."""
        distances = self._distances(known, known)

        def cost(settings: np.ndarray) -> float:
            covariance = self._covariance(distances, settings)
            misfit = scores @ np.linalg.solve(covariance, scores) + np.linalg.slogdet(covariance)[1]
            return misfit + ((settings - self._prior) ** 2).sum() / 1.5

        lowest = cost(self._fitted)
        for _ in range(_FITTING_STEPS):
            moved = self._fitted.copy()
            moved[self._random.integers(len(moved))] += self._random.normal(0, 0.8)
            if (found := cost(moved)) < lowest:
                self._fitted, lowest = moved, found
