import re
from html import unescape

import mlx.core as mx
import numpy as np
import pytest

INDEX = "uint i = thread_position_in_grid.x;\n"
PAIRS = INDEX + "out[i] = x[i] + x[i ^ 1];"


@pytest.fixture(autouse=True)
def names(shell):
    shell.user_ns["a"] = mx.array(np.random.default_rng(0).normal(size=64))
    shell.ex("def sums(v): return v + v[np.minimum(np.arange(v.size) ^ 1, v.size - 1).tolist()]")
    return shell.user_ns


def test_a_failure_has_its_line_marked_and_a_line_that_repeats_it(run, names):
    cell = run("%%metal k -i x=a -o out --verify --ref sums(a)\n" + PAIRS)
    assert "matches the reference" in cell.text and "verify of k: 1 error in " in cell.text
    card = cell.bundles[-1]["text/html"]
    assert (
        "✗ 1 error" in card
        and "Error on x (1,)" in card
        and "out-of-bounds (error), line 3" in card
    )
    line = unescape(re.search(r"Repeat it: </span><code>(.*?)</code>", card)[1])
    assert [(f.kind, f.line) for f in run(line).result.findings] == [("out-of-bounds", 3)]
    assert names["k"].verification.failures[0].repeat == line
    assert names["out"].shape == names["a"].shape == (64,)


@pytest.mark.parametrize("flags", ["--ref sums(a) --assume a.size", "--ref sums --assume x.size"])
def test_assume_and_ref_take_either_name_of_an_input(run, flags):
    cell = run(f"%%metal k -i x=a -o out --verify {flags} % 2 == 0\n" + PAIRS)
    assert re.search(r"✓ no failure in \d+ trials<", cell.bundles[-1]["text/html"])
    assert re.search(r"Passed with x.shape\[0\] at \d\d lengths from 2 to ", cell.text)


def test_a_fixed_flag_is_named_and_the_card_is_not_green(run):
    cell = run("%%metal k -i a -o out --grid 64 --verify --ref -a\n" + INDEX + "out[i] = -a[i];")
    assert "a.shape[0] was not varied: --grid is fixed." in cell.text
    assert re.search(r"⚠ no failure in \d+ trials, but not all", cell.bundles[-1]["text/html"])


def test_a_ref_that_was_computed_beforehand_verifies_nothing(run):
    run("want = -a")
    cell = run("%%metal k -i a -o out --verify --ref want\n" + INDEX + "out[i] = -a[i];")
    assert "not verified, since nothing was varied" in cell.text


def test_arguments_too_long_for_a_line_are_kept_on_the_kernel(run, names):
    run("order = mx.array(np.random.default_rng(0).permutation(200))")
    cell = run(
        "%%metal k -i order -o out --verify --ref order\n" + INDEX + "out[i] = order[i % 128];"
    )
    line = re.search(r"Repeat it: (.*)", cell.text)[1]
    assert line == "k(*k.verification.failures[0].args)"
    assert not mx.array_equal(run(line).result, *names["k"].verification.failures[0].args)


def test_a_whole_file_is_launched_once_on_the_cells_own_buffer(run, names):
    run("y = wb.Buffer(a)")
    cell = run("""%%metal add -i a y --grid a.size --verify --ref a + y.array()
kernel void add(const device float* x, device float* y, uint i [[thread_position_in_grid]]) {
  y[i] += x[i];
}""")
    assert re.search(r"verify of add: no failure in \d\d trials\n", cell.text), cell.text
    assert mx.array_equal(names["y"].array(), 2 * names["a"])


@pytest.mark.parametrize(("flags", "needed"), [("--verify", "--ref"), ("--assume 1", "--verify")])
def test_a_flag_that_needs_another(run, flags, needed):
    assert needed in str(run(f"%%metal k -i x=a -o out {flags}\n" + PAIRS, fails=True).error)
