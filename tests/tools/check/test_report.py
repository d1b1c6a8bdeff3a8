"""What a check reports and returns. test_planted_bugs.py has a bug of every kind."""

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.cli import run
from workbench.tools.check.report import check

START = "uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x; "
SYNC = "threadgroup_barrier(mem_flags::mem_threadgroup);"
X = mx.arange(1.0, 129.0)


def body(text, **named):
    return wb.kernel(START + text, inputs=["x"], outputs=["out"], name="k", **named)


def summary(report):
    return [(f.kind, f.severity, f.line, f.buffer) for f in report.findings]


def test_a_clean_check_returns_what_a_call_does():
    kernel = wb.kernel(START + "a[i] = x[i]; b[i] = -x[i];", inputs=["x"], outputs=["a", "b"])
    report = kernel.check(X)
    assert report.ok and report.findings == ()
    assert isinstance(report.outputs, tuple)
    np.testing.assert_array_equal(report.outputs, [X, -X])
    assert str(report) == "check of kernel: no findings"


def test_a_loop_that_runs_off_its_array_for_ever_is_reported():
    kernel = body(
        f"float a = 0;\nfor (uint j = 3; j >= uint(x[0]); --j) a += x[j];{SYNC}out[i] = a;"
    )
    report = kernel.check(X - 1, threadgroup=64, timeout=60)
    assert summary(report) == [("out-of-bounds", "error", 2, "x")]
    assert report.findings[0].index == 2**32 - 1
    assert report.findings[0].message.endswith("stopped there, because the loop may never end.")
    report = kernel.check(X, threadgroup=64)
    assert report.findings == () and report.outputs.tolist() == [9] * 128


def test_a_grid_that_was_meant_to_count_groups():
    report = body("out[i] = 2 * x[i];").check(mx.ones(4096), grid=16, threadgroup=256)
    (found,) = report.findings
    assert (found.kind, found.count, found.index, found.buffer) == ("unwritten", 4080, 16, "out")
    assert found.message == (
        "4080 of the 4,096 elements of out are never written. The first is out[16]."
    )
    assert "groups=" in found.cure
    assert not report.ok


def test_an_output_that_nothing_writes_has_no_line_unless_it_is_filled():
    kernel = body("")
    (found,) = kernel.check(X).findings
    assert (found.kind, found.file, found.line, found.count) == ("unwritten", None, None, 128)
    assert kernel.check(X, init=0).findings == ()


REUSE = f"""threadgroup float s[64];
s[t] = x[i];
{SYNC}
float v = s[63 - t];
s[t] = v + 1;
{SYNC}
out[i] = s[t];"""


def test_a_race_names_both_lines_and_both_threads():
    report = body(REUSE).check(X, threadgroup=64)
    (found,) = report.findings
    (writer, _, _), (reader, _, _) = found.thread, found.other_thread
    assert writer == found.index == 63 - reader
    assert str(report) == (
        "check of k: 1 error\n\n"
        "error: race, source, line 5\n"
        "  5 | s[t] = v + 1;\n"
        "  4 | float v = s[63 - t];\n"
        f"Thread {writer} writes s[{writer}], and thread {reader} reads it at line 4, with no"
        " barrier between them. It happens 128 times.\n"
        "Put threadgroup_barrier(mem_flags::mem_threadgroup) between the two."
    )


def test_barriers_that_name_no_memory_are_blamed():
    mended = REUSE.replace("s[t] = v", f"{SYNC} s[t] = v")
    report = body(mended.replace("mem_threadgroup", "mem_none")).check(X, threadgroup=64)
    assert {(f.kind, f.severity, f.buffer) for f in report.findings} == {("race", "warning", "s")}
    assert "The barrier at line 3 names no memory." in str(report)
    report = body(mended.replace("mem_threadgroup", "mem_device")).check(X, threadgroup=64)
    assert {(f.kind, f.severity, f.buffer) for f in report.findings} == {("race", "error", "s")}
    assert "The barrier at line 3 does not order threadgroup memory." in str(report)
    assert "Give that barrier mem_flags::mem_threadgroup." in str(report)


