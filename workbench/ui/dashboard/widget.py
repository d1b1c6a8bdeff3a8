"""The live dashboard. Python writes its markup, and ``dashboard.js`` puts that in place.

There is one widget, however often it is shown. A part is sent only when its markup changes.
Figures and plotly's own script travel as messages, so a saved notebook does not hold them.
"""

import asyncio
import contextlib
import sys
import threading
import time
import uuid
from collections.abc import Mapping
from typing import Any

import anywidget
import mlx.core as mx
import traitlets
from IPython.display import display

from workbench import engines
from workbench.core import events
from workbench.errors import WorkbenchError
from workbench.monitor import memory, sampler
from workbench.monitor.history import history
from workbench.monitor.holders import holders
from workbench.tools import info
from workbench.tracing import recording, store, timeline
from workbench.tracing.store import Capture
from workbench.ui.dashboard import captures, frame, hooks, panels
from workbench.ui.dashboard.captures import buttons
from workbench.ui.views import charts, html
from workbench.ui.views.figures import Figure
from workbench.ui.views.html import Html

PERIOD = 0.25
HISTORY_PERIOD = 1.0
TELEMETRY_PERIOD = 2.0  # On a Mac, each reading starts a process.

_open: "Dashboard | None" = None


def dashboard() -> "Dashboard":
    """The widget that ``%gpu`` shows: devices, live memory gauges and capture buttons."""
    global _open
    shell = captures.load_extension()
    if _open is None:
        _open = Dashboard(shell.user_ns if shell else vars(sys.modules["__main__"]))
    _open._refresh()
    return _open


def _synced() -> Any:
    return traitlets.Unicode().tag(sync=True)


