import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.engines import engine_for
from workbench.tools import progress
from workbench.tools.verify import search

INDEX = "uint i = thread_position_in_grid.x;\n"
X = mx.array(np.random.default_rng(0).uniform(1, 2, 100))


def body(text, inputs="x", **options):
    return wb.kernel(INDEX + text, inputs.split(), ["out"], name="k", **options)


double = body("out[i] = 2 * x[i];")


def twice(x):
    return 2 * x


def launched(kernel, *example, **settings):
    """The result, and the arguments of each launch."""
    seen = []

    def function(*args):
        seen.append(args)
        return kernel(*args)

    return wb.verify(function, *example, **settings), seen


def test_the_sizes_and_values_that_are_tried():
    result, seen = launched(double.with_options(threadgroup=48), X, reference=twice)
    assert result.ok and result.failures == () and result.trials == len(seen)
    arrays = [np.array(x) for (x,) in seen]
    assert {1, 7, 31, 32, 33, 47, 48, 49, 63, 65, 1031} <= {x.size for x in arrays}
    for holds in (
        lambda x: (x < 0).all(),
        lambda x: not x.any(),
        lambda x: 1 < np.unique(x).size < 5,
        lambda x: np.isfinite(x).all() and x.max() > 100,
        lambda x: 0 < np.abs(x).max() < 1e-4,
        lambda x: np.isnan(x).any(),
        lambda x: np.isinf(x).any(),
    ):
        assert any(holds(x) for x in arrays if x.size > 30)
    assert {x.dtype for (x,) in seen} == {mx.float32}  # It has no T.


def test_equal_axes_vary_together_and_rules_follow_and_half_products_may_overflow():
    matmul = body(
        """uint j = thread_position_in_grid.y, n = b_shape[1], inner = b_shape[0]; float sum = 0;
        for (uint k = 0; k < inner; ++k) sum += a[j * inner + k] * b[k * n + i];
        out[j * n + i] = T(sum);""",
        "a b",
    ).with_options(shape=lambda a, b: (len(a), b.shape[1]), grid=lambda a, b: (b.shape[1], len(a)))
    result, seen = launched(matmul, X[:12].reshape(3, 4), X[:20].reshape(4, 5), reference=mx.matmul)
    assert result.ok and not (result.failures or result.notes), result
    assert all(a.shape[1] == len(b) and a.dtype == b.dtype for a, b in seen)
    for lengths in zip(*((*a.shape, b.shape[1]) for a, b in seen), strict=True):
        assert {1, 31, 33} <= set(lengths)
    assert {a.dtype for a, _ in seen} == {mx.float32, mx.float16, mx.bfloat16}


def test_a_square_example_is_said_to_stay_square():
    result = double.verify(X.reshape(10, 10), reference=twice)
    assert result.varied[0].startswith("x.shape[0] = x.shape[1] at ")


def test_each_layout_is_tried_if_the_kernel_takes_strides():
    strides = body("out[i] = x_strides[i];", contiguous=False).with_options(shape=2, dtype=mx.int32)
    copy = body("out[i] = x[elem_to_loc<long>(i, x_shape, x_strides, 2)];", contiguous=False)
    result, seen = launched(copy, X[:24].reshape(4, 6), reference=lambda x: x)
    found = {tuple(strides(x).tolist()) for (x,) in seen if x.shape == (4, 6)}
    assert result.ok and found == {(6, 1), (1, 4), (12, 2), (7, 1), (-6, 1)}


def test_integers_stay_in_the_examples_range_and_inside_what_they_index():
    gather = body("out[i] = x[at[i]];", "x at").with_options(shape=lambda at: at.shape)
    at = mx.array([3, 5, 5, 9, 40, 17, 3, 8])
    result, seen = launched(gather, X, at, reference=lambda x, at: x[at])
    assert result.ok and len({len(x) for x, _ in seen}) > 10
    assert all(at.min() >= 3 and at.max() <= 40 and at.max() < len(x) for x, at in seen)


