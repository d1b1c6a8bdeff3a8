import asyncio
import gc

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.engines import engine_for

X = np.arange(6000, dtype=np.float32).reshape(60, 100)
I = "uint i = thread_position_in_grid.x;"  # noqa: E741


def double():
    return wb.kernel(I + "out[i] = x[i] + x[i];", ["x"], ["out"])


def pair():
    return wb.kernel(I + "low[i] = x[i] - 1; high[i] = x[i] + 1;", ["x"], ["low", "high"])


@pytest.mark.parametrize("source", [np.asarray, mx.array, wb.Buffer])
@pytest.mark.parametrize("hold", [np.asarray, np.asfortranarray, wb.Buffer])
def test_it_writes_the_array_and_returns_it(source, hold):
    target = hold(np.zeros_like(X))
    assert double()(source(X), into=target) is target
    np.testing.assert_array_equal(np.asarray(target), 2 * X)


def test_the_array_gives_the_shape_and_the_type():
    kernel = wb.kernel(I + "out[i] = x[100 * i];", ["x"], ["out"])
    np.testing.assert_array_equal(kernel(X, into=np.zeros(60, np.int32)), X[:, 0])


def test_several_outputs_go_by_list_or_by_name():
    low, high = np.zeros_like(X), wb.Buffer.zeros(X.shape)
    first, second = pair()(X, into=[low, high])
    assert first is low and second is high
    np.testing.assert_array_equal([low, np.asarray(high)], [X - 1, X + 1])
    first, second = pair()(-X, into={"high": high})
    assert isinstance(first, mx.array) and second is high
    np.testing.assert_array_equal([first, np.asarray(high)], [-X - 1, 1 - X])


@pytest.mark.parametrize("hold", [np.array, wb.Buffer])
def test_an_input_keeps_its_values_while_it_is_written(hold):
    held = hold(X)
    wb.kernel(I + "out[i] = x[5999 - i];", ["x"], ["out"])(held, into=held)
    np.testing.assert_array_equal(np.asarray(held), X[::-1, ::-1])


@pytest.mark.parametrize("size", [8, 1 << 20])
@pytest.mark.parametrize("read", [np.s_[:-1], np.s_[:0:-1]], ids=["shifted", "reversed"])
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_init_spares_an_input_that_overlaps_the_array(library, read, size):
    values = np.arange(size, dtype=np.float32)
    expected, x, into = values[read] + 1, values[read], values[1:]
    if library == "torch":
        into = pytest.importorskip("torch").from_numpy(into)
    wb.kernel(I + "out[i] = x[i] + 1;", ["x"], ["out"])(x, into=into, init=7)
    np.testing.assert_array_equal(values[1:], expected)


@pytest.mark.parametrize("hold", [np.array, wb.Buffer])
def test_init_fills_it_at_each_call(hold):
    source = I + "atomic_fetch_add_explicit(out, x[i], memory_order_relaxed);"
    total, held = wb.kernel(source, ["x"], ["out"], atomic=True), hold(np.array([99], np.int32))
    for _ in range(2):
        total(mx.arange(100), into=held, init=7, grid=100)
    assert np.asarray(held).tolist() == [7 + sum(range(100))]


def test_it_goes_with_rules_awaiting_and_a_checked_emulation():
    kernel, target = double().with_options(grid=lambda x: x.size), wb.Buffer.zeros(X.shape)
    assert asyncio.run(kernel.run_async(X, into=target)) is target
    np.testing.assert_array_equal(target.array(), 2 * X)
    with wb.emulate(check=True):
        assert kernel(-X, into=target) is target
    np.testing.assert_array_equal(target.array(), -2 * X)


def test_the_tools_leave_it_alone():
    target = np.ones_like(X)
    np.testing.assert_array_equal(double().check(X, into=target).outputs, 2 * X)
    double().bench(X, into=target, budget=0.01)
    assert (target == 1).all()


def test_an_input_named_into_is_still_an_input():
    kernel = wb.kernel(I + "out[i] = into[i] + 1;", ["into"], ["out"])
    np.testing.assert_array_equal(kernel(into=X), X + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"into": {"low": mx.zeros(3)}}, "an MLX array, which cannot change"),
        ({"into": {"low": np.zeros(X.shape)}}, "float64, which Metal does not have"),
        ({"into": {"low": np.broadcast_to(X, X.shape)}}, "read-only"),
        ({"into": {"lwo": X}}, "the outputs are low, high"),
        ({"into": X}, "an array for each of low, high"),
        ({"into": [X, X[::-1]]}, "the same memory"),
        ({"into": {"low": X}, "shape": 5}, r"shape \(5,\), but its into= is float32 of shape"),
    ],
)
def test_a_wrong_destination_is_refused(options, message):
    with pytest.raises(wb.LaunchError, match=message):
        pair()(X, **options)


