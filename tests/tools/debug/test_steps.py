"""Recorded steps and values, against those worked out by hand."""

from itertools import groupby

import numpy as np
import pytest

import workbench as wb
from workbench.tools.debug.start import debug

HEADER = """\
#define SQUARE_INTO(to, from) do { int held = from; to = held * held; } while (0)
template <typename T, int N>
T scaled(T value) {
  T result = value * N;
  return result;
}
void bump(thread int& counter) {
  counter += 10;
  counter += 100;
}
int sign_of(int n) {
  if (n < 0)
    return -1;
  return 1; }
int factorial(int n) {
  int below = n > 1 ? factorial(n - 1) : 1;
  return n * below;
}
"""
FLOW = """\
int t = thread_position_in_grid.x;
int total = 0;
for (int i = 0; i < 4; ++i) {
  if (i == 1)
    continue;
  int t = scaled<int, 3>(x[i]);
  total += t;
  if (total > 100)
    break;
}
float half_of = scaled<float, 2>(0.25f);
int n = t;
while (n > 0) n -= 3;
bump(n);
int square;
SQUARE_INTO(square, t + 1);
int sum = t +
          total +
          n;
sum = 1; sum = 1; sum += 0;
if (t > 100) {
  sum = -1;
} else {
  sum = sign_of(-t);
}
for (int r = 0; r < 2; ++r) for (int c = 0; c < 2; ++c) sum += 10 * r + c;
switch (t % 3) {
  case 0: sum += 1000; break;
  case 1:
    sum += 2000;
    break;
}
out[t] = sum + factorial(3);
"""


@pytest.fixture(scope="module")
def flow():
    kernel = wb.kernel(FLOW, ["x"], ["out"], header=HEADER, name="flow")
    x = np.arange(1, 9, dtype=np.int32)
    return debug(kernel._bind(x, device="cpu"), 7)


def test_steps_follow_the_text(flow):
    lines = [step.line for step in flow.steps if step.depth == 0]
    rounds = [3, 4, 6, 6, 7, 8, 3, 4, 5, 3, 4, 6, 6, 7, 8, 3, 4, 6, 6, 7, 8, 3]
    middle = [11, 11, 12, 13, 13, 13, 13, 14, 14, 15, 16, 17, 20, 21, 24, 24]
    assert lines[: 2 + len(rounds) + len(middle)] == [1, 2, *rounds, *middle]
    assert [line for line, _ in groupby(lines)][-5:] == [26, 27, 30, 31, 33]
    assert flow.thread == (7, 0, 0) and flow.complete and not flow.notes


def test_a_helper_has_its_own_steps_and_variables(flow):
    inside = [step for step in flow.steps if step.function == "scaled<float, 2>"]
    assert [(s.file, s.line, s.depth) for s in inside] == [("header", n, 1) for n in (3, 4, 5)]
    assert [s.variables for s in inside[:2]] == [{"value": 0.25}, {"value": 0.25, "result": 0.5}]
    assert [s.line for s in flow.steps if s.function == "sign_of"] == [11, 12, 13]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("i", [0, 1, 2, 3, 4]),
        ("total", [0, 3, 12, 24]),
        ("t", [7, 3, 9, 12]),
        ("result", [3, 9, 12, 0.5]),
        ("counter", [-2, 8, 108]),
        ("n", [7, 4, 1, -2, 8, 108, -7, 3, 2, 1]),
        ("held", [8]),
        ("square", [64]),
        ("sum", [139, 1, 1, 1, -1, -1, 0, 10, 21, 2021]),
        ("c", [0, 1, 2, 0, 1, 2]),
        ("below", [1, 1, 2]),
    ],
)
def test_each_value_that_a_variable_was_given(flow, name, expected):
    assert flow.values(name) == expected


def test_scopes_and_shadowed_names(flow):
    at = {}
    for step in flow.steps:
        at.setdefault((step.file, step.line), []).append(step.variables)
    assert [v["t"] for v in at["source", 4]] == [7, 7, 7, 7]
    assert [v.get("t") for v in at["source", 6]] == [None, 3, None, 9, None, 12]
    assert not {"i", "n", "sum"} & at["source", 11][-1].keys()
    assert "square" not in at["source", 15][0] and at["source", 17][0]["square"] == 64
    assert "held" not in at["source", 17][0]


def test_with_no_notebook_it_is_the_source_with_its_values(flow):
    rows = {" ".join(row.split()) for row in repr(flow).split("\n")}
    assert rows >= {
        f"debug of flow: thread 7, {len(flow.steps)} steps",
        "7 3× | total += t; // total = 24",
        "9 - | break;",
        "14 | bump(n); // n = 108",
        "18 | total +",
        "22 - | sum = -1;",
        "33 | out[t] = sum + factorial(3); // out[7] = 2027",
    }


def test_an_unknown_name_is_refused(flow):
    with pytest.raises(wb.LaunchError, match=r"no variable 'totl'\. Did you mean 'total'"):
        flow.values("totl")