def test_assume_holds_in_every_trial():
    pairs = body("out[i] = x[i ^ 1];")

    def swapped(x):
        return x[np.minimum(np.arange(x.size) ^ 1, x.size - 1).tolist()]

    assert pairs.verify(X, reference=swapped).failures[0].args[0].shape == (1,)
    result, seen = launched(
        pairs, X, reference=swapped, assume=lambda x: x.size % 2 == 0 and (x > 0).all()
    )
    assert result.ok and not result.notes and len({x.size for (x,) in seen}) > 10
    assert all(x.size % 2 == 0 and (x > 0).all() for (x,) in seen)


def test_a_failure_that_needs_a_nan_is_a_warning():
    result = body("out[i] = max(x[i], 0.0f);").verify(X, reference=lambda x: np.maximum(x, 0))
    (failure,) = result.failures
    assert result.ok and failure.severity == "warning" and mx.isnan(failure.args[0]).item()
    assert "a NaN" not in "".join(result.varied)


def test_cancellation_is_a_warning():
    variance = body(
        """uint n = x_shape[1]; float sum = 0, squares = 0;
        for (uint j = i * n; j < i * n + n; ++j) sum += x[j], squares += x[j] * x[j];
        out[i] = squares / n - sum / n * sum / n;"""
    )
    rows = 10 * (X.reshape(2, 50) - 1.5)
    result = variance.verify(
        rows, reference=lambda x: x.var(1), shape=lambda x: len(x), assume=lambda x: x.shape[1] > 30
    )
    (failure,) = result.failures
    assert failure.severity == "warning" and failure.inputs.endswith("values close to 3,000")


@pytest.mark.parametrize("most", [1024, 2048])
def test_the_small_results_of_a_long_softmax_count(most):
    softmax = body(f"""float top = x[0], sum = 0;
        for (int j = 0; j < x_shape[0]; ++j) top = max(top, float(x[j]));
        for (int j = 0; j < x_shape[0]; ++j) sum += exp(x[j] - top);
        out[i] = bfloat(i < {most} ? exp(x[i] - top) / sum : 0);""")

    def reference(x):
        return mx.softmax(x, precise=True)

    result = softmax.verify(mx.linspace(-1, 1, 4).astype(mx.bfloat16), reference=reference)
    assert [f.args[0].size for f in result.failures if f.severity == "error"] == [1025] * (
        most == 1024
    )


def test_a_reference_that_overflows_at_a_greater_length_is_not_held_against_the_kernel():
    softplus = body("""float sum = 0;
        for (uint j = 0; j <= i; ++j) sum += x[j];
        out[i] = max(sum, 0.0f) + log1p(exp(-abs(sum)));""")
    assert softplus.verify(X[:20], reference=lambda x: mx.log1p(mx.exp(x.cumsum())))


def test_what_would_be_a_nan_only_on_a_mac_is_told():
    result = body("out[i] = tanh(x[i]);").verify(X, reference=mx.tanh)
    assert [(f.kind, f.operation) for f in result.warnings] == [("nan", "tanh")]
    assert "A Mac's fast tanh" in str(result)


def test_the_devices_own_result_counts(monkeypatch):
    engine = type(engine_for(None))
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda *args: [out + 1 for out in run(*args)])
    assert not double.verify(X, reference=twice)


def test_an_unsafe_launch_never_reaches_the_device(monkeypatch):
    monkeypatch.setattr(type(engine_for(None)), "run", lambda *_: pytest.fail("It was launched."))
    (failure,) = body("out[i + 1] = x[i];").verify(X, reference=lambda x: x).failures
    assert (failure.findings[0].kind, failure.findings[0].line) == ("out-of-bounds", 2)


def test_a_loop_that_never_ends_on_some_values():
    grow = body("float v = x[i];\nwhile (v < 4) v *= 2;\nout[i] = v;")
    result = grow.verify(X, reference=lambda x: x * 2 ** mx.ceil(2 - mx.log2(x)), timeout=0.3)
    assert not result and "was in the loop at line 3" in result.failures[0].reason
    assert result.notes == ("It stopped early: a launch did not end.",)