@pytest.mark.parametrize("hold", [np.array, wb.Buffer])
def test_init_spares_the_array_if_the_kernel_does_not_compile(hold):
    held = hold(X)
    with pytest.raises(wb.CompileError):
        wb.kernel(I + "out[i] = misspelt[i];", ["x"], ["out"])(held, into=held, init=0)
    np.testing.assert_array_equal(np.asarray(held), X)


def test_options_for_some_outputs_leave_the_others_to_their_arrays():
    low, high = pair()(X, into={"high": np.zeros(X.size, np.int32)}, dtype={"low": mx.int16})
    np.testing.assert_array_equal(low, (X - 1).astype(np.int16), strict=True)
    np.testing.assert_array_equal(high, X.ravel() + 1)


def scaled():
    return wb.kernel(I + "out[i] = x[i] * by + x_shape[0];", ["x", "by"], ["out"])


def test_a_repeated_call_follows_its_numbers_its_options_and_what_its_buffers_hold():
    kernel, x, out = scaled(), wb.Buffer(X), wb.Buffer.zeros(X.shape)
    for shift, by in enumerate([2.0, 2.0, 3, True, np.float32(0.5), 2.0]):
        x.write(X + shift)
        assert kernel(x, by, into=out) is out
        np.testing.assert_array_equal(out.array(), (X + shift) * by + 60)
    for _ in range(2):
        kernel(x, 0.0, into=out, grid=100, init=-1)
        np.testing.assert_array_equal(out.array(), np.where(X < 100, 60, -1))
        out.write(9)


def test_a_repeated_call_tells_outputs_and_turns_apart():
    kernel, (x, one, other) = pair(), (wb.Buffer(X) for _ in range(3))
    for low, high in [(one, other), (other, one)] * 2:
        for into in ({"low": low, "high": high}, {"high": low, "low": high}):
            kernel(x, into=into)
            np.testing.assert_array_equal(into["low"].array(), X - 1)
            np.testing.assert_array_equal(into["high"].array(), X + 1)


def test_a_repeated_call_on_one_buffer_reads_what_the_last_wrote():
    kernel, held = wb.kernel(I + "out[i] = x[5999 - i] + 1;", ["x"], ["out"]), wb.Buffer(X)
    for _ in range(3):
        kernel(held, into=held)
    np.testing.assert_array_equal(held.array(), X[::-1, ::-1] + 3)


@pytest.mark.parametrize("which", ["x", "out"])
def test_a_repeated_call_refuses_a_buffer_that_has_been_closed(which):
    kernel, held = double(), {"x": wb.Buffer(X), "out": wb.Buffer(X)}
    kernel(held["x"], into=held["out"])
    held[which].close()
    with pytest.raises(wb.LaunchError, match=f"given for '{which}' is closed"):
        kernel(held["x"], into=held["out"])


def test_a_repeated_call_keeps_no_buffer_alive():
    kernel, engine = scaled(), engine_for(None)
    gc.collect()
    engine.synchronize()
    before, x, out = engine.usage().buffers, wb.Buffer(X), wb.Buffer(X)
    kernel(x, 2.0, into=out), kernel(x, 2.0, into=out), kernel(x, 2.0, into=x)
    del x, out
    engine.synchronize()
    assert engine.usage().buffers == before


@pytest.mark.parametrize("size", [1, 5, 70_001])
@pytest.mark.parametrize(
    ("dtype", "init"),
    [(mx.bool_, True), (mx.bfloat16, -1.5), (mx.float32, 0), (mx.int32, -1), (mx.int64, 2**40 + 3)],
)
def test_init_reaches_every_element_of_any_type(dtype, init, size):
    held = wb.Buffer(mx.full(size, 7 * (dtype != mx.bool_)).astype(dtype))
    wb.kernel("", [], ["out"])(into=held, init=init)
    assert held.array().tolist() == [init] * size


@pytest.mark.parametrize("hold", [np.array, wb.Buffer])
def test_a_checked_emulation_minds_a_read_of_the_array_and_not_what_is_left_unwritten(hold):
    held = hold(X)
    with wb.emulate(check=True) as partly:
        double()(X, into=held, grid=100)
    assert not partly.findings
    np.testing.assert_array_equal(np.asarray(held), np.where(X < 100, 2 * X, X))
    adding = wb.kernel(I + "out[i] += x[i];", ["x"], ["out"])
    with wb.emulate(check=True) as filled:
        adding(X, into=held, init=0)
    with wb.emulate(check=True) as reading:
        adding(X, into=held)
    assert filled.ok and [finding.kind for finding in reading.findings] == ["uninitialized"]
