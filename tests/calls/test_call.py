import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core import events
from workbench.engines import engine_for

SQUARE = wb.kernel("uint i = thread_position_in_grid.x; y[i] = x[i] * x[i];", "x", "y", name="sq")
X = mx.arange(16.0)
SPIN = """kernel void spin(device uint* x, constant uint& steps) {
  for (uint n = 0; n < steps || !steps; n++) ((volatile device uint*)x)[0] = x[0] * 1664525u + 1;
}"""

off_a_mac = pytest.mark.skipif(engine_for(None).lazy, reason="MLX itself runs the kernel")


@pytest.mark.parametrize(
    "transform",
    [lambda f: mx.grad(lambda x: f(x + 1).sum())(X), lambda f: mx.jvp(f, [X], [X])],
    ids=["grad", "jvp"],
)
def test_a_derivative_with_no_rule_raises(transform):
    for _ in range(2):  # Cold, then warm.
        with pytest.raises(ValueError, match="Not implemented for CustomKernel"):
            transform(SQUARE)
        SQUARE(X)


def test_a_kernel_off_the_gradients_path_is_no_obstacle():
    gradient = mx.grad(lambda x: (x * SQUARE(mx.stop_gradient(x))).sum())(X)
    assert mx.array_equal(gradient, X * X)


def test_a_custom_vjp_is_used():
    square = mx.custom_function(lambda x: SQUARE(x))
    square.vjp(lambda x, cotangent, _: 2 * x * cotangent)
    value, gradient = mx.value_and_grad(lambda x: square(3 * x).sum())(X)
    assert value.item() == (9 * X * X).sum().item()
    assert mx.array_equal(gradient, 18 * X)


@off_a_mac
def test_tracing_says_what_to_do():
    compiled = mx.compile(lambda x: SQUARE(x))
    with pytest.raises(
        wb.LaunchError, match=r"mx.compile and mx.vmap cannot trace it. Call mx.dis"
    ):
        compiled(X)
    with wb.emulate():
        assert mx.array_equal(compiled(X), X * X)


@off_a_mac
def test_a_repeated_lazy_call_skips_the_plan_only_when_nothing_differs(monkeypatch):
    add = wb.kernel("out[0] = a[0] + b + N;", "a b", "out").with_options(defines={"N": 0}, shape=1)
    one, heard = mx.array(1.0), []
    with fake_mac.pretend():
        for n in range(2):
            assert add(X + n, one).item() == n + 1
            assert add(X + n, b=2.0).item() == n + 2
            assert add(X + n, one, defines={"N": 2}).item() == n + 3
            assert add.with_options(defines={"N": 3})(X + n, one).item() == n + 4
            assert add(X.astype(mx.int8), one).dtype == mx.int8
        with events.listen(heard.append):
            add(X, one)
        monkeypatch.setattr(add, "_call", None)
        assert add(X + 7, one).item() == 8
    assert [event.kind for event in heard] == ["launch"]


def test_run_async_takes_lazy_inputs_and_returns_what_a_call_does():
    async def main():
        return await asyncio.gather(*(SQUARE.run_async(X + n) for n in range(3)))

    np.testing.assert_array_equal(asyncio.run(main()), [(X + n) ** 2 for n in range(3)])
    assert asyncio.run(SQUARE.run_async(X[:0])).shape == (0,)


def test_run_async_leaves_the_loop_free():
    spin, state = wb.compile(SPIN).spin, wb.Buffer.zeros(1, mx.uint32)

    async def main():
        task, turns = asyncio.create_task(spin.run_async(state, 20_000_000, grid=1)), 0
        while not task.done():
            await asyncio.sleep(0)
            turns += 1
        return turns, task.result()

    turns, result = asyncio.run(main())
    assert (turns > 10, result) == (True, None)
    assert state.array().item() == (pow(1664525, 20_000_000, 1664524 << 32) - 1) // 1664524


@off_a_mac
def test_run_async_reports_a_fault():
    call = wb.compile(SPIN).spin.run_async(wb.Buffer.zeros(1, mx.uint32), 0, grid=1, timeout=0.2)
    with pytest.raises(wb.KernelFault):
        asyncio.run(call)


@off_a_mac
@pytest.mark.parametrize("timeout", [None, 600])
def test_cancelling_run_async_stops_the_kernel_and_its_buffer_says_so(timeout):
    spin, held = wb.compile(SPIN).spin, wb.Buffer.zeros(1, mx.uint32)
    spin(held, 1, grid=1, timeout=600)
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(spin.run_async(held, 0, grid=1, timeout=timeout), 1))
    with pytest.raises(wb.LaunchError, match="interrupt"):
        held.array()
    assert mx.array_equal(SQUARE(X), X * X)


@off_a_mac
def test_a_result_from_a_new_thread_is_already_computed():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(SQUARE, np.arange(4.0)).result().tolist() == [0, 1, 4, 9]


def test_run_async_works_in_a_forked_child():
    program = """if True:
        import asyncio, os, signal, numpy as np, workbench as wb
        k = wb.kernel("y[thread_position_in_grid.x] = 2 * x[thread_position_in_grid.x];", "x", "y")
        asyncio.run(k.run_async(np.ones(4), device="cpu"))
        if not os.fork():
            signal.alarm(60)
            print(asyncio.run(k.run_async(np.arange(4), device="cpu")).tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0, 2, 4, 6]\n"


@off_a_mac
def test_a_callers_own_vmap_rule_runs_under_emulation():
    square = mx.custom_function(lambda x: SQUARE(x))
    square.vmap(lambda x, axis: (SQUARE(x), axis))
    batch = X.reshape(2, 8)
    with wb.emulate():
        assert mx.array_equal(mx.vmap(square)(batch), batch * batch)
        with pytest.raises(ValueError, match=r"vmap\] Not implemented for CustomKernel: sq has no"):
            mx.vmap(SQUARE)(batch)


@off_a_mac
def test_an_export_never_records_outputs_that_were_not_computed(tmp_path):
    with wb.emulate(), pytest.raises(ValueError):
        mx.export_function(str(tmp_path / "f.mlxfn"), lambda x: SQUARE(x), X)


WILD = "uint i = thread_position_in_grid.x; y[i + (i == 3 ? 1 << 28 : 0)] = 1;"
WILD_FILE = """kernel void k(device float* y, uint i [[thread_position_in_grid]]) {
  y[i + (i == 3 ? 1 << 28 : 0)] = 1;
}"""


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("target", [None, np.zeros, wb.Buffer.zeros])
def test_every_kind_of_call_is_checked_under_emulation(awaited, target):
    kernel = wb.compile(WILD_FILE).k if target else wb.kernel(WILD, "x", "y").with_options(init=0)
    given = target(4, np.float32) if target else X[:4]
    with wb.emulate(check=True) as emulation:
        made = asyncio.run(kernel.run_async(given, grid=4)) if awaited else kernel(given, grid=4)
    assert [finding.kind for finding in emulation.findings] == ["out-of-bounds"]
    assert np.asarray(given if target else made).tolist() == [1, 1, 1, 0]
