"""Only Metal's own two calls, and `open`, are replaced."""

import subprocess
from pathlib import Path

import mlx.core as mx
import pytest

import workbench as wb
from workbench.tracing import gputrace, recording


@pytest.fixture
def calls(monkeypatch):
    calls = []

    def start(path):
        assert isinstance(path, str) and path.endswith(".gputrace")
        Path(path).mkdir()  # Metal also refuses a path that exists.
        calls.append("start")

    monkeypatch.setattr(gputrace, "supported", lambda: True)
    monkeypatch.setattr(mx.metal, "start_capture", start)
    monkeypatch.setattr(mx.metal, "stop_capture", lambda: calls.append("stop"))
    monkeypatch.setattr(mx, "synchronize", lambda *_: calls.append("wait"))
    for name in ("MTL_CAPTURE_ENABLED", "METAL_CAPTURE_ENABLED"):
        monkeypatch.delenv(name, raising=False)
    return calls


def test_metal_is_waited_for_before_and_after_the_start_and_before_the_stop(calls):
    with wb.capture("my run") as capture:
        calls.append("work")
    steps = [call for last, call in zip([None, *calls], calls, strict=False) if call != last]
    assert steps == ["wait", "start", "wait", "work", "wait", "stop"]
    assert capture.gputrace == capture.timeline.with_name("my-run.gputrace")


def test_metal_stops_when_the_block_fails(calls):
    with pytest.raises(KeyboardInterrupt), wb.capture():
        raise KeyboardInterrupt
    assert calls[-1] == "stop"


def test_the_timeline_alone(calls):
    with wb.capture(gputrace=False) as capture:
        pass
    assert "start" not in calls and capture.gputrace is None


@pytest.mark.parametrize(
    ("reason", "variable", "advice"),
    [
        ("Capturing is not supported.", None, "MTL_CAPTURE_ENABLED=1 when it started"),
        ("Capture layer is not inserted.", None, "`workbench install-kernel`"),
        ("Capturing is not supported.", "METAL_CAPTURE_ENABLED", "MLX documents another name"),
        ("Capturing is not supported.", "MTL_CAPTURE_ENABLED", "set too late"),
        ("Already capturing.", None, "mx.metal.stop_capture()"),
    ],
)
def test_a_refusal_says_how_to_cure_it(calls, folder, monkeypatch, reason, variable, advice):
    def refuse(path):
        raise RuntimeError(f"[metal::start_capture] Failed to start: {reason}")

    monkeypatch.setattr(mx.metal, "start_capture", refuse)
    if variable:
        monkeypatch.setenv(variable, "1")
    with pytest.raises(wb.CaptureError) as error, wb.capture():
        pass
    assert str(error.value).startswith(f"Metal cannot start a capture: {reason} ")
    assert advice in str(error.value) and "gputrace=False" in str(error.value)
    assert (recording.current(), list(folder.iterdir()), "stop" in calls) == (None, [], False)


def test_the_obstacle_is_known_beforehand(calls, monkeypatch):
    assert "`workbench lab`" in gputrace.obstacle()
    monkeypatch.setenv("MTL_CAPTURE_ENABLED", "1")
    assert gputrace.obstacle() is None


@pytest.mark.skipif(gputrace.supported(), reason="this is a Mac")
def test_off_a_mac_there_is_no_gputrace_even_under_emulation():
    with wb.emulate(), wb.capture() as capture:
        assert gputrace.obstacle() == "A .gputrace for Xcode needs a Mac."
    assert list(capture.timeline.parent.iterdir()) == [capture.timeline]


def test_xcode_gets_the_path_as_one_argument(monkeypatch):
    commands, said = [], "Unable to find application named 'Xcode'\n"

    def run(command, **_):
        commands.append(command)
        return subprocess.CompletedProcess(command, len(commands) - 1, "", said)

    monkeypatch.setattr(subprocess, "run", run)
    gputrace.open_in_xcode(path := Path("/a b/$(c).gputrace"))
    assert commands == [["/usr/bin/open", "-a", "Xcode", str(path)]]
    with pytest.raises(wb.CaptureError, match=r"named 'Xcode'\. It needs a Mac with"):
        gputrace.open_in_xcode(path)