def test_threads_that_return_before_a_barrier():
    kernel = body(f"if (t >= 40) return;\n{SYNC}\nout[i] = x[i];")
    report = kernel.check(X[:64], threadgroup=64, init=0)
    assert summary(report) == [("divergence", "warning", 2, None)]
    assert report.findings[0].message == (
        "40 of 64 threads arrived at this barrier. Thread 40 had already exited."
    )
    np.testing.assert_array_equal(report.outputs, np.where(np.arange(64) < 40, X[:64], 0))


def test_wild_accesses_spoil_nothing_and_a_million_are_one_finding():
    kernel = body(
        "out[i + 0x40000000] = 1;\n"
        "((device float*)x)[i] = 7;\n"
        "device float* null = nullptr; null[i] = null[1] * 0;\n"
        "out[i] = x[i] + x[-long(i) - 1];"
    )
    x = mx.arange(1_000_000.0)
    report = kernel.check(x)
    assert [(f.line, f.buffer, f.count) for f in report.findings] == [
        (1, "out", 10**6),
        (2, "x", 10**6),
        (3, None, 10**6),
        (4, "x", 10**6),
    ]
    assert [f.message.partition(" It ")[0] for f in report.findings] == [
        "Thread 0 writes out[1073741824], but out has 1,000,000 elements.",
        "Thread 0 writes x[0], but x is read-only.",
        "Thread 0 writes through a pointer that points at nothing.",
        "Thread 0 reads x[-1], but x has 1,000,000 elements.",
    ]
    np.testing.assert_array_equal(report.outputs, x)
    assert kernel.check(x).findings == report.findings


def test_threads_are_named_by_their_place_in_a_ragged_grid():
    kernel = body("uint3 p = thread_position_in_grid; out[(p.z * 5 + p.y) * 7 + p.x] = 1;")
    (found,) = kernel.check(X, shape=104, grid=(7, 5, 3), threadgroup=(4, 3, 2)).findings
    assert (found.thread, found.index, found.count) == ((6, 4, 2), 104, 1)
    assert found.message.startswith("Thread (6, 4, 2) writes out[104]")


def test_a_view_is_bounded_by_its_own_span():
    kernel = body("out[i] = x[long(i) * x_strides[0]];", contiguous=False)
    report = kernel.check(X[::-2])
    assert report.findings == ()
    np.testing.assert_array_equal(report.outputs, X[::-2])
    (found,) = kernel.check(X[::-2], shape=65).findings
    assert (found.kind, found.index, found.thread) == ("out-of-bounds", -128, (64, 0, 0))


FILE = """#include "part.h"
struct Settings { float scale; uint count; };
kernel void shift(const device float* from, device float* to, constant Settings& settings,
                  threadgroup float* kept [[threadgroup(0)]], uint i [[thread_position_in_grid]]) {
  kept[i % 64] = settings.scale;
  to[i] = kept[i % 64] * next(from, i, settings.count);
}
"""


@pytest.fixture(scope="module")
def shift(tmp_path_factory):
    folder = tmp_path_factory.mktemp("café au lait")
    (folder / "shift.metal").write_bytes(FILE.replace("\n", "\r\n").encode("utf-8-sig"))
    (folder / "part.h").write_text(
        "inline float next(const device float* p, uint i, uint n) {\n  return p[(i + 1) % n];\n}\n"
    )
    kernel = wb.compile(folder / "shift.metal").shift
    return folder, kernel.with_options(grid=128, threadgroup=64, threadgroup_memory={0: 256})


def settings(count):
    return np.float32(2).tobytes() + np.uint32(count).tobytes()


