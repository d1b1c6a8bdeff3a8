import re

import mlx.core as mx
import numpy as np
import published_kernels
import pytest

import workbench as wb
from workbench.emulation import metal_kernel
from workbench.engines import engine_for

pytestmark = pytest.mark.skipif(mx.metal.is_available(), reason="MLX has Metal here")

X = mx.arange(16.0)
DOUBLE = "uint i = thread_position_in_grid.x;\nout[i] = 2 * x[i];"


def call(source=DOUBLE, names=("x",), name="k", **changes):
    arguments = {"inputs": [X], "output_shapes": [X.shape], "output_dtypes": [X.dtype]}
    arguments |= {"grid": (16, 1, 1), "threadgroup": (256, 1, 1)}
    return mx.fast.metal_kernel(name, names, ["out"], source)(**arguments | changes)


def state():
    traces = []
    function = mx.compile(lambda: traces.append(1))
    function(), function()
    return [dict(vars(module)) for module in (mx, mx.fast, mx.metal)], len(traces)


@pytest.mark.parametrize("name", published_kernels.CASES)
def test_published_kernels(name):
    with wb.emulate() as emulated:
        published_kernels.verify(name)
    assert emulated.launches


def test_a_call_returns_a_list_and_does_not_warn(recwarn, capsys):
    with wb.emulate():
        outputs = call(stream=mx.new_stream(mx.gpu), verbose=True)
    assert type(outputs) is list
    assert mx.array_equal(outputs[0], 2 * X)
    assert "const device float* x [[buffer(0)]]" in capsys.readouterr().out
    assert not recwarn


def test_the_gates_are_open():
    with wb.emulate():
        assert mx.metal.is_available()
        assert mx.default_device() == mx.gpu
        assert mx.add(X, X, stream=mx.gpu).tolist() == (2 * X).tolist()
        for info in mx.device_info(), mx.device_info(mx.gpu), mx.metal.device_info():
            mx.set_wired_limit(mx.set_wired_limit(info["max_recommended_working_set_size"]))
            assert 0 < info["max_recommended_working_set_size"] <= info["memory_size"]
        assert "metal" not in [device.kind for device in wb.devices()]


@pytest.mark.parametrize("compiling", [True, False])
def test_leaving_restores_everything_in_any_order(compiling):
    (mx.enable_compile if compiling else mx.disable_compile)()
    try:
        before = state()
        first = wb.emulate()
        with pytest.raises(ZeroDivisionError), wb.emulate():
            first.close()
            mx.enable_compile()
            assert mx.array_equal(mx.compile(lambda x: call(inputs=[x + 1])[0])(X), 2 * X + 2)
            raise ZeroDivisionError
        assert state() == before
    finally:
        mx.enable_compile()
    with pytest.raises(RuntimeError, match="No Metal back-end"):
        call()


def test_a_device_that_mlx_runs_itself_needs_no_change(monkeypatch):
    monkeypatch.setattr(engine_for(None), "lazy", True)
    before = state()
    with wb.emulate():
        assert state() == before
        with wb.emulate(check=True):
            assert mx.fast.metal_kernel.__wrapped__ is metal_kernel._metal_kernel
        assert state() == before


def test_a_gradient_with_no_vjp_raises():
    with wb.emulate(), pytest.raises(ValueError, match="k has no gradient"):
        mx.grad(lambda x: call(inputs=[x])[0].sum())(X)


def test_init_value_is_a_float32_and_an_empty_grid_runs_nothing():
    with wb.emulate():
        (out,) = call(grid=(0, 1, 1), output_dtypes=[mx.int32], init_value=2**24 + 1)
    assert out.tolist() == [2**24] * 16


def test_exporting_records_the_kernel_itself():
    events = []
    with wb.emulate():
        mx.export_function(events.append, lambda x: call(inputs=[x], stream=mx.gpu), X)
    assert "CustomKernel" in [event.get("name") for event in events]


NAMES = [f"x{n}_" for n in range(20)]
MANY = {"source": DOUBLE + "".join(f"{x}_shape;" for x in NAMES), "names": NAMES}


@pytest.mark.parametrize(
    ("changes", "kind", "message"),
    [
        (MANY | {"inputs": [X] * 20}, wb.LaunchError, "needs 41 buffer slots, but Metal has 31"),
        ({"inputs": [X, X]}, ValueError, "Expected `inputs` to have size 1 but got size 2"),
        ({"grid": 16}, TypeError, "incompatible function arguments"),
        ({"template": [("A", 0.5)]}, ValueError, "Invalid template argument"),
        ({"name": "my-kernel"}, RuntimeError, "'my-kernel' part of a function's name"),
        ({"threadgroup": (64, 32, 1)}, ValueError, "Thread group size (2048) is greater"),
        ({"output_dtypes": [mx.float64]}, ValueError, "float64 is not supported on the GPU"),
        ({"source": "\nT x;"}, wb.CompileError, "source, line 2"),
    ],
)
def test_what_a_mac_refuses(changes, kind, message):
    with wb.emulate(), pytest.raises(kind, match=re.escape(message)):
        call(**changes)


def test_checking_gathers_each_finding_once():
    with wb.emulate(check=True) as outer:
        assert mx.array_equal(call()[0], 2 * X)
        assert outer.ok
        with wb.emulate():
            for _ in range(3):
                (out,) = call(inputs=[X[:15]])
    np.testing.assert_array_equal(out[:15], 2 * X[:15])
    assert [(f.kind, f.line, f.buffer) for f in outer.findings] == [("out-of-bounds", 2, "x")]
    assert not outer.ok
    assert str(outer).endswith("Checked 4 kernel calls: 1 error, 0 warnings.")


def test_checking_covers_the_workbenchs_own_kernels():
    step = wb.compile("kernel void f(device int* n) { *n += 1; }").f
    count = wb.Buffer([0])
    with wb.emulate(check=True) as checked:
        step(count, grid=1)
        assert mx.array_equal(wb.kernel(DOUBLE, "x", "out")(X, grid=17), 2 * X)
    assert count.array().tolist() == [1]
    assert {finding.buffer for finding in checked.findings} == {"x", "out"}
    assert "Checked 2 kernel calls" in str(checked)