@pytest.mark.parametrize(
    ("text", "options", "reference", "note"),
    [
        ("out[i] = 2 * x[i];", {"grid": 100}, twice, "x.shape[0] was not varied: grid= is fixed."),
        (
            "out[i] = x[N - 1 - i];",
            {"defines": {"N": 100}},
            lambda x: x[::-1],
            "x.shape[0] was not varied: N is fixed.",
        ),
        (
            "out[i] = 2 * x[i];",
            {},
            lambda x: 2 * x.reshape(100),
            "x.shape[0] was not varied: the reference raises ValueError",
        ),
        (
            "out[i] = i;",
            {},
            lambda x: mx.arange(x.size),
            "The values of x were not varied: the reference does not depend on them.",
        ),
    ],
    ids=["grid", "define", "reference", "values"],
)
def test_what_cannot_vary_is_told_and_not_blamed(text, options, reference, note):
    result = body(text).verify(X, reference=reference, **options)
    assert result.ok and not result.failures, result
    assert result.notes[0].startswith(note) and "but not all was tried" in str(result)


def test_values_that_were_not_tried_on_a_mask_are_not_claimed():
    result = body("out[i] = x[i];").verify(mx.eye(8), reference=mx.square)
    assert result.notes == ("x kept its values, since it looks like a mask.",)
    assert "negative" not in str(result)


def test_a_function_that_raises_on_long_inputs_is_said_to():
    result = wb.verify(lambda x: double(x) if x.size < 200 else 1 / 0, X, reference=twice)
    assert result.notes[0].startswith("x.shape[0] was varied only up to 101: function raises Zero")


def test_a_dict_that_does_not_fit_a_functions_results_is_refused():
    with pytest.raises(wb.LaunchError, match="does not fit"):
        wb.verify(lambda x: (double(x), x), X, reference=lambda x: {"a": 2 * x})


def test_nothing_varied_is_not_a_pass():
    result = double.verify(X, reference=lambda x: 2 * X)
    assert not result and not result.failures
    assert str(result).startswith("verify of k: not verified, since nothing was varied")


def test_a_seed_gives_the_same_trials():
    def tried(seed):
        _, seen = launched(double, X, reference=twice, seed=seed)
        return [bytes(x) for (x,) in seen]

    assert tried(1) == tried(1) != tried(2)


@pytest.fixture
def shown(monkeypatch):
    """What the progress bar is told. A function in its place is called with each status."""
    listeners = []

    @contextmanager
    def bar(title):
        yield lambda done, status: [listener(done, status) for listener in listeners]

    monkeypatch.setattr(progress, "bars", [bar])
    return listeners


def test_it_shows_progress_and_keeps_its_results_on_an_interrupt(shown):
    shares = []

    def interrupt(done, status):
        shares.append(done)
        if status.startswith("12 tried"):
            raise KeyboardInterrupt

    shown.append(interrupt)
    result = body("out[i] = x[i % 256];").verify(X, reference=lambda x: x)
    assert shares == sorted(shares) and 0 == shares[0] < shares[-1] < 1
    assert (result.stopped, result.trials) == ("interrupt", 12)
    assert not result and result.failures[0].args[0].size > 256
    assert "It stopped early: interrupted." in result.notes


def test_a_budget_stops_it():
    result = double.verify(X, reference=twice, budget=1e-9)
    assert (result.stopped, result.trials, result.ok) == ("budget", 1, False)


def test_slow_sizes_leave_time_for_values(shown, monkeypatch):
    seconds = []
    shown.append(lambda *_: seconds.append(1))
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: len(seconds)))
    result = body("out[i] = abs(x[i]);").verify(X, reference=lambda x: x, budget=20)
    assert result.notes[0] == "Some lengths were left out, to leave time for the rest."
    assert "negative values" in result.failures[0].inputs


