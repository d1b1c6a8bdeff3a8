import math
import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

I = "uint i = thread_position_in_grid.x;\n"  # noqa: E741
X = mx.arange(12.0).reshape(3, 4)


@pytest.fixture(autouse=True)
def emulation():
    with wb.emulate():
        yield


def exported(kernel, name=None, **options):
    text, namespace = kernel.export(**options), {}
    assert "workbench" not in text
    exec(text, namespace)
    return namespace[name or kernel.name]


def test_it_takes_what_the_kernel_takes():
    add = exported(wb.kernel(I + "out[i] = T(a[i] + b);", ["a", "b"], ["out"], name="add"))
    assert mx.array_equal(add(X, 2.0), X + 2)
    assert mx.array_equal(add(b=2.0, a=np.array(X, float)), X + 2)
    assert add(X, 2.0, shape=4, groups=1, threadgroup=3, init=-1).tolist() == [2, 3, 4, -1]
    assert add(X[:0], 2.0).shape == (0, 4)


def test_options_become_defaults():
    source = I + "y[i] = scaled(x[i]) + N; n[0] = sizeof(D) + ON;"
    header = "float scaled(float x) { return x * SCALE; }"
    kernel = wb.kernel(source, "x", "y n", header=header).with_options(shape={"n": 1})
    defines = {"SCALE": 0.1, "D": mx.int16, "ON": True}
    function = exported(kernel, dtype={"n": np.int32}, defines=defines, template={"N": -2})
    y, n = function(X)
    np.testing.assert_allclose(y, X * 0.1 - 2, rtol=1e-6)
    assert (n.dtype, n.tolist()) == (mx.int32, [3])
    y, n = function(X, defines={"SCALE": -0.5, "D": mx.int64, "ON": False}, template={"N": 1})
    assert (y.tolist(), n.tolist()) == ((1 - X / 2).tolist(), [8])


def test_settings_and_the_default_threadgroup_carry_over():
    source = """
    #ifdef __FAST_MATH__
    atomic_fetch_max_explicit(out, x_strides[0] * 10000 + threads_per_threadgroup.x * 100
        + threads_per_threadgroup.y, memory_order_relaxed);
    #endif"""
    kernel = wb.kernel(source, "x", "out", atomic=True, contiguous=False, math="fast")
    options = {"shape": 1, "dtype": "int32", "init": 0, "grid": (100, 3)}
    assert exported(kernel)(X.T, **options).item() == kernel(X.T, **options).item() == 16403


@pytest.mark.parametrize(("name", "defined"), [("max", "max"), ("mx", "mx"), ("def", "def_")])
def test_any_text_and_any_names_stay_what_they_are(name, defined):
    source = I + 'out[i] = in[i] + min + grid; // """ \\n $x {y} é ""'
    kernel = wb.kernel(source, ["in", "min", "grid"], ["out"], name=name, header='// "')
    assert mx.array_equal(exported(kernel, defined)(X, 1.0, 2.0), X + 3)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (31, {}, "takes 32 buffer slots, and plain MLX has 31"),
        (1, {"init": 2**24 + 1}, "would round 16777217"),
        (1, {"gird": 1}, "Did you mean 'grid'?"),
    ],
)
def test_what_mlx_cannot_do_is_refused(count, options, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        wb.kernel("", [f"x{n}" for n in range(count)], ["out"]).export(**options)


EACH = """uint i = thread_position_in_grid.x * EACH;
for (uint j = i; j < min(i + EACH, uint(N)); ++j) y[j] = T(x[j] * by);
if (i == 0) rows[0] = x_shape[0];"""


def test_rules_become_code_that_suits_any_shape():
    kernel = wb.kernel(EACH, "x by", "y rows").with_options(
        groups=lambda N, EACH, threadgroup: math.ceil(N / (EACH * threadgroup)),
        threadgroup=2,
        defines={"N": lambda x: x.size, "EACH": 4},
        shape={"rows": lambda x: x.shape[:-1]},
        dtype=lambda by: {"rows": np.int32 if by > 0 else mx.int16},
    )
    assert 'defines["N"] = x.size' in kernel.export()
    function = exported(kernel)
    for x, by in ((X, 2), (np.ones((7, 11)), -1.0), ([[1.0]], 3)):
        y, rows = function(x, by, defines={"EACH": 3})
        np.testing.assert_array_equal(y, by * np.array(x))
        assert (rows.shape, rows.dtype) == ((len(x),), mx.int32 if by > 0 else mx.int16)


def test_a_rule_that_cannot_be_written_is_refused():
    with pytest.raises(wb.LaunchError, match="cannot write the rule for grid, because it calls"):
        wb.kernel("", "x", "out").export(grid=lambda x: np.max(x.shape))


@pytest.mark.parametrize(
    "shape", [lambda x: [x.shape, x.shape[:1]], [lambda x: x.shape, lambda x: x.shape[:1]]]
)
def test_rules_may_give_a_list_by_output(shape):
    kernel = wb.kernel(I + "y[i] = x[i]; if (i % 4 == 0) first[i / 4] = x[i];", "x", "y first")
    options = {"shape": shape, "dtype": lambda x: [x.dtype, mx.int32]}
    y, first = exported(kernel, **options)(X)
    np.testing.assert_array_equal(y, X)
    np.testing.assert_array_equal(first, X[:, 0].astype(mx.int32), strict=True)


def test_a_rule_for_init_is_not_rounded():
    kernel = wb.kernel(I + "out[i] = x[i];", "x", "out").with_options(grid=1, dtype=mx.int32)
    function = exported(kernel, init=lambda x: 2**24 + len(x))
    assert function(mx.zeros(2)).tolist() == [0, 2**24 + 2]
    with pytest.raises(ValueError, match="would round"):
        function(mx.zeros(3))
    with pytest.raises(wb.LaunchError, match="one value"):
        kernel.export(init={"out": lambda x: x.size})
