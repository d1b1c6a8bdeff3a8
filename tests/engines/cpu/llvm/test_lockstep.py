"""Lanes move in step through threadgroup memory and volatile accesses, however a kernel is run."""

import mlx.core as mx
import numpy as np
import pytest
from cpu_kernels import body, run

import workbench as wb
from workbench.engines.cpu import program
from workbench.engines.cpu.llvm import lockstep, passes

X = (np.arange(64, dtype=np.int32) * 7 + 3) % 41
T = np.arange(64)
LANE = T % 32

HEADER = """
struct Pair { int a, b; };
struct View { threadgroup int* cells; int spare[4]; };
void swap_in(threadgroup int& cell, thread int& value) { int v = cell; cell = value; value = v; }
__attribute__((noinline)) int neighbour(View v, uint t, int value) {
  v.cells[t] = value;
  return v.cells[t ^ 1] + v.spare[value & 3];
}
"""


def rolled(values, by):
    return np.roll(values.reshape(-1, 32), by, axis=1).ravel()


IN_STEP = {
    "a read before one lane's write": (
        """threadgroup int s[2];
        if (t % 32 == 0) s[t / 32] = 1;
        BARRIER;
        int v = s[t / 32];
        if (t % 32 == 0) s[t / 32] = v + 1;
        out[i] = v;""",
        np.ones(64),
    ),
    "no barrier at all": (
        "threadgroup int s[64]; s[t] = x[i]; out[i] = s[t ^ 31];",
        X[T ^ 31],
    ),
    "the later of two writes stays": (
        "threadgroup int s[64]; s[t] = 1; s[t ^ 1] = x[i]; BARRIER; out[i] = s[t];",
        X[T ^ 1],
    ),
    "copies of structs and vectors": (
        """threadgroup Pair p[64]; threadgroup int4 v[64];
        p[t] = {1, x[i]}; v[t] = x[i];
        BARRIER;
        p[t] = p[t ^ 1]; v[t] = v[t ^ 2]; v[t].zw += v[t ^ 4].xy;
        BARRIER;
        out[i] = p[t].b + 100 * v[t].w;""",
        X[T ^ 1] + 100 * (X[T ^ 2] + X[T ^ 6]),
    ),
    "references, and pointers in structs": (
        """threadgroup int s[64];
        int v = neighbour({s, {}}, t, x[i]);
        swap_in(s[t ^ 2], v);
        out[i] = v + 100 * s[t];""",
        X[T ^ 2] + 100 * X[T ^ 3],
    ),
    "a loop whose length is data": (
        """threadgroup int s[64];
        s[t] = x[i];
        for (int k = 0; k < x[0]; ++k) s[t] = s[t / 32 * 32 + (t + 31) % 32];
        out[i] = s[t];""",
        rolled(X, X[0]),
    ),
    "lanes that skip a branch wait for it": (
        """threadgroup int s[2];
        if (t % 32 == 31) { s[t / 32] = simd_sum(x[i]); simdgroup_barrier(mem_flags::mem_none); }
        out[i] = s[t / 32];""",
        X[T | 31],
    ),
    "the sides of a branch, in the order of the text": (
        """threadgroup int s[64];
        s[t] = 0;
        if (t % 2) { for (int k = 0; k < x[0]; ++k) s[t ^ 1] += s[t] + x[i]; }
        else { out[i] = s[t]; return; }
        out[i] = -1;""",
        np.where(T % 2, -1, X[0] * X[T ^ 1]),
    ),
    "lanes that leave a loop wait for the rest": (
        """threadgroup int s[64];
        s[t] = 0;
        BARRIER;
        for (int k = 0; k < x[i]; ++k) s[t] += 2;
        out[i] = s[t ^ 1];""",
        2 * X[T ^ 1],
    ),
    "atomics beside plain accesses": (
        """threadgroup int s[2];
        auto count = (threadgroup atomic_int*)&s[t / 32];
        if (t % 32 == 9) s[t / 32] = 5;
        atomic_fetch_add_explicit(count, x[i], memory_order_relaxed);
        out[i] = atomic_load_explicit(count, memory_order_relaxed);""",
        5 + X.reshape(2, 32).sum(1).repeat(32),
    ),
    "volatile vectors in threadgroup memory": (
        """threadgroup int2 s[64];
        volatile threadgroup int2* v = s;
        v[t] = int2(1, x[i]);
        for (uint step = 16; step; step /= 2) v[t] += v[t ^ step];
        out[i] = v[t].y;""",
        X.reshape(2, 32).sum(1).repeat(32),
    ),
    "volatile device memory": (
        """out[i] = x[i];
        volatile device int* v = out;
        v[i] += v[i ^ 1]; v[i] += v[i ^ 2];""",
        X.reshape(-1, 4).sum(1).repeat(4),
    ),
    "volatile vectors in device memory": (
        """auto v = (volatile device int2*)out + t / 32 * 16;
        if (t % 32 < 16) { v[t % 32] = x[i]; v[t % 32] += v[t % 32 ^ 1]; }""",
        (X + X[T ^ 1])[LANE < 16].repeat(2),
    ),
}


