import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import workbench as wb
from workbench.tracing import timeline
from workbench.tracing.timeline import Header, Reading, Span, Timeline

VERSION_1 = Path(__file__).with_name("timeline-v1.json")  # Must open for ever: never edit it.


def test_version_1_opens():
    found = timeline.read(VERSION_1)
    assert found.header == Header("soft max", datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC), 0.25)
    assert timeline.read_header(VERSION_1) == found.header
    assert [(s.kind, s.name, s.track, s.start, s.duration) for s in found.spans] == [
        ("cell", "cell 4", "cells", 0, 0.25),
        ("eval", "mx.eval", "mx.eval", 0.23, 0.015),
        ("compile", "softmax", "cuda:0 compiles", 0.001, 0.2),
        ("launch", "softmax", "cuda:0 kernels", 0.21, 0.0005),
        ("launch", "scale", "metal enqueued", 0.22, 0.00002),
        ("copy", "x", "cuda:0 copies", 0.205, 0.004),
    ]
    assert found.memory == (
        Reading(0, "host", 4 << 20, 0),
        Reading(0.205, "cuda:0", 8 << 20, 1 << 20),
    )


def test_what_is_read_is_written_back(tmp_path):
    timeline.write(timeline.read(VERSION_1), path := tmp_path / "t.json")
    assert (
        json.loads(path.read_text())["traceEvents"]
        == (json.loads(VERSION_1.read_text())["traceEvents"])
    )


def test_spans_that_overlap_go_on_threads_of_their_own(tmp_path):
    spans = tuple(Span("compile", "k", "cpu compiles", start, 2) for start in (0, 1, 2))
    header = Header("x", datetime.now(UTC), 4)
    timeline.write(Timeline(header, spans, ()), path := tmp_path / "t.json")
    events = json.loads(path.read_text())["traceEvents"]
    assert {e["ts"]: e["tid"] for e in events if e["ph"] == "X"} == {0: 1, 1e6: 2, 2e6: 1}
    assert timeline.read(path).tracks() == ["cpu compiles"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again(tmp_path, encoding):
    text = json.dumps(json.loads(VERSION_1.read_text()), indent=2, sort_keys=True)
    (path := tmp_path / "t.json").write_text(text, encoding, newline="\r\n")
    assert timeline.read(path) == timeline.read(VERSION_1)
    assert timeline.read_header(path).name == "soft max"


@pytest.mark.parametrize("read", [timeline.read, timeline.read_header])
def test_a_newer_version_is_refused(tmp_path, read):
    (path := tmp_path / "t.json").write_text(
        VERSION_1.read_text().replace('"version": 1', '"version": 2')
    )
    with pytest.raises(wb.CaptureError, match=r"version 2 timeline.*up to version 1\. Upgrade"):
        read(path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"traceEvents": []}',
        pytest.param("[" * 100_000, id="deep"),
        pytest.param(VERSION_1.read_text()[:900], id="cut"),
        pytest.param(VERSION_1.read_text().replace("15000.0", "NaN"), id="nan"),
    ],
)
def test_damage_is_named(tmp_path, text):
    (path := tmp_path / "t.json").write_text(text)
    with pytest.raises(wb.CaptureError, match="is damaged, or is not a capture's timeline"):
        timeline.read(path)


def test_overlaps_count_once_and_pauses_between_cells_not_at_all():
    times = [("cell", 0, 4), ("cell", 10, 2), ("eval", 1, 2), ("launch", 2, 1.5), ("eval", 10, 1)]
    spans = tuple(timeline.Span(kind, "", kind, start, took) for kind, start, took in times)
    header = timeline.Header("", datetime.now(), 20)
    assert timeline.Timeline(header, spans, ()).accounts() == (6, 2.5)
    assert timeline.Timeline(header, spans[2:], ()).accounts() == (20, 16.5)
