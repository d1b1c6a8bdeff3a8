"""Lanes move in step. Where they wait is seen with no card, and what they compute needs one."""

import numpy as np
import pytest

import workbench as wb
from workbench.msl import toolchain
from workbench.msl.lowering.lower import lower

pytest.importorskip("cuda.core")

from workbench.engines.cuda import compiler, engine

HAS_CARD = any(device.kind == "cuda" for device in wb.devices())
needs_a_card = pytest.mark.skipif(not HAS_CARD, reason="there is no NVIDIA card")
pytestmark = pytest.mark.skipif(
    not HAS_CARD and toolchain.zig_path() is None, reason="there is no engine to plan a launch"
)

FILE = """
#include <metal_stdlib>
using namespace metal;
#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)

struct Pair { float a, b; };
struct Row { float cells[40]; };
struct View {
    threadgroup float* cells;
    threadgroup float& operator[](uint k) const { return cells[k]; }
    void operator()(uint k, float v) const { if (k < 32) cells[k] = v; }
};
void put(threadgroup float& cell, float v) { cell = v; }
template <class P> float get(P cells, uint k) { return k < 32 ? cells[k] : 0; }
constexpr float peek(const threadgroup float* cells, uint k) { return cells[k]; }
constexpr void poke(threadgroup float* cells, uint k, float v) { cells[k] = v; }
template <uint n> struct Ring {
    threadgroup float* cells;
    uint own;
    explicit Ring(threadgroup float* cells, uint own) : cells(cells), own(own) { cells[own] = 0; }
    friend void operator+=(thread Ring& ring, float v) { ring.cells[ring.own] += v; }
    operator float() const { return cells[own]; }
    void turn();
};
template <uint n> void Ring<n>::turn() { cells[own] = cells[(own + 1) % n]; }
__attribute__((noinline)) void apart(threadgroup float* cells, uint k, float v) {
    cells[k] = v;
    cells[k] = cells[k ^ 1];
}
uint fib(uint n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
float total(threadgroup float* cells, uint n) { return n ? total(cells, n - 1) + cells[n - 1] : 0; }
void fill(threadgroup float* cells, uint n) { if (n) fill(cells, n / 2), cells[n] = cells[n / 2]; }
float twice(float v) { if (v < 0) return 0; return 2 * v; }
// It keeps the lanes apart for long enough that a card does not join them by chance.
float slowly(float v, uint turns) {
    for (uint k = 0; k < 50 * turns; ++k) v = precise::sqrt(v * v);
    return v;
}

kernel void entry(const device float* x, device float* out, device float* d,
              threadgroup float* p [[threadgroup(0)]], threadgroup float* q [[threadgroup(1)]],
              uint t [[thread_index_in_threadgroup]], uint2 at [[thread_position_in_threadgroup]]) {
    threadgroup float s[1024];
    BODY
}
"""
T = np.arange(32)
X = T + 1.0
NEXT = np.roll(X, -1)
TREE = "if (t < 32) { " + "".join(f"v[t] += v[t + {n}]; " for n in (16, 8, 4, 2, 1)) + "}"

