from unittest.mock import Mock

import ipywidgets
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core import events

X = np.arange(12, dtype=np.float32).reshape(3, 4)
INDEX = "uint i = thread_position_in_grid.x;"
FILE = """
constant bool negate [[function_constant(0)]];
kernel void step(device float* y, constant float& by, const device float* x,
                 uint i [[thread_position_in_grid]]) {
    y[i] += (negate ? -by : by) * x[i] * SIZE;
}
"""


def body(text, inputs="x"):
    return wb.kernel(INDEX + text, inputs, "out")


def tick(widget, name, times=1):
    for _ in range(times):
        widget._plays[name].value += 1


@pytest.mark.parametrize("start", [(), (1.0,), (mx.array(1.0),), (np.float32(1),)])
def test_a_scalar_follows_its_slider_and_never_recompiles(start):
    values = (0, 4) if start else (0.0, 2.0)
    widget = body("out[i] = gain * x[i];", "x gain").interact(X, *start, gain=values)
    assert isinstance(widget, ipywidgets.Widget)
    np.testing.assert_array_equal(widget.outputs, X)
    with events.listen((seen := []).append):
        for gain in (2, 0):
            widget.controls["gain"].value = gain
            np.testing.assert_array_equal(widget.outputs, gain * X)
    assert [event.kind for event in seen if event.kind != "copy"] == ["launch"] * 2
    assert "gain=0: kernel time" in repr(widget)


