"""``--debug``: the thread that it starts at, and what it shows with no kernel."""

import numpy as np
import pytest

BODY = """
uint i = thread_position_in_grid.x;
float twice = 2 * x[i];  // <b>
if (i == 40 || i == 70) twice += 1;
out[99 - i] = twice + 0 * x[i + 1];
"""


@pytest.fixture
def debugged(shell, run):
    def debugged(flags):
        shell.ex("x, n = np.arange(100, dtype=np.float32), 5")
        shell.ex("padded = np.arange(101, dtype=np.float32)")
        cell = run(f"%%metal k -o out --shape 100 --grid 100 --threadgroup 32 {flags}{BODY}")
        return shell.user_ns["k"].trace, cell

    return debugged


@pytest.mark.parametrize(
    ("flags", "thread", "line"),
    [
        ("-i x=padded --debug n + 2 --ref 2 * x[::-1]", 7, 1),
        ("-i x=padded --debug 0 --ref 2 * x[::-1]", 0, 1),
        ("-i x=padded --debug --ref 2 * x[::-1]", 70, 4),
        ("-i x --check --debug --ref 2 * x[::-1]", 70, 4),
        ("-i x --check --debug", 99, 4),
        ("-i x=padded --check --debug", 0, 1),
        ("-i x=padded --debug", 0, 1),
    ],
)
def test_it_starts_at_the_right_thread(debugged, flags, thread, line):
    trace, _ = debugged(flags)
    assert trace.thread == (thread, 0, 0) and trace.values("i") == [thread]
    assert trace.steps[trace._start].line - trace.steps[0].line + 1 == line


def test_with_no_kernel_it_shows_the_source_with_its_values(debugged):
    _, cell = debugged("-i x=padded --debug --ref 2 * x[::-1]")
    assert "It writes the first element that differs: out[29] is 141" in cell.text
    assert "// out[29] = 141.0" in cell.text and "// twice = 141.0" in cell.html
    assert "// &lt;b&gt;" in cell.html and "widget-view" not in str(cell.bundles)


def test_a_file_is_debugged_on_what_its_arrays_held_before(shell, run):
    shell.ex("a = np.arange(4, dtype=np.int32); b = wb.Buffer(a)")
    for name in "ab":
        run(
            f"%%metal bump -i {name} --grid 4 --debug 3\n"
            "kernel void bump(device int* v, uint i [[thread_position_in_grid]]) {\n"
            "  int old = v[i];\n  v[i] = old + 10;\n}"
        )
        assert shell.user_ns["bump"].trace.values("old") == [3]
        assert np.array(shell.user_ns[name]).tolist() == [10, 11, 12, 13]
