import itertools
import math
import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.calls import options

COPY = wb.kernel("out[thread_position_in_grid.x] = x[thread_position_in_grid.x];", ["x"], ["out"])
X = mx.zeros(4096)


def planned(*args, **given):
    return COPY._bind(*(args or [X]), **given)[1]


@pytest.mark.parametrize(
    ("given", "grid", "threadgroup"),
    [
        ({}, (4096, 1, 1), (256, 1, 1)),
        ({"shape": (3, 5), "grid": None}, (15, 1, 1), (15, 1, 1)),
        ({"grid": (64, 64)}, (64, 64, 1), (32, 8, 1)),
        ({"grid": [np.int64(1), 999, 2]}, (1, 999, 2), (1, 256, 1)),
        ({"groups": (4, 2), "threadgroup": (8, 4, 2)}, (32, 8, 2), (8, 4, 2)),
        ({"grid": 4096, "threadgroup": (64, 4)}, (4096, 1, 1), (64, 1, 1)),
    ],
)
def test_geometry(given, grid, threadgroup):
    launch = planned(**given)
    assert (launch.grid, launch.threadgroup, launch.warnings) == (grid, threadgroup, ())


def test_the_default_threadgroup_fits_any_grid():
    for grid in itertools.product([1, 3, 31, 33, 100, 257, 5000], repeat=3):
        group = options.default_threadgroup(grid)
        assert min(math.prod(grid), 96) <= math.prod(group) <= 256
        assert all(1 <= size <= most for size, most in zip(group, grid, strict=True))


def test_a_small_grid_is_doubted_only_when_it_leaves_data_untouched():
    assert "write groups=16" in planned(grid=16, threadgroup=256).warnings[0]
    assert planned(grid=16, threadgroup=256, shape=16).warnings
    assert not planned(X[:16], grid=16, threadgroup=256).warnings


@pytest.mark.parametrize(
    "dtype", [mx.float16, np.float16, np.dtype("f2"), "float16", " Half", "mx.float16"]
)
def test_dtypes_by_any_name(dtype):
    assert planned(dtype=dtype).arguments[-1].dtype == mx.float16


def test_shapes_and_dtypes_as_mlx_lists_them():
    output = planned(shape=[(2, 3)], dtype=[mx.int8]).arguments[-1]
    assert (output.shape, output.dtype) == ((2, 3), mx.int8)


def test_values_that_python_calls_equal_are_different_defines():
    texts = {planned(defines={"A": value}).source.text for value in (1, 1.0, True, 0.0, -0.0)}
    assert len(texts) == 5


def test_a_dict_changed_between_calls_is_read_again():
    defines = {"A": 1}
    planned(defines=defines)
    defines["A"] = 2
    assert "#define A 2\n" in planned(defines=defines).source.text


def test_defaults_merge_with_a_call():
    kernel = COPY.with_options(groups=2, threadgroup=8, defines={"A": 1, "B": 2})
    launch = kernel._bind(X, grid=40, defines={"B": 3})[1]
    assert (launch.grid, launch.threadgroup) == ((40, 1, 1), (8, 1, 1))
    assert launch.body.header.startswith("#define A 1\n#define B 3\n")
    assert planned().grid == (4096, 1, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gird": 4}, "unknown option 'gird'. Did you mean 'grid'?"),
        ({"init_value": 0}, "Did you mean 'init'?"),
        ({"x": X}, "got input 'x' twice"),
        ({"grid": 0}, "grid is 0, but each size must be at least 1"),
        ({"grid": (4, -1)}, "grid is (4, -1), but"),
        ({"grid": 4096 / 2}, "grid must be an int or a tuple of ints, not 2048.0. Divide with //"),
        ({"grid": (1, 1, 1, 1)}, "grid takes one to three sizes"),
        ({"grid": 2**31}, "the grid (2147483648, 1, 1) is too large"),
        ({"grid": (2**20,) * 3}, "is too large"),
        ({"grid": 4, "groups": 4}, "not both"),
        ({"groups": 4}, "groups= needs threadgroup="),
        ({"threadgroup": 0}, "threadgroup is 0"),
        ({"threadgroup": (64, 32)}, "has 2048 threads, but Metal allows at most 1024"),
        ({"shape": (2**20, 2**20)}, "output 'out' of shape (1048576, 1048576) needs 4,398.0 GB"),
        ({"shape": 10**400}, "of memory"),
        ({"shape": -1}, "a size cannot be negative"),
        ({"shape": {"oot": 3}}, "shape= names 'oot', but the outputs are out"),
        ({"dtype": np.float64}, "is float64, which Metal does not have"),
        ({"dtype": "flaot32"}, "Did you mean 'float32'?"),
        ({"init": "zero"}, "init= for output 'out' must be a number"),
        ({"init": 0.5, "dtype": int}, "is int32, which cannot hold 0.5"),
        ({"template": {"A": 0.5}}, "Put floats in defines="),
        ({"template": {"A": 2**31}}, "which an int cannot hold"),
        ({"template": {"x": 1}}, "'x' is both an input and a template argument"),
        ({"defines": {"A B": 1}}, "'A B' is not a valid name"),
        ({"defines": {"A": [1]}}, "define 'A' must be an int, a float"),
        ({"defines": {"A": "1\n#error"}}, "must be one line"),
        ({"defines": {"kernel": 1}}, "'kernel' is both a word of the signature and a define"),
        ({"defines": 3}, "defines must be a dict"),
        ({"constants": {"A": 1}}, "constants= is for whole files"),
        ({"timeout": -1}, "timeout must be a positive number"),
        ({"device": "tpu"}, "unknown device 'tpu'"),
    ],
)
def test_a_bad_option_is_named(given, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        COPY(X, **given)
