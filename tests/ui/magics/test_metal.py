import gc
import re
import weakref

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

from workbench.engines import engine_for
from workbench.errors import CompileError, KernelFault, LaunchError, WorkbenchWarning
from workbench.kernels.body import Kernel
from workbench.ui.magics import flags
from workbench.ui.views import cards

INDEX = "uint i = thread_position_in_grid.x;\n"
ADD = INDEX + "out[i] = a[i] + b[i];\n"
FILE = """#include <metal_stdlib>
using namespace metal;
kernel void saxpy(const device float* x, device float* y, constant float& a,
                  uint i [[thread_position_in_grid]]) { y[i] += a * x[i]; }
kernel void fill(device float* y, uint i [[thread_position_in_grid]]) { y[i] = VALUE; }
"""
A, B = np.arange(256, dtype=np.float32), np.ones(256, np.float32)


@pytest.fixture(autouse=True)
def names(shell):
    shell.user_ns.update(a=mx.array(A), b=mx.array(B), n=256)
    return shell.user_ns


def test_a_body_runs_and_binds_its_output_and_a_callable(run, names):
    cell = run("%%metal add -i a b -o out\n" + ADD)
    np.testing.assert_array_equal(names["out"], A + B)
    np.testing.assert_array_equal(names["add"](A[:100], A[:100]), 2 * A[:100])
    assert re.fullmatch(
        r"add: on \S+ \(.+\)\n"
        r"(kernel|wall) time [\d.]+ [nµm]?s; grid 256 threads; "
        r"threadgroup 256 threads; groups 1.*\n"
        r"out: float32 \(256,\) = \[1, 2, 3, 4, 5, 6, …, 255, 256\]",
        cell.text,
    )
    assert "[1, 2, 3, 4, 5, 6, …, 255, 256]" in cell.html


@pytest.mark.parametrize(
    "cell",
    [
        "\ufeff%%metal add -i a,b -o out\n" + ADD,
        ("%%metal add -o out -i a b --device CPU\n" + ADD).replace("\n", "\r\n"),
        "%%metal\tadd -i a b -o out\n" + ADD + "// é, {n} and $n",
        "%%metal add -i a b \\\r  -o out --grid n - 1 + 1\r" + ADD,
        "%%metal add -i a b -o out --shape [*{n}] --dtype {'out': 'float32'}\n" + ADD,
        "%%metal -i a=np.arange(256.0) b=[1]*n -o out\n" + ADD,
    ],
)
def test_ordinary_variations(run, names, cell):
    run(cell)
    np.testing.assert_array_equal(names["out"], A + B)


def test_the_callable_remembers_the_cell_but_drops_fixed_sizes_on_other_shapes(run, names):
    names["helper"] = "float twice(float v) { return 2 * v; }"
    cell = run(
        "%%metal k -i a -o out -D SHIFT=n / 512 --template [('N', 3)] -T U=half --header helper"
        " --dtype float16 --shape 4, 2 --grid 8\n" + INDEX + "out[i] = U(twice(a[i]) * N + SHIFT);"
    )
    np.testing.assert_array_equal(names["out"], (6 * A[:8] + 0.5).reshape(4, 2))
    assert mx.array_equal(names["k"](A), names["out"])
    with pytest.warns(WorkbenchWarning, match="is for a of shape .256,., but this a has"):
        again = names["k"](A[:20], defines={"OTHER": 1})
    assert again.dtype == mx.float16 and again.tolist() == (6 * A[:20] + 0.5).tolist()
    assert "From Python: k(a, shape=(4, 2), grid=8)" in cell.text


def test_an_edited_cell_does_not_change_the_earlier_result(run, names):
    run("%%metal add -i a b -o out\n" + ADD)
    first, old = names["out"], names["add"]
    run("%%metal add -i a b -o out\n" + ADD.replace("+", "-"))
    np.testing.assert_array_equal([first, old(A, B), names["out"]], [A + B, A + B, A - B])


def test_atomic_outputs_and_several_references(run):
    cell = run(
        "%%metal k -i b -o total count --atomic --init 0 --shape 1 --dtype {'count': mx.int32}"
        " --grid n --ref b.sum(), n\n"
        "atomic_fetch_add_explicit(total, b[thread_position_in_grid.x], memory_order_relaxed);\n"
        "atomic_fetch_add_explicit(count, 1, memory_order_relaxed);"
    )
    assert "count: int32 (1,) = [256]\nThe result matches the reference (exactly)" in cell.text


def test_a_reference_shows_that_simd_sum_covers_32_lanes(run):
    cell = run(
        "%%metal total -i b -o out --shape 1 --grid n --ref mx.sum\n"
        + INDEX
        + "float s = simd_sum(b[i]); if (i == 0) out[0] = s;"
    )
    assert "(largest error 224)\n  out[0] is 32, not 256" in cell.text
    assert "✗ mismatch" in cell.html