@pytest.mark.parametrize("hold", [wb.Buffer, np.array])
def test_a_whole_file_is_checked_on_copies(shift, hold):
    target = hold(np.zeros(128, np.float32))
    report = shift[1].check(X, target, settings(128))
    assert report.findings == () and report.outputs is None
    np.testing.assert_array_equal(report.results["to"], 2 * np.roll(X, -1))
    assert not (target.array() if hold is wb.Buffer else target).any()


def test_an_included_function_is_blamed_with_its_caller(shift):
    folder, kernel = shift
    report = kernel.check(X, np.zeros(128, np.float32), settings(129))
    (found,) = report.findings
    assert (found.file, found.line, found.buffer) == (str(folder / "part.h"), 2, "from")
    assert found.callers == ((str(folder / "shift.metal"), 6),)
    assert f"  2 | return p[(i + 1) % n];\n  called from {folder}/shift.metal, line 6" in str(
        report
    )


def test_threadgroup_arguments_have_the_launchs_size(shift):
    target = np.zeros(128, np.float32)
    report = shift[1].check(X, target, settings(128), threadgroup_memory={0: 240})
    assert summary(report) == [("out-of-bounds", "error", line, "kept") for line in (5, 6)]
    assert "writes kept[60], but kept has 60 elements" in report.findings[0].message


def test_one_buffer_under_two_names_races_with_itself(shift):
    both = wb.Buffer(X)
    report = shift[1].check(both, both, settings(128))
    assert summary(report) == [("race", "error", 6, "to")]


ON_PURPOSE = """
struct Half { float used, spare; char tag; };
float3 twice(float3 v) { return 2 * v; }
int depth(int n) { int kept[2] = {n, 0}; return n ? depth(kept[kept[1]] - 1) + 1 : 0; }
__attribute__((noinline)) float far(array<float, 9> a, uint j) { return a[j]; }
"""


def test_what_correct_kernels_do_is_no_finding():
    kernel = body(
        f"""threadgroup float3 points[64];
        threadgroup Half halves[64];
        threadgroup array<float, 9> nine;
        threadgroup float grid[8][8];
        Half part; part.used = x[i];
        halves[t] = part;
        points[t].x = points[t].y = points[t].z = 1;
        if (t < 9) nine[t] = t;
        (&grid[0][0])[t] = t;
        {SYNC}
        Half copy = halves[63 - t];
        float4 v; v.xy = float2(1, 2);
        float4 w = v;
        float first; if (t % 32 == 0) first = 5;
        float sum = copy.used + twice(points[63 - t]).z + w.y + simd_broadcast_first(first);
        auto add = [&](float more) {{ sum += more; }};
        add(depth(3) + far(nine, t % 9));
        for (threadgroup float *p = grid[7], *end = &grid[7][8]; p != end; ++p) add(*p);
        if (x_shape[0] > 1000) {SYNC}
        out[i] = sum;""",
        header=ON_PURPOSE,
    )
    report = kernel.check(X, threadgroup=64)
    assert report.findings == ()
    i = np.arange(128)
    expected = np.array(X)[i ^ 63] + 2 + 2 + 5 + 3 + i % 64 % 9 + sum(range(56, 64))
    np.testing.assert_array_equal(report.outputs, expected)


def test_a_barrier_in_a_ragged_group_is_no_finding():
    kernel = body(f"threadgroup float s[64]; s[t] = x[i]; {SYNC} out[i] = s[0];")
    assert kernel.check(X[:100], threadgroup=64).findings == ()


def test_a_guard_around_the_whole_kernel_is_an_early_exit():
    kernel = body(f"if (i < 100) {{ for (int k = 0; k < 2; ++k) {SYNC} out[i] = 1; }}")
    report = kernel.check(X, threadgroup=64, init=0)
    assert summary(report) == [("divergence", "warning", 1, None)]