@pytest.mark.parametrize("name", IN_STEP)
def test_every_way_of_running_gives_the_answer_of_lanes_in_step(name, use):
    source, want = IN_STEP[name]
    kernel = body(source, header=HEADER).with_options(threadgroup=64)
    for way in ("fibers", "loops"):
        use(way)
        np.testing.assert_array_equal(kernel(X), want, err_msg=way)
    report = kernel.check(X)
    np.testing.assert_array_equal(report.outputs, want, err_msg="check")
    assert {(found.kind, found.severity) for found in report.findings} <= {("race", "warning")}


def test_a_threadgroup_parameter_is_kept_in_step():
    library = wb.compile("""
    kernel void k(device int* out, threadgroup int* __restrict s [[threadgroup(0)]],
                  uint t [[thread_index_in_threadgroup]]) {
      s[t] = t;
      out[t] = s[31 - t];
    }""")
    out = np.zeros(32, np.int32)
    library.k(out, grid=32, threadgroup_memory={0: 128}, device="cpu")
    np.testing.assert_array_equal(out, np.arange(32)[::-1])


def test_the_size_of_the_group_decides_which_lanes_share():
    source = """
    threadgroup int s[32];
    s[t] = 1;
    BARRIER;
    int v = s[t];
    s[t] = v + 1;
    out[thread_index_in_threadgroup] = v;
    """
    for group in (32, 1), (8, 4):
        assert set(run(source, X[:32], grid=group, threadgroup=group)) == {1}


def test_a_matrix_is_loaded_before_a_lane_overwrites_it():
    source = """
    threadgroup float s[64];
    s[t] = x[t]; s[t + 32] = x[t + 32];
    simdgroup_float8x8 m;
    simdgroup_load(m, s, 8);
    s[63 - t] = s[t] = -1;
    simdgroup_store(m, out, 8);
    """
    np.testing.assert_array_equal(run(source, X.astype(np.float32), grid=32), X)


def test_the_meetings_change_no_finding_and_no_count(monkeypatch):
    source = """
    threadgroup int4 s[64], unset[2];
    s[t] = x[i];
    BARRIER;
    s[t] = s[t ^ 1];
    out[i] = s[t ^ 2].x;
    out[i] += 0 * s[t ^ 32].y;
    out[i] += 0 * x[i + 1];
    out[i] += 0 * unset[t % 2].z;
    """

    def watched(text):
        kernel = body(text).with_options(threadgroup=64)
        report = kernel.check(X)
        findings = {(found.kind, found.severity, found.buffer) for found in report.findings}
        return np.array_equal(report.outputs, X[T ^ 3]), findings, dict(kernel.profile(X).lines)

    is_right, findings, counts = watched(source)
    assert is_right
    assert {("race", "error", "s"), ("out-of-bounds", "error", "x")} < findings
    monkeypatch.setattr(lockstep, "meetings", lambda *_: [])
    assert watched(source + ";") == (False, findings, counts)  # A new text is built anew.


UNSHARED = {
    "a tree": """threadgroup int s[64];
        s[t] = x[i];
        for (uint step = threads_per_threadgroup.x / 2; step; step /= 2) {
          BARRIER;
          if (t < step) s[t] += s[t + step];
        }
        if (t == 0) out[0] = s[0];""",
    "tiles": """threadgroup int2 a[4][64];
        for (int start = 0; start < x[0]; ++start) {
          for (int k = 0; k < 4; ++k) a[k][t] = x[i] + k;
          BARRIER;
          for (int k = 0; k < x[1]; ++k) out[i] += a[k % 4][x[k]].x;
          BARRIER;
        }
        a[0][t] = 0;""",
    "a histogram": """threadgroup atomic_int bins[64];
        for (int k = 0; k < x[1]; ++k)
          atomic_fetch_add_explicit(&bins[x[k]], 1, memory_order_relaxed);
        BARRIER;
        out[i] = atomic_load_explicit(&bins[t], memory_order_relaxed);""",
    "a volatile local": "volatile int v = x[i]; out[i] = v; out[i] += v;",
}


@pytest.mark.parametrize("name", UNSHARED)
def test_lanes_that_share_nothing_between_barriers_do_not_meet(name, monkeypatch):
    variants = []
    original = program.Program.variant
    monkeypatch.setattr(
        program.Program, "variant", lambda *args: variants.append(original(*args)) or variants[-1]
    )
    run(UNSHARED[name], X, threadgroup=64)
    assert [variant.meetings for variant in variants] == [()]


