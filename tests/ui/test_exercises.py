"""Each exercise fails as it is given, and passes with the solution that follows it."""

import re
from itertools import pairwise
from pathlib import Path

import nbformat
import pytest

CELLS = nbformat.read(Path(__file__).parents[2] / "notebooks/05-exercises.ipynb", 4).cells
EXERCISES = {
    cell.source.split()[1]: (cell, after)
    for cell, after in pairwise(CELLS)
    if cell.source.startswith("%%metal")
}


def is_solved(shown):
    return bool(re.search(r"verify of \w+: no failure in \d+ trials\n", shown))


@pytest.mark.parametrize(("exercise", "answer"), EXERCISES.values(), ids=EXERCISES)
def test_the_solution_solves_it(run, exercise, answer):
    # nbval holds the saved outputs to what the cell shows now.
    assert not is_solved(exercise.outputs[-1].data["text/plain"])
    run(next(cell.source for cell in CELLS if cell.cell_type == "code"))
    (solution,) = re.findall(r"```c\+\+\n(.*?)```", answer.source, re.DOTALL)
    magic = re.match(r"(.*\\\n)*.*\n", exercise.source)[0]
    shown = run(magic + solution).text
    assert is_solved(shown), shown