def test_a_return_between_loops_of_barriers_is_an_early_exit():
    kernel = body(
        f"""for (uint round = 0; round < 3; ++round) {{
          if (t >= 64 >> round) return;
          for (int k = 0; k < 2; ++k) {SYNC}
          out[i] = round;
        }}"""
    )
    assert summary(kernel.check(X, threadgroup=64)) == [("divergence", "warning", 3, None)]


def test_only_the_unwritten_reads_that_matter_are_errors():
    kernel = body(
        f"""threadgroup float s[64];
        if (t < 2) s[t] = 1;
        {SYNC}
        float dropped = s[t];
        float kept = s[t % 3];
        out[i] = (t < 2 ? dropped : 0) + kept;"""
    )
    report = kernel.check(X, threadgroup=64)
    assert summary(report) == [
        ("uninitialized", "error", 5, "s"),
        ("uninitialized", "warning", 4, "s"),
    ]
    assert "The value did not change this launch's results." in report.findings[1].message


LAST_GROUP = """using namespace metal;
kernel void total(device float* parts, device atomic_uint* done, device float* out,
                  uint t [[thread_index_in_threadgroup]], uint g [[threadgroup_position_in_grid]]) {
  threadgroup bool last;
  if (t == 1) parts[g] = g + 1;
  threadgroup_barrier(mem_flags::FLAG);
  if (t == 0) {
    RELEASE; last = atomic_fetch_add_explicit(done, 1, memory_order_relaxed) == 3; ACQUIRE;
  }
  threadgroup_barrier(mem_flags::mem_threadgroup | mem_flags::mem_device);
  if (last && t == 40) *out = parts[0] + parts[1] + parts[2] + parts[3];
}"""


FENCE = "atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst)"


@pytest.mark.parametrize(
    ("flag", "release", "acquire", "severities"),
    [
        ("mem_device", FENCE, FENCE, []),
        ("mem_device", FENCE, "", ["warning"]),
        ("mem_device", FENCE.replace("device", "threadgroup"), FENCE, ["warning"]),
        ("mem_device", FENCE, FENCE.replace("device", "none"), ["warning"]),
        ("mem_device", FENCE.replace(")", ", thread_scope_threadgroup)"), FENCE, ["warning"]),
        ("mem_device", FENCE, FENCE.replace(")", ", thread_scope_threadgroup)"), ["warning"]),
        ("mem_device", FENCE.replace(")", ", thread_scope_device)"), FENCE, []),
        ("mem_device", "", "", ["warning"]),
        ("mem_none", "", "", ["error"]),
    ],
)
def test_the_last_group_to_finish_may_read_the_others_results(flag, release, acquire, severities):
    text = LAST_GROUP.replace("FLAG", flag).replace("RELEASE", release).replace("ACQUIRE", acquire)
    kernel = wb.compile(text).total
    arrays = np.zeros(4, np.float32), np.zeros(1, np.uint32), np.zeros(1, np.float32)
    report = kernel.check(*arrays, groups=4, threadgroup=64)
    assert [finding.severity for finding in report.findings] == severities
    assert report.results["out"].item() == 10


CLEAR = "atomic_store_explicit({}, 0, memory_order_relaxed);"
COUNT = "atomic_fetch_add_explicit({}, 1, memory_order_relaxed);"
LOCK = "if (t % 32 == 0) {{ while (atomic_exchange_explicit({}, 1, memory_order_relaxed));"


@pytest.mark.parametrize(
    ("text", "place", "is_race"),
    [
        (f"if (t == 0) {CLEAR} {COUNT}", "&n", True),
        (f"if (t == 0) {CLEAR} {SYNC} {COUNT}", "&n", False),
        (f"if (t == 0) {CLEAR} {SYNC} if (t < 32) {COUNT} if (t == 63) {CLEAR}", "&n", True),
        (f"if (t == 0) {CLEAR} {SYNC} {LOCK} {CLEAR} }}}}", "&n", False),
        (f"if (i == 0) {CLEAR} if (t == 0) {COUNT}", "out", True),
        (f"if ({COUNT[:-1]} == 127) {CLEAR}", "out", False),
        (CLEAR, "out", False),
    ],
)
def test_an_atomic_store_must_be_ordered_with_the_counts(text, place, is_race):
    kernel = body("threadgroup atomic_int n; " + text.format(*[place] * 3), atomic=True)
    report = kernel.check(X, dtype=mx.int32, threadgroup=64, init=0)
    races = [(f.severity, "wipe out" in f.message) for f in report.findings if f.kind == "race"]
    assert races == [("error", True)] * is_race


