import mlx.core as mx
import numpy as np
import pytest

from workbench import LaunchError, matches


def test_names_the_count_the_largest_error_and_the_first_places():
    want = np.arange(12, dtype=np.float32).reshape(3, 4)
    got = want.copy()
    got[1, 2] += 0.5
    got[2, 3] -= 2
    found = matches(mx.array(got), want)
    assert (found.ok, bool(found), found.count, found.largest) == (False, False, 2, 2.0)
    assert [place.index for place in found.places] == [(1, 2), (2, 3)]
    printed = (
        "Mismatch: 2 of 12 elements differ from the reference (largest error 2)\n"
        "  out[1, 2] is 6.5, not 6\n"
        "  out[2, 3] is 9, not 11\n"
        "Tolerance: rtol 0.0001, atol 6e-05"
    )
    assert str(found) == repr(found) == printed
    assert str(matches([1, 2], [1, 2])) == "The result matches the reference (exactly)"


@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_rounding_passes_and_a_tenth_does_not(dtype, scale):
    want = np.random.default_rng(0).normal(size=999) * scale
    assert matches(mx.array(want).astype(dtype), want).ok
    assert matches(mx.array(want), mx.array(want).astype(dtype)).ok
    assert not matches(mx.array(want * 1.1).astype(dtype), want).ok


@pytest.mark.parametrize("start", [50_000, 1_000_000])
def test_large_whole_numbers_may_not_be_out_by_one(start):
    want = np.arange(start, start + 999, dtype=np.float32)
    got = want.copy()
    got[-3:] += 1
    assert matches(got, want).count == 3
    assert matches(want + np.float32(1.25), want)


def test_numbers_that_are_whole_only_for_their_size_keep_their_tolerance():
    want = np.arange(9e6, 9e6 + 999, dtype=np.float32)
    assert matches(want + 1, want)
    assert matches(np.float32([70_001]), np.float32([70_000]))


def test_a_sum_in_another_order_passes():
    a, b = np.random.default_rng(0).normal(size=(2, 64, 2048)).astype(np.float32)
    assert matches(np.cumsum(a[:, None] * b, axis=2)[..., -1], a.astype(float) @ b.T).ok


def test_small_values_are_not_lost_beside_a_large_one():
    want = np.array([1e-9, 2e-9, 3e-9, 1e9], np.float32)
    assert matches(np.array([0, 0, 0, 1e9], np.float32), want).count == 3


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
    found = matches(np.array([got], np.float32), [want])
    assert (found.ok, found.largest) == (ok, 0 if ok else np.inf)


def test_integers_are_exact():
    big = np.array([2**64 - 1, 2**63], np.uint64)
    found = matches(mx.array(big), big - np.uint64(1))
    assert (found.count, found.largest, found.places[0].got) == (2, 1, 2**64 - 1)
    assert not matches(big[:1], np.array([-1])).ok
    assert matches(np.array([-128], np.int8), np.array([127], np.int8)).largest == 255
    assert matches(mx.array([True, False]), [1, 0]).ok
    assert matches(mx.array([10]), [11], atol=1).ok


def test_complex_numbers_differ_in_either_part():
    assert matches(mx.array([1 + 2j]), [1 + 2j]).ok
    assert matches(mx.array([1 + 2j]), [1 - 2j]).largest == 4


def test_shapes():
    assert matches(np.ones((3, 1)), np.ones(3)).problem == (
        "out has shape (3, 1), but its reference has (3,)"
    )
    assert matches(mx.array([256.0]), mx.array(256.0)).ok
    assert matches(mx.array(2.0), [2]).ok
    assert matches(mx.ones((2, 2)), 1).ok
    assert matches(mx.zeros((0, 3)), np.zeros((0, 3))).ok


def test_several_outputs():
    got = {"low": mx.array([1]), "high": mx.array([5])}
    assert str(matches(got, ([1], [6])).places[0]) == "high[0] is 5, not 6"
    assert matches(got, {"high": [5]}).ok
    assert matches(tuple(got.values()), [[1], [5]]).ok
    assert "there are 2 outputs (low, high)" in matches(got, mx.array([1])).problem
    assert "names ['top']" in matches(got, {"top": [5]}).problem


