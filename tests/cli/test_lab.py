import json
import os

import nbformat
import pytest
from jupyterlab.labapp import LabApp
from nbformat.sign import NotebookNotary

from workbench import cli
from workbench.cli import lab

OPENS_TOUR = "--LabApp.default_url=/lab/tree/metal-course/01-tour.ipynb"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Runs `workbench lab` up to the start of the server, and returns the server's arguments."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {**os.environ, "JUPYTER_DATA_DIR": str(tmp_path / "data")})
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    started = []
    monkeypatch.setattr(LabApp, "launch_instance", started.append)

    def start(*argv):
        assert cli.main(["lab", *argv]) == 0
        return started.pop()

    return start


def test_it_opens_a_trusted_tour_and_leaves_the_token_and_address_alone(start, tmp_path):
    assert start("--port", "9999") == [
        f"--ServerApp.root_dir={tmp_path}",
        OPENS_TOUR,
        "--port",
        "9999",
    ]
    tour = tmp_path / "metal-course" / lab.TOUR
    assert tour.read_bytes() == (lab.course_source() / lab.TOUR).read_bytes()
    assert NotebookNotary().check_signature(nbformat.read(tour, as_version=4))
    assert not (tour.parent / "sanitize.cfg").exists()


def test_edits_stay_and_a_deleted_notebook_comes_back(start, tmp_path):
    start()
    tour = tmp_path / "metal-course" / lab.TOUR
    tour.write_text("mine")
    start()
    assert tour.read_text() == "mine"
    tour.unlink()
    start()
    assert json.loads(tour.read_text())["cells"]


@pytest.mark.parametrize(
    "argv",
    [["my work"], ["--notebook-dir", "my work"], ["--ServerApp.root_dir=my work", "--no-browser"]],
)
def test_the_course_goes_where_jupyter_will_serve(start, tmp_path, argv):
    (tmp_path / "my work").mkdir()
    assert start(*argv) == [OPENS_TOUR, *argv]
    assert [path.parent.name for path in tmp_path.rglob("metal-course")] == ["my work"]


def test_inside_the_course_it_makes_no_second_copy(start, tmp_path, monkeypatch):
    start()
    monkeypatch.chdir(tmp_path / "metal-course")
    assert "--LabApp.default_url=/lab/tree/01-tour.ipynb" in start()


def test_a_notebook_of_your_own_opens_instead(start, tmp_path):
    (tmp_path / "mine.ipynb").touch()
    assert start("mine.ipynb") == ["mine.ipynb"]
    assert start("--no-course") == []
    assert not (tmp_path / "metal-course").exists()
    assert OPENS_TOUR not in start("--LabApp.default_url=/doc")


def test_it_starts_even_where_the_course_cannot_be_copied(start, tmp_path, capsys):
    (tmp_path / "metal-course").touch()
    assert OPENS_TOUR not in start()
    assert "Cannot copy the course" in capsys.readouterr().err


def test_a_missing_folder_is_named(start, capsys):
    assert cli.main(["lab", "nowhere"]) == 1
    assert capsys.readouterr().err == "workbench lab: there is no file or folder 'nowhere'.\n"


def test_root_is_allowed_once(start, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert start("--no-course") == start("--no-course", "--allow-root") == ["--allow-root"]


def test_the_environment_of_kernels(start):
    os.environ.pop("MLX_METAL_FAST_SYNCH", None)
    start("--no-course")
    assert os.environ["MTL_CAPTURE_ENABLED"] == "1" and "MLX_METAL_FAST_SYNCH" not in os.environ
    assert start("--no-course", "--no-capture", "--fast-synch") == []
    assert os.environ["MLX_METAL_FAST_SYNCH"] == "1" and "MTL_CAPTURE_ENABLED" not in os.environ


def test_install_kernel(start, tmp_path, capsys):
    assert cli.main(["install-kernel", "--fast-synch"]) == 0
    spec = json.loads((tmp_path / "data/kernels/metal-workbench/kernel.json").read_text())
    assert spec["env"] == {"MTL_CAPTURE_ENABLED": "1", "MLX_METAL_FAST_SYNCH": "1"}
    assert spec["argv"][-1] == "--ext=workbench.ui.loading"
    assert spec["display_name"] in capsys.readouterr().out
    assert cli.main(["install-kernel", "--name", "two words"]) == 1
    assert "cannot register the kernel" in capsys.readouterr().err
