import gc
import re
import weakref

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

FLIP = """uint2 p = thread_position_in_grid.xy;
out[p.y * W + p.x] = img[p.y * W + W - 1 - p.x];"""
FILE = """kernel void flip(const device float* img, device float* out, constant float& by,
                           uint2 p [[thread_position_in_grid]]) {
  out[p.y * W + p.x] = by * img[p.y * W + W - 1 - p.x];
}"""
RULES = {"grid": lambda img: img.shape[::-1], "defines": {"W": lambda img: img.shape[1]}}
SMALL, LARGE = (np.arange(h * w, dtype="f").reshape(h, w) for h, w in ((3, 5), (9, 4)))
COPY = wb.kernel("uint i = thread_position_in_grid.x; out[i] = T(x[i] * n);", "x n", "out")


def flip():
    return wb.kernel(FLIP, "img", "out", name="flip")


def launch(*args, **options):
    return COPY._bind(*(args or (mx.ones(64), 2)), **options).launch


def test_a_body_follows_its_inputs():
    kernel = flip().with_options(**RULES)
    for img in (SMALL, LARGE, SMALL.tolist(), wb.Buffer(LARGE)):
        np.testing.assert_array_equal(kernel(img), np.asarray(img)[:, ::-1])
        np.testing.assert_array_equal(flip()(img=img, **RULES), np.asarray(img)[:, ::-1])
    assert kernel.check(LARGE).ok


def test_a_whole_file_follows_its_parameters_even_where_it_needs_the_define_to_compile():
    kernel = wb.compile(FILE).flip.with_options(**RULES)
    for img in (SMALL, LARGE):
        kernel(img, by=2, out=(out := np.zeros_like(img)))
        np.testing.assert_array_equal(out, 2 * img[:, ::-1])


def test_a_rule_sees_the_defines_that_the_file_was_compiled_with():
    kernel = wb.compile(FILE, {"W": 5}).flip
    call = kernel._bind(SMALL, SMALL.copy(), 1, grid=lambda out, W: (W, out.size // W))
    assert call.launch.grid == (5, 3, 1)


def test_rules_name_each_other_in_any_order():
    found = launch(
        groups=lambda x, threadgroup, EACH: len(x) // (threadgroup * EACH),
        threadgroup=lambda HALF: 2 * HALF,
        defines={"HALF": lambda EACH: 2 * EACH},
        template={"EACH": lambda T: 8 // T.size},
        shape=lambda x, n: {"out": (n, x.size)},
        dtype=lambda x: mx.float16 if x.dtype == mx.float32 else x.dtype,
    )
    assert (found.grid, found.threadgroup) == ((32, 1, 1), (8, 1, 1))
    assert (found.outputs[0].shape, found.outputs[0].dtype) == ((2, 64), mx.float16)


def test_a_rule_runs_once_for_each_set_of_shapes_and_of_the_numbers_that_it_names():
    runs = []
    by_shape = COPY.with_options(grid=lambda x: runs.append("x") or x.size)
    by_number = COPY.with_options(grid=lambda n: runs.append("n") or n)
    for size, n in [(8, 1), (8, 2), (16, 2), (8, 1)]:
        assert by_shape._bind(mx.ones(size), n).launch.grid[0] == size
        assert by_number._bind(mx.ones(8), n=n).launch.grid[0] == n
    assert sorted(runs) == ["n", "n", "x", "x"]


def test_a_long_loop_over_other_numbers_does_not_run_a_rule_again():
    runs, y = [], wb.Buffer(SMALL)
    kernel = wb.compile(FILE, {"W": 5}).flip.with_options(grid=lambda out: runs.append(1) or 1)
    for step in range(600):
        kernel._bind(y, y, step)
    assert runs == [1]


def test_a_new_function_is_not_mistaken_for_an_earlier_one():
    assert [launch(grid=lambda x, k=k: x.size // k).grid[0] for k in (1, 2, 4)] == [64, 32, 16]


def test_a_call_overrides_a_rule():
    kernel = COPY.with_options(groups=lambda x: x.size // 8, threadgroup=8)
    assert kernel._bind(mx.ones(64), 1, grid=16).launch.grid[0] == 16
    assert kernel._bind(mx.ones(64), 1).launch.grid[0] == 64


def test_a_kernel_keeps_nothing_alive_that_a_calls_rule_captured():
    held = np.ones(4)
    launch(grid=lambda x, held=held: held.size)
    held = weakref.ref(held)
    gc.collect()
    assert held() is None


def test_rules_evaluate_nothing():
    def grid_of(img):  # Under mx.compile, to evaluate is an error.
        return mx.array(flip()._bind(2 * img, **RULES).launch.grid)

    assert mx.compile(grid_of)(mx.array(LARGE)).tolist() == [4, 9, 1]


def test_on_a_mac_a_warm_call_is_not_bound_again(monkeypatch):
    with fake_mac.pretend():
        kernel, images = flip().with_options(**RULES), [mx.array(SMALL), mx.array(LARGE)]
        for img in 2 * images:
            kernel(img)
        monkeypatch.setattr(kernel, "_bind", None)
        for img in images:
            assert mx.array_equal(kernel(img), img[:, ::-1])


def test_a_kernel_tells_which_options_are_fixed():
    kernel = COPY.with_options(
        defines={"N": lambda x: x.size, "TILE": 4}, threadgroup=lambda TILE: TILE, grid=lambda N: N
    )
    fixed = kernel._fixed((mx.ones(8), 1), {"shape": 8})
    assert fixed == {"defines": {"TILE": 4}, "threadgroup": 4, "shape": 8}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": lambda x: x[0]}, "of the array 'x' a rule sees only shape, size, ndim"),
        ({"grid": lambda x: x.max()}, "of the array 'x' a rule sees only"),
        ({"grid": lambda x: x}, "the rule for grid returns an array"),
        ({"grid": lambda x: None}, "the rule for grid returns None"),
        ({"grid": lambda y: 1}, "takes 'y', which is no input, define or template argument. It"),
        ({"grid": lambda x: x.shape[1]}, "raised IndexError for x=<array x: float32 (64,)>"),
        ({"grid": lambda x: x.size / 2}, "Divide with //"),
        ({"grid": lambda threadgroup: 1}, "so give threadgroup= too"),
        ({"defines": {"A": lambda B: B, "B": lambda A: A}}, "circle: A needs B needs A"),
        ({"defines": lambda x: {}}, "defines= is a dict, whose values may be rules"),
    ],
)
def test_a_bad_rule_is_named(options, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        launch(**options)