PLAYER = """using namespace metal;
kernel void play(const device int* steps, const device int* waits, device int* cells,
                 uint i [[thread_position_in_grid]]) {
  for (int s = 0; s < 4; ++s) {
    int action = steps[s * 128 + i];
    if (action == 1) cells[1 + i] = cells[0];
    if (action == 2) cells[0] = 1 + s * 128 + i;
    if (action == 3) atomic_fetch_add_explicit((device atomic_int*)cells, 99, memory_order_relaxed);
    if (waits[s] == 1) simdgroup_barrier(mem_flags::mem_device);
    if (waits[s] == 2) threadgroup_barrier(mem_flags::mem_threadgroup);
    if (waits[s] == 3) threadgroup_barrier(mem_flags::mem_device);
  }
}"""


def worst_race(steps, waits):
    """By comparing every two accesses: 0 for none, 1 for a warning and 2 for an error."""
    worst, accesses = 0, np.argwhere(steps)
    for s, i in accesses:
        for later, j in accesses:
            between, actions = waits[s:later], {steps[s, i], steps[later, j]}
            if i == j or s > later or actions in ({1}, {3}):
                continue
            at_once = s == later and actions == {2}
            if at_once or i // 64 != j // 64 or (i // 32 != j // 32 and 3 not in between):
                worst = 2
            elif 1 not in between and 3 not in between:
                worst = max(worst, 1)
    return worst


def test_random_schedules_race_exactly_when_two_accesses_are_unordered():
    kernel, random = wb.compile(PLAYER).play, np.random.default_rng(0)
    seen = set()
    for _ in range(300):
        steps, waits = np.zeros((4, 128), np.int32), random.integers(0, 4, 4, np.int32)
        threads = random.choice([0, 1, 2, 33, 34, 64], 3)
        for _ in range(random.integers(2, 7)):
            steps[random.integers(4), random.choice(threads)] = random.choice([1, 1, 1, 2, 3, 3])
        report = kernel.check(steps, waits, np.zeros(129, np.int32), grid=128, threadgroup=64)
        found = 0 if not report.findings else 1 if report.ok else 2
        assert found == worst_race(steps, waits), (np.argwhere(steps), steps[steps > 0], waits)
        seen.add(found)
    assert seen == {0, 1, 2}


def test_printf_prints_once_by_thread_and_is_capped(capsys):
    kernel = body('float v; if (i >= t) printf("x is %.1f\\n", x[i % 128]); out[i] = v;')
    assert not kernel.check(X, shape=2).ok  # So it ran more than once.
    assert capsys.readouterr().out == "[thread 0] x is 1.0\n[thread 1] x is 2.0\n"
    kernel.profile(X, shape=2)
    assert capsys.readouterr().out == ""
    kernel(X, shape=100_000, device="cpu")
    printed = capsys.readouterr().out
    assert len(printed) < 200_000
    assert printed.endswith("more calls of printf are not shown: the limit is 64 KB]\n")


def test_a_timeout_ends_a_check_and_the_next_one_runs():
    kernel = body("while (((const volatile device float*)x)[0] == 1) {}\nout[i] = 1;")
    with pytest.raises(wb.KernelFault, match=r"0\.2"):
        kernel.check(X, timeout=0.2)
    assert kernel.check(X + 1).findings == ()


