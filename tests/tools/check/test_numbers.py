"""Where a NaN or an infinity came from, and integers that wrap on the way to an index."""

import math

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

START = "uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x; "
SYNC = "threadgroup_barrier(mem_flags::mem_threadgroup);"
X = np.arange(1, 65, dtype=np.float32)


def findings(text, x=X, **options):
    return wb.kernel(START + text, inputs=["x"], outputs=["out"]).check(x, **options).findings


def facts(found):
    return [(f.kind, f.line, f.thread[0], f.operation, f.operands) for f in found]


def having(index, value):
    return np.where(np.arange(64) == index, value, X).astype(np.float32)


def test_infinity_minus_infinity():
    (found,) = findings("float m = -INFINITY;\nout[i] = exp(m - m);")
    assert str(found) == (
        "warning: nan, source, line 2\n"
        "Thread 0 computes -inf - (-inf), which is NaN, and that reaches out[0]. It happens 64"
        " times.\nStart from a large finite number, such as -FLT_MAX, or test for infinity first."
    )


def test_narrowing_to_half():
    text = "half h = x[i];\nout[63 - i] = h;"
    (found,) = findings(text, having(5, 1e5))
    assert facts([found]) == [("nan", 1, 5, "half", (1e5,))]
    assert found.message == (
        "Thread 5 computes half(100000), which overflows to inf, and that reaches out[58]."
    )
    assert (found.buffer, found.index) == ("out", 58)
    assert findings(text) == findings(text, having(5, math.inf)) == ()


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
def test_a_narrow_type_and_a_vector(dtype):
    text = "vec<T, 4> v = T(1);\nv /= x[i];\nout[i] = v.z;"
    kernel = wb.kernel(START + text, inputs=["x"], outputs=["out"])
    report = kernel.check(mx.array(having(9, 0)).astype(dtype), template={"T": dtype})
    assert facts(report.findings) == [("nan", 2, 9, "/", (1, 0))]


def test_the_line_and_the_thread_are_those_that_reach_a_result():
    text = f"""threadgroup float s[64];
    float masked = log(x[i] - 10);
    float root = sqrt(x[i] - 40);
    s[t] = (x[i] > 10 ? masked : 0) + (t == 22 || t >= 39 ? root : 0); {SYNC}
    out[i] = simd_sum(s[63 - t]) * 2;"""
    (found,) = findings(text, threadgroup=64)
    assert facts([found]) == [("nan", 3, 22, "sqrt", (-17,))]
    assert found.index == 32


SOFTMAX = """float v = t < 20 ? x[i] : -INFINITY, top = TOP;
float e = exp(v - top);
float sum = simd_sum(e);
out[i] = t == 31 ? v : e / sum;"""


def test_a_softmax_is_blamed_only_if_it_overflows():
    x = having(7, 100)[:32]
    assert findings(SOFTMAX.replace("TOP", "simd_max(v)"), x) == ()
    assert facts(findings(SOFTMAX.replace("TOP", "0"), x)) == [("nan", 2, 7, "exp", (100,))]


def test_each_origin_is_a_finding():
    text = "float a = 1 / (x[i] - 3);\nfloat b = log(x[i] - 1);\nout[i] = a + b;"
    assert facts(findings(text)) == [("nan", 1, 2, "/", (1, 0)), ("nan", 2, 0, "log", (0,))]


def test_a_macs_fast_tanh():
    text = "out[i] = precise::tanh(x[i]) + (i < 9 ? tanh(x[i]) : 0);\nout[i] += tanh(x[i]);"
    assert facts(findings(text)) == [("nan", 2, 44, "tanh", (45,))]
    assert findings(text, X / 2) == ()
    whole = "kernel void k(device float* x) { x[0] = metal::tanh(x[0]); }"
    for mode, count in ("safe", 0), ("fast", 1):
        assert len(wb.compile(whole, math=mode).k.check(X[::-1], grid=1).findings) == count


def test_a_short_index():
    text = "TYPE p = i;\nout[i] = x[40000 + p];"
    x = np.zeros(80_000, np.float32)
    (found,) = findings(text.replace("TYPE", "short"), x, shape=40_000)
    assert (found.kind, found.severity, found.line) == ("overflow", "warning", 1)
    assert found.message == (
        "Thread 32768 computes short(32768), which wraps to -32768, on the way to an index."
        " It happens 7,232 times."
    )
    assert findings(text.replace("TYPE", "int"), x, shape=40_000) == ()


def test_each_way_to_wrap():
    text = """int a = int(i) * 100000000 / 100000000;
    uchar b = 8 * i;
    short2 c = short2(0, 1000 * i);
    int d = long(i) * (1l << 30);
    out[i] = x[clamp(a, 0, 63)] + x[b / 4] + x[max(c.y / 1000, 0)] + x[max(d >> 30, 0)];"""
    assert facts(findings(text)) == [
        ("overflow", 1, 22, "*", (22, 100_000_000)),
        ("overflow", 2, 32, "uchar", (256,)),
        ("overflow", 3, 33, "short", (33_000,)),
        ("overflow", 4, 2, "int", (1 << 31,)),
    ]


def test_hashes_and_other_wrapping_that_is_meant():
    text = """int h = i; uint u = i * 2654435761u;
    for (int k = 0; k < 9; ++k) h = h * 31 + int(x[k]);
    uchar byte = u >> 8, low = int(x[i]) * 9; ushort piece = h;
    ulong packed = ulong(u) << 32 | i; uint index = packed;
    int wraps = int(i) * 100000000; uint back = -1;
    out[i] = x[h & 63] + x[uint(h) % 64] + x[(h % 64 + 64) % 64] + x[u >> 26] + wraps
        + x[byte] + x[low] + x[piece] + x[index] + x[i + 1 + back];
    out[i] += x[uchar(8 * i)];"""
    assert findings(text, np.arange(1 << 16, dtype=np.float32), shape=64) == ()