class Dashboard(anywidget.AnyWidget):
    _esm = (html.STATIC / "dashboard.js").read_text(encoding="utf-8")
    _css = html.css("base.css", "gauge.css", "dashboard.css")

    _frame, _tab, _capturing = _synced(), _synced(), _synced()
    _devices, _gauges, _status, _message = _synced(), _synced(), _synced(), _synced()
    _cells, _holders, _captures, _limits = _synced(), _synced(), _synced(), _synced()

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._undo = contextlib.ExitStack()
        self._report = info.report()
        self._key = uuid.uuid4().hex
        super().__init__(_frame=frame.live(self._report, self._key))
        self._namespace = namespace
        self._device = engines.default_device()
        self._readings: Mapping[str, str] = {}
        self._plotted = -1  # The history's revision.
        self._drawn: object = None  # What the gauges show.
        self._drawing = threading.Lock()
        self._home, self._loop = threading.current_thread(), None
        with contextlib.suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()
        self._show_devices()
        self.on_msg(self._receive)
        for hook_list, hook in ((hooks.after_cell, self._refresh), (hooks.at_unload, self.close)):
            hook_list.append(hook)
            self._undo.callback(hook_list.remove, hook)
        self._undo.enter_context(events.listen(history.record))
        self._undo.callback(sampler.every(PERIOD, self._tick))
        self._undo.callback(sampler.every(HISTORY_PERIOD, self._plot_history))
        self._undo.callback(sampler.every(TELEMETRY_PERIOD, self._read_telemetry))

    def close(self) -> None:
        """Stop sampling, and remove every view."""
        global _open
        self._undo.close()
        if _open is self:
            _open = None
        super().close()

    def __repr__(self) -> str:
        lines = [
            f"Memory of {pool.where}: {html.size(pool.active)} active, {html.size(pool.cache)}"
            f" cache (reclaimable), {html.size(pool.peak)} peak, {html.size(pool.limit)} limit"
            for pool in memory.pools(self._device)
        ]
        return "\n".join([info.render(self._report), *lines])

    def _ipython_display_(self) -> None:
        """The widget, then a snapshot that a live view hides.

        They are two outputs because, with no kernel, JupyterLab shows a widget as an error.
        """
        view, _ = self._repr_mimebundle_() or ({}, {})
        live = view | {"text/plain": "Metal Workbench dashboard"}
        still = frame.snapshot(self._report, Html(self._gauges), self._key)
        display(live, {"text/html": still, "text/plain": repr(self)}, raw=True)

    # On the sampler's thread: these read counters, and touch no array.

    def _tick(self) -> None:
        with self._drawing:
            history.sample()
            pools, running = memory.pools(self._device), recording.current()
            showing = pools, self._readings, buttons.state, running and running.capture.name
            if showing == self._drawn:
                return
            self._drawn = showing
            own = str(self._device) if memory.has_own_memory(self._device) else memory.HOST
            working_set = self._device.info.get("max_recommended_working_set_size", 0)
            self._gauges = html.join(
                panels.gauge(pool, working_set, self._readings)
                if pool.where == own
                else panels.gauge(pool)
                for pool in sorted(pools, key=lambda pool: pool.where != own)
            )
            self._capturing = buttons.state
            if running:
                self._status = html.join(["Recording ", html.tag("b", running.capture.name)])
            else:
                self._status = "The next cell will be captured." * (buttons.state == "armed")

    def _read_telemetry(self) -> None:
        self._readings = info.readings(engines.engine_for(self._device).telemetry())

    def _plot_history(self) -> None:
        if self._tab == "history" and self._plotted != history.revision:
            self._plotted = history.revision
            self._plot("history", charts.history_figure(history, time.perf_counter()))

    def _plot(self, place: str, figure: Figure) -> None:
        self.send({"place": place, "figure": figure.themed()})

    # On the thread that runs the cells.

    def _refresh(self) -> None:
        with contextlib.suppress(WorkbenchError):  # A launch tells of a bad WORKBENCH_DEVICE.
            if engines.default_device() != self._device:
                self._show_devices()
        self._tick()
        self._fill_tab()

    def _show_devices(self) -> None:
        self._device, self._report = engines.default_device(), info.report()
        self._devices = panels.devices(self._report)
        self._read_telemetry()

    def _fill_tab(self) -> None:
        if self._tab == "cells":
            self._cells = panels.cells(list(history.cells))
        elif self._tab == "holders":
            self._holders = panels.holders(holders(self._namespace))
        elif self._tab == "captures":
            self._captures = panels.capture_list(store.captures())
        elif self._tab == "limits":
            self._limits = panels.limits(memory.pools()[0].limit, memory.cache_limit())

    def _receive(self, _: object, content: Mapping[str, Any], buffers: object) -> None:
        # Some kernels take clicks on another thread, even mid-cell, and MLX's streams are not its.
        if self._loop and self._loop.is_running() and threading.current_thread() is not self._home:
            self._loop.call_soon_threadsafe(self._act, content)
        else:
            self._act(content)

    def _act(self, content: Mapping[str, Any]) -> None:
        """Do what a button asks. ``content`` holds its action and value, and the form's fields."""
        action = content["action"]
        if action == "plotly":
            from plotly.offline import get_plotlyjs

            self.send({"plotly": True}, [get_plotlyjs().encode()])
            return
        if action == "replot":  # A new view has no figure yet.
            self._plotted = -1
            self._plot_history()
            return
        try:
            said = self._press(action, content)
            self._message = html.note(said, tone="ok") if said else ""
        except (WorkbenchError, RuntimeError) as error:
            self._message = html.note(str(error)[:1].upper() + str(error)[1:], tone="error")
        finally:
            self._refresh()
            self.send({"done": True})

    def _press(self, action: str, form: Mapping[str, Any]) -> str | None:
        """Returns what to say of it, if anything."""
        match action:
            case "tab":
                self._tab = form["value"]
                self._plot_history()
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
                mx.set_cache_limit(limit := memory.parse_size(form["cache_limit"]))
                return f"The cache limit is now {html.size(limit)}."
            case "release":
                return self._release()
            case "start":
                buttons.start(form.get("name", ""), form.get("gputrace", True))
            case "arm":
                buttons.arm(form.get("name", ""), form.get("gputrace", True))
            case "stop":
                if capture := buttons.stop():
                    self._tab = "captures"
                    self._draw(capture)
                    return f"Saved the capture in {store.short(capture.timeline.parent)}."
            case "show":
                self._draw(_listed(form["value"]))
            case "xcode":
                captures.open_in_xcode(_listed(form["value"]))
        return None

    def _release(self) -> str:
        found, before = holders(self._namespace), history.sample().active
        names = found.release()
        if not names:
            return "No hidden holder has an array."
        listed = ", ".join(names[:6]) + f" and {len(names) - 6} more" * (len(names) > 6)
        freed = max(0, before - history.sample().active)
        return f"Released {listed}, which freed {html.size(freed)}."

    def _draw(self, capture: Capture) -> None:
        recorded = timeline.read(capture.timeline)
        self._plot("timeline", charts.timeline_figure(recorded, titled=True))


def _listed(folder: str) -> Capture:
    for capture in store.captures():
        if capture.timeline.parent.name == folder:
            return capture
    raise WorkbenchError(f"the capture {folder!r} is no longer in {store.folder()}.")