def test_a_timeout_names_the_loop_that_never_ends_and_a_thread_in_it():
    kernel = body(
        """for (int k = 0; k < 3; ++k) {
          float old = x[i];
          while (true) {
            for (int j = 0; j < 50; ++j) out[i] = j;
            if (old == x[i]) break;
          }
        }"""
    )
    with pytest.raises(wb.KernelFault, match="Thread 70 was in the loop at line 3\\.") as caught:
        kernel.check(mx.where(X == 71, mx.nan, X), threadgroup=64, timeout=0.2)
    assert caught.value.timed_out


def test_a_compare_and_swap_that_never_ends_on_a_nan():
    kernel = body(
        """float old = atomic_load_explicit(out, memory_order_relaxed), seen;
        do {
          seen = old;
          atomic_compare_exchange_weak_explicit(
              out, &old, seen + x[i], memory_order_relaxed, memory_order_relaxed);
        } while (seen != old);""",
        atomic=True,
    )
    assert kernel.check(X, init=0).outputs[0] == X.sum()
    with pytest.raises(wb.KernelFault, match="Thread 1 was in the loop from line 2 to line 6"):
        kernel.check(mx.array([mx.nan, 1]), init=0, timeout=0.2)


def test_a_pointer_may_be_moved_into_another_buffer():
    text = START + "const device float *p = a + 3, *q = b; out[i] = (p + (q - p))[i];"
    report = wb.kernel(text, inputs=["a", "b"], outputs=["out"]).check(X, -X)
    assert report.findings == () and report.outputs.tolist() == (-X).tolist()


def test_warnings_that_can_change_the_result_come_first():
    kernel = body(
        f"""threadgroup float flag, s[64]; flag = 1; s[t] = x[i];
        float v = s[t ^ 1]; {SYNC}
        out[i] = log(v - flag);"""
    )
    found = kernel.check(X, threadgroup=64).findings
    assert [(f.kind, f.buffer) for f in found] == [("nan", "out"), ("race", "s"), ("race", "flag")]


def test_an_assertion_does_nothing_in_a_launch():
    kernel = body("int n = 1; assert(--n); out[i] = n;")
    assert kernel(X, device="cpu").tolist() == [1] * 128


@pytest.mark.parametrize(("guard", "lines"), [("p.x < 1000 && p.y < 999", []), ("p.y < 999", [2])])
def test_a_sample_has_the_edges_and_no_finding_of_its_own(guard, lines):
    kernel = body(
        f"""uint2 p = thread_position_in_grid.xy; if (!({guard})) return;
        float v = x[p.y * 1000 + p.x];
        if (p.x < 1000) out[p.y * 1000 + p.x] = v;"""
    )
    call = kernel._bind(mx.ones((999, 1000)), groups=(63, 63), threadgroup=(16, 16))
    report = check(call, sample=True)
    assert [finding.line for finding in report.findings] == lines
    written = np.array(report.outputs)
    assert written[::998, ::999].all() and written.mean() < 0.05


def test_the_default_device_does_not_matter(monkeypatch):
    monkeypatch.setenv("WORKBENCH_DEVICE", "cuda:9")
    assert body("out[i] = 2 * x[i];").check(X).ok


PROGRAM = """
import sys
import mlx.core as mx

source = "uint i = thread_position_in_grid.x;\\nout[i] = x[i];"
copy = mx.fast.metal_kernel("copy", ["x"], ["out"], source)
grid = int(sys.argv[1]), 1, 1
copy(inputs=[mx.ones(8)], output_shapes=[grid], output_dtypes=[mx.float32], grid=grid,
     threadgroup=grid)
"""


@pytest.mark.parametrize(("threads", "status"), [(8, 0), (9, 1)])
def test_a_whole_program_fails_on_an_error(tmp_path, capsys, threads, status):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    assert run.main(["--check", str(path), str(threads)]) == status
    said = capsys.readouterr().err
    assert ("Thread 8 reads x[8], but x has 8 elements." in said) == bool(status)
