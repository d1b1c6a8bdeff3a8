"""Small bugs, each of which must be found at its line, and nothing once it is mended.

In a body, `{{bug ## cure}}` gives the two versions. `// <-` marks the line of the finding, and
`// <- other` the other line of a race. There are two groups of 64 threads, and 128 elements.
"""

import re
from typing import NamedTuple

import mlx.core as mx
import pytest

import workbench as wb

START = """uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
"""
MACROS = """#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
#define RELAXED memory_order_relaxed
"""


class Bug(NamedTuple):
    kind: str
    buffer: str | None
    body: str
    index: int | None = None
    thread: int | None = None
    count: int | None = None
    severity: str = "error"
    header: str = ""
    options: dict = {}  # noqa: RUF012


def bounds(*args, **named):
    return Bug("out-of-bounds", *args, **named)


def race(*args, **named):
    return Bug("race", *args, **named)


def divergence(*args, **named):
    return Bug("divergence", None, *args, **named)


def unset(*args, **named):
    return Bug("uninitialized", *args, **named)


BUGS = {
    "read one past the end": bounds(
        "x", "out[i] = x[{{i + 1 ## min(i + 1, 127u)}}]; // <-", 128, 127, 1
    ),
    "read one before the start": bounds(
        "x", "out[i] = x[{{int(i) - 1 ## max(int(i) - 1, 0)}}]; // <-", -1, 0, 1
    ),
    "an unsigned index wraps": bounds(
        "x", "out[i] = {{ ## i == 0 ? 0 :}} x[i - 1]; // <-", 2**32 - 1, 0, 1
    ),
    "a 64-bit index far beyond the address space": bounds(
        "x", "out[i] = x[ulong(i) << {{50 ## 0}}]; // <-", 2**50, 1, 127
    ),
    "a grid larger than the output": bounds(
        "out", "{{ ## if (i < 128)}} out[i] = 1; // <-", 128, 128, 64, options={"grid": 192}
    ),
    "constant memory": bounds("few", "out[i] = few[i % {{5 ## 4}}]; // <-", 4, 4, 25),
    "a shape's missing axis": bounds("x_shape", "out[i] = x_shape[{{1 ## 0}}]; // <-", 1, 0, 128),
    "a constant table": bounds(
        "taps",
        "out[i] = taps[i % {{4 ## 3}}]; // <-",
        *(3, 3, 32),
        header="constant float taps[3] = {1, 2, 1};",
    ),
    "a threadgroup array, into its neighbour": bounds(
        "a",
        """threadgroup float a[{{63 ## 64}}], b[64];
        a[t] = x[i]; // <-
        b[t] = 1; SYNC;
        out[i] = a[t / 2] + b[t];""",
        *(63, 63, 2),
    ),
    "a tile's last row": bounds(
        "tile",
        """threadgroup float tile[8][8];
        tile[t / 8][t % 8] = x[i]; SYNC;
        out[i] = tile[{{t / 8 + 1 ## 7 - t / 8}}][t % 8]; // <-""",
        *(64, 56, 16),
    ),
    "the end of a row, into the next": bounds(
        "tile",
        """threadgroup float tile[8][8];
        tile[t / 8][t % 8] = x[i]; SYNC;
        out[i] = tile[0][t % {{9 ## 8}}]; // <-""",
        *(8, 8, 14),
        severity="warning",
    ),
    "a member array, into the next member": bounds(
        "s",
        """struct { float a[2], b; } s = {{1, 2}, x[i]};
        out[i] = s.a[{{2 ## 1}}]; // <-""",
        severity="warning",
    ),
    "a local array in a loop": bounds(
        "window",
        """float window[4];
        for (int j = 0; j {{<= ## <}} 4; ++j) window[j] = x[j]; // <-
        out[i] = window[t % 4];""",
        *(4, 0, 128),
    ),
    "a local array at a constant index": bounds(
        "pair2", "float pair2[2] = {x[i], 1};\nout[i] = pair2[{{2 ## 1}}]; // <-", 2, 0, 128
    ),
    "a vector's lane": bounds("v", "float4 v = x[i];\nout[i] = v[t % {{5 ## 4}}]; // <-", 4, 4, 24),
    "a local array in a header function": bounds(
        "part",
        "float part[3] = {1, 2, x[i]};\nout[i] = sum(part, {{4 ## 3}});",
        *(3, 0, 128),
        header="""float sum(thread const float* p, int n) {
          float total = 0;
          for (int j = 0; j < n; ++j) total += p[j]; // <-
          return total;
        }""",
    ),
    "a pointer kept in a struct": bounds(
        "x",
        "View rows[2] = {{x}, {x + {{65 ## 64}}}};\nout[i] = rows[i / 64].at(t);",
        *(128, 127, 1),
        header="""struct View {
          const device float* start;
          float at(uint j) const { return start[j]; } // <-
        };""",
    ),
    "a vector that straddles the end": bounds(
        "x",
        "out[i] = ((const device packed_float4*)(x + min(i, {{125u ## 124u}})))->w; // <-",
        *(128, 125, 3),
    ),
    "an atomic": bounds(
        "out",
        "atomic_fetch_add_explicit(&out[{{i + 1 ## i / 2}}], x[i], RELAXED); // <-",
        *(128, 127, 1),
        options={"atomic": True, "init": 0},
    ),
    "a matrix load": bounds(
        "x",
        """simdgroup_float8x8 m;
        simdgroup_load(m, x + {{65 ## 64}}); // <-
        out[i] = m.thread_elements()[0];""",
        *(128, 31, 4),
    ),
    "a misaligned vector read": Bug(
        "misaligned",
        "x",
        "float4 v = *(const device {{float4 ## packed_float4}}*)(x + t); // <-\nout[i] = v.y;",
        *(1, 1, 96),
    ),
    "a misaligned vector write to threadgroup memory": Bug(
        "misaligned",
        "s",
        """threadgroup float s[130];
        *(threadgroup float2*)(s + 2 * t + {{1 ## 0}}) = x[i]; // <-
        out[i] = s[2 * t + 1];""",
        *(1, 0, 128),
    ),
    "no barrier after a write": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; // <-
        {{ ## SYNC;}}
        out[i] = s[63 - t]; // <- other""",
    ),
    "no barrier after a read": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; SYNC;
        float v = s[63 - t]; // <- other
        {{ ## SYNC;}}
        s[t] = v + 1; // <-
        SYNC; out[i] = s[t];""",
    ),
    "a barrier that names no memory": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; // <-
        threadgroup_barrier(mem_flags::{{mem_none ## mem_threadgroup}});
        out[i] = s[63 - t]; // <- other""",
        severity="warning",
    ),
    "a barrier that names the wrong memory": race(
        "out",
        """out[i] = x[i]; // <-
        threadgroup_barrier(mem_flags::{{mem_threadgroup ## mem_device}});
        float v = out[i ^ 32]; // <- other
        threadgroup_barrier(mem_flags::mem_device);
        out[i] = v;""",
    ),
    "a SIMD barrier between SIMD groups": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; // <-
        simdgroup_barrier(mem_flags::mem_threadgroup);
        out[i] = s[t ^ {{32 ## 16}}]; // <- other""",
    ),
    "a tile reused in the next round": race(
        "s",
        """threadgroup float s[64]; float sum = 0;
        for (int k = 0; k < 2; ++k) {
          s[t] = x[64 * k + t]; // <-
          SYNC;
          for (int j = 0; j < 64; ++j) sum += s[j]; // <- other
          {{ ## SYNC;}}
        }
        out[i] = sum;""",
    ),
    "a scan in place": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; SYNC;
        for (uint d = 1; d < 64; d *= 2) {
          float v = t >= d ? s[t - d] : 0; {{ ## SYNC;}} s[t] += v; // <- // <- other
          SYNC;
        }
        out[i] = s[t];""",
    ),
    "every thread adds to one element": race(
        "out",
        """device atomic_float* sum = (device atomic_float*)out;
        {{out[0] += x[i] ## atomic_fetch_add_explicit(sum, x[i], RELAXED)}}; // <- // <- other""",
        index=0,
        options={"init": 0},
    ),
    "two groups write one element": race(
        "out", "out[{{t ## i}}] = x[i]; // <- // <- other", 0, 64, 64, options={"init": 0}
    ),
    "a barrier does not reach another group": race(
        "out",
        """out[i] = x[i]; // <-
        threadgroup_barrier(mem_flags::mem_device);
        if (i == 64) out[i] += out[{{0 ## 65}}]; // <- other""",
        *(0, 0, 1),
    ),
    "a plain write beside atomics": race(
        "count",
        """threadgroup int count;
        if (t == 0) count = 0; // <-
        {{ ## SYNC;}}
        atomic_fetch_add_explicit((threadgroup atomic_int*)&count, 1, RELAXED); // <- other
        SYNC; out[i] = count;""",
    ),
    "a plain read beside atomics": race(
        "count",
        """threadgroup int count;
        if (t == 0) count = 0;
        SYNC;
        atomic_fetch_add_explicit((threadgroup atomic_int*)&count, 1, RELAXED); // <-
        {{ ## SYNC;}}
        out[i] = t == 63 ? count : 0; // <- other""",
    ),
    "bytes of one word": race(
        "s",
        """threadgroup uchar s[64];
        s[t] = t; // <- other
        {{ ## SYNC;}}
        if (t == 63) *(threadgroup uint*)s = 7; // <-
        SYNC; out[i] = s[t];""",
    ),
    "a race inside one SIMD group": race(
        "s",
        """threadgroup float s[64];
        s[t] = x[i]; // <-
        {{ ## simdgroup_barrier(mem_flags::mem_threadgroup);}}
        out[i] = s[t ^ 1]; // <- other""",
        severity="warning",
    ),
    "lanes that pack bits into one word": race(
        "out",
        """device uint* p = (device uint*)out + i / 8;
        uint bits = (t % 8 + 1) << 4 * (i % 8);
        {{ ## atomic_fetch_or_explicit((device atomic_uint*)p, bits, RELAXED); if (0)}}
        *p |= bits; // <- // <- other""",
        index=0,
        options={"init": 0},
    ),
    "lanes that count in one bin": race(
        "bins",
        """threadgroup int bins[64];
        bins[t] = 0; SYNC;
        bins[t / {{4 ## 1}}] = bins[t / {{4 ## 1}}] + 1; // <- // <- other
        SYNC; out[i] = bins[t];""",
    ),
    "lanes that count in one vector": race(
        "bins",
        """threadgroup float4 bins[64];
        bins[t] = 0; SYNC;
        bins[t / {{4 ## 1}}] += float4(1); // <- // <- other
        SYNC; out[i] = bins[t].y;""",
    ),
    "lanes that add two terms to one bin": race(
        "bins",
        """threadgroup float bins[64];
        bins[t] = 0; SYNC;
        bins[t / {{4 ## 1}}] = bins[t / {{4 ## 1}}] + few[0] + 1; // <- // <- other
        SYNC; out[i] = bins[t];""",
    ),
    "lanes that each add several parts of a row": race(
        "out",
        """for (uint j = t % 32; j < 128; j += 32)
          out[{{i / 32 ## i}}] += x[j]; // <- // <- other""",
        options={"init": 0},
    ),
    "lanes that write at once, inside a loop of uneven length": race(
        "out",
        """for (uint k = 0; k < 2; ++k)
          for (uint j = 0; j <= t; ++j)
            if (k == 1 && j == 0) out[{{i / 2 ## i}}] = t; // <- // <- other""",
        options={"init": 0},
    ),
    "lanes that write one element in different rounds": race(
        "out",
        """for (uint k = 0; k < 2; ++k)
          for (uint j = 0; j <= t % 2; ++j)
            if (k + t % 2 == 1 && j == t % 2) out[{{i / 2 ## i}}] = t; // <- // <- other""",
        severity="warning",
        options={"init": 0},
    ),
    "lanes that take turns at one element": race(
        "s",
        """threadgroup float s[2];
        if (t % 32 == 0) s[t / 32] = 0;
        SYNC;
        for (uint k = 0; k < 32; ++k) {
          if (t % 32 == k) s[t / 32] += x[i]; // <- // <- other
          {{ ## simdgroup_barrier(mem_flags::mem_threadgroup);}}
        }
        SYNC; out[i] = s[0];""",
        severity="warning",
    ),
    "lanes that all add a SIMD sum": race(
        "s",
        """threadgroup float s[2];
        if (t % 32 == 0) s[t / 32] = 0;
        SYNC;
        float sum = simd_sum(x[i]);
        {{ ## if (t % 32 == 0)}} s[t / 32] += sum; // <- // <- other
        SYNC; out[i] = s[0];""",
        severity="warning",
    ),
    "writes of the same value": race(
        "flag",
        """threadgroup float flag;
        {{ ## if (t == 0)}} flag = 5; // <- // <- other
        {{ ## SYNC;}}
        float all = simd_sum(1.0f);
        out[i] = flag + all;""",
        severity="warning",
    ),
    "a barrier in a branch": divergence(
        "if ({{t < 32 ## i < 64}})\n  SYNC; // <-\nout[i] = x[i];", None, 0, 2
    ),
    "a barrier in each arm of a branch": divergence(
        """if ({{t % 2 == 0 ## i < 64}}) {
          SYNC; // <-
        } else {
          SYNC; // <- other
        }
        out[i] = x[i];"""
    ),
    "a barrier inside a reduction's guard": divergence(
        """threadgroup float s[64];
        s[t] = x[i]; SYNC;
        for (uint d = 32; d > 0; d /= 2) {
          if (t < d) {
            s[t] += s[t + d];
            {{SYNC; ## }} // <-
          }
          {{ ## SYNC;}}
        }
        if (t == 0) out[i] = s[0];""",
        options={"init": 0},
    ),
    "a barrier in a loop of uneven length": divergence(
        """float sum = 0;
        for (uint j = t; j < {{100 ## 128}}; j += 64) {
          sum += x[j];
          SYNC; // <-
        }
        out[i] = sum;"""
    ),
    "a barrier in one case of a switch": divergence(
        """switch ({{t % 3 ## i / 64}}) {
          case 0: break;
          case 1: out[i] = 1; break;
          default: SYNC; // <-
        }
        out[i] = x[i];"""
    ),
    "one barrier, in different rounds": divergence(
        "for (uint k = 0; k < 2; ++k)\n  if ({{t % 2 ## i / 64}} == k) SYNC; // <-\nout[i] = x[i];"
    ),
    "names with accents": bounds(
        "größe",
        "threadgroup float größe[64];\ngröße[t] = 1; SYNC;\nout[i] = größe[t + {{1 ## 0}}]; // <-",
    ),
    "a barrier in a header function": divergence(
        "if ({{t < 8 ## i < 64}}) wait();\nout[i] = x[i];", header="void wait() { SYNC; } // <-"
    ),
    "an early return": divergence(
        "out[i] = x[i];\nif ({{t >= 40 ## i >= 64}}) return;\nSYNC; // <-\nout[i] += 1;",
        severity="warning",
    ),
    "a shuffle from an inactive lane": divergence(
        """float v = x[i];
        if (t % 32 < 16) v += simd_shuffle_xor(v, {{16 ## 8}}); // <-
        out[i] = v;""",
        *(None, 0, 64),
    ),
    "a shuffle from an inactive lane, which is dropped": divergence(
        """float v = x[i];
        if (t % 32 < 16) v = simd_shuffle_xor(v, {{16 ## 8}}); // <-
        out[i] = t % 32 < 16 ? 0 : v;""",
        severity="warning",
    ),
    "a maximum by shuffles in a short group": divergence(
        """float v = -x[i];
        for (uint d = 16; d; d /= 2) v = max(v, {{simd_shuffle_down(v, d) ## simd_max(v)}}); // <-
        if (i == 0) out[0] = v;""",
        options={"grid": 20, "threadgroup": 20, "shape": 1},
    ),
    "the end of a run, found by a shuffle in a short group": divergence(
        """int key = x[i], next = simd_shuffle_down(key, {{1 ## 0}}); // <-
        out[i] = key != next;""",
        options={"grid": 20, "threadgroup": 20, "shape": 20},
    ),
    "a product of matrices by some of the lanes": divergence(
        """simdgroup_float8x8 m;
        simdgroup_load(m, x, 8);
        if ({{t % 32 < 16 ## t < 32}}) m = m * m; // <-
        out[i] = m.thread_elements()[0];""",
        *(None, 0, 4),
    ),
    "half of a threadgroup array": unset(
        "s",
        """threadgroup float s[64];
        if (t < {{32 ## 64}}) s[t] = x[i];
        SYNC;
        out[i] = s[63 - t]; // <-""",
        *(63, 0, 64),
    ),
    "what the last group left": unset(
        "s",
        """threadgroup float s;
        if ({{i ## t}} == 0) s = x[i];
        SYNC;
        out[i] = s; // <-""",
        *(0, 64, 64),
    ),
    "the padding of a tile, times zero": unset(
        "s",
        """threadgroup float s[64];
        if (t < 60) s[t] = x[i]; {{ ## else s[t] = 0;}}
        SYNC;
        out[i] = s[t] * float(t < 60); // <-""",
        *(60, 60, 8),
    ),
    "partial results that a maximum passes over": unset(
        "best",
        """threadgroup float best[32];
        float v = simd_max(x[i]);
        if (t % 32 == 0) best[t / 32] = v;
        SYNC;
        out[i] = simd_max(best[t % {{32 ## 2}}]); // <-""",
        *(2, 2, 120),
    ),
    "a test of its sign": unset(
        "s", "threadgroup float s[64]; {{ ## s[t] = 1;}}\nout[i] = s[t] < 0; // <-"
    ),
    "an output that is added to": unset("out", "out[i] {{+= ## =}} x[i]; // <-", 0, 0, 128),
    "an atomic output": unset(
        "out",
        """{{ ## atomic_store_explicit(&out[i], 0, RELAXED);}}
        atomic_fetch_add_explicit(&out[i], x[i], RELAXED); // <-""",
        *(0, 0, 128),
        options={"atomic": True},
    ),
    "a local sum": unset(
        "sum",
        "float sum {{ ## = 0}};\nfor (int j = 0; j < 4; ++j) sum += x[j]; // <-\nout[i] = sum;",
    ),
    "a local that one branch sets": unset(
        "v", "int v;\nif (t < 63) v = 1; {{ ## else v = 2;}}\nout[i] = v; // <-", 0, 63, 2
    ),
    "a local that the last round set": unset(
        "v",
        """for (int j = 0; j < 2; ++j) {
          float v;
          if (j {{== ## >=}} 0) v = x[i];
          out[i] = v; // <-
        }""",
    ),
    "a local vector": unset("acc", "float4 acc {{ ## = 0}};\nacc += x[i]; // <-\nout[i] = acc.z;"),
    "a local array's last element": unset(
        "a",
        """float a[4];
        for (int j = 0; j < {{3 ## 4}}; ++j) a[j] = x[j];
        out[i] = a[t % 4]; // <-""",
        *(3, 3, 32),
    ),
    "a local that is only compared": unset(
        "n", "int n {{ ## = 0}};\nif (i > 3) n = 5;\nout[i] = n == 5; // <-", 0, 0, 4
    ),
    "a local that is only switched on": unset(
        "n",
        """int n {{ ## = 0}};
        if (i > 3) n = 5;
        switch (n) { // <-
          case 5: out[i] = 1; break;
          default: out[i] = 2;
        }""",
        *(0, 0, 4),
    ),
    "a narrow local that is only switched on": unset(
        "n",
        """char n {{ ## = 0}};
        if (i > 3) n = 5;
        switch (n) { // <-
          case 7:
          default: out[i] = 2; break;
          case 5: out[i] = 1;
        }""",
        *(0, 0, 4),
    ),
    "a function with no return on one path": unset(
        None,
        "out[i] = half_of(x[i]);",
        *(None, 100, 28),
        header="float half_of(float v) { if (v <= 100) return v / 2; {{ ## return v;}} } // <-",
    ),
    "lane 3 of a float3": bounds(
        None, "float3 v = x[i];\nout[i] = v[t % {{4 ## 3}}]; // <-", None, 3, 32
    ),
    "a pointer to a function's local": bounds(
        "kept",
        "float own;\nout[i] = *keep(x[i], &own); // <-",
        header="""thread float* keep(float v, thread float* own) {
          float kept = *own = v;
          return {{&kept ## own}};
        }""",
    ),
    "a pointer to a block's local": bounds(
        "inner",
        """thread float* p; {{ ## float inner;}}
        { {{float ## }} inner = x[i]; p = &inner; }
        out[i] = *p; // <-""",
    ),
    "an assertion": Bug(
        "assert",
        None,
        'assert(x[i] < {{100 ## 129}} && "too large"); // <-\nout[i] = x[i];',
        *(None, 99, 29),
    ),
    "the last element of an output": Bug(
        "unwritten", "out", "if (i < {{127 ## 128}}) out[i] = x[i]; // <-", 127, None, 1
    ),
    "half of each element of an output": Bug(
        "unwritten",
        "out",
        "((device {{half ## float}}*)out)[i * {{2 ## 1}}] = 1; // <-",
        0,
        None,
        128,
    ),
}


def check(bug, version):
    def pick(text):
        return re.sub(r"\{\{([^{}]*?)##(.*?)\}\}", rf"\{version}", text)

    options = {"threadgroup": 64, **bug.options}
    kernel = wb.kernel(
        START + pick(bug.body),
        header=MACROS + pick(bug.header),
        inputs=["x", "few"],
        outputs=["out"],
        atomic=options.pop("atomic", False),
    )
    return kernel.check(mx.arange(1.0, 129.0), mx.ones(4), **options)


def marked(bug, mark):
    texts = {"source": START + bug.body, "header": MACROS + bug.header}
    for file, text in texts.items():
        for number, line in enumerate(text.split("\n"), 1):
            if re.search(mark, line):
                return file, number
    return None, None


@pytest.mark.parametrize("bug", BUGS.values(), ids=BUGS)
def test_it_is_found_and_its_cure_is_clean(bug):
    report = check(bug, 1)
    assert [(f.kind, f.severity) for f in report.findings] == [(bug.kind, bug.severity)], report
    assert report.ok == (bug.severity == "warning")
    (found,) = report.findings
    assert (found.file, found.line) == marked(bug, "// <-(?! other)")
    assert (found.other_file, found.other_line) == marked(bug, "// <- other")
    assert found.buffer == bug.buffer
    assert bug.index in (None, found.index)
    assert bug.count in (None, found.count)
    assert bug.thread is None or found.thread == (bug.thread, 0, 0)
    if bug.kind == "race":
        assert found.thread != found.other_thread
    assert check(bug, 2).findings == ()


def test_an_overrun_of_a_reversed_view_says_that_it_is_one():
    source = "uint i = thread_position_in_grid.x; out[i] = x[i];"
    kernel = wb.kernel(source, ["x"], ["out"], contiguous=False)
    (finding,) = kernel.check(mx.arange(20.0)[::-1]).findings
    assert finding.message.startswith("Thread 1 reads x[1], but x is a reversed view")


def test_lanes_that_clear_an_element_and_then_add_to_it_lose_updates():
    body = "out[i / 32] = 0;\nout[i / 32] += x[i];"
    report = check(race("out", body, options={"shape": 4, "grid": 128}), 1)
    assert [(f.kind, f.line) for f in report.findings if f.severity == "error"] == [("race", 3)]