def test_a_difference_far_into_a_large_array():
    want = np.ones((3, 1 << 20), np.float32)
    got = want.copy()
    got[2, 7] = 0
    assert [place.index for place in matches(got, want).places] == [(2, 7)]


def test_a_reference_must_hold_numbers():
    with pytest.raises(LaunchError, match="an array of numbers, not str"):
        matches(mx.ones(2), "ones")


FLOATS = [mx.float32, mx.float16, mx.bfloat16]


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
@pytest.mark.parametrize("size", [1000, 100_000, 4_000_000])
def test_a_difference_is_not_a_sum(dtype, size):
    a = mx.arange(float(size))
    assert not matches((a - 1).astype(dtype), (a + 1).astype(dtype))
    assert not matches(a - size // 2 - 1, a - size // 2 + 1)


def test_a_difference_of_fractions_is_not_a_sum():
    a = mx.arange(100_000.0) / 7
    assert not matches(a - 1 / 7, a + 1 / 7)


@pytest.mark.parametrize("side", [64, 512, 2048])
def test_a_transpose_that_is_off_by_a_column(side):
    x = np.arange(side * side, dtype=np.float32).reshape(side, side)
    assert not matches(x[:, np.minimum(np.arange(side) + 1, side - 1)].T, x.T)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16])
@pytest.mark.parametrize(("lost", "signs"), [(300, 1), (30, 1), (300, -1)])
def test_the_small_end_of_a_wide_range_counts(dtype, lost, signs):
    want = mx.array(np.exp(np.arange(1000) / 20) * signs ** np.arange(1000)).astype(dtype)
    assert not matches(mx.where(mx.arange(1000) < lost, 0, want), want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("draw", ["normal", "uniform"])
def test_products_over_4096_terms_pass_in_any_order(dtype, draw):
    random = np.random.default_rng(1)
    a, b = (mx.array(getattr(random, draw)(size=(96, 4096))).astype(dtype) for _ in range(2))
    wide_a, wide_b = (np.array(x.astype(mx.float32)) for x in (a, b))
    total = np.zeros((96, 96), np.float32)
    for k in random.permutation(4096):
        total += np.outer(wide_a[:, k], wide_b[:, k])
    for after in (mx.array, mx.abs, lambda x: mx.maximum(x, 0)):
        got = after(mx.array(total)).astype(dtype)
        assert matches(got, after(mx.array(wide_a.astype(float) @ wide_b.T)))
        assert matches(got, after(a @ b.T))
    assert matches(mx.array(np.cumsum(wide_a, 1)[:, -1]).astype(dtype), wide_a.sum(1, float))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("scale", [1, 4, 20])
def test_softmax_and_layer_norm_pass(dtype, scale):
    x = mx.array(np.random.default_rng(2).normal(3, scale, (32, 4096))).astype(dtype)
    wide = np.array(x.astype(mx.float32))
    powers = np.exp(wide - wide.max(1, keepdims=True))
    softmax = mx.array(powers / np.cumsum(powers, 1)[:, -1:]).astype(dtype)
    assert matches(softmax, mx.softmax(x, -1, precise=True))
    centred = wide - np.cumsum(wide, 1)[:, -1:] / 4096
    norm = centred / np.sqrt(np.cumsum(centred**2, 1)[:, -1:] / 4096 + 1e-5)
    assert matches(mx.array(norm).astype(dtype), mx.fast.layer_norm(x, None, None, 1e-5))


@pytest.mark.parametrize("scale", [1, 3, 10])
def test_a_tail_that_cancels_passes(scale):
    def gelu(x):
        return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))

    x = np.random.default_rng(3).normal(0, scale, 50_000).astype(np.float32)
    assert matches(gelu(x), gelu(x.astype(float)))


def test_a_list_of_arrays_is_several_outputs():
    assert matches([mx.ones(2), mx.zeros(3)], (1, 0))
    assert matches([mx.ones(2)], np.ones(2))


def test_tensors_compare_as_numpys_arrays_do():
    torch = pytest.importorskip("torch")
    ones = np.ones(3)
    assert not matches(torch.from_numpy(ones + 1e-9), torch.from_numpy(ones), rtol=0, atol=0)
    assert matches([torch.ones(3), torch.ones(2)], [ones, ones[:2]])
    assert matches(ones, (torch.ones(3),))