def test_a_whole_file_whose_count_follows_and_whose_example_is_unchanged():
    lib = wb.compile("""
    #define SAXPY(name, guard) kernel void name(const device float* x, device float* y, \\
        constant uint& n, uint i [[thread_position_in_grid]]) { if (guard) y[i] += 2 * x[i]; }
    SAXPY(right, i < n)
    SAXPY(wrong, i <= n)""")
    launch = {"groups": lambda x: -(-x.size // 50), "threadgroup": 50}
    example = X, wb.Buffer(X), 100
    assert lib.right.verify(*example, reference=lambda x, y: y + 2 * x, **launch)
    (failure,) = lib.wrong.verify(*example, reference=lambda x, y: y + 2 * x, **launch).failures
    assert failure.args[2] == failure.args[1].size == 1
    assert not eval(failure.repeat, {"wrong": lib.wrong, "mx": mx, "wb": wb}).ok
    assert mx.array_equal(example[1].array(), X)


def test_a_function_of_plain_mlx(capsys):
    def scale(x):
        kernel = mx.fast.metal_kernel("scale", ["x"], ["out"], INDEX + "out[i] = 2 * x[i];")
        grid = -(-x.size // 4) * 4, 1, 1
        shapes = {"output_shapes": [x.shape], "output_dtypes": [x.dtype]}
        return kernel(inputs=[x], grid=grid, threadgroup=(4, 1, 1), **shapes)[0]

    (failure,) = wb.verify(scale, X, reference=twice).failures
    assert failure.reason.startswith("out-of-bounds in scale at line 2. Thread 1 reads x[1]")
    exec(failure.repeat, {"scale": scale, "mx": mx, "wb": wb})
    assert "Thread 1 reads x[1]" in capsys.readouterr().out
    assert wb.verify(scale, X, reference=twice, assume=lambda x: x.size % 4 == 0)


@pytest.mark.parametrize("slope", [0.125, 0])
def test_a_gradient(slope):
    forward = body("out[i] = x[i] > 0 ? x[i] : x[i] / 8;")
    backward = body(f"out[i] = x[i] > 0 ? back[i] : {slope} * back[i];", "x back")
    leaky = mx.custom_function(lambda x: forward(x))
    leaky.vjp(lambda x, back, _: backward(x, back))

    def expected(x):
        return mx.where(x > 0, x, x / 8)

    result = wb.verify(leaky, X, reference=expected, grad=True)
    assert result.ok == bool(slope), result
    if not slope:
        assert wb.verify(leaky, X, reference=expected)
        (failure,) = result.failures
        assert "the gradient of x[0] is 0, not " in failure.reason and failure.args[0].item() < 0
        assert not eval(
            failure.repeat, {"function": leaky, "expected": expected, "mx": mx, "wb": wb}
        )


def test_an_input_called_seed_goes_by_that_name():
    kernel = body("out[i] = x[i] + seed;", "x seed")
    assert kernel.verify(X, seed=2.5, reference=lambda x, seed: x + seed)
    kernel = body("out[i] = x[i] * budget + seed;", "x seed budget")
    assert kernel.verify(X, seed=2.5, budget=3.0, reference=lambda x, s, b: x * b + s)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reference": 2 * X}, "verify needs reference=, a function"),
        ({"assume": True}, "assume= must be a function of the arguments, not True."),
        ({"seed": -1}, "seed must be a whole number that is not negative, not -1."),
        ({"budget": 0}, "budget must be"),
        ({"asume": len}, "unknown option 'asume'. Did you mean"),
        ({"reference": lambda x: 1 / 0}, "the reference raises ZeroDivisionError"),
        ({"reference": lambda x: (x, x)}, "reference= does not fit k: it gives 2 arrays, for out."),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(wb.LaunchError) as raised:
        double.verify(X, **{"reference": twice, **settings})
    assert message in str(raised.value)


def test_a_failed_assert_shows_the_whole_report(tmp_path):
    (tmp_path / "test_kernel.py").write_text(f"""import mlx.core as mx, workbench as wb
def test_it():
    k = wb.kernel({INDEX + "out[i + 1] = x[i];"!r}, ["x"], ["out"], name="k")
    assert k.verify(mx.ones(8), reference=lambda x: x)""")
    command = sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "assert verify of k: 1 error in " in printed
    assert "\n  2 | out[i + 1] = x[i];\n" in printed
    assert "\nRepeat it: k.check(mx.array([1.0], dtype=mx.float32))\n" in printed