TYPES = """\
#include <metal_stdlib>
using namespace metal;
struct Settings { float scale; int2 size; };
struct Base { short id; };
struct Body : Base {
  float3 at;
  int low : 4, high : 4;
  void move(float by) thread { at += by; }
};
enum Colour { red, green = 5 };
constant float weights[3] = {0.5f, 1.5f, 2.5f};
float first(float4 given) { return given.x; }
kernel void types(const device float* x, device half* y, constant Settings& settings,
                  constant int& count, device atomic_int* tally,
                  uint2 id [[thread_position_in_grid]]) {
  half h = 0.1h;
  bfloat b = bfloat(3.14159f);
  bool flag = id.y == 1;
  char small = -3;
  ulong large = 0xffffffffffffffff;
  Colour colour = green;
  float4 v;
  v.y = weights[1];
  v.x = 2;
  float got = first(v);
  packed_half3 packed = packed_half3(1, 2, 3);
  float2x3 m = float2x3(1, 2, 3, 4, 5, 6);
  int table[2][3];
  table[1][2] = 9;
  array<uchar, 2> bytes = {200, 201};
  Body body;
  body.id = 4; body.at = 1; body.low = -2; body.high = 7;
  body.move(0.5f);
  const device float* row = x + 8 * id.y;
  row += 2;
  thread int* cell = &table[1][1];
  device float* none = nullptr;
  float never;
  float copy = never;
  simdgroup_float8x8 tile, blank;
  simdgroup_load(tile, x, 8);
  tile = tile * tile;
  device half& mine = y[id.y * 8 + id.x];
  mine = h;
  int before = atomic_fetch_add_explicit(tally, count, memory_order_relaxed);
}
"""


def test_every_kind_of_value():
    x = np.arange(64, dtype=np.float32)
    y, tally = np.full(32, 9, np.float16), np.zeros(1, np.int32)
    kernel = wb.compile(TYPES)["types"]
    call = kernel._bind(
        x, y, {"scale": 2, "size": (3, 4)}, 5, tally, grid=(8, 4), threadgroup=(8, 4), device="cpu"
    )
    trace = debug(call, (3, 1))
    tile = x.reshape(8, 8)
    assert trace.steps[-1].variables == {
        **{name: (name, 0) for name in ("x", "y", "tally")},
        "settings": {"scale": 2, "size": [3, 4]},
        "count": 5,
        "id": [3, 1],
        "h": float(np.float16(0.1)),
        "b": 3.140625,
        "flag": True,
        "small": -3,
        "large": 2**64 - 1,
        "colour": 5,
        "v": [2, 1.5, None, None],
        "got": 2,
        "packed": [1, 2, 3],
        "m": [[1, 2, 3], [4, 5, 6]],
        "table": [[None] * 3, [None, None, 9]],
        "bytes": [200, 201],
        "body": {"id": 4, "at": [1.5] * 3, "low": -2, "high": 7},
        "row": ("x", 10),
        "cell": ("table", 4),
        "none": ("", 0),
        "tile": (tile @ tile).tolist(),
        "mine": float(np.float16(0.1)),
        "before": 5 * 11,
    }
    assert trace.values("given") == [[2, 1.5, None, None]]
    assert trace.values("tile") == [tile.tolist(), (tile @ tile).tolist()]
    assert trace.values("mine") == [9, float(np.float16(0.1))]
    assert trace.values("m") == [[[1, 2, 3], [4, 5, 6]]]
    assert trace.values("never") == trace.values("blank") == []
    assert (y == 9).all() and not tally.any()
    assert "// mine = 0.099976, y[11] = 0.099976" in repr(trace)


COPIES = """\
int low = 1, high = 2;
{ int held = low; low = high; high = held; }
int total = 0;
for (int i = 0; i < 3; ++i) total += x[i];
{
  Counter counter{total};
}
device int& next = out[(thread_position_in_grid.x + 1) % 4];
out[thread_position_in_grid.x] = 10 + thread_position_in_grid.x;
threadgroup_barrier(mem_flags::mem_device);
threadgroup_barrier(mem_flags::mem_device);
out[thread_position_in_grid.x] += 10;
simdgroup_barrier(mem_flags::mem_device);
low = 0;
"""
COUNTER = """\
struct Counter {
  thread int& count;
  ~Counter() thread { count += 100; }
};
"""


def test_no_value_is_lost_or_out_of_date():
    kernel = wb.kernel(COPIES, ["x"], ["out"], header=COUNTER)
    trace = kernel.debug(np.arange(1, 5, dtype=np.int32), thread=2)
    assert (trace.values("low"), trace.values("high")) == ([1, 2, 0], [2, 1])
    nexts = {step.line: step.variables.get("next") for step in trace.steps}
    assert [nexts[line] for line in (11, 14)] == [13, 23]
    assert {" ".join(row.split()) for row in repr(trace).split("\n")} >= {
        "4 4× | for (int i = 0; i < 3; ++i) total += x[i]; // i = 3, total = 6",
        "7 | } // total = 106",
        "1 | struct Counter {",
        "2 | thread int& count;",
    }
