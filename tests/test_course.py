"""The saved notebooks read as one course. nbval runs them."""

import json
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "notebooks"
PATHS = sorted(FOLDER.glob("*.ipynb"))


def cells(path, kind):
    found = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in found if cell["cell_type"] == kind]


def prose(path):
    return ["".join(cell["source"]) for cell in cells(path, "markdown")]


def link(path):
    return f"[{prose(path)[0].splitlines()[0].removeprefix('# ')}]({path.name})"


def test_each_notebook_is_numbered_listed_in_the_tour_and_led_to():
    for number, path in enumerate(PATHS, 1):
        assert path.name.startswith(f"{number:02}-") and link(path).startswith(f"[{number}. ")
        if number > 1:
            assert f"**Next:** {link(path)}" in prose(PATHS[number - 2])[-1]
            assert f"| {link(path)} |" in prose(PATHS[0])[-1]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_a_saved_notebook_reads_well_anywhere(path):
    for target in re.findall(r"\]\((?!https:)([^)]+)\)", "\n".join(prose(path))):
        assert (FOLDER / target).is_file()
    code = cells(path, "code")
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell["outputs"]):
        assert output["output_type"] != "error" and output.get("name") != "stderr"
        assert not re.findall(r"(?<![\w/])/(?:Users|home|root|tmp|var|work)/", json.dumps(output))
        if figure := output.get("data", {}).get("application/vnd.plotly.v1+json"):
            assert figure["config"]["showSendToCloud"] is False
            assert "image/svg+xml" in output["data"]
    assert path.stat().st_size < 150_000