RECURSIVE = """
int find(threadgroup int* s, int n) { return n ? s[n - 1] + find(s, n - 1) : 0; }
void swap(threadgroup int* s, int n) { s[n] = s[n ^ 1]; }
void mirror(threadgroup int* s, int n) { s[n] = s[31 - n]; }
void fold(threadgroup int* s, int n, int d) { if (d) { s[n] += s[n ^ d]; fold(s, n, d / 2); } }
"""


def test_recursion_may_read_what_lanes_share():
    source = "threadgroup int s[32]; s[t] = x[i]; out[i] = find(s, 32);"
    assert set(run(source, X[:32], RECURSIVE)) == {X[:32].sum()}


def through(call):
    return body(f"threadgroup int s[32]; s[t] = x[i]; {call}; out[i] = s[t];", header=RECURSIVE)


@pytest.mark.filterwarnings("error")
def test_lanes_stay_in_step_in_a_function_that_is_called_through_a_pointer():
    kernel, x = through("(x[0] < x[1] ? mirror : swap)(s, t)"), np.arange(32, dtype=np.int32)
    assert kernel(x).tolist() == kernel.check(x).outputs.tolist() == x[::-1].tolist()


def test_recursion_that_writes_runs_with_a_warning():
    with pytest.warns(wb.WorkbenchWarning, match="in step past a branch in 'fold'"):
        assert set(through("fold(s, t, 16)")(X[:32]).tolist()) == {X[:32].sum()}


@pytest.mark.filterwarnings("error")
def test_lanes_stay_in_step_in_a_function_too_vast_to_inline(monkeypatch):
    monkeypatch.setattr(passes, "MAX_INLINED", 30)
    header = """void vast(threadgroup int* s, uint t) {
      if (t % 2) s[t] = s[t - 1] + 1;
      for (uint d = 16; d; d /= 2) s[t] += s[t ^ d];
    }"""
    source = "threadgroup int s[32]; s[t] = x[i]; vast(s, t); out[i] = s[t];"
    assert set(run(source, X[:32], header)) == {2 * X[:32:2].sum() + 16}


@pytest.mark.parametrize(
    "loop",
    [
        "while (true) { if (simd_broadcast_first(v) == v) return simd_sum(1u); }",
        "uint n; while (true) { if (simd_broadcast_first(v) == v) { n = v; break; } }"
        " return simd_sum(1u) / 4 + n - v;",
        "while (true) { if (simd_broadcast_first(v) != v) {} else return simd_sum(1u); }",
    ],
)
def test_check_and_profile_group_the_lanes_of_an_inlined_loop_as_a_run_does(loop):
    kernel = body("out[i] = count(i % 4);", header=f"uint count(uint v) {{ {loop} }}")
    x = mx.zeros(32, mx.uint32)
    assert kernel(x).tolist() == kernel.check(x).outputs.tolist() == [8] * 32
    assert kernel.profile(x).total.bytes_moved == 128


def test_check_keeps_a_loop_with_two_ways_back_as_one():
    kernel = body("""
    uint k = 0, total = 0;
    while (++k < 3) { if (k == 1 && i % 2) continue; total = 100 * total + simd_sum(1u); }
    out[i] = total;
    """)
    x = mx.zeros(32, mx.uint32)
    assert kernel(x).tolist() == kernel.check(x).outputs.tolist() == [1632, 32] * 16


@pytest.mark.parametrize(
    "look",
    [
        "atomic_fetch_or_explicit(flag, 0, memory_order_relaxed)",
        "atomic_fetch_add_explicit((device atomic_int*)out + 1, 0, memory_order_relaxed)",
        "((volatile device int*)out)[1]",
        "int2(*(volatile device int2*)out).y",
    ],
)
def test_a_thread_may_spin_on_any_update_or_volatile_read(look):
    source = f"""
    threadgroup atomic_int flag[1];
    if (t == 0) atomic_store_explicit(flag, 0, memory_order_relaxed);
    BARRIER;
    if (t == 0) {{ while ({look} == 0) {{}} out[0] = 7; }}
    if (t == 32) atomic_store_explicit(flag, 1, memory_order_relaxed);
    if (t == 32) atomic_store_explicit((device atomic_int*)out + 1, 1, memory_order_relaxed);
    """
    if "flag" not in look:
        source = "\n".join(x for x in source.split("\n") if "flag" not in x and "BARRIER" not in x)
    kernel = body(source).with_options(grid=64, init=0, timeout=10)
    assert kernel(X[:2]).tolist() == kernel.check(X[:2]).outputs.tolist() == [7, 1]


def test_a_function_that_is_passed_by_name_is_kept_in_step():
    header = """
    int trade(threadgroup int* __restrict s, uint t) { s[t] = t; return s[t ^ 1]; }
    int apply(int (*f)(threadgroup int*, uint), threadgroup int* s, uint t) { return f(s, t); }
    """
    got = run("threadgroup int s[64]; out[i] = apply(trade, s, t);", X, header)
    np.testing.assert_array_equal(got, T ^ 1)
