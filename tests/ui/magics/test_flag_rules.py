import re

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.WorkbenchWarning")

FLIP = """
uint2 p = thread_position_in_grid.xy;
out[p.y * W + p.x] = x[p.y * W + W - 1 - p.x];"""
FILE = """
kernel void flip(const device float* x, device float* out, uint2 p [[thread_position_in_grid]]) {
  out[p.y * W + p.x] = x[p.y * W + W - 1 - p.x];
}
kernel void width(const device float* x, device float* w) { *w = W; }
kernel void other(device float* w) { *w = W; }"""
EACH = """
uint i = thread_position_in_grid.x * EACH;
for (uint j = i; j < i + EACH; ++j) out[j] = 2 * a[j];"""
COPY = "\nuint i = thread_position_in_grid.x; out[i] = a[i];"
SMALL, LARGE = (np.arange(h * w, dtype="f").reshape(h, w) for h, w in ((3, 5), (9, 4)))


@pytest.fixture(autouse=True)
def names(shell):
    shell.user_ns.update(img=mx.array(SMALL), a=mx.arange(64.0), n=64)
    return shell.user_ns


@pytest.mark.parametrize(
    "line",
    [
        "-i x=img --grid img.shape[::-1] -D W=img.shape[1]",
        "-i x=img --grid x.shape[1], len(x) --defines {'W': x.shape[-1]}",
        "-i x=np.array(img) --grid W, x.size//W --defines [('W', np.shape(x)[1])] --dtype x.dtype",
        "-i x=img --threadgroup W, 1 --groups 1, len(img) -D W=(lambda x: x.shape[1])",
        "-i x=later --no-run --grid later.shape[::-1] -D W=x.shape[1]",
    ],
)
def test_the_callable_follows_its_inputs(run, names, line):
    run(f"%%metal flip -o out {line}{FLIP}")
    names["img"] = names["n"] = None
    for img in (SMALL, LARGE):
        np.testing.assert_array_equal(names["flip"](img), img[:, ::-1])


@pytest.mark.parametrize("name", ["img", "x"])
def test_a_whole_file_follows_its_arguments(run, names, name):
    names["y"] = SMALL.copy()
    run(f"%%metal flip -i img y --grid y.shape[::-1] -D W={name}.shape[1]{FILE}")
    names["flip"](LARGE, out := LARGE.copy())
    np.testing.assert_array_equal(out, LARGE[:, ::-1])
    names["width"](LARGE, out, grid=1)
    assert out[0, 0] == 4
    if name == "img":
        names["other"](out, grid=1)
        assert out[0, 0] == 5


def test_each_output_has_its_own_rule(run, names):
    run(
        "%%metal k -i x=img -o y r n --shape {'y': x.shape, 'r': x.shape[:-1], 'n': 1}"
        " --grid len(x)\nr[thread_position_in_grid.x] = 1;"
    )
    assert [array.shape for array in names["k"](LARGE)] == [(9, 4), (9,), (1,)]


def test_a_fixed_size_holds_on_the_cells_shapes_and_warns_on_others(run, names):
    run(f"%%metal flip -i x=img -o out --grid 5, 3 -D W=x.shape[1]{FLIP}")
    np.testing.assert_array_equal(names["flip"](2 * SMALL), 2 * SMALL[:, ::-1])
    message = (
        "the cell's --grid 5, 3 is for x of shape (3, 5), but this x has shape (9, 4), so it is"
        " dropped. Give grid=, or write the flag as a rule, such as --grid x.shape[::-1]"
    )
    assert names["flip"]._bind(LARGE).launch.warnings == (message,)
    assert names["flip"]._bind(SMALL, shape=30).launch.grid == (30, 1, 1)
    np.testing.assert_array_equal(names["flip"](LARGE, grid=(4, 9)), LARGE[:, ::-1])


def test_a_whole_files_fixed_grid_is_an_error_on_other_shapes(run, names):
    run(f"%%metal flip -i img np.array(img) --grid 5, 3 -D W=5{FILE}")
    names["flip"](SMALL, SMALL.copy())
    with pytest.raises(wb.LaunchError, match=re.escape("such as --grid x.shape[::-1]")):
        names["flip"](LARGE, LARGE.copy())


@pytest.mark.parametrize("sizes", ["--grid n --shape 64", "--groups 2 --threadgroup 32"])
def test_a_size_that_was_the_default_goes_quietly(run, names, sizes):
    run(f"%%metal k -i a -o out {sizes}{COPY}")
    np.testing.assert_array_equal(names["k"](LARGE), LARGE)


def test_a_flag_that_reads_values_is_no_rule_and_the_card_says_so(run, names):
    cell = run("%%metal k -i a -o out -D TOP=a.max().item()" + COPY.replace("a[i]", "TOP"))
    assert "-D TOP=a.max().item() reads more of a than its shape" in cell.text
    assert names["k"](mx.zeros(9)).tolist() == [63] * 9