SHARED = {
    "a read, then a write by one lane": (
        "if (t == 0) s[0] = 1; SYNC; float v = s[0]; if (t == 0) s[0] = v + 1; out[t] = v;",
        np.ones(32),
    ),
    "a row of several lanes, in a loop": (
        "for (uint k = t; k < 32 * ceil(x[0] * 0 + 1); k += 64) {"
        " if (t % 2) s[k / 2] = x[t]; out[t] = s[k / 2]; }",
        X[T | 1],
    ),
    "a store that looks dead": ("s[t] = x[t]; out[t] = s[t ^ 1]; s[t] = 0;", X[T ^ 1]),
    "a load that looks known": ("s[t] = 1; s[t + 1] = 2; out[t] = s[t];", 1 + (T > 0)),
    "one statement": ("s[t] = x[t]; s[t] = s[(t + 1) % 32]; out[t] = s[t];", NEXT),
    "commas": ("(s[t] = x[t], s[t] = s[(t + 1) % 32]), out[t] = s[t ^ 1];", NEXT[T ^ 1]),
    "a slow right side": (
        "s[t] = x[t]; s[t] = t % 2 ? slowly(0, t) + slowly(1, t) * s[t - 1] : s[t + 1];"
        "out[t] = s[t];",
        X[T ^ 1],
    ),
    "after a branch": (
        "s[t] = 0; if (t % 2) s[t] = slowly(x[t], t); out[t] = s[t ^ 1];",
        (X * (T % 2))[T ^ 1],
    ),
    "into a branch": (
        "s[t] = slowly(x[t], t); out[t] = 0; if (t == 0) out[t] = s[31];",
        32 * (T == 0),
    ),
    "the sides of a branch": (
        "if (t % 3 == 0) s[t] = slowly(x[t], t); else if (t % 3 == 1) { s[t] = s[t - 1] + 1;"
        "out[t] = 0; return; } else s[t] = s[t - 1] + 1; out[t] = s[t];",
        X * (T % 3 != 1),
    ),
    "a condition that declares": (
        "s[t] = x[t]; if (float v = s[t ^ 1]) out[t] = v;",
        X[T ^ 1],
    ),
    "a recursion that reads": ("s[t] = slowly(x[t], t); out[t] = total(s, t + 1);", X.cumsum()),
    "after a return": (
        "if (t == 31) { s[0] = slowly(x[6], t); out[t] = 7; return; } out[t] = s[0];",
        np.full(32, 7),
    ),
    "after a switch": (
        "switch (t % 3) { case 0: s[t] = slowly(1, t); break; case 1: s[t] = 2; break;"
        "default: s[t] = slowly(3, 1); } out[t] = s[31 - t];",
        (31 - T) % 3 + 1,
    ),
    "a relay": (
        "s[0] = 0; for (uint k = 0; k < x[31]; ++k) if (t == k) s[k + 1] = s[k] + x[t];"
        "out[t] = s[t + 1];",
        X.cumsum(),
    ),
    "a scan that lanes leave": (
        "s[t] = x[t]; for (uint n = 1; n <= t; n *= 2) s[t] += s[t - n]; out[t] = s[t];",
        X.cumsum(),
    ),
    "a loop's condition": (
        "s[0] = 0; uint n = 0; while (s[0] < 5) { ++n; if (t == n) s[0] = slowly(n, t); }"
        "out[t] = n;",
        np.full(32, 5),
    ),
    "break and continue": (
        "s[t] = 0; for (uint k = 0;; ++k) { if (k == t) break; if (k % 2) continue;"
        "s[t] = s[t - 1] + 1; } out[t] = s[t];",
        (T + 1) // 2,
    ),
    "helpers": (
        "put(s[t], slowly(x[t], t)); out[t] = twice(1) * get(s, t + 1); put(s[t], 0);",
        2 * np.append(X[1:], 0),
    ),
    "constexpr helpers": ("poke(s, t, x[t]); out[t] = peek(s, t ^ 1); poke(s, t, 0);", X[T ^ 1]),
    "operators": ("View v{s}; v(t, x[t]); v[t] = v[t ^ 1]; out[t] = v[t ^ 2];", X[T ^ 3]),
    "a lambda": (
        "auto swap = [&](uint m) { s[t] = slowly(s[t ^ m], t); }; s[t] = x[t];"
        "swap(1); swap(2); swap(8); out[t] = s[t];",
        X[T ^ 11],
    ),
    "other lambdas": (
        "float v = x[t]; auto put = [&] { s[t] = v; }; auto get = [=](auto m) mutable -> float {"
        "return s[t ^ m]; }; put(); v = get(1); put(); out[t] = get(2u);",
        X[T ^ 3],
    ),
    "a parameter": ("p[t] = x[t]; q[t] = p[t ^ 1]; p[t] = 0; out[t] = q[t ^ 2];", X[T ^ 3]),
    "either of two": (
        "threadgroup float *a = p, *b = s; a[t] = x[t]; for (int k = 0; k < x[2]; ++k) {"
        "b[t] = a[(t + 1) % 32]; auto c = a; a = b; b = c; } out[t] = a[t];",
        np.roll(X, -3),
    ),
    "vectors": (
        "threadgroup float4 v[32]; v[t] = x[t] * float4(1, 2, 3, 4); v[t] = v[t ^ 1];"
        "v[t].xy += v[t ^ 2].wz; out[t] = v[t].x + v[t ^ 4].y;",
        X[T ^ 1] + 4 * X[T ^ 3] + 2 * X[T ^ 5] + 3 * X[T ^ 7],
    ),
    "structs": (
        "threadgroup Pair v[32]; v[t] = {x[t], 0}; v[t] = Pair{v[t ^ 1].b, v[t ^ 1].a};"
        "v[t] = v[t ^ 2]; out[t] = v[t].b;",
        X[T ^ 3],
    ),
    "pointers": (
        "threadgroup float* a = s; a = 0; a = s + t; *a = x[t]; *a = *(s + (t ^ 1)); out[t] = *a;",
        X[T ^ 1],
    ),
    "casts": (
        "s[t] = x[t]; reinterpret_cast<threadgroup uint*>(s)[t] = as_type<uint>(s[t ^ 1]);"
        "out[t] = s[t ^ 2];",
        X[T ^ 3],
    ),
    "declarations that look like assignments": (
        "decltype(x[0] + 1) a = x[t]; alignas(2 * 8) float b[2] = {a, a}; float (c) = b[1];"
        "threadgroup float (&r)[1024] = s; auto [u, e] = Pair{c, 0}; Pair f = {.a = u, .b = e};"
        "struct { float v; void set(float w) { v = w; } } g; constexpr auto h = [] { return 1; };"
        "static_assert(h() == 1); g.set(f.a); if (uint m = t + 1) r[m - 1] = g.v; else ;"
        "out[t] = r[t ^ h()];",
        X[T ^ 1],
    ),
    "a class": ("Ring<32> r(s, t); r += x[t]; r.turn(); out[t] = r;", NEXT),
    "a function that is not inlined": ("apart(s, t, x[t]); out[t] = s[t];", X[T ^ 1]),
    "beside a recursion": ("s[t] = fib(t % 4 + 3); out[t] = s[t ^ 1];", np.tile([3, 2, 8, 5], 8)),
    "large structs": (
        "threadgroup Row v[32]; for (int k = 0; k < 40; ++k) v[t].cells[k] = x[t] + k;"
        "v[t] = v[(t + 1) % 32]; out[t] = v[t].cells[t];",
        NEXT + T,
    ),
    "halves": (
        "threadgroup half h[32]; h[t] = x[t]; h[t] += h[t ^ 1]; out[t] = h[t ^ 2];",
        X[T ^ 2] + X[T ^ 3],
    ),
    "bytes of a word": (
        "threadgroup uint w[8]; ((threadgroup uchar*)w)[t] = t; out[t] = w[t / 4] >> 24;",
        T | 3,
    ),
    "atomics": (
        "threadgroup atomic_uint n; if (t == 31) atomic_store_explicit(&n, slowly(5, t),"
        "memory_order_relaxed); atomic_fetch_add_explicit(&n, 1, memory_order_relaxed);"
        "out[t] = atomic_load_explicit(&n, memory_order_relaxed);",
        np.full(32, 37),
    ),
    "volatile vectors": (
        "threadgroup float2 w[64]; w[t] = x[t]; w[t + 32] = 0; volatile threadgroup float2* v = w;"
        f"{TREE} out[t] = v[0].y;",
        np.full(32, X.sum()),
    ),
    "volatile device memory": (
        f"d[t] = slowly(x[t], t); volatile device float* v = d; {TREE} out[t] = v[0];",
        np.full(32, X.sum()),
    ),
    "volatile device vectors": (
        f"volatile device float2* v = (device float2*)d; v[t] = float2(slowly(x[t], t)); {TREE}"
        "out[t] = float2(v[0]).y;",
        np.full(32, X.sum()),
    ),
    "volatile device halves": (
        f"volatile device half* v = (device half*)d; v[t] = half(slowly(x[t], t)); {TREE}"
        "out[t] = v[0];",
        np.full(32, X.sum()),
    ),
}

