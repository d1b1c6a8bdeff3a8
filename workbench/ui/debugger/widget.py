"""Hands a whole recording to the browser, where the scripts in ``static/debugger/`` replay it."""

import zlib
from collections import deque
from pathlib import PurePath
from typing import Any

import anywidget
import numpy as np
import traitlets

from workbench.core.launch import SIMD_WIDTH
from workbench.engines.listeners import Recording
from workbench.tools.debug.trace import Trace
from workbench.ui.views import html

MAX_BYTES = 4 << 20  # Of the packed events. Past it, fewer of the other threads are sent.
MAX_OPEN = 16  # Older widgets give way to their listings.
MAX_LINES = 2000  # A longer file shows only the lines near its code.

# Each after those that it imports.
_SCRIPTS = "elements values moves replay heat source variables threads memory widget"
_open: deque["Debugger"] = deque()


class Debugger(anywidget.AnyWidget):
    _esm = html.script(*(f"debugger/{name}.js" for name in _SCRIPTS.split()))
    _css = html.css("base.css", "debugger.css")

    _outline = traitlets.Dict().tag(sync=True)
    _events = traitlets.Bytes().tag(sync=True)

    def __init__(self, trace: Trace, key: str) -> None:
        recording, notes = trace._replay.recording, list(trace.notes)
        threads = np.arange(len(recording.cut))
        for width in len(threads), SIMD_WIDTH, 1:
            sent = threads // width == recording.thread // width
            if len(events := _packed(recording, sent)) <= MAX_BYTES:
                break
        if not sent.all():
            whose = "this thread" if width == 1 else "this SIMD group"
            notes.append(f"The whole group is too much for a notebook, so only {whose} is shown.")
        outline = _outline(trace) | {
            "key": key,
            "notes": notes,
            "starts": [0, *np.cumsum(np.diff(recording.starts) * sent).tolist()],
            "cut": (recording.cut | ~sent).tolist(),
        }
        super().__init__(_outline=outline, _events=events)
        _open.append(self)
        if len(_open) > MAX_OPEN:
            _open.popleft().close()


def _packed(recording: Recording, threads: np.ndarray) -> bytes:
    """The columns of these threads' events, as replay.js lists them, and then their data."""
    events, moments, data = recording.events, recording.moments, recording.data
    if not threads.all():
        kept = np.repeat(threads, np.diff(recording.starts))
        data = np.frombuffer(data, np.uint8)[np.repeat(kept, events["size"])].tobytes()
        events, moments = events[kept], moments[kept]
    columns = [
        events["offset"].astype(np.float64),
        *(events[n] for n in ("number", "size", "other")),
    ]
    columns += moments, events["object"], events["kind"], events["depth"]
    return zlib.compress(b"".join([*(column.tobytes() for column in columns), data]), 1)


def _outline(trace: Trace) -> dict[str, Any]:
    replay = trace._replay
    recording = replay.recording
    objects = zip(recording.objects, recording.origins, replay.object_types, strict=True)
    return {
        "name": trace.name,
        "thread": recording.thread,
        "start": trace._start,
        "corner": recording.corner,
        "size": recording.size,
        "axes": 3 if trace._grid[2] > 1 else 2 if trace._grid[1] > 1 else 1,
        "marks": [mark._asdict() for mark in replay.marks],
        "variables": [variable._asdict() for variable in replay.variables],
        "types": [t._asdict() | {"fields": [f._asdict() for f in t.fields]} for t in replay.types],
        "objects": [
            dict(zip(item._fields[:4], item, strict=False), origin=origin, type=type)
            for item, origin, type in objects
        ],
        "files": [_file(trace, file) for file in trace._texts],
    }


def _file(trace: Trace, file: str) -> dict[str, Any]:
    """Each line has its number, its markup, and whether it has code to run."""
    markup, codeless = html.highlight(trace._texts[file].rstrip()), trace._codeless(file)
    marks = (mark for mark in trace._replay.marks if mark.file == file)
    near = {n for mark in marks for n in range(mark.line - 3, mark.last_line + 4)}
    lines = [
        (number, line, number not in codeless)
        for number, line in enumerate(markup, 1)
        if (len(markup) <= MAX_LINES or number in near) and (number > 1 or line.strip())
    ]
    return {"name": file, "label": PurePath(file).name, "lines": lines}
