import pickle
import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core.dtypes import METAL_NAMES
from workbench.errors import WorkbenchWarning

I = "uint i = thread_position_in_grid.x;\n"  # noqa: E741
ADD = wb.kernel(I + "out[i] = a[i] + b[i];", ["a", "b"], ["out"], name="add")
RAMP = np.arange(16, dtype=np.float32)


@pytest.mark.parametrize(
    "value",
    [
        mx.array(RAMP),
        mx.array(RAMP, mx.float64),
        RAMP.astype(np.float64),
        RAMP.astype(">f4"),
        RAMP[::-1].copy()[::-1],
        np.repeat(RAMP, 2)[::2],
        RAMP.tolist(),
        list(RAMP),
    ],
)
def test_inputs_of_any_kind(value):
    out = ADD(value, RAMP)
    assert (type(out), out.dtype) == (mx.array, mx.float32)
    np.testing.assert_array_equal(out, 2 * RAMP)


def test_a_large_numpy_view_arrives_in_row_order():
    view = np.arange(2**14, dtype=np.int16).reshape(64, -1)[::-1].T
    kernel = wb.kernel(I + "out[i] = x[i] + x_strides[0] + x_shape[0] + x_ndim;", "x", "out")
    np.testing.assert_array_equal(kernel(view), view + 64 + 256 + 2, strict=True)


def test_inputs_by_name():
    subtract = wb.kernel(I + "out[i] = a[i] - b;", "a, b", "out")
    np.testing.assert_array_equal(subtract(b=1.5, a=RAMP), RAMP - 1.5)
    np.testing.assert_array_equal(subtract(RAMP, b=1.5), RAMP - 1.5)


def test_every_dtype_goes_in_and_comes_out():
    ins, outs = ([f"{prefix}{n}" for n in range(len(METAL_NAMES))] for prefix in "xy")
    copy = wb.kernel(I + "".join(f"y{x[1:]}[i] = {x}[i];" for x in ins), ins, outs)
    arrays = [mx.array(RAMP).astype(dtype) for dtype in METAL_NAMES]
    results = copy(*arrays, dtype=dict(zip(outs, METAL_NAMES, strict=True)))
    assert type(results) is tuple
    for got, want in zip(results, arrays, strict=True):
        assert got.dtype == want.dtype
        assert mx.array_equal(got, want)


def test_outputs_have_their_own_shapes_types_and_fills():
    kernel = wb.kernel(I + "y[i] = x[i]; if (i == 0) n[1] = 5;", ["x"], ["y", "n"])
    y, n = kernel(RAMP, shape={"n": 2}, dtype={"n": mx.int32}, init={"n": 2**24 + 1})
    np.testing.assert_array_equal(y, RAMP)
    assert n.tolist() == [2**24 + 1, 5]


def test_layouts_of_strided_inputs_and_of_buffers():
    source = I + "out[i] = x[elem_to_loc(i, x_shape, x_strides, x_ndim)];"
    gather = wb.kernel(source, ["x"], ["out"], contiguous=False)
    view = mx.arange(60.0).reshape(3, 4, 5).transpose(2, 0, 1)[1:, :, ::2]
    assert mx.array_equal(gather(view), view)
    assert mx.array_equal(gather(wb.Buffer(view)), view)


def test_defines_and_templates_arrive_exactly():
    floats = [0.1, -2.5, 1e-30, 3.4e38, float("inf"), float("-inf"), float("nan")]
    source = "".join(f"f[{n}] = 0-F{n};" for n in range(len(floats)))
    source += "n[0] = BIG; n[1] = 1-M; n[2] = sizeof(D) + sizeof(U); n[3] = B + ON; n[4] = N;"
    defines = {f"F{n}": value for n, value in enumerate(floats)}
    f, n = wb.kernel(source, [], ["f", "n"])(
        shape={"f": 7, "n": 5},
        dtype={"f": float, "n": mx.int64},
        grid=1,
        defines=defines | {"BIG": -(2**63), "M": np.int32(-4), "D": mx.float16, "ON": True},
        template={"U": "int64", "B": True, "N": -7},
    )
    np.testing.assert_array_equal(f, -np.array(floats, np.float32))
    assert n.tolist() == [-(2**63), 5, 10, 2, -7]


@pytest.mark.parametrize(
    ("source", "header", "given", "size"),
    [
        ("out[0] = sizeof(T);", "template <typename T> T same(T x) { return x; }", {}, 2),
        ("out[0] = sizeof(T);", "", {"template": {"T": mx.int64}}, 8),
        ("out[0] = sizeof(T);", "", {"defines": {"T": mx.int8}}, 1),
        ("using T = float; out[0] = sizeof(T);", "", {}, 4),
        ("out[0] = sizeof(T);", "typedef float T;", {}, 4),
        ("out[0] = SIZE;", "#define SIZE sizeof(T)", {}, 2),
        ("out[0] = sizeof(T);", "inline int f() { int T = 3; return T; }", {}, 2),
    ],
)
def test_t_is_the_first_dtype_unless_it_is_declared(source, header, given, size):
    kernel = wb.kernel(source, ["x"], ["out"], header=header)
    assert kernel(mx.ones(1, mx.float16), **given).item() == size


