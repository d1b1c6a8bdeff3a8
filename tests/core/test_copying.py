import subprocess
import sys

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.core import copying

SIZE = copying.LARGE // 2 + 3
BACKWARDS = "uint i = thread_position_in_grid.x; out[i] = x[x_shape[0] - 1 - i];"


def backwards():
    return wb.kernel(BACKWARDS, ["x"], ["out"])


@pytest.mark.parametrize("cores", [1, 3, 64])
@pytest.mark.parametrize("order", ["CC", "CF", "FC", "FF"])
def test_every_element_of_a_large_array_arrives(monkeypatch, order, cores):
    monkeypatch.setattr(copying, "cores", lambda: cores)
    source = np.arange(2051 * 2053, dtype=np.int32).reshape(2051, 2053).copy(order[0])
    copying.copy(target := np.zeros(source.shape, np.int32, order[1]), source)
    assert np.array_equal(target, source)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_so_does_every_element_of_a_matrix():
    source = np.asmatrix(np.arange(2 * SIZE, dtype=np.int32).reshape(2, SIZE))
    copying.copy(target := np.zeros(source.shape, np.int32), source)
    copying.copy(back := np.zeros_like(source), target)
    assert np.array_equal(back, source)


@pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float16, mx.int32, mx.complex64])
def test_a_large_result_is_the_callers_own(dtype):
    x = (mx.arange(SIZE) % 251).astype(dtype)
    first, second = backwards()(x), backwards()(x[::-1])
    assert first.dtype == dtype
    assert mx.array_equal(first, x[::-1]) and mx.array_equal(second, x)


def test_a_gradients_rule_may_make_a_large_result():
    @mx.custom_function
    def flipped(x):
        return backwards()(x)

    flipped.vjp(lambda _, cotangent, __: backwards()(cotangent))
    weights = mx.random.normal((SIZE,), key=mx.random.key(0))
    gradient = mx.grad(lambda x: (flipped(x) * weights).sum())(mx.ones(SIZE))
    assert mx.array_equal(gradient, weights[::-1])


def test_a_large_result_stays_in_a_compiled_function():
    count = wb.kernel("uint i = thread_position_in_grid.x; out[i] = i;", [], ["out"])
    compiled = mx.compile(lambda x: x + count(shape=SIZE, dtype=mx.int32))
    for start in (1, 2):
        assert mx.array_equal(compiled(mx.array(start)), mx.arange(SIZE) + start)


def test_a_forked_child_gets_a_large_result():
    script = f"""if True:
        import os, signal, mlx.core as mx, numpy as np, workbench as wb
        mx.eval(mx.ones(4) + 1)
        if not os.fork():
            signal.alarm(60)
            x = np.arange({SIZE})
            os._exit(not np.array_equal(wb.kernel({BACKWARDS!r}, "x", "out")(x), x[::-1]))
        raise SystemExit(os.wait()[1] != 0)"""
    subprocess.run([sys.executable, "-c", script], check=True)