def test_tolerances(run):
    line = "%%metal add -i a b -o out --ref a + b + 0.25"
    assert "256 of 256 elements differ" in run(f"{line}\n{ADD}").text
    assert "matches the reference (largest error 0.25)" in run(f"{line} --atol 0.3\n{ADD}").text


def test_a_grid_that_was_meant_as_groups_is_a_warning_on_the_card(run):
    cell = run("%%metal add -i a b -o out --grid 16 --threadgroup 256\n" + ADD)
    assert cell.text.count("write --groups 16") == 1 and "⚠ warning" in cell.html


@pytest.mark.parametrize("more", ["", "--check --profile --bench"])
def test_empty_arrays(run, names, more):
    cell = run(f"%%metal add -i a=a[:0] b=b[:0] -o out --ref a[:0] {more}\n" + ADD)
    assert names["out"].shape == (0,) and "no thread ran" in cell.text


@pytest.mark.parametrize("flag", ["--check", "--profile"])
def test_a_warning_goes_on_the_card_and_nowhere_else(run, recwarn, flag):
    cell = run(f"%%metal add -i a b -o out --grid 16 --threadgroup 256 {flag}\n" + ADD)
    assert cell.text.count("grid (16, 1, 1) is smaller") == 1
    assert not [caught for caught in recwarn if "grid" in str(caught.message)]


def test_a_lucky_match_does_not_turn_a_faulty_kernels_card_green(run):
    cell = run("%%metal add -i a b -o out --grid 257 --check --ref a + b\n" + ADD)
    assert "matches the reference" in cell.text and "wb-card wb-ok" not in cell.html


@pytest.mark.parametrize("magic", ["%%gpu_capture", "%%gpu_time"])
def test_await_in_a_cell_magic_is_refused_with_a_cure(run, magic):
    cell = run(f"{magic}\nimport asyncio\nawait asyncio.sleep(0)", fails=True)
    assert "a cell magic cannot await" in cell.text and "wb.capture" in cell.text


def test_an_interrupt_fails_the_cell_in_one_line(run, names):
    def interrupt():
        raise KeyboardInterrupt

    names["interrupt"] = interrupt
    cell = run("%%metal add -i a b -o out --ref interrupt()\n" + ADD, fails=True)
    assert isinstance(cell.error, KeyboardInterrupt) and "out" not in names
    assert cell.text.strip() == "KeyboardInterrupt: the cell was stopped."


def test_a_compile_error_is_at_the_cells_own_line(run, names):
    run("pass")
    cell = run("%%metal k -i a -o out\n" + INDEX + "out[i] = a[i] + missing;", fails=True)
    assert isinstance(cell.error, CompileError) and (cell.error.file, cell.error.line) == (
        "source",
        3,
    )
    assert cell.text.splitlines()[:3] == [
        "CompileError: cell 2, line 3: use of undeclared identifier 'missing'",
        "  3 | out[i] = a[i] + missing;",
        "    |                 ^~~~~~~",
    ]
    assert "Traceback" not in cell.text and not {"k", "out"} & names.keys()


def test_a_later_call_blames_the_cell_that_holds_the_text(run):
    cell = run("%%metal k -i later \\\n -o out --no-run\nout[0] = later[0]", fails=False)
    assert cell.text == "k: will compile at its first call, since there is no variable 'later'"
    assert run("k(a)", fails=True).text.startswith("CompileError: cell 1, line 3: expected ';'")


def test_no_run_compiles_where_it_can(run, names):
    assert "not run" in run("%%metal add -i a b -o out --no-run --grid n\n" + ADD).text
    assert "out" not in names and names["add"](A, B)[5] == 6
    assert run("%%metal add -i a -o out --no-run\n" + ADD, fails=True).error.line == 3


