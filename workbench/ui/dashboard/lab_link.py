"""The kernel's end of JupyterLab's side panel and status bar. ``link.js`` is the other.

A page asks with a ``comm_info_request`` for `TARGET`. That runs no code, does not mark the kernel
busy, and on the control channel is answered even during a cell. Clicks come the same way on the
shell channel, in order with the cells. What the pages show is broadcast.
"""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.monitor import memory, sampler
from workbench.ui.dashboard import frame, panels
from workbench.ui.views import html

if TYPE_CHECKING:
    from workbench.ui.dashboard.board import Board

TARGET = "metal-workbench"
PROTOCOL = 1
PERIOD = 1.0
LEASE = 150.0  # Seconds. A browser wakes a hidden page once a minute, and a closed one never.


class _Watcher(NamedTuple):
    wants: str  # "gauge" or "panel".
    until: float


def register(shell: Any, undo: ExitStack) -> None:
    if kernel := getattr(shell, "kernel", None):
        link = Link(kernel, shell.user_ns)
        undo.callback(link.close)
        for handlers in (kernel.control_handlers, kernel.shell_handlers):
            original = handlers["comm_info_request"]
            handlers["comm_info_request"] = partial(link.handle, original)
            undo.callback(handlers.update, comm_info_request=original)
        link.send({"changed": True})


class Link:
    """It samples only while a page watches."""

    def __init__(self, kernel: Any, namespace: Mapping[str, Any]) -> None:
        self._kernel, self._namespace = kernel, namespace
        self._watchers: dict[str, _Watcher] = {}
        self._board: Board | None = None
        self._stop_gauge: Callable[[], None] | None = None
        self._gauge: object = None  # As last sent.
        self._lock = threading.RLock()

    def close(self) -> None:
        with self._lock:
            self._watchers.clear()
            self._stop_unwatched()
        self.send({"changed": True})

    def send(self, message: dict[str, Any], buffers: list[bytes] | None = None) -> None:
        content = {"comm_id": TARGET, "data": message}
        self._kernel.session.send(self._kernel.iopub_socket, "comm_msg", content, buffers=buffers)

    def handle(self, original: Callable[..., Any], stream: Any, ident: Any, request: Any) -> Any:
        content = request["content"]
        if content.get("target_name") != TARGET:
            return original(stream, ident, request)
        reply = {"status": "ok", "comms": {}, "protocol": PROTOCOL}
        try:
            if content.get("protocol") != PROTOCOL:
                pass  # The page says which of the two to upgrade.
            elif "page" in content:
                self._watch(content["page"], content["wants"], content["fresh"])
            else:
                self._act(content)
        except WorkbenchError as error:
            reply["problem"] = str(error)[:1].upper() + str(error)[1:]
        finally:
            self._kernel.session.send(stream, "comm_info_reply", reply, request, ident)
        return None

    def _act(self, content: Mapping[str, Any]) -> None:
        """A click that waited for a cell still counts if the panel has closed since."""
        from workbench.ui.dashboard.board import Board

        if board := self._board:
            board.act(content)
        else:
            with closing(Board(self._namespace, self.send, PERIOD)) as board:
                board.act(content)

    def _watch(self, page: str, wants: str, fresh: bool) -> None:
        with self._lock:
            fresh |= self._watchers.pop(page, None) is None
            if wants:
                self._watchers[page] = _Watcher(wants, time.monotonic() + LEASE)
                self._stop_gauge = self._stop_gauge or sampler.every(PERIOD, self._tick)
            if fresh:
                self._gauge = None
            self._tick()
            if wants == "panel" and (fresh or not self._board):
                self._open_panel()

    def _open_panel(self) -> None:
        from workbench.ui.dashboard import board

        self._board = self._board or board.Board(self._namespace, self._send_with_gauge, PERIOD)
        self._board.introduce(
            script=html.script(*board.SCRIPTS),
            styles=html.css(*board.STYLES),
            frame=frame.live(self._board.report),
        )

    def _tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            self._watchers = {page: w for page, w in self._watchers.items() if w.until > now}
            self._stop_unwatched()
            if self._watchers and not (self._board and self._gauge):
                self._send_with_gauge({}, [])

    def _send_with_gauge(self, message: dict[str, Any], buffers: list[bytes]) -> None:
        """While a panel is open, the status bar's gauge travels with its updates."""
        if (gauge := panels.small_gauge(memory.pools())) != self._gauge:
            self._gauge, message = gauge, {**message, "gauge": gauge}
        if message:
            self.send(message, buffers)

    def _stop_unwatched(self) -> None:
        if self._board and all(w.wants != "panel" for w in self._watchers.values()):
            self._board.close()
            self._board = None
        if self._stop_gauge and not self._watchers:
            self._stop_gauge()
            self._stop_gauge = None
