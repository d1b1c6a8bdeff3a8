"""The dashboard as a widget, for ``%gpu``. There is one, however often it is shown.

Figures and plotly's own script travel as messages, so a saved notebook does not hold them.
"""

import asyncio
import contextlib
import sys
import threading
import uuid
from collections.abc import Mapping
from typing import Any

import anywidget
import traitlets
from IPython.display import display

from workbench.ui.dashboard import board, frame, hooks
from workbench.ui.dashboard.board import Board
from workbench.ui.loading import load_extension
from workbench.ui.views import html
from workbench.ui.views.html import Html

PERIOD = 0.25

_open: "Dashboard | None" = None


def dashboard() -> "Dashboard":
    """The widget that ``%gpu`` shows: devices, live memory gauges and capture buttons."""
    global _open
    shell = load_extension()
    if _open is None:
        _open = Dashboard(shell.user_ns if shell else vars(sys.modules["__main__"]))
    _open._board.refresh()
    return _open


def _synced() -> Any:
    return traitlets.Unicode().tag(sync=True)


class Dashboard(anywidget.AnyWidget):
    _esm = html.script(*board.SCRIPTS, "widget.js")
    _css = html.css(*board.STYLES)

    _id, _frame = _synced(), _synced()
    # The board's parts.
    _tab, _capturing, _status, _message = _synced(), _synced(), _synced(), _synced()
    _devices, _gauges, _history, _recent = _synced(), _synced(), _synced(), _synced()
    _cells, _holders, _captures, _summary = _synced(), _synced(), _synced(), _synced()
    _memory_limit, _cache_limit = _synced(), _synced()

    def __init__(self, namespace: Mapping[str, Any]) -> None:
        self._undo = contextlib.ExitStack()
        self._key = uuid.uuid4().hex
        super().__init__()
        self._home, self._loop = threading.current_thread(), None
        with contextlib.suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()
        with self.hold_sync():
            self._board = Board(namespace, self._forward, PERIOD)
            self._id, self._frame = self.model_id, frame.live(self._board.report, self._key)
        self._undo.callback(self._board.close)
        self.on_msg(self._receive)
        hooks.at_unload.append(self.close)
        self._undo.callback(hooks.at_unload.remove, self.close)

    def close(self) -> None:
        """Stop sampling, and remove every view."""
        global _open
        self._undo.close()
        if _open is self:
            _open = None
        super().close()

    def __repr__(self) -> str:
        return self._board.describe()

    def _ipython_display_(self) -> None:
        """The widget, then a snapshot that a live view hides.

        They are two outputs because, with no kernel, JupyterLab shows a widget as an error.
        """
        self._board.show_history()
        view, _ = self._repr_mimebundle_() or ({}, {})
        live = view | {"text/plain": "Metal Workbench dashboard"}
        still = frame.snapshot(self._board.report, Html(self._gauges), self._key)
        display(live, {"text/html": still, "text/plain": repr(self)}, raw=True)

    def _forward(self, message: dict[str, Any], buffers: list[bytes]) -> None:
        if "parts" not in message:
            self.send(message, buffers)
        for name, text in message.get("parts", {}).items():
            self.set_trait(f"_{name}", text)

    def _receive(self, _: object, content: Mapping[str, Any], buffers: object) -> None:
        # Some kernels take clicks on another thread, even mid-cell, and MLX's streams are not its.
        if self._loop and self._loop.is_running() and threading.current_thread() is not self._home:
            self._loop.call_soon_threadsafe(self._board.act, content)
        else:
            self._board.act(content)