def test_a_variable_keeps_its_meaning_where_an_input_takes_its_name(run, names):
    cell = run(f"%%metal k -i a=mx.pad(a, 2) -o out --shape a.shape{COPY}")
    assert names["out"].shape == (64,) and "reads the notebook's a, which is not" in cell.text


@pytest.mark.parametrize(
    "cell", [f"a -i x=a -o out{FLIP}", f"a -i x=a[:4] -o out{FLIP}", f"a -i a -D W=1{FILE}"]
)
def test_a_kernel_does_not_replace_its_input(run, names, cell):
    assert "would replace its own input 'a'" in run(f"%%metal {cell}", fails=True).text
    assert names["a"].size == 64


def test_help_shows_inputs_outputs_and_rules(run, shell):
    run(f"%%metal flip -i x=img -o out --grid img.shape[::-1] -D W=x.shape[1] N=n{FLIP}")
    page = shell.object_inspect_text("flip", detail_level=0)
    for line in ("flip(x) -> out", "grid = lambda x: x.shape[::-1]", "defines['N'] = 64"):
        assert line in page


def test_a_tuned_cell_keeps_its_rules_and_its_tuning(run, names, tmp_path):
    cell = "%%metal k -i a -o out --grid a.size // EACH --ref 2 * a --budget 60 --resume --tune "
    run(cell + "{'EACH': [4]}" + EACH)
    earlier = names["k"].tuning
    run(cell + "{'EACH': [8, 4]}" + EACH)
    kernel, found = names["k"], names["k"].tuning
    assert found is not earlier and [t.config["EACH"] for t in found.trials] == [4, 8]
    loaded = wb.load_tuning(found.save(tmp_path / "k.json"))
    bare = wb.kernel(kernel.source, "a", "out")
    for tuned in (kernel, found.kernel, bare.with_options(**loaded.options)):
        assert mx.array_equal(tuned(mx.arange(256.0)), 2 * mx.arange(256.0))


@pytest.mark.parametrize(
    ("line", "warns"),
    [
        ("twice -i a -o out --ref twice(a)", True),
        ("twice -i a -o out --ref lambda x: twice(x)", True),
        ("k -i a -o out --ref out", True),
        ("abs -i a -o out --ref dict(out=mx.abs(a))", False),
        ("k -i a=out -o out --ref out", False),
    ],
)
def test_the_card_warns_if_a_rerun_would_be_its_own_reference(run, names, line, warns):
    names.update(twice=lambda x: 2 * x, out=2 * names["a"])
    for _ in range(2):
        assert ("which this cell replaces" in run(f"%%metal {line}{COPY}").text) == warns


def test_a_tuned_grid_still_follows_its_defines(run, names):
    run("%%metal k -i a -o out --grid n // EACH --tune {'EACH': [8]}" + EACH)
    assert mx.array_equal(names["k"](names["a"], defines={"EACH": 2}, init=0), 2 * names["a"])


@pytest.mark.parametrize("tool", ["--tune {'threadgroup': [8]} --no-check", "--verify --budget 1"])
@pytest.mark.parametrize("name", ["seed", "check", "reference"])
def test_a_parameter_may_have_the_name_of_a_tools_setting(run, names, name, tool):
    names["y"] = np.zeros(8, np.float32)
    run(f"""%%metal -i y {name}=3 --grid y.size --ref lambda y, n: y + n {tool}
kernel void add(device float* y, constant int& {name}, uint i [[thread_position_in_grid]]) {{
  y[i] += {name};
}}""")
    assert names["y"].tolist() == [3] * 8


def test_a_tensors_size_and_type_are_rules(run, names):
    torch = pytest.importorskip("torch")
    names["a"] = torch.ones(8)
    run("%%metal k -i a -o out --grid a.size --dtype a.dtype" + COPY)
    other = np.arange(20, dtype=np.int32)
    np.testing.assert_array_equal(names["k"](torch.from_numpy(other)), other, strict=True)


def test_the_card_says_if_a_flag_reads_what_an_input_was_made_from(run):
    line = "%%metal flip -i x=(2 * img) -o out --grid x.shape[::-1] -D W={}.shape[1]"
    assert "reads img, not the input x" in run(line.format("img") + FLIP).text
    assert "not the input" not in run(line.format("x") + FLIP).text


def test_resume_may_go_on_a_line_of_its_own(run, names):
    cell = "%%metal k -i a -o out --grid a.size // EACH --tune "
    run(cell + "{'EACH': [4]}" + EACH)
    run(cell + "{'EACH': [8, 4]} \\\n --resume" + EACH)
    assert [trial.config["EACH"] for trial in names["k"].tuning.trials] == [4, 8]
    assert mx.array_equal(names["out"], 2 * names["a"])
