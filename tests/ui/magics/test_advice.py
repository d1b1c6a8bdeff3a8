"""A hint fits its cause, and in a cell it names a flag that exists."""

import re

import pytest

from workbench.ui.magics.flags import FLAGS

BODY = "%%metal f -i a img k -o out\nuint i = thread_position_in_grid.x;\n"
FILE = " void f(device float* a, uint i [[thread_position_in_grid]]) { a[i] = 1; }"


@pytest.fixture(autouse=True)
def arrays(run):
    run("a, img, k = mx.arange(64.0) / 64, mx.ones((48, 64)), 3")


@pytest.mark.parametrize(
    ("cell", "advice"),
    [
        (BODY + "out[i] = img[0][i];", "A buffer is flat"),
        (BODY + "out[i] = a[i] * k[0];", "one value, not an array"),
        (BODY + "out[i] = a[i]**2;", "Metal has no **"),
        (BODY + "out[i] = a[i] ^ 2;", "write pow(x, y)"),
        (BODY + "out[i] = a[i] % 2;", "write fmod(x, y)"),
        (BODY + "out[i] = a[i / 2.0];", "An index is one integer"),
        (BODY + "out[thread_position_in_grid] = 0;", "take a vector's .x"),
        (BODY + "flaot z = 1;", "Did you mean `float`?"),
        (BODY + "vec3 z;", "write float3"),
        (BODY + "z = 1;", "Declare it with its type"),
        (BODY + "out[i] = softplus(a[i]);", "no such function"),
        (BODY + "out[i] = np.exp(a[i]);", "That is Python's"),
        (BODY + "out[i] = bias[i];", "list it with -i"),
        ("%%metal\nkernal" + FILE, "write `kernel`"),
        ("%%metal f -i a -o out\nkernal" + FILE, "write `kernel`"),
        ("%%metal\n__global__ void f(float* a) {}", "is CUDA's"),
        ("%%metal f -i a -o out\n__global__ void f(float* a) {}", "is CUDA's"),
        ("%%metal f -i a -o out --grid 64 48\n;", "Write --grid 64, 48."),
        ("%%metal f -i a -o out --threadgroup 8x4\n;", "Write --threadgroup 8, 4."),
        ("%%metal f -i a -o out --ref a -check\n;", "For the flag, write --check."),
        ("%%metal f -i a -o out --groups 2\n;", "--groups needs --threadgroup"),
    ],
)
def test_a_mistake_gets_its_own_hint(run, cell, advice):
    said = run(cell, fails=True).printed
    assert advice in said
    assert set(re.findall(r"--[a-z-]+", said)) <= set(FLAGS)


@pytest.mark.parametrize("line", ["float total = 1; out[i] = totl;", "float x = 1; float x = 2;"])
def test_no_hint_is_given_for_another_mistake(run, line):
    assert run(BODY + line, fails=True).error.hint == ""


def test_the_advice_on_erf_cures_it(run):
    cell = "%%metal f -i a -o out --ref mx.erf(a) {}\nuint i = thread_position_in_grid.x;\n"
    cell += "out[i] = erf(a[i]);"
    cure = re.search("--header '.*'", run(cell.format(""), fails=True).error.hint)[0]
    assert "matches the reference" in run(cell.format(cure)).text


def test_advice_is_a_flag_in_a_cell_and_a_keyword_in_python(run):
    cell = "%%metal f -i a -o out --grid 2 --threadgroup 32 --init 0\nout[0] = 0;"
    assert "write --groups 2." in run(cell).text
    with pytest.warns(UserWarning, match=r"write groups=3\."):
        run("f(a, grid=3)")


def test_a_sampled_profile_names_the_flag_that_runs_it_all(run, monkeypatch):
    monkeypatch.setattr("workbench.engines.cpu.instrument.profiler.listener.BUDGET", 1000)
    cell = "%%metal f -i img -o out --profile {}\nout[thread_position_in_grid.x] = 0;"
    assert "Pass --no-sample" in run(cell.format("")).text
    assert "Pass sample=False" in run("print(f.profile(img))").text
    assert "Sampled" not in run(cell.format("--no-sample")).text


@pytest.mark.parametrize("top", ["%%metal f -i a -o out\n", "%%metal f -i a \\\n -o out\n"])
def test_blank_lines_above_the_magic_count(run, top):
    cell = f"\n \n{top}out[0] = c;"
    assert run(cell, fails=True).error.line == len(cell.splitlines())


def test_a_function_as_reference_gets_a_files_arguments_by_name(run):
    cell = """%%metal saxpy -i a y=b --grid 64 --ref (lambda x, y: 2 * x + y)
    kernel void saxpy(const device float* x, device float* y, uint i [[thread_position_in_grid]]) {
      y[i] += 2 * x[i];
    }"""
    run("b = wb.Buffer(mx.ones(64))")
    assert "matches the reference" in run(cell).text


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("for _ in range(100):\n    y = a @ a", 3),
        ("a @ a\ny = a + 1", 2),
        ("for _ in range(3): mx.eval(a @ a)", None),
        ("y = a\nfor _ in range(3): y = y * a", None),
        ("y = [a @ a for _ in range(3)]", None),
    ],
)
def test_gpu_time_tells_of_work_that_is_dropped(run, shell, code, line):
    before = set(shell.user_ns)
    warnings = run(f"%%gpu_time --budget 0.01\n{code}").result.warnings
    assert [text.partition(" makes")[0] for text in warnings] == [f"Line {line}"] * bool(line)
    assert not any("workbench" in name for name in shell.user_ns.keys() - before)


def test_gpu_time_gives_no_verdict_on_a_cell_with_no_arrays(run):
    cell = run("%%gpu_time --budget 0.01\nsum(range(100_000))")
    assert cell.result.verdict.startswith("No verdict") and "bound by" not in cell.html


def test_an_index_with_a_comma_is_a_warning_on_the_card(run):
    assert "line 3: Metal reads img[y, x] as img[x]" in run(BODY + "out[i] = img[0, i];").text
    fine = "auto f = [i, k](uint j) { return j + i; }; out[i] = a[min(f(0), 63u)];"
    assert "Metal reads" not in run(BODY + fine).text


def test_a_tuning_names_the_flags_that_go_on_with_it(run):
    cell = "%%metal f -i a -o out --tune {'N': list(range(1, 40))} --budget 0.01 %s\n"
    cell += "uint i = thread_position_in_grid.x; out[i] = a[i] + 0 * a[i + N];"
    assert "give --no-check" in run(cell.replace("%s", ""), fails=True).printed
    assert "pass --resume" in run(cell.replace("%s", "--no-check")).text


def test_the_call_on_a_card_is_python_whatever_the_parameters_are_named(run, shell):
    cell = """%%metal copy -i in=a y=b --grid 64
    kernel void copy(const device float* in, device float* y, uint i [[thread_position_in_grid]]) {
      y[i] += in[i];
    }"""
    run("b = np.zeros(64, np.float32)")
    run(run(cell).text.partition("From Python: ")[2])
    assert shell.user_ns["b"].tolist() == [i / 32 for i in range(64)]
