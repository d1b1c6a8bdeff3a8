"""On times recorded from benchmarks/tuning.metal, on a CPU, and on made-up landscapes."""

from pathlib import Path

import numpy as np

from workbench.tools.tune.search import Search
from workbench.tools.tune.space import Space


def explore(space, seconds, trials, seed, batch=4):
    """The true times of what it tries, when it sees them through noise."""
    search, noise, seen, true = Search(space, seed), np.random.default_rng(seed), {}, []
    while len(seen) < trials and (points := search.propose(seen, batch)):
        for point in points:
            assert point not in seen and space.allows(point)
            true.append(time := seconds(*space.config(point).values()))
            seen[point] = time and time * (1 + 0.05 * noise.exponential())
    return true


def test_a_fifth_of_the_recorded_matmul_space_is_enough():
    rows = np.loadtxt(Path(__file__).with_name("matmul-times.csv"), delimiter=",", skiprows=1)
    table = {tuple(row[:5]): row[5] for row in rows}
    lists = {name: np.unique(column) for name, column in zip("ABCDE", rows.T, strict=False)}
    space = Space(lists, lambda config: tuple(config.values()) in table)
    good = {time for time in table.values() if time <= 1.05 * min(table.values())}
    assert space.size == 294 and len(good) == 1  # At random, one search in five would find it.
    runs = [explore(space, lambda *key: table[key], 56, seed) for seed in range(10)]
    assert sum(not good.isdisjoint(run) for run in runs) >= 8


def test_it_climbs_in_a_space_too_large_to_list_and_learns_what_is_rejected():
    def seconds(*values):
        return None if values[0] > 5 else 1 + sum((value - 3) ** 2 for value in values[:4]) / 10

    space = Space({name: range(10) for name in "ABCDEFG"})
    times = explore(space, seconds, 100, seed=0)
    assert min(filter(None, times)) <= 1.2  # One in 300 is.
    assert times[50:].count(None) < 10  # At random, twenty would be.


def test_it_ends_when_all_have_been_tried():
    space = Space({"A": range(5), "B": range(3), "C": [0]})
    assert len(explore(space, lambda *_: 1.0, 100, seed=0)) == 15
    assert explore(space, lambda *_: None, 100, seed=0) == [None] * 15
