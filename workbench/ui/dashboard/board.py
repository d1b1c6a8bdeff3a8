"""What the live dashboard shows and does, for the widget and the side panel alike.

Python writes the markup of each part, and ``dashboard.js`` puts that in place. A part is sent only
when it changes. Views switch tabs by themselves, so every part that is cheap is kept up to date.
"""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx

from workbench import engines
from workbench.core import cache_limit
from workbench.errors import WorkbenchError
from workbench.monitor import memory, sampler
from workbench.monitor.history import history
from workbench.monitor.holders import holders
from workbench.tools import info
from workbench.tracing import recording, store, timeline
from workbench.tracing.store import Capture
from workbench.ui.dashboard import captures, hooks, panels
from workbench.ui.dashboard.captures import buttons
from workbench.ui.views import charts, html

HISTORY_PERIOD = 0.9  # At least this long between updates of the plot.
TELEMETRY_PERIOD = 2.0  # On a Mac, each reading starts a process.
RECENT = 10.0  # Seconds of history in each update. They overlap, so a view may miss some.
STYLES = ("base.css", "gauge.css", "dashboard.css")
SCRIPTS = ("history.js", "dashboard.js")

Send = Callable[[dict[str, Any], list[bytes]], None]
_WAITING = html.muted("Waiting for the running cell to end.")