def test_defines_templates_and_rules_follow_their_controls():
    kernel = body("out[i] = T(x[i * STEP] / 2) * (TWICE ? 2 : 1);").with_options(
        shape=lambda x, STEP: x.size // STEP, template={"T": mx.float32}, defines={"STEP": 3}
    )
    widget = kernel.interact(x=X, STEP=[1, 3], T={"float": mx.float32, "int": mx.int32}, TWICE=True)
    np.testing.assert_array_equal(widget.outputs, X.ravel()[::3])
    for name, value in {"STEP": 1, "T": mx.int32, "TWICE": False}.items():
        widget.controls[name].value = value
    np.testing.assert_array_equal(widget.outputs, X.ravel() // 2)


def tensor(array):
    return pytest.importorskip("torch").tensor(array)


@pytest.mark.parametrize("kind", [wb.Buffer, np.copy, tensor])
def test_a_slider_repeats_a_step_in_place_and_play_takes_the_next(kind):
    y, x = kind(np.ones(12, np.float32)), X.ravel()
    widget = wb.compile(FILE).step.interact(y, x, by=(0, 4), negate=False, SIZE=[1], grid=12)

    def holds(times):
        np.testing.assert_array_equal(widget.outputs, 1 + times * x)
        np.testing.assert_array_equal(np.asarray(y), 1 + times * x)

    holds(2)
    widget.controls["by"].value = 3
    holds(3)
    tick(widget, "by", 3)  # 4, and round to 0 and 1.
    holds(3 + 4 + 0 + 1)
    widget.controls["negate"].value = True
    holds(3 + 4 + 0 - 1)
    widget._plays["by"].value = 0  # The stop button.
    holds(0)
    if kind is wb.Buffer:
        y.write(1 + 10 * x)
    else:
        y[:] = kind(1 + 10 * x)
    widget.controls["by"].value = 1
    holds(10 - 1)


def test_errors_show_in_the_widget_which_goes_on():
    kernel = body('static_assert(N != 2, "two <b>"); out[i + far * (1l << 40)] = x[i];', "x far")
    widget = kernel.interact(X, far=[0, 1], N=[1, 2])
    for name, bad, error in (("far", 1, wb.KernelFault), ("N", 2, wb.CompileError)):
        control = widget.controls[name]
        good, control.value = control.value, bad
        assert type(widget.error) is error and widget.outputs is None
        assert error.__name__ in widget._said.value and "<img" not in widget._still()["text/html"]
        assert "<b>" not in widget._still()["text/html"]
        control.value = good
        assert widget.error is None
        np.testing.assert_array_equal(widget.outputs, X)


@pytest.mark.parametrize(
    ("args", "options", "said"),
    [
        ((X,), {"gian": (0, 1), "gain": (0, 1)}, "never uses 'gian'.*Did you mean 'gain'"),
        ((X, 1.0), {}, "needs a value to vary"),
        ((), {"gain": (0, 1)}, "Missing: x"),
        ((X,), {"gain": (2, 1)}, r"gain=\(2, 1\) makes no control"),
        ((X,), {"gain": (1, 2, 3, 4)}, "makes no control"),
        ((X,), {"gain": []}, "makes no control"),
        ((), {"gain": (0, 1), "x": {"a": X, "b": -X}}, "cannot hold arrays"),
    ],
)
def test_a_wrong_call_is_refused(args, options, said):
    with pytest.raises(wb.LaunchError, match=said):
        body("out[i] = gain * x[i];", "x gain").interact(*args, **options)


def test_widgets_and_fixed_values_are_taken_as_they_are():
    slider = ipywidgets.FloatLogSlider(10)
    kernel = body("out[i] = a * x[i] + b;", "x a b")
    widget = kernel.interact(x=X, a=slider, b=ipywidgets.fixed(5))
    slider.value = 100
    np.testing.assert_array_equal(widget.outputs, 100 * X + 5)


@pytest.mark.parametrize("kind", [mx.array, np.array])
@pytest.mark.parametrize(("dtype", "bad"), [("i4", 0.5), ("u1", 300), ("u1", -1), ("?", 3)])
def test_a_value_that_the_inputs_type_cannot_hold_is_not_cut_to_fit(kind, dtype, bad):
    start = kind(np.array(1, dtype))
    widget = body("out[i] = gain * x[i];", "x gain").interact(X, start, gain=(-9.0, 400.0))
    np.testing.assert_array_equal(widget.outputs, X)
    widget.controls["gain"].value = bad
    assert widget.outputs is None and f"cannot hold {bad}" in str(widget.error)


def test_an_array_of_one_element_stays_an_array():
    widget = body("out[i] = gain[0] * x[i];", "x gain").interact(X, mx.array([3.0]), gain=(0, 4))
    np.testing.assert_array_equal(widget.outputs, 3 * X)


@pytest.mark.parametrize(("low", "high", "digits"), [(0, 6.28, 3), (0, 5e3, 4), (1e3, 1001, 6)])
def test_the_text_tells_a_sliders_steps_apart(low, high, digits):
    widget = body("out[i] = gain;", "x gain").interact(X, gain=(low, float(high)))
    slider = widget.controls["gain"]
    slider.value += slider.step
    assert slider.readout_format == f".{digits}g" and f"gain={slider.value:g}:" in repr(widget)


def test_structs_follow_a_slider_and_are_not_drawn():
    kernel = wb.compile("""struct P { float at; int id; };
kernel void move(device P* p, device float* seen, constant float& by) { *seen = p->at += by; }""")
    points = np.zeros(1, [("at", "f4"), ("id", "i4")])
    widget = kernel.move.interact(points, np.zeros(1, "f4"), by=(0, 4), grid=1)
    widget.controls["by"].value = 3
    assert widget.results["p"]["at"] == 3 and len(widget._pictures.children) == 1


def test_an_interrupted_move_leaves_no_earlier_result(monkeypatch):
    kernel = body("out[i] = gain * x[i];", "x gain")
    widget = kernel.interact(X, gain=(0, 4))
    widget._plays["gain"].playing = True
    monkeypatch.setattr("workbench.calls.call.Call.timed", Mock(side_effect=KeyboardInterrupt))
    tick(widget, "gain")
    assert widget.outputs is None and not widget._plays["gain"].playing
    assert widget._said.value == "gain=3: ✗ KeyboardInterrupt"
    with pytest.raises(KeyboardInterrupt):
        kernel.interact(X, gain=(0, 4))


def test_a_numpy_number_stays_a_number_for_a_files_parameter():
    step, x = wb.compile(FILE).step, X.ravel()
    widget = step.interact(0 * x, np.int64(1), x, by=(0, 4), negate=False, SIZE=[1], grid=12)
    np.testing.assert_array_equal(widget.outputs, x)


def test_a_menu_of_ints_starts_at_an_equal_float():
    widget = body("out[i] = gain * x[i];", "x gain").interact(X, 2.0, gain=[1, 2, 3])
    np.testing.assert_array_equal(widget.outputs, 2 * X)
