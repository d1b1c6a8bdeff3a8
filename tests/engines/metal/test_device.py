import json
import subprocess
import sys

import fake_mac
import mlx.core as mx
import pytest

import workbench as wb
from workbench.cli import doctor
from workbench.engines import metal
from workbench.engines.metal import ioreg


def test_a_mac_is_the_default_and_tells_of_itself(mac):
    device = wb.default_device()
    assert (device.kind, device.name, device.memory_size) == ("metal", "Apple M2", 16 << 30)
    assert (device.info["cores"], device.info["max_buffer_length"]) == (10, 8 << 30)
    assert mac.engine.telemetry() == {"load": 0.07, "memory_used": 1200000000}


def test_ioreg_is_asked_seldom(mac, monkeypatch):
    asked = []
    monkeypatch.setattr(ioreg, "_ask", lambda: asked.append(1) or "")
    for _ in range(200):
        mac.engine.telemetry()
    assert len(asked) <= 1


def test_what_ioreg_does_not_tell_is_left_out(monkeypatch):
    with fake_mac.pretend(ioreg_text="") as mac:
        assert "cores" not in mac.engine.device.info and mac.engine.telemetry() == {}
    monkeypatch.setattr(ioreg, "_COMMAND", ("/no/such/ioreg",))
    assert ioreg.Registry().number("gpu-core-count") is None


@pytest.mark.skipif(mx.metal.is_available(), reason="this machine has Metal")
def test_emulation_does_not_make_a_mac(monkeypatch):
    with wb.emulate():
        assert metal.discover() == []
        monkeypatch.setattr(sys, "platform", "darwin")
        assert metal.why_absent().startswith("MLX finds no GPU.")
        monkeypatch.undo()


def test_pyobjc_is_imported_only_when_it_is_needed():
    code = (
        "import sys; sys.modules['Metal'] = None; import mlx.core as mx\n"
        f"mx.device_info = lambda _: {fake_mac.M2}\n"
        "from workbench.engines.metal.engine import MetalEngine\n"
        "engine = MetalEngine(); engine.synchronize(); print(engine.usage()); engine.allocate(4)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "Usage(buffers=0, cache=0, workers=0)\n"
    assert "LaunchError: whole files, Buffers and timing need PyObjC on a Mac" in done.stderr


def test_nothing_on_the_way_to_metal_imports_our_compiler():
    code = (
        "import sys; from unittest.mock import MagicMock\n"
        "sys.modules['Metal'] = sys.modules['objc'] = MagicMock()\n"
        "import workbench.kernels.body, workbench.kernels.file\n"
        "import workbench.engines.metal.engine, workbench.engines.metal.direct\n"
        "print([m for m in sys.modules if m.endswith(('.lower', '.preprocess'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_the_doctor_runs_both_forms_on_metal_and_a_capture_holds_them(mac, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKBENCH_CAPTURES", str(tmp_path))
    monkeypatch.delenv("MTL_CAPTURE_ENABLED", raising=False)
    with pytest.raises(wb.CaptureError, match="MTL_CAPTURE_ENABLED=1"), wb.capture("first"):
        pass
    monkeypatch.setenv("MTL_CAPTURE_ENABLED", "1")
    with wb.capture("first") as capture:
        doctor._probe("metal")
    assert capture.gputrace == tmp_path / "first" / "first.gputrace"
    events = json.loads(capture.timeline.read_text())["traceEvents"]
    launches = {e["name"]: e["args"].get("enqueued") for e in events if e.get("cat") == "launch"}
    assert launches == {"doctor": True, "reverse": None}