class Board:
    """It may be made on any thread. ``send`` takes a message and its buffers."""

    def __init__(self, namespace: Mapping[str, Any], send: Send, period: float) -> None:
        self.report = info.report()
        self.parts = {"tab": "", "message": "", "summary": ""}
        self._namespace, self._send = namespace, send
        self._device = engines.default_device()
        self._readings: Mapping[str, str] = {}
        self._revision = -1  # Of the history that was sent.
        self._history_due = 0.0
        self._drawn: object = None  # What the gauges show.
        self._listed: object = None  # The state of the captures folder when it was listed.
        self._lock = threading.RLock()
        self._show_devices()
        self.refresh()
        self._undo = undo = contextlib.ExitStack()
        hooks.after_cell.append(self.refresh)
        undo.callback(hooks.after_cell.remove, self.refresh)
        undo.enter_context(history.marking_launches())
        undo.callback(sampler.every(period, self._tick))
        undo.callback(sampler.every(TELEMETRY_PERIOD, self._read_telemetry))

    def close(self) -> None:
        self._undo.close()

    def describe(self) -> str:
        lines = [
            f"Memory of {pool.where}: {html.size(pool.active)} active, {html.size(pool.cache)}"
            f" cache (reclaimable), {html.size(pool.peak)} peak, {html.size(pool.limit)} limit"
            for pool in memory.pools(self._device)
        ]
        return "\n".join([info.render(self.report), *lines])

    def introduce(self, **first: str) -> None:
        """Send every part again, for a new view."""
        self.show_history()
        with self._lock:
            self._send({**first, "parts": dict(self.parts)}, [])

    def show_history(self) -> None:
        self._show(history=_history(since=0))

    def _show(self, **parts: str) -> None:
        with self._lock:
            if new := {name: text for name, text in parts.items() if self.parts.get(name) != text}:
                self.parts.update(new)
                self._send({"parts": new}, [])

    # On the sampler's thread: these read counters, and touch no array.

    def _tick(self) -> None:
        """One message at most, since each costs the server and the page as well."""
        with self._lock:
            self._show(**self._changed_gauges(), **self._changed_history())

    def _changed_gauges(self) -> dict[str, str]:
        pools, running = history.sample(self._device).pools, recording.current()
        showing = pools, self._readings, buttons.state, running and running.capture.name
        if showing == self._drawn:
            return {}
        self._drawn = showing
        own = str(self._device) if memory.has_own_memory(self._device) else memory.HOST
        working_set = self._device.info.get("max_recommended_working_set_size", 0)
        gauges = html.join(
            panels.gauge(pool, working_set, self._readings)
            if pool.where == own
            else panels.gauge(pool)
            for pool in sorted(pools, key=lambda pool: pool.where != own)
        )
        status = "The next cell will be captured." * (buttons.state == "armed")
        if running:
            status = html.join(["Recording ", html.tag("b", running.capture.name)])
        return {
            "gauges": gauges,
            "capturing": buttons.state,
            "status": status,
            "memory_limit": f"now {html.size(pools[0].limit)}",
        }

    def _changed_history(self) -> dict[str, str]:
        now = time.perf_counter()
        if self._revision == history.revision or now < self._history_due:
            return {}
        self._revision, self._history_due = history.revision, now + HISTORY_PERIOD
        return {"recent": _history(since=now - RECENT)}

    def _read_telemetry(self) -> None:
        self._readings = info.readings(engines.engine_for(self._device).telemetry())

    # On the thread that runs the cells, once a tab is open.

    def refresh(self) -> None:
        with contextlib.suppress(WorkbenchError):  # A launch tells of a bad WORKBENCH_DEVICE.
            if engines.default_device() != self._device:
                self._show_devices()
        self._history_due = 0.0
        self._tick()
        tab, listed = self.parts["tab"], (store.changed(), recording.current())
        if tab == "captures" or listed != self._listed:
            self._listed = listed
            self._show(captures=panels.capture_list(store.captures()))
        self._show(
            cells=panels.cells(list(history.cells)),
            holders=panels.holders(holders(self._namespace)) if tab == "holders" else _WAITING,
            cache_limit=f"now {html.size(cache_limit.read())}" if tab == "limits" else "",
        )

    def _show_devices(self) -> None:
        self._device, self.report = engines.default_device(), info.report()
        self._show(devices=panels.devices(self.report))
        self._read_telemetry()

    def act(self, content: Mapping[str, Any]) -> None:
        """Do what a view asks. ``content`` holds its action and value, and the form's fields."""
        action = content["action"]
        if action == "plotly":
            from plotly.offline import get_plotlyjs

            self._send({"plotly": True}, [get_plotlyjs().encode()])
            return
        if action == "history":
            self.show_history()
            return
        try:
            said = self._press(action, content)
            self._show(message=html.note(said, tone="ok") if said else "")
        except (WorkbenchError, RuntimeError) as error:
            self._show(message=html.note(str(error)[:1].upper() + str(error)[1:], tone="error"))
        finally:
            self.refresh()
            self._send({"done": content.get("click", "")}, [])

    def _press(self, action: str, form: Mapping[str, Any]) -> str | None:
        """Returns what to say of it, if anything."""
        match action:
            case "tab":
                self._show(tab=form["value"])
            case "select":
                engines.select(form["value"])
            case "clear_cache":
                before = sum(pool.cache for pool in memory.pools())
                memory.clear_cache()
                freed = before - sum(pool.cache for pool in memory.pools())
                return f"Cleared {html.size(max(freed, 0))} of cache."
            case "reset_peak":
                memory.reset_peak()
            case "memory_limit":
                if (limit := memory.parse_size(form["memory_limit"])) < 1 << 20:
                    raise WorkbenchError("a memory limit is at least 1 MiB.")
                mx.set_memory_limit(limit)
                return f"The memory limit is now {html.size(limit)}."
            case "cache_limit":
                memory.set_cache_limit(limit := memory.parse_size(form["cache_limit"]))
                return f"The cache limit is now {html.size(limit)}."
            case "release":
                return self._release()
            case "start":
                buttons.start(form.get("name", ""), form.get("gputrace", True))
            case "arm":
                buttons.arm(form.get("name", ""), form.get("gputrace", True))
            case "stop":
                if capture := buttons.stop():
                    self._show(tab="captures")
                    self._draw(capture)
                    return f"Saved the capture in {store.short(capture.timeline.parent)}."
            case "show":
                self._draw(_listed(form["value"]))
            case "xcode":
                captures.open_in_xcode(_listed(form["value"]))
        return None

    def _release(self) -> str:
        before = history.sample(self._device).active
        names = holders(self._namespace).release()
        freed = max(0, before - history.sample(self._device).active)
        if names:
            listed = ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
            return f"Released {listed}, which freed {html.size(freed)}."
        if freed:
            return f"Collecting Python's garbage freed {html.size(freed)}."
        return "No hidden holder has an array."

    def _draw(self, capture: Capture) -> None:
        recorded = timeline.read(capture.timeline)
        self._show(summary=panels.capture_summary(recorded))
        self._send({"figure": charts.timeline_figure(recorded, titled=True).themed()}, [])


def _listed(folder: str) -> Capture:
    for capture in store.captures():
        if capture.timeline.parent.name == folder:
            return capture
    raise WorkbenchError(f"the capture {folder!r} is no longer in {store.folder()}.")


def _history(since: float) -> str:
    """What ended after ``since``, as ``history.js`` reads it. Each row starts with its time."""
    samples, cells, launches = history.since(since)
    rows = {
        "now": time.perf_counter(),
        "samples": [
            (round(sample.time, 3), *((p.where, p.active, p.cache) for p in sample.pools))
            for sample in samples
        ],
        "cells": [
            (round(cell.start, 6), cell.duration, cell.number, f"{cell.label}: {cell.title}")
            for cell in cells
        ],
        "launches": [(round(e.start, 6), f"{e.name} on {e.device}") for e in launches],
    }
    return json.dumps(rows, separators=(",", ":"))
