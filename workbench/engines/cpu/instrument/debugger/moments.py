"""Puts the steps of all threads in one order: the one in which they would come in lockstep.

Here a thread runs on alone until it has to wait. A GPU's lanes take each statement together, and
that is what a picture of the group should show. So, as in llvm/reconvergence.py, a thread's place
is a path: the barriers that it has passed, and for each call the loops that it is in, their rounds,
and its mark. Threads with one path are at one moment, and paths sort as words do.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from workbench.engines.listeners import Kind, Mark

Call = tuple[int, ...]  # Each loop and its round, then a mark, then how many calls it has made.
Path = tuple[int, tuple[Call, ...]]


def moments(events: np.ndarray, starts: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """The moment of each event, from 1. Before a thread's first step it is 0."""
    moves = events["kind"] <= Kind.BARRIER
    codes = (events["number"].astype(np.int64) << 8 | events["depth"])[moves]
    counts = np.concatenate([[0], np.cumsum(moves)])
    graph = _Graph(marks)
    routes = [graph.route(codes[counts[a] : counts[b]]) for a, b in pairwise(starts)]
    ranks = np.argsort(sorted(range(len(graph.paths)), key=graph.paths.__getitem__))
    found = np.zeros(len(events), np.uint32)
    for (start, end), route in zip(pairwise(starts), routes, strict=True):
        found[start:end] = np.maximum.accumulate(ranks[route])[
            counts[start + 1 : end + 1] - counts[start]
        ]
    return found


class _Graph:
    """The paths that have come up. Most threads take the same, so each move is worked out once."""

    def __init__(self, marks: Sequence[Mark]) -> None:
        self.paths: list[Path] = [(0, ())]
        self._marks, self._numbers = marks, {self.paths[0]: 0}
        self._moves: dict[int, int] = {}
        self._routes: dict[bytes, np.ndarray] = {}

    def route(self, codes: np.ndarray) -> np.ndarray:
        """The numbers of a thread's paths, before its first move and after each."""
        if (key := codes.tobytes()) not in self._routes:
            route, known = [at := 0], self._moves
            for code in codes.tolist():
                route.append(at := known.get(at << 32 | code) or self._move(at, code))
            self._routes[key] = np.array(route)
        return self._routes[key]

    def _move(self, at: int, code: int) -> int:
        path = self._after(self.paths[at], code >> 8, code & 255)
        if path not in self._numbers:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
        self._moves[at << 32 | code] = self._numbers[path]
        return self._numbers[path]

    def _after(self, path: Path, number: int, depth: int) -> Path:
        (barriers, calls), mark = path, self._marks[number]
        if not number:
            return barriers + 1, calls
        callers = (*calls, *[(0, 0)] * depth)[: depth - 1]
        before = calls[depth - 1][:-2] if depth <= len(calls) else ()
        if mark.is_entry and callers:
            callers = *callers[:-1], (*callers[-1][:-1], callers[-1][-1] + 1)
        rounds = {} if mark.is_entry else dict(zip(before[::2], before[1::2], strict=True))
        own: list[int] = []
        for loop in mark.loops:
            own += loop, rounds.get(loop, -1) + (loop == number)
        return barriers, (*callers, (*own, number, 0))
