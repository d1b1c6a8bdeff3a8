import numpy as np
import pytest

CELL = """%%metal step -i x -o out --into x --ref np.array(x) + 1 --check
uint i = thread_position_in_grid.x;
out[i] = x[i] + 1;"""


@pytest.mark.parametrize("hold", ["np.array", "wb.Buffer"])
def test_a_cell_writes_into_an_array_and_its_callable_does_not(run, shell, hold):
    run(f"x = {hold}(np.zeros(5, np.float32))")
    for _ in range(2):
        text = run(CELL).text
        assert "matches the reference" in text and "no findings" in text
    assert shell.user_ns["out"] is shell.user_ns["x"]
    assert run("step(x)").result.tolist() == [3] * 5
    assert np.asarray(shell.user_ns["x"]).tolist() == [2] * 5


@pytest.mark.parametrize("hold", ["np.array", "wb.Buffer"])
def test_a_reference_in_a_list_is_taken_before_the_launch(run, hold):
    run(f"x = {hold}(np.zeros(5, np.float32))")
    assert "5 of 5 elements differ" in run(CELL.replace("np.array(x) + 1", "[x]")).text


def test_a_kernel_does_not_replace_its_destination(run, shell):
    run("x, step = np.zeros((2, 5), np.float32)")
    assert "would replace" in run(CELL.replace("--into x", "--into step"), fails=True).text
    assert shell.user_ns["step"].tolist() == [0] * 5


ROWS = """
uint i = thread_position_in_grid.x;
out[i] = x[2 * i] + x[2 * i + 1];"""


@pytest.mark.parametrize("tool", ["", "--tune {'threadgroup': [2]}", "--verify --budget 1"])
def test_the_tools_and_the_callable_get_the_arrays_shape_and_type(run, shell, tool):
    x = np.arange(18, dtype=np.float32).reshape(9, 2)
    shell.user_ns.update(x=x, sums=np.zeros(9, np.int32))
    text = run(f"%%metal rows -i x -o out --into sums --ref x.sum(1) {tool}{ROWS}").text
    assert "matches the reference" in text and "error on x (9, 2)" not in text
    np.testing.assert_array_equal(shell.user_ns["rows"](x), x.sum(1, np.int32), strict=True)


@pytest.mark.parametrize("flag", ["--into np.zeros(9, 'f')", "--shape 9"])
def test_on_other_shapes_an_array_replaces_the_cells_shape(run, shell, flag):
    shell.user_ns["x"] = x = np.arange(18, dtype=np.float32).reshape(9, 2)
    run(f"%%metal rows -i x -o out {flag}{ROWS}")
    rows = shell.user_ns["rows"]
    np.testing.assert_array_equal(rows(x[:4], into=np.zeros(4, "f")), x[:4].sum(1))
