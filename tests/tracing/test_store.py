import subprocess
import sys

import pytest

import workbench as wb
from workbench.tracing import store


def take(name):
    with wb.capture(name, gputrace=False) as capture:
        return capture


def test_nothing_is_overwritten(folder):
    first = take("run")
    saved = first.timeline.read_bytes()
    (folder / "run-2").write_text("the user's own")
    second = take("run")
    assert [c.timeline.parent.name for c in (first, second)] == ["run", "run-3"]
    assert first.timeline.read_bytes() == saved
    assert (folder / "run-2").read_text() == "the user's own"


@pytest.mark.parametrize(
    "name",
    ["../up", "/etc/x", "..", ".", "", "a/b\\c", "nul\0", "<b>é</b>", "\U00020000" * 200, "\udc80"],
)
def test_a_name_stays_inside_the_folder(folder, name):
    capture = take(name)
    assert capture.timeline.resolve().parent.parent == folder.resolve()
    assert store.captures() == [capture]


@pytest.mark.parametrize(
    ("name", "message"), [(3, "is a string, not int"), ("x" * 201, "at most 200 characters")]
)
def test_bad_names(name, message):
    with pytest.raises(wb.CaptureError, match=message):
        take(name)


def test_the_default_folder_is_in_the_working_one(tmp_path, monkeypatch):
    monkeypatch.delenv("WORKBENCH_CAPTURES")
    monkeypatch.chdir(tmp_path)
    with wb.capture("x", gputrace=False) as capture:
        monkeypatch.chdir(tmp_path.parent)
    assert capture.timeline == tmp_path / "captures/x/timeline.json"
    assert capture.timeline.exists()


def test_the_list_is_newest_first_and_survives_a_restart():
    assert store.captures() == []
    take("b"), take("a <i>")
    code = "import workbench as wb; print([(c.name, c.nbytes > 0) for c in wb.captures()])"
    listed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert listed.stdout == "[('a <i>', True), ('b', True)]\n", listed.stderr


def test_a_damaged_capture_is_listed_last_and_sizes_count_every_file():
    good, bad = take("good"), take("bad")
    bad.timeline.write_text("{")
    (inner := bad.timeline.parent / "more").mkdir()
    (inner / "data").write_bytes(bytes(999))
    assert store.captures() == [good, bad]
    assert bad.nbytes == 1000


def test_an_unwritable_folder(folder):
    folder.write_text("a file")
    with pytest.raises(wb.CaptureError, match=r"cannot write a capture in .*WORKBENCH_CAPTURES"):
        take("x")
    folder.unlink()
    assert take("x").timeline.exists()


def test_a_capture_whose_process_died_is_listed_as_unfinished():
    program = "import workbench as wb\nwith wb.capture('cut', gputrace=False): print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", program], **pipes) as process:
        process.stdout.readline()
        assert store.captures() == []
        process.kill()
    (found,) = store.captures()
    assert (found.name, found.unfinished) == ("cut", True)
    assert str(found).startswith("unfinished capture 'cut'")
