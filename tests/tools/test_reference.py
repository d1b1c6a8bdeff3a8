import mlx.core as mx
import numpy as np
import pytest

from workbench.errors import LaunchError
from workbench.tools.reference import difference


def test_names_the_count_the_largest_error_and_the_first_places():
    want = np.arange(12, dtype=np.float32).reshape(3, 4)
    got = want.copy()
    got[1, 2] += 0.5
    got[2, 3] -= 2
    found = difference(mx.array(got), want)
    assert (found.ok, bool(found), found.count, found.largest) == (False, False, 2, 2.0)
    assert [place.index for place in found.places] == [(1, 2), (2, 3)]
    assert str(found) == (
        "2 of 12 elements differ from the reference (largest error 2): out[1, 2] is 6.5, not 6"
    )
    assert str(difference(want, want)) == "matches the reference (exactly)"


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_rounding_passes_and_a_tenth_does_not(dtype, scale):
    want = np.random.default_rng(0).normal(size=999) * scale
    assert difference(mx.array(want).astype(dtype), want).ok
    assert difference(mx.array(want), mx.array(want).astype(dtype)).ok
    assert not difference(mx.array(want * 1.1).astype(dtype), want).ok


def test_a_sum_in_another_order_passes():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 2048)).astype(np.float32)
    assert difference(np.cumsum(a[:, None] * b, axis=2)[..., -1], a.astype(float) @ b.T).ok


def test_small_values_are_not_lost_beside_a_large_one():
    want = np.array([1e-9, 2e-9, 3e-9, 1e9], np.float32)
    assert difference(np.array([0, 0, 0, 1e9], np.float32), want).count == 3


@pytest.mark.parametrize(
    ("got", "want", "ok"),
    [
        (np.nan, np.nan, True),
        (np.inf, np.inf, True),
        (-0.0, 0.0, True),
        (np.inf, 1e300, True),
        (np.nan, 1.0, False),
        (1.0, np.nan, False),
        (1.0, np.inf, False),
        (-np.inf, np.inf, False),
    ],
)
def test_nan_and_infinity(got, want, ok):
    found = difference(np.array([got], np.float32), [want])
    assert (found.ok, found.largest) == (ok, 0 if ok else np.inf)


def test_integers_are_exact():
    big = np.array([2**64 - 1, 2**63], np.uint64)
    found = difference(mx.array(big), big - np.uint64(1))
    assert (found.count, found.largest, found.places[0].got) == (2, 1, 2**64 - 1)
    assert not difference(big[:1], np.array([-1])).ok
    assert difference(np.array([-128], np.int8), np.array([127], np.int8)).largest == 255
    assert difference(mx.array([True, False]), [1, 0]).ok
    assert difference(mx.array([10]), [11], atol=1).ok


def test_complex_numbers_differ_in_either_part():
    assert difference(mx.array([1 + 2j]), [1 + 2j]).ok
    assert difference(mx.array([1 + 2j]), [1 - 2j]).largest == 4


def test_shapes():
    assert str(difference(np.ones((3, 1)), np.ones(3))) == (
        "out has shape (3, 1), but its reference has (3,)"
    )
    assert difference(mx.array([256.0]), mx.array(256.0)).ok
    assert difference(mx.array(2.0), [2]).ok
    assert difference(mx.ones((2, 2)), 1).ok
    assert difference(mx.zeros((0, 3)), np.zeros((0, 3))).ok


def test_several_outputs():
    got = {"low": mx.array([1]), "high": mx.array([5])}
    assert str(difference(got, ([1], [6])).places[0]) == "high[0] is 5, not 6"
    assert difference(got, {"high": [5]}).ok
    assert difference(tuple(got.values()), [[1], [5]]).ok
    assert "there are 2 outputs (low, high)" in difference(got, mx.array([1])).problem
    assert "names ['top']" in difference(got, {"top": [5]}).problem


def test_a_difference_far_into_a_large_array():
    want = np.ones((3, 1 << 20), np.float32)
    got = want.copy()
    got[2, 7] = 0
    assert [place.index for place in difference(got, want).places] == [(2, 7)]


def test_a_reference_must_hold_numbers():
    with pytest.raises(LaunchError, match="an array of numbers, not str"):
        difference(mx.ones(2), "ones")
