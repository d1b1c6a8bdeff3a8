"""The timeline's file: Chrome's trace-event JSON, with a version in ``otherData``."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from workbench.errors import CaptureError

FORMAT = "metal-workbench-timeline"
VERSION = 1
MAX_BYTES = 256 << 20

_HEADER = b'\n"otherData": '  # No string can hold it, since JSON escapes newlines.
_TRACK_ORDER = ("cell", "eval", "compile", "launch", "copy")


@dataclass(frozen=True)
class Span:
    """Something that took time. Times are seconds from the start of the capture."""

    kind: str  # "cell", "eval", "compile", "launch" or "copy".
    name: str
    track: str
    start: float
    duration: float
    details: Mapping[str, Any] = field(default_factory=dict)


class Reading(NamedTuple):
    """The bytes in use at one time, in the host's memory or a card's."""

    time: float
    where: str
    active: int
    cache: int


@dataclass(frozen=True)
class Header:
    name: str
    started: datetime
    duration: float
    error: str | None = None  # The type of the exception that ended the capture.
    dropped: int = 0  # Spans that came after the limit.


@dataclass(frozen=True)
class Timeline:
    header: Header
    spans: tuple[Span, ...]
    memory: tuple[Reading, ...]

    def tracks(self) -> list[str]:
        """From the top of a picture down."""
        rank = {kind: index for index, kind in enumerate(_TRACK_ORDER)}
        order = {span.track: rank.get(span.kind, len(rank)) for span in self.spans}
        return sorted(order, key=lambda track: (order[track], track))

    def accounts(self) -> tuple[float, float]:
        """The seconds in which code ran, and those of them that no eval, launch or copy explains.

        A capture of several cells also spans the pauses between them, which count for neither.
        """
        cells = [span for span in self.spans if span.kind == "cell"]
        ran = _covered(cells) if cells else self.header.duration
        work = [span for span in self.spans if span.kind != "cell"]
        return ran, max(0.0, (_covered(self.spans) if cells else ran) - _covered(work))


def _covered(spans: Iterable[Span]) -> float:
    """Where they overlap, that counts once."""
    total = reached = 0.0
    for span in sorted(spans, key=lambda span: span.start):
        end = max(reached, span.start + span.duration)
        total, reached = total + end - max(reached, span.start), end
    return total


def write(timeline: Timeline, path: Path) -> None:
    """One event a line, and the header last, so that a list of captures reads only the end."""
    header = timeline.header
    other = {
        "format": FORMAT,
        "version": VERSION,
        "name": header.name,
        "started": header.started.isoformat(),
        "duration": _microseconds(header.duration),
        "error": header.error,
        "dropped": header.dropped,
    }
    events = ",\n".join(json.dumps(event, default=str) for event in _events(timeline))
    text = f'{{"traceEvents": [\n{events}\n],\n"displayTimeUnit": "ms",'
    partial = path.with_suffix(".part")
    partial.write_bytes(text.encode() + _HEADER + json.dumps(other).encode() + b"}\n")
    partial.replace(path)


def read(path: Path) -> Timeline:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CaptureError(f"{path} is over {MAX_BYTES >> 20} MiB. Open it in Perfetto.")
        document = json.loads(path.read_bytes())
        header = _header(document["otherData"], path)
        events = document["traceEvents"]
        notes = (e for e in events if e["ph"] == "M" and e["name"] == "thread_name")
        tracks = {e["tid"]: e["args"]["name"] for e in notes}
        spans = tuple(
            Span(
                str(e["cat"]),
                str(e["name"]),
                str(tracks[e["tid"]]),
                _seconds(e["ts"]),
                _seconds(e["dur"]),
                dict(e.get("args", {})),
            )
            for e in events
            if e["ph"] == "X"
        )
        memory = tuple(
            Reading(
                _seconds(e["ts"]),
                e["name"].removesuffix(" memory"),
                int(e["args"]["active"]),
                int(e["args"]["cache"]),
            )
            for e in events
            if e["ph"] == "C"
        )
    except OSError as error:
        raise CaptureError(f"cannot read {path}: {error.strerror}.") from None
    except _DAMAGE:
        raise CaptureError(f"{path} is damaged, or is not a capture's timeline.") from None
    return Timeline(header, spans, memory)


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 8192))
            tail = file.read().rpartition(_HEADER)[2]
        return _header(json.loads(tail.rstrip().removesuffix(b"}")), path)
    except (OSError, *_DAMAGE):  # An editor may have laid it out anew.
        return read(path).header


_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


def _header(other: Mapping[str, Any], path: Path) -> Header:
    if other["format"] != FORMAT:
        raise ValueError
    if other["version"] > VERSION:
        raise CaptureError(
            f"{path} is a version {other['version']} timeline, and this workbench reads up to"
            f" version {VERSION}. Upgrade metal-workbench, or open it in Perfetto."
        )
    started = datetime.fromisoformat(other["started"]).astimezone()
    duration, dropped = _seconds(other["duration"]), int(other["dropped"])
    return Header(str(other["name"]), started, duration, other["error"], dropped)


def _seconds(microseconds: float) -> float:
    if not math.isfinite(microseconds):
        raise ValueError
    return microseconds / 1e6


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    yield {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": timeline.header.name}}
    thread = 0
    for track in timeline.tracks():
        for lane in _lanes(span for span in timeline.spans if span.track == track):
            thread += 1
            place = {"pid": 1, "tid": thread}
            yield {"name": "thread_name", "ph": "M", **place, "args": {"name": track}}
            for span in lane:
                times = {"ts": _microseconds(span.start), "dur": _microseconds(span.duration)}
                what: dict[str, Any] = {"name": span.name, "cat": span.kind, "ph": "X"}
                yield {**what, **times, **place, "args": dict(span.details)}
    for time, where, active, cache in timeline.memory:
        what = {"name": f"{where} memory", "ph": "C", "ts": _microseconds(time), "pid": 1}
        yield {**what, "args": {"active": active, "cache": cache}}


def _lanes(spans: Iterable[Span]) -> list[list[Span]]:
    """Trace viewers drop spans that overlap on one thread, as parallel compiles would."""
    lanes: list[list[Span]] = []
    for span in sorted(spans, key=lambda span: span.start):
        free = (lane for lane in lanes if lane[-1].start + lane[-1].duration <= span.start)
        if (lane := next(free, None)) is None:
            lanes.append(lane := [])
        lane.append(span)
    return lanes
