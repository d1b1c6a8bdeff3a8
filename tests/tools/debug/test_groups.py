"""Which thread is recorded, what it shares with others, and the limits."""

import numpy as np
import pytest
from cpu_kernels import body

import workbench as wb
from workbench.tools.check.report import check
from workbench.tools.debug.start import debug, debug_first_fault, preserved
from workbench.tools.reference import matches

REDUCE = body("""threadgroup int s[64];
s[t] = x[i];
int neighbour = s[t ^ 1];
BARRIER;
for (uint stride = 32; stride > 0; stride /= 2) {
  if (t < stride) s[t] += s[t + stride];
  BARRIER;
}
int lanes = t % 2 ? simd_sum(1) : 0;
if (t == 0) out[i / 64] = s[0];
""")
X = np.arange(192, dtype=np.int32)


def reduce(**choice):
    return debug(REDUCE._bind(X, grid=192, threadgroup=64, shape=4), **choice)


def test_threadgroup_memory_moves_as_if_in_lockstep():
    trace, s = reduce(thread=69), X[64:128].copy()
    expected = [s.tolist()]
    for stride in (32, 16, 8, 4, 2, 1):
        s[:stride] += s[stride : 2 * stride]
        expected.append(s.tolist())
    assert trace.values("s") == expected
    assert [step.variables["s"] for step in trace.steps if step.line == 10] == expected[1:]
    assert (trace.values("neighbour"), trace.values("lanes")) == ([68], [16])


def test_it_finds_the_writer_of_an_element():
    trace = reduce(writer=("out", 2))
    assert trace.thread == (128, 0, 0) and trace.steps[trace._start].line == 13
    assert f"out[2] = {X[128:].sum()}" in repr(trace)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"thread": 192}, "there is no thread 192: they go from 0 to 191."),
        ({"thread": -1}, "there is no thread -1"),
        ({"thread": (0, 1)}, r"there is no thread \(0, 1\)"),
        ({"thread": 1.5}, "a thread is a number or a position"),
        ({"thread": 1, "writer": ("out", 0)}, "not both"),
        ({"writer": "out"}, "takes an array's name and an index"),
        ({"writer": ("x", 0)}, "does not write 'x'. It may write: out."),
        ({"writer": ("out", 4)}, r"there is no out\[4\]: 'out' has the shape \(4,\)"),
        ({"writer": ("out", 3)}, r"no thread of k writes out\[3\]."),
    ],
)
def test_a_bad_choice_is_refused(choice, message):
    with pytest.raises(wb.LaunchError, match=message):
        reduce(**choice)


GRID = wb.compile(
    """
kernel void grid(device int* a, device int* ticket, constant int& rounds,
                 uint2 p [[thread_position_in_grid]], uint2 size [[threads_per_grid]]) {
  int mine = atomic_fetch_add_explicit((device atomic_int*)ticket, 1, metal::memory_order_relaxed);
  int total = 0;
  for (int n = 0; n != rounds; n += 2) total += 1;
  a[p.x * size.y + p.y] += total;
  if (p.x == 6 && p.y == 1) a[-1] = 0;
}""".replace("atomic_int", "metal::atomic_int").replace("atomic_fetch", "metal::atomic_fetch")
)["grid"]


def grid(shape, rounds=2, threadgroup=(4, 2)):
    a, ticket = np.zeros(shape, np.int32), np.zeros(1, np.int32)
    return GRID._bind(
        a, ticket, rounds, grid=shape, threadgroup=threadgroup, device="cpu", timeout=60
    )


def test_earlier_groups_run_first_and_edge_groups_are_smaller():
    trace = debug(grid((6, 3)), (5, 2))
    assert trace.values("p") == [[5, 2]] and trace.values("mine") == [17]
    assert debug(grid((6, 3)), 7).thread == (1, 1, 0)
    assert debug(grid((6, 3)), writer=("a", (4, 1))).thread == (4, 1, 0)
    assert debug(grid((6, 3)), writer=("a", -1)).thread == (5, 2, 0)
    assert debug(grid((6, 3)), writer=("ticket", 0)).thread == (5, 2, 0)


def test_the_writer_in_a_large_launch():
    call = grid((300, 400), threadgroup=(16, 16))
    assert debug(call, writer=("a", (123, 321))).thread == (123, 321, 0)
    assert debug(call, writer=("ticket", 0)).values("mine") == [300 * 400 - 1]


def test_an_endless_loop_is_cut():
    trace = debug(grid((6, 16), rounds=1, threadgroup=(6, 16)), 40)
    assert len(trace.steps) == 20_000 and not trace.complete
    assert trace.values("total") == list(range(len(trace.values("total"))))
    assert trace.steps[-1].variables["total"] == 20_000 - 3
    assert trace.notes[0] == "Only its first 20,000 steps were kept. Try smaller inputs."
    assert "Of 95 other threads in its group, only the first 2,083 steps" in trace.notes[1]


def test_a_cell_starts_at_the_first_fault():
    call = grid((6, 3))
    kept, (a, _, _) = preserved(call), call.launch.arguments
    call.run()
    want = np.ones((6, 3), np.int32)
    want[2, 1] = 7
    trace = debug_first_fault(kept, matches({"a": a.array}, {"a": want}), None)
    assert trace.thread == (2, 1, 0) and "// a[7] = 1" in repr(trace)
    assert trace.notes == ["It writes the first element that differs: a[2, 1] is 1, not 7."]
    assert debug_first_fault(kept, matches(want, want), None).thread == (0, 0, 0)

    trace = debug_first_fault(call := grid((8, 3)), None, check(call))
    assert trace.thread == (6, 1, 0) and trace.steps[trace._start].line == 8
    assert "bad write of a[-1]" in repr(trace)
    assert "thread (6, 1) makes a bad access" in debug(call, (4, 0)).notes[0]


def test_a_read_of_what_no_group_has_written_is_noted():
    kernel = wb.kernel(
        "uint i = thread_position_in_grid.x;\nint seen = out[x[i]];\nout[i] = i + 1;",
        ["x"],
        ["out"],
    ).with_options(threadgroup=1)
    places = np.array([0, 0, 1, 3], np.int32)
    earlier, never = (kernel.debug(places, thread=thread) for thread in (2, 3))
    assert earlier.values("seen") == [2] and not earlier.notes
    assert never.notes[0].startswith("At line 2 it reads out[3], which nothing has written.")


def loop(rounds):
    text = f"int sum = 0;\nfor (int j = 0; j < {rounds}; j++)\n  sum += x[j];\nout[0] = sum;"
    return wb.kernel(text, "x", "out")._bind(X, shape=1, grid=1)


def test_it_opens_at_the_round_that_makes_the_bad_access():
    trace = debug_first_fault(call := loop(200), None, check(call))
    assert trace.steps[trace._start].variables["j"] == len(X)


def test_a_line_past_the_steps_kept_is_not_said_never_to_run():
    assert repr(debug(loop(20_000))).endswith("   4        | out[0] = sum;")
