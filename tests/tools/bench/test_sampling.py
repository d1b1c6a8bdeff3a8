import math
import statistics
from functools import partial

import pytest

from workbench.tools.bench import sampling


def test_spread_is_the_middle_half_over_the_median():
    assert sampling.spread([8, 9, 10, 11, 1000]) == pytest.approx(0.2)
    assert sampling.spread([3]) == 0


def test_the_interval_is_that_of_a_sign_test():
    # Of 20 fair coins, at most 2 are heads with chance 0.0002, and at most 3 with 0.0013.
    assert sampling.ratio(range(1, 21), [1] * 20) == (3, 10.5, 18)
    assert sampling.ratio([5] * 9, [1] * 9) == (0, 5, math.inf)  # Too few to say.
    assert sampling.beats([1] * 12, [1.04] * 12)
    assert not sampling.beats([1] * 100, [1.02] * 100)
    assert not sampling.beats([1] * 100, [1] + [2] * 99)


def test_only_a_narrow_gap_is_called_a_tie():
    assert sampling.standing(1.05, tied=True) == "tie"
    assert sampling.standing(2, tied=True) == "2.00× as long, but uncertain"


def test_a_cold_first_run_is_neither_a_sample_nor_sets_the_batch(fake):
    staged = fake.staged(lambda _: 0.5 if len(fake.runs) == 1 else 2e-6)
    samples = sampling.measure(staged)
    assert samples == pytest.approx([2e-6] * sampling.MOST)
    assert fake.runs[-1][2] * 2e-6 >= 1e-3


@pytest.mark.parametrize("seconds", [1e-7, 1e-5, 1e-3, 0.1, 10])
def test_the_median_survives_noise_and_the_budget_is_kept(fake, seconds):
    fake.noise = 0.05
    samples = sampling.measure(fake.staged(seconds))
    assert statistics.median(samples) == pytest.approx(seconds, rel=0.1)
    assert len(samples) >= sampling.FEWEST
    assert fake.now < max(0.4, 11 * seconds)


def test_a_race_cancels_drift(fake):
    def slowing(_):
        return 1e-3 * (1 + 5 * fake.now)

    a, b = sampling.race([partial(fake.staged, slowing)] * 2, 0.5)
    assert max(a) > 2 * min(a)
    assert sampling.ratio(a, b)[1] == pytest.approx(1, abs=0.02)
    assert fake.open == 0


def test_a_lucky_place_in_memory_is_no_win(fake):
    def stage():
        return fake.staged(1.2e-3 if fake.open else 1e-3)

    a, b = sampling.race([stage, stage], 0.5)
    assert not sampling.beats(a, b) and not sampling.beats(b, a)


def test_a_wide_gap_that_one_stall_puts_in_doubt_gets_more_samples(fake):
    def stalling(_):
        return 5.0 if sum(name == "fast" for name, *_ in fake.runs) == 4 else 0.1

    stages = partial(fake.staged, stalling, "fast"), partial(fake.staged, 0.5)
    assert not sampling.beats(*sampling.race(stages, 0.1))
    fake.runs.clear()
    assert sampling.beats(*sampling.race(stages, 0.1, legs=3))
