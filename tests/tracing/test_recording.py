import json
import shutil
import time
import uuid

import mlx.core as mx
import pytest

import workbench as wb
from workbench.core import events
from workbench.tracing import recording, timeline

pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def nothing_left():
    before = mx.eval, mx.async_eval, list(events.listeners)
    yield
    assert (mx.eval, mx.async_eval, events.listeners) == before
    assert recording.current() is None


def capture(name="x", **options):
    return wb.capture(name, gputrace=False, **options)


def trace(made, phase="X"):
    return [e for e in json.loads(made.timeline.read_text())["traceEvents"] if e["ph"] == phase]


def test_compiles_launches_evals_and_memory():
    source = f"out[thread_position_in_grid.x] = x[0] + {uuid.uuid4().int % 10**9};"
    fill = wb.kernel(source, inputs=["x"], outputs=["out"], name="fill")
    start = time.perf_counter()
    with capture() as made:
        kept = fill(mx.ones(1 << 20))
        mx.eval(kept)
    elapsed = time.perf_counter() - start
    spans = trace(made)
    assert {"compile", "launch", "eval"} <= {e["cat"] for e in spans}
    (launch,) = (e for e in spans if e["cat"] == "launch")
    assert (launch["name"], launch["args"]["grid"]) == ("fill", [1 << 20, 1, 1])
    assert all(0 <= e["ts"] <= e["ts"] + e["dur"] <= elapsed * 1e6 for e in spans)
    active = [e["args"]["active"] for e in trace(made, "C") if e["name"] == "host memory"]
    assert max(active) - min(active) >= 4 << 20
    assert made.gputrace is None
    assert [e["args"]["code"] for e in spans if e["name"] == "mx.eval"] == ["mx.eval(kept)"]


def test_queued_launches_fall_on_the_right_side_of_the_start():
    source = "kernel void bump(device int* x) { x[0] += 1; }"
    bump, x = wb.compile(source).bump, wb.Buffer.zeros(1, mx.int32)
    bump(x, grid=1)
    with capture() as made:
        for _ in range(3):
            bump(x, grid=1)
    assert [e["name"] for e in trace(made) if e["cat"] == "launch"] == ["bump"] * 3


def test_a_lazy_launch_is_on_a_track_apart():
    with capture() as made:
        for details in ({"enqueued": True}, {}):
            with events.timed("launch", "k", "metal", **details):
                mx.async_eval(mx.ones(1))
    spans = timeline.read(made.timeline).spans
    assert {(s.name, s.track, s.details.get("enqueued")) for s in spans} == {
        ("k", "metal enqueued", True),
        ("k", "metal kernels", None),
        ("mx.async_eval", "mx.eval", True),
    }


def test_a_namespace_has_its_lazy_work_forced():
    namespace = {"earlier": mx.ones(1 << 24)}
    before = mx.get_active_memory()
    with capture(namespace=namespace) as made:
        namespace["new"] = mx.ones(1 << 20)
    assert mx.get_active_memory() - before == pytest.approx(4 << 20, abs=1 << 20)
    assert [e["args"] for e in trace(made)] == [{"forced": 1}]


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_block_that_fails_keeps_its_capture_and_its_error(error):
    with pytest.raises(error), capture() as made:
        mx.eval(mx.ones(2))
        raise error
    assert [e["name"] for e in trace(made)] == ["mx.eval"]
    assert timeline.read_header(made.timeline).error == error.__name__


def test_an_interrupt_while_it_stops_still_saves(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), capture() as made:
        monkeypatch.setattr(mx, "synchronize", interrupted)
    assert timeline.read_header(made.timeline).error == "KeyboardInterrupt"


def test_a_nested_capture_is_refused_and_the_outer_one_goes_on(folder):
    with capture("outer") as made:
        refusal = pytest.raises(wb.CaptureError, match=r"'outer' is still running.*do not nest")
        with refusal, capture("inner"):
            pass
        mx.eval(mx.ones(2))
    assert len(trace(made)) == 1
    assert [path.name for path in folder.iterdir()] == ["outer"]


def test_a_stop_with_no_start():
    with pytest.raises(wb.CaptureError, match="no capture is running"):
        recording.stop()


def test_a_folder_that_goes_away_or_turns_unwritable(folder):
    with capture() as made:
        shutil.rmtree(folder)
    assert made.timeline.exists()
    with pytest.raises(wb.CaptureError, match="cannot write a capture"), capture():
        shutil.rmtree(folder)
        folder.write_text("a file")


def test_an_eval_imported_inside_still_works_afterwards():
    with capture() as made:
        from mlx.core import eval as kept
    kept(value := mx.ones(2) + 1)
    assert value.tolist() == [2, 2] and trace(made) == []


def test_a_long_capture_is_bounded_and_keeps_its_peak(monkeypatch):
    monkeypatch.setattr(recording, "MAX_SPANS", 10)
    monkeypatch.setattr(recording, "MAX_READINGS", 16)
    with capture() as made:
        for n in range(1, 101):
            mx.eval(mx.ones(8 << 20 if n == 20 else 16384 * n, mx.uint8))
    found = timeline.read(made.timeline)
    assert (len(found.spans), found.header.dropped) == (10, 90)
    active = [reading.active for reading in found.memory]
    assert len(active) <= 16 and max(active) - min(active) >= 8 << 20