def test_a_kernel_that_has_run_can_be_pickled():
    ADD(RAMP, RAMP)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ADD))(RAMP, RAMP), 2 * RAMP)


def test_atomic_outputs():
    source = I + "atomic_fetch_add_explicit(&bins[x[i] % 3], 1, memory_order_relaxed);"
    count = wb.kernel(source, ["x"], ["bins"], atomic=True)
    assert count(mx.arange(1000), shape=3, grid=1000, init=0).tolist() == [334, 333, 333]


def test_kernels_of_one_name_keep_their_own_code():
    minus = wb.kernel(I + "out[i] = a[i] - b[i];", ["a", "b"], ["out"], name="add")
    results = ADD(RAMP, RAMP), minus(RAMP, RAMP)
    mx.eval(results)
    np.testing.assert_array_equal(results, [2 * RAMP, 0 * RAMP])


def test_empty_arrays_give_empty_results():
    empty = mx.zeros((0, 3), mx.int8)
    for out in ADD(empty, empty), ADD(empty, empty, grid=0, threadgroup=256):
        assert (out.shape, out.dtype) == ((0, 3), mx.int8)
    assert ADD(empty, empty, shape=2, grid=empty.size, init=7).tolist() == [7, 7]


def test_a_grid_that_counts_groups_warns_at_the_callers_line():
    x = mx.ones(4096)
    with pytest.warns(WorkbenchWarning, match="smaller than the threadgroup.*groups=16") as caught:
        assert ADD(x, x, grid=16, threadgroup=256, init=0).sum().item() == 32
    assert caught[0].filename == __file__


@pytest.mark.parametrize("part", ["source", "header"])
def test_errors_count_lines_in_the_users_text(part):
    texts = {"source": "out[0] = N;", "header": ""}
    texts[part] = "\ufeff\r\n// café\r\nconstant_oops x;\r\n"
    kernel = wb.kernel(texts["source"], ["a"], ["out"], header=texts["header"])
    with pytest.raises(wb.CompileError) as caught:
        kernel(RAMP, defines={"N": 1, "M": 2})
    assert (caught.value.file, caught.value.line) == (part, 3)


def test_more_than_31_slots():
    names = [f"x{n}_" for n in range(20)]
    source = I + "out[i] = " + " + ".join(f"{x}[i] * {x}_shape[0]" for x in names) + ";"
    out = wb.kernel(source, names, ["out"])(*(RAMP + n for n in range(20)))
    np.testing.assert_array_equal(out, 16 * (20 * RAMP + 190))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ADD(RAMP), "add takes 2 inputs (a, b), but got 1. Missing: b."),
        (lambda: ADD(RAMP, RAMP, RAMP), "add takes 2 inputs (a, b), but got 3."),
        (lambda: ADD(RAMP, "b"), "input 'b' must be an array, a list of numbers or a number"),
        (lambda: ADD(None, RAMP), "input 'a' must be an array"),
        (lambda: ADD(RAMP, [[1], [2, 3]]), "input 'b' must be an array"),
        (lambda: ADD(RAMP, np.array(["x"])), "this array of <U1 cannot be made one"),
        (lambda: wb.kernel("", [], ["y"])(), "no input to take the shape of 'y' from. Give shape="),
        (lambda: wb.kernel("", ["x"], []), "needs at least one output"),
        (lambda: wb.kernel("", ["x"], ["x"]), "'x' is named twice"),
        (lambda: wb.kernel("", ["x-1"], ["y"]), "the input 'x-1' is not a valid name"),
        (lambda: wb.kernel("", ["kernel"], ["y"]), "a name that Metal reserves"),
        (lambda: wb.kernel("", ["x"], ["y"], name="2x"), "name '2x' is not a valid name"),
        (lambda: wb.kernel("", ["x"], ["y"], math="quick"), "math must be 'safe', 'relaxed' or"),
        (lambda: wb.kernel(b"", ["x"], ["y"]), "the source must be a string"),
        (lambda: wb.kernel("kernel void f() {}", ["x"], ["y"]), "Use wb.compile(source)"),
        (lambda: wb.kernel(" " * 5_000_000, ["x"], ["y"]), "the most is 4 MB"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        make()


def test_views_that_start_together_are_different_inputs():
    whole = np.arange(128 * 256, dtype=np.float32).reshape(128, 256)
    wide, tall = whole[:64, :128], whole[:128, :64]
    less = wb.kernel("uint i = thread_position_in_grid.x; out[i] = a[i] - b[i];", "a b", "out")
    np.testing.assert_array_equal(less(wide, tall), wide - tall.reshape(64, 128))