PRIVATE = {
    "a barrier between": "s[t] = x[t]; SYNC; out[t] = s[t ^ 1];",
    "each lane its own": "s[t] = 0; for (int k = 0; k < x[0]; ++k) s[t] += x[k]; out[t] = s[t];",
    "a strided fill": "for (uint k = t; k < x[0]; k += 64) s[k] = x[k]; SYNC; out[t] = s[t ^ 1];",
    "a tile": "for (uint k = 0; k < 4; ++k) s[(at.y + 4 * k) * 17 + at.x] = x[t + k];"
    "SYNC; out[t] = s[t];",
    "a fill of padded rows": "for (uint k = t; k < x[0]; k += 64) s[k / 16 * 20 + k % 16] = x[k];"
    "SYNC; out[t] = s[t ^ 1];",
    "one lane": "if (t == 0) for (int k = 1; k < x[0]; ++k) s[k] += s[k - 1]; SYNC; out[t] = s[t];",
    "two variables": "p[t] = x[t]; SYNC; q[t] = p[uint(x[t])]; SYNC; out[t] = q[t ^ 1];",
    "a tree with barriers": "s[t] = x[t]; SYNC;"
    "for (uint n = 32; n; n /= 2) { if (t < n) s[t] += s[t + n]; SYNC; } out[t] = s[0];",
    "a histogram": "for (uint k = t; k < x[0]; k += 64) atomic_fetch_add_explicit("
    "(threadgroup atomic_uint*)s + uint(x[k]), 1, memory_order_relaxed); SYNC; out[t] = s[t];",
    "device atomics": "atomic_store_explicit((device atomic_float*)d, 1, memory_order_relaxed);"
    "out[t] = atomic_load_explicit((device atomic_float*)d + t, memory_order_relaxed);",
}


