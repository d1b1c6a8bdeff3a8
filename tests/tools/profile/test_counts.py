"""Every count here was worked out from the kernel's text."""

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.engines.cpu.instrument.profiler import listener

START = "uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;\n"


def body(text, **named):
    return wb.kernel(START + text, inputs=["x"], outputs=["out"], name="k", **named)


def traffic(line):
    return line.bytes_read, line.bytes_written, line.coalescing


COPY = body("float v = x[i];\nout[i] = v;")


def test_a_copy():
    profile = COPY.profile(mx.ones(4096))
    assert traffic(profile.lines[2]) == (16384, 0, 1)
    assert traffic(profile.lines[3]) == (0, 16384, 1)
    assert traffic(profile.lines[1]) == traffic(profile.lines[99]) == (0, 0, 1)
    assert list(profile.lines) == [1, 2, 3]
    assert (profile.advice, profile.sampled) == ((), False)
    assert str(profile) == (
        "profile of k, in bytes\n"
        "line    read  written  coalescing  threadgroup  conflicts  barriers  lanes\n"
        "   1       -        -           -            -          -         -   100%\n"
        "   2  16,384        -        100%            -          -         -   100%\n"
        "   3       -   16,384        100%            -          -         -   100%\n"
        "Counts from a model (32 lanes, 128-byte lines, 32 banks of 4 bytes), not Apple's timings."
    )


def test_halves_fill_half_a_line_and_ragged_groups_have_idle_lanes():
    assert traffic(COPY.profile(mx.ones(64, mx.float16)).lines[2]) == (128, 0, 0.5)
    line = COPY.profile(mx.ones(40)).lines[2]
    assert (line.bytes_read, line.bytes_moved, line.active_lanes) == (160, 256, 40 / 64)


STRIDED = wb.kernel(
    START + "float v = x[i * step + start];\nout[i] = v;",
    inputs=["x", "step", "start"],
    outputs=["out"],
)


@pytest.mark.parametrize(
    ("step", "start", "coalescing"),
    [
        (2, 0, 1 / 2),
        (8, 0, 1 / 8),
        (32, 0, 1 / 32),
        (1024, 0, 1 / 32),
        (1, 1, 1 / 2),
        (0, 0, 1 / 32),
    ],
)
def test_a_strided_copy(step, start, coalescing):
    profile = STRIDED.profile(mx.ones(1 << 18), step, start, shape=256)
    assert traffic(profile.lines[2]) == (1024, 0, coalescing)
    assert profile.lines[2].read["constant"] == 2048
    advice = [f"Line 2 reads `x` with a stride of {4 * step} bytes"] * (step > 1)
    assert [text.partition(",")[0] for text in profile.advice] == advice
    touches = profile.pattern("x")
    assert {(t.line, t.action) for t in touches} == {(2, "read")}
    assert {t.thread[0]: t.element for t in touches} == {i: i * step + start for i in range(256)}


TRANSPOSES = """using namespace metal;
kernel void naive(const device float* x, device float* out, uint2 p [[thread_position_in_grid]]) {
  float v = x[p.y * 64 + p.x];
  out[p.x * 64 + p.y] = v;
}
kernel void tiled(const device float* x, device float* out, uint2 p [[thread_position_in_grid]],
                  uint2 t [[thread_position_in_threadgroup]]) {
  threadgroup float tile[32][32 + PAD];
  tile[t.y][t.x] = x[p.y * 64 + p.x];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  out[(p.x - t.x + t.y) * 64 + p.y - t.y + t.x] = tile[t.x][t.y];
}"""


def transpose(name, pad=0, threadgroup=(32, 32)):
    kernel, x = wb.compile(TRANSPOSES, defines={"PAD": pad})[name], np.ones((64, 64), np.float32)
    return kernel.profile(x, x.copy(), grid=(64, 64), threadgroup=threadgroup)


def test_a_naive_transpose():
    profile = transpose("naive")
    assert traffic(profile.lines[3]) == (16384, 0, 1)
    assert traffic(profile.lines[4]) == (0, 16384, 1 / 32)
    assert profile.advice == (
        "Line 4 writes `out` with a stride of 256 bytes, and uses 3% of the memory that it moves."
        " Let neighbouring threads touch neighbouring elements, if need be through a threadgroup"
        " tile.",
    )
    # A SIMD group is then two rows of 16.
    profile = transpose("naive", threadgroup=(16, 16))
    assert (profile.lines[3].coalescing, profile.lines[4].coalescing) == (1 / 2, 1 / 16)


@pytest.mark.parametrize(("pad", "conflicts"), [(0, 128 * 31), (1, 0), (2, 128)])
def test_a_tiled_transpose(pad, conflicts):
    profile = transpose("tiled", pad)
    fill, wait, drain = (profile.lines[number] for number in (9, 10, 11))
    assert (traffic(fill), traffic(drain)) == ((16384, 0, 1), (0, 16384, 1))
    assert fill.written["threadgroup"] == drain.read["threadgroup"] == 16384
    assert (fill.bank_conflicts, wait.barriers, drain.bank_conflicts) == (0, 4, conflicts)
    ways = {0: ["32-way"], 1: [], 2: ["2-way"]}[pad]
    assert [text.partition(" bank")[0] for text in profile.advice] == [
        f"Line 11 reads `tile` with a {way}" for way in ways
    ]