def test_a_fault_leaves_the_notebook_working(run, names):
    spin = "volatile int going = 1; while (going) out[0] = a[0];"
    cell = run(f"%%metal k -i a -o out --device cpu --grid 1 --timeout 0.2\n{spin}", fails=True)
    assert isinstance(cell.error, KernelFault) and cell.text.startswith("KernelFault: ")
    run("%%metal add -i a b -o out\n" + ADD)
    np.testing.assert_array_equal(names["out"], A + B)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%metal k -i a bb -o out\n" + ADD, "-i: there is no variable 'bb'."),
        ("%%metal k -i a b -o out --device gpu\n" + ADD, "unknown device 'gpu'."),
        ("%%metal k -i a b -o out --dtype flaot16\n" + ADD, "Did you mean 'float16'?"),
        ("%%metal k -i a b -o out --grid -4\n" + ADD, "grid is -4"),
        ("%%metal k -i a b -o out --ref 'sum'\n" + ADD, "must be an array of numbers, not str"),
        ("%%metal k -i a b -o out --ref len\n" + ADD, "--ref len raised TypeError"),
        ("%%metal k -i a b -o out --ref a --rtol 'x'\n" + ADD, "rtol must be a number"),
        ("%%metal k -i a b -o out --tune 3\n" + ADD, "--tune takes a dict of lists"),
        ("%%metal k -i a b -o out --no-run --check\n" + ADD, "--check needs a launch"),
        ("%%metal k -i a b\n" + ADD, "name the kernel's outputs with -o"),
        ("%%metal a -i a b -o out\n" + ADD, "would replace its own input 'a'"),
        ("%%metal k -i a b[:2] -o out\n" + ADD, "as in -i x=b[:2]"),
        ("%%metal k -i a b -o out --constants {}\n" + ADD, "--constants is for a whole file"),
        ("%%metal -o y\n" + FILE, "-o is for a kernel's body"),
        ("%%metal -D VALUE -i a --grid 4\n" + FILE, "This file has: saxpy, fill."),
        ("%%metal fill -D VALUE -i np.zeros(4,'f')\n" + FILE, "needs --grid"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(run, cell, message):
    shown = run(cell, fails=True)
    assert isinstance(shown.error, LaunchError)
    assert shown.text.startswith("LaunchError: ") and shown.text.count("\n") == 1
    assert message in shown.text


def test_a_file_binds_each_kernel_and_its_name_binds_the_library(run, names):
    cell = run("%%metal lib -D VALUE=7\n" + FILE)
    y = np.zeros(256, np.float32)
    names["fill"](y, grid=256)
    names["lib"].saxpy(A, y, 2.0, grid=256)
    np.testing.assert_array_equal(y, 7 + 2 * A)
    assert "From Python: saxpy(x, y, a, grid=...)" in cell.text


@pytest.mark.parametrize("held", ["wb.Buffer(b)", "np.array(b)"])
def test_a_file_launches_one_kernel_in_place(run, names, held):
    run(f"y = {held}")
    cell = run("%%metal saxpy -D VALUE=7 -i a y -2.0 --grid n --ref b - 2 * a\n" + FILE)
    assert "y: float32 (256,) = [1, -1, -3," in cell.text and "(exactly)" in cell.text
    cell = run("%%metal fill -D VALUE=7 -i y=y --groups 2 --threadgroup 128 --ref y\n" + FILE)
    assert "y[0] is 7, not 1" in cell.text


def test_a_file_that_is_not_launched_still_shows_its_errors(run):
    cell = run("%%metal\n" + FILE, fails=True)
    assert cell.text.startswith(
        "CompileError: cell 1, line 6: use of undeclared identifier 'VALUE'"
    )


def test_function_constants_may_wait_for_the_call(run, names):
    text = (
        "constant int N [[function_constant(0)]];\n"
        "kernel void put(device float* y, threadgroup float* t [[threadgroup(0)]])"
        " { t[0] = N; y[0] = t[0]; }"
    )
    names["y"] = y = np.zeros(1, np.float32)
    assert "put(..., grid=..., constants=...)" in run(f"%%metal\n{text}").text
    run(f"%%metal -i y --grid 1 --constants dict(N=3) --threadgroup-memory 16\n{text}")
    assert y[0] == 3
    names["put"](y, grid=1, constants={"N": 4})
    assert y[0] == 4


def test_on_metal_a_body_shows_wall_time_and_a_file_the_gpus_own(run):
    with fake_mac.pretend():
        body = run("%%metal add -i a b -o out --ref a + b\n" + ADD).text
        file = run("%%metal fill -D VALUE=7 -i np.zeros(4,'f') --grid 4 --ref 7\n" + FILE).text
    assert body.startswith("add: on metal") and "\nwall time " in body and "(exactly)" in body
    assert "\nkernel time " in file and "thread limit" in file and "(exactly)" in file


def test_on_metal_nans_point_to_the_precise_functions(run):
    cell = "%%metal squash -i x=mx.array([VALUE]) -o out\nout[0] = tanh(x[0]);"
    with fake_mac.pretend():
        fine, broken = (run(cell.replace("VALUE", value)).text for value in ("1.0", "50.0"))
    assert "precise::" not in fine and "Write precise::tanh." in broken


def test_spills_are_a_warning():
    facts, warnings = cards.resources({"registers": 255, "spill_bytes": 96, "occupancy": 0.125})
    assert facts == {"registers": "255 a thread", "spills": "96 B", "occupancy": "12%"}
    assert warnings[0].startswith("each thread spills 96 B of registers")
    assert cards.resources({"spill_bytes": 0}) == ({}, [])


def test_check_names_the_line_and_keeps_a_bad_kernel_off_the_device(run, names):
    cell = run("%%metal k -i a -o out --check\n" + INDEX + "out[i] = a[i + 1];")
    assert "ran only in the checker" in cell.text and "3 | out[i] = a[i + 1];" in cell.text
    np.testing.assert_array_equal(names["out"][:-1], A[1:])
    assert not names["k"].check(A).ok


def test_the_analyses_do_not_repeat_an_update_in_place(run, names):
    names["y"] = y = B.copy()
    cell = run("%%metal saxpy -D VALUE -i a y 2 --grid n --check --profile\n" + FILE)
    np.testing.assert_array_equal(y, B + 2 * A)
    assert "no findings" in cell.text and len(cell.bundles) >= 3


def test_bench_comes_after_the_card(run):
    cell = run("%%metal add -i a b -o out --bench --flops n\n" + ADD)
    assert cell.text.startswith("add: on ") and "FLOP/s" in cell.text


def test_tuning_picks_a_right_configuration_for_the_launch_and_the_callable(run, names):
    cell = run(
        "%%metal k -i a -o out --tune dict(EACH=[2, 4], BY=[3, 2]) --grid n // EACH"
        " -D LAST=EACH - 1 --ref 2 * a\n"
        + INDEX
        + "for (int j = 0; j <= LAST; j++) out[i * EACH + j] = BY * a[i * EACH + j];"
    )
    np.testing.assert_array_equal(names["out"], 2 * A)
    assert "(exactly)" in cell.text and names["k"](A, grid=1)[1] == 2


def test_tuning_a_file_updates_in_place_once(run, names):
    names["y"] = y = B.copy()
    run("%%metal saxpy -i a y 2 --grid n --tune dict(VALUE=[1], threadgroup=[32, 64])\n" + FILE)
    np.testing.assert_array_equal(y, B + 2 * A)


def test_capture(run, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(tmp_path / "captures"))
    run("%%metal add -i a b -o out --capture --no-gputrace\n" + ADD)
    (timeline,) = tmp_path.glob("captures/add*/*.json")
    assert '"add"' in timeline.read_text()


def test_markup_in_a_flag_stays_text(run):
    cell = run("%%metal add -i a b -o out --grid len('<img src=x>') and n\n" + ADD)
    assert "<img" not in cell.html and "&lt;img src=x&gt;" in cell.html


def test_a_cell_keeps_no_array_alive(run, names):
    run("%%metal add -i a b -o out --ref a + b\n" + ADD)
    arrays = [weakref.ref(names.pop(name)) for name in ("a", "b", "out")]
    gc.collect()
    assert [array() for array in arrays] == [None] * 3


def test_the_help_page_lists_every_flag(shell):
    page = shell.object_inspect_text("%%metal")
    assert "%%metal add -i a b -o out" in page
    assert all(f"\n{flag} " in page for flag in flags.FLAGS)


def test_a_cell_binds_its_call_once(run, names, monkeypatch):
    bound, bind = [], Kernel._call
    monkeypatch.setattr(Kernel, "_call", lambda *given: bound.append(1) or bind(*given))
    run("%%metal k -i a -o out --check --profile\n" + INDEX + "out[i] = a[i];")
    assert len(bound) == 1


@pytest.mark.parametrize(("factor", "differs"), [(1 + 2**-22, False), (1.01, True)])
def test_the_card_says_when_the_launch_and_the_checker_differ(
    run, names, monkeypatch, factor, differs
):
    engine = engine_for(None)
    monkeypatch.setattr(engine, "run", lambda launch, run=engine.run: [run(launch)[0] * factor])
    cell = run("%%metal k -i a -o out --check\n" + INDEX + "out[i] = a[i] + 1;")
    assert ("The launch and the checker disagree." in cell.text) == differs
    assert ("elements differ from the checked run" in cell.html) == differs


@pytest.mark.parametrize("flag", ["", "--check"])
def test_a_line_that_apple_refuses_is_marked_and_the_output_is_bound(run, names, flag):
    cell = run(f"%%metal low -i a -o out --device cpu {flag}\n{INDEX}out[i] = min(a[i], 4);\n")
    np.testing.assert_array_equal(names["out"], np.minimum(A, 4))
    assert "Apple's compiler would refuse line 3: call to 'min' is ambiguous" in cell.text
    assert "wb-marked wb-warning" in cell.html


def test_the_version_of_metal_is_a_flag(run, names):
    run("%%metal -i a -o out --device cpu --metal 4.1\n" + INDEX + "out[i] = __METAL_VERSION__;")
    assert names["out"][0] == 410