def call(body, threadgroup=32):
    arrays = X.astype(np.float32), np.zeros(32, np.float32), np.zeros(128, np.float32)
    sizes = {"grid": threadgroup, "threadgroup": threadgroup}
    kernel = wb.compile(FILE.replace("BODY", body)).entry
    return kernel, arrays, {**sizes, "threadgroup_memory": {0: 256, 1: 256}}


def steps(body, threadgroup=32):
    kernel, arrays, options = call(body, threadgroup)
    launch = kernel._bind(*arrays, **options, device="cuda" if HAS_CARD else "cpu")[1]
    variant = compiler.variant(launch, engine.passing(launch), "sm_90")
    lowered = lower(launch.source, launch.entry, launch.constants)
    assert compiler.binary(lowered, variant).cubin
    return compiler.steps(lowered, variant)


@pytest.mark.parametrize("name", SHARED)
def test_lanes_that_share_an_element_wait(name):
    assert steps(SHARED[name][0])


@pytest.mark.parametrize("name", PRIVATE)
def test_lanes_that_share_nothing_do_not_wait(name):
    assert not steps(PRIVATE[name], (16, 4))


def test_sharing_depends_on_the_threadgroup():
    body = "s[at.x] = x[t]; s[at.x] += 1; SYNC; out[t] = s[t];"
    assert not steps(body, (32, 2)) and steps(body, (16, 4))


def test_a_recursion_that_writes_is_named_in_a_warning():
    with pytest.warns(wb.WorkbenchWarning, match="cannot keep lanes in step inside a recursive"):
        steps("s[0] = x[0]; fill(s, t); out[t] = s[t];")


@needs_a_card
@pytest.mark.parametrize("name", SHARED)
def test_the_answer_is_that_of_lanes_in_step(name):
    kernel, arrays, options = call(SHARED[name][0])
    kernel(*arrays, **options, device="cuda", timeout=30)
    np.testing.assert_array_equal(arrays[1], SHARED[name][1])