def test_vectors_matrices_atomics_and_broadcasts():
    kernel = body(
        """float4 v = ((const device float4*)x)[i];
        float2 w = ((const device float4*)x)[i].xy;
        simdgroup_float8x8 m; simdgroup_load(m, x);
        threadgroup float4 s[32]; s[t] = v;
        v += s[0];
        float local[4] = {v.x, w.y, m.thread_elements()[0], 0};
        atomic_fetch_add_explicit(&out[i], local[t % 4], memory_order_relaxed);""",
        atomic=True,
    )
    lines = kernel.profile(mx.ones(128), shape=32, init=0).lines
    assert [traffic(lines[n]) for n in (2, 3, 4)] == [(512, 0, 1), (256, 0, 0.5), (256, 0, 1)]
    assert (lines[5].written["threadgroup"], lines[5].bank_conflicts) == (512, 0)
    assert (lines[6].read["threadgroup"], lines[6].bank_conflicts) == (512, 0)
    assert not any(lines[7].read.values())
    assert traffic(lines[8]) == (128, 128, 1)


def test_lanes_part_at_branches_and_in_loops_and_meet_again():
    kernel = body(
        """float sum = 0;
        if (t % 4 == 0)
          sum = sqrt(float(t));
        for (uint j = 0; j <= t % 2; ++j)
          sum += x[32 * j + t];
        if (t < 16) sum += x[t];
        out[i] = sum;"""
    )
    lines = kernel.profile(mx.ones(64), shape=32).lines
    assert [lines[n].active_lanes for n in (3, 4, 6, 7, 8)] == [1, 1 / 4, 3 / 4, 1 / 2, 1]
    assert traffic(lines[6]) == (192, 0, 3 / 4)


def test_a_header_function_counts_at_its_own_line_and_at_each_caller():
    kernel = body(
        "float v = at(x, i);\nv += at(x, 0);\nout[i] = v;",
        header="float at(const device float* p, uint j) {\n  return p[j];\n}",
    )
    profile = kernel.profile(mx.ones(32))
    assert [traffic(profile.lines[n]) for n in (2, 3)] == [(128, 0, 1), (128, 0, 1 / 32)]
    assert traffic(profile.files["header"][2]) == (256, 0, 132 / 256)
    assert profile.total.bytes_read == 256


def test_a_large_grid_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(listener, "BUDGET", 20_000)
    x = mx.ones(100_000)
    profile = COPY.profile(x, threadgroup=256)
    assert profile.sampled and profile.groups_run < 40
    assert f"Sampled: scaled up from {profile.groups_run} of 391 threadgroups." in str(profile)
    assert traffic(profile.lines[2]) == (400_000, 0, 1)
    assert not COPY.profile(x, sample=False).sampled


def test_reading_a_buffer_many_times_over_is_pointed_out():
    kernel = body("float s = 0;\nfor (uint j = t; j < 1024; j += 32) s += x[j];\nout[i] = s;")
    (advice,) = kernel.profile(mx.ones(1024), threadgroup=32).advice
    assert advice.startswith("SIMD groups read as much as all of `x` 32 times.")


def test_accesses_out_of_bounds_count_for_nothing():
    assert COPY.profile(mx.ones(32), grid=64).total.bytes_written == 128


def test_an_unknown_buffer_has_no_pattern():
    with pytest.raises(wb.LaunchError, match=r"k does not access 'outt'\. Did you mean 'out'"):
        COPY.profile(mx.ones(32)).pattern("outt")


def test_recursion_is_refused_by_name():
    kernel = body("out[i] = depth(i);", header="int depth(int n) { return n ? depth(n - 1) : 0; }")
    with pytest.raises(wb.CompileError, match="a profile cannot follow recursion"):
        kernel.profile(mx.ones(32))


@pytest.mark.parametrize("side", [16, 32])
@pytest.mark.parametrize("tile", ["tile[SIDE][ROW]", "flat[SIDE * ROW]"])
def test_padding_as_advised_ends_the_advice(side, tile):
    place = "tile[{}][{}]" if tile.startswith("tile") else "flat[{} * ROW + {}]"
    kernel = body(
        f"""threadgroup float {tile};
        uint2 at = thread_position_in_threadgroup.xy;
        {place.format("at.y", "at.x")} = x[at.y * SIDE + at.x];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        out[at.y * SIDE + at.x] = {place.format("at.x", "at.y")};"""
    ).with_options(grid=(side, side), threadgroup=(side, side))

    def profile(row):
        return kernel.profile(mx.ones(side * side), defines={"SIDE": side, "ROW": row})

    (advice,) = profile(side).advice
    assert f"Pad each row from {side} elements to {side + 1}" in advice
    assert (profile(side + 1).advice, profile(side + 1)._advised) == ((), set())


def test_a_strided_reduction_is_not_told_to_pad():
    kernel = body(
        """threadgroup float s[512];
        s[4 * i] = x[i];
        threadgroup_barrier(mem_flags::mem_threadgroup);
        out[i] = s[i];"""
    )
    (advice,) = kernel.profile(mx.ones(128)).advice
    assert advice.endswith(
        "4-way bank conflict. Let neighbouring threads touch neighbouring elements."
    )
