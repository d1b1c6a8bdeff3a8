"""The one thread that calls whoever watches memory. It lives only while someone does."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

THREAD_NAME = "workbench-sampler"


@dataclass(eq=False)
class _Watch:
    tick: Callable[[], object]
    period: float
    due: float


_watches: list[_Watch] = []
_changed = threading.Condition()
_thread: threading.Thread | None = None


def every(period: float, tick: Callable[[], object]) -> Callable[[], None]:
    """Call ``tick`` each ``period`` seconds, until the function returned is called.

    ``tick`` may read counters, but not touch arrays: MLX's streams belong to their own threads.
    """
    global _thread
    watch = _Watch(tick, period, time.perf_counter() + period)
    with _changed:
        _watches.append(watch)
        if _thread is None or not _thread.is_alive():  # A fork keeps no threads.
            _thread = threading.Thread(target=_run, name=THREAD_NAME, daemon=True)
            _thread.start()
        _changed.notify()
    return lambda: _cancel(watch)


def _cancel(watch: _Watch) -> None:
    with _changed:
        if watch in _watches:
            _watches.remove(watch)
        _changed.notify()


def _run() -> None:
    while watch := _next_due():
        try:
            watch.tick()
        except Exception:
            logging.getLogger("workbench").exception("Memory sampling stopped.")
            _cancel(watch)


def _next_due() -> _Watch | None:
    global _thread
    with _changed:
        while _watches:
            watch, now = min(_watches, key=lambda watch: watch.due), time.perf_counter()
            if watch.due <= now:
                watch.due = now + watch.period
                return watch
            _changed.wait(watch.due - now)
        _thread = None
        return None
