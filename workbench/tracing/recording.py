"""Records a capture. There is one at a time, as in Metal."""

import contextlib
import functools
import linecache
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import mlx.core as mx

from workbench import engines
from workbench.core import events
from workbench.errors import CaptureError
from workbench.monitor import sampler
from workbench.monitor.history import history
from workbench.monitor.lazy import LazyWork
from workbench.monitor.memory import pools
from workbench.tracing import gputrace as metal
from workbench.tracing import store, timeline
from workbench.tracing.store import Capture
from workbench.tracing.timeline import Header, Reading, Span, Timeline

MAX_SPANS = 200_000
MAX_READINGS = 20_000
PERIOD = 0.01
# These evaluate an array on the way. NumPy does too, through a slot that cannot be wrapped.
_READS = "item tolist __repr__ __format__ __bool__ __int__ __float__ __index__"
_SHORTEST_READ = 100e-6  # A quicker one had nothing to evaluate, and a loop may make millions.

_current: "Recording | None" = None
_switching = threading.RLock()


@contextlib.contextmanager
def capture(
    name: str = "capture",
    *,
    gputrace: bool = True,
    namespace: Mapping[str, Any] | None = None,
    code: str = "",
) -> Iterator[Capture]:
    """Record the block. The capture is kept even if the block raises.

    ``gputrace=False`` writes only the timeline, also on a Mac. MLX is lazy, so evaluate what the
    block builds, or pass ``namespace=globals()`` to have its new arrays evaluated as it ends.
    The earlier arrays in ``namespace`` that ``code`` reads are evaluated before it starts.
    """
    __tracebackhide__ = True
    lazy = None if namespace is None else LazyWork(namespace, code)
    recording = start(name, gputrace, lazy.inputs() if lazy else ())
    try:
        yield recording.capture
        if lazy:
            recording.force(lazy.made())
    except BaseException as error:
        with contextlib.suppress(Exception):  # The block's own error is the one to show.
            recording.stop(error)
        raise
    recording.stop()


def current() -> "Recording | None":
    return _current


def start(name: str, gputrace: bool = True, inputs: Sequence[mx.array] = ()) -> "Recording":
    """Start once ``inputs`` are evaluated and all earlier work is done."""
    global _current
    with _switching:
        if _current is not None:
            raise CaptureError(
                f"the capture {_current.capture.name!r} is still running, and captures do not nest."
                " Stop it first."
            )
        mx.eval(inputs)
        settle()
        _current = Recording(name, gputrace and metal.supported())
        return _current


def stop() -> Capture:
    if _current is None:
        raise CaptureError("no capture is running, so there is none to stop.")
    return _current.stop()


def settle() -> None:
    """Wait for all queued work. The engines announce it as they finish."""
    for engine in engines.active():
        engine.synchronize()
    _flush()


def _flush() -> None:
    mx.synchronize()
    if mx.device_count(mx.DeviceType.gpu):  # Kernels go there even if the default is the CPU.
        mx.synchronize(mx.default_stream(mx.Device(mx.DeviceType.gpu)))


class Recording:
    def __init__(self, name: str, gputrace: bool) -> None:
        self.capture = store.claim(name)
        self._spans: list[Span] = []
        self._readings: list[Reading] = []
        self._last: dict[str, tuple[int, int]] = {}
        self._dropped = 0
        self._sampling = threading.RLock()
        self._eval = mx.eval
        self._undo = contextlib.ExitStack()
        self._marked = contextlib.ExitStack()
        try:
            self._marked.enter_context(store.in_progress(self.capture))
            self._begin(gputrace)
        except BaseException:
            self._undo.close()
            self._marked.close()
            with contextlib.suppress(OSError):
                self.capture.timeline.parent.rmdir()
            raise

    def force(self, arrays: Sequence[mx.array], why: str = "made here") -> None:
        """Evaluate arrays that the user's code left lazy."""
        if arrays:
            with self._timing(f"mx.eval (arrays {why})", forced=len(arrays)):
                self._eval(arrays)

    def stop(self, error: BaseException | None = None) -> Capture:
        """Stop and save, whatever happens on the way. Stopping again does nothing."""
        global _current
        with _switching:
            if _current is not self:
                return self.capture
            try:
                # An interrupt must not wait for the work that it is meant to end.
                if not isinstance(error, KeyboardInterrupt):
                    settle()
            except BaseException as fault:
                error = error or fault
                raise
            finally:
                _current = None
                end = time.perf_counter()
                try:
                    self._undo.close()
                finally:
                    with self._marked:
                        self._save(end, error)
        return self.capture

    def _begin(self, gputrace: bool) -> None:
        if gputrace:
            folder = self.capture.timeline.parent
            metal.start(folder / f"{folder.name}.gputrace")
            self._undo.callback(mx.metal.stop_capture)
            _flush()  # MLX's next command buffer predates the capture, and would be missed.
        self._started, self._origin = datetime.now().astimezone(), time.perf_counter()
        self._sample()
        self._undo.enter_context(events.listen(self._record))
        self._undo.callback(sampler.every(PERIOD, self._sample))
        self._wrap("eval")
        self._wrap("async_eval", enqueued=True)
        for name in _READS.split():
            self._wrap_read(name)

    def _wrap(self, name: str, **details: Any) -> None:
        """MLX announces nothing, so its function is wrapped while the capture runs."""
        original: Callable[..., Any] = getattr(mx, name)

        @functools.wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            if _current is not self:  # `from mlx.core import eval` keeps this wrapper.
                return original(*args, **kwargs)
            caller = sys._getframe(1)
            if str(caller.f_globals.get("__name__")).startswith("workbench."):
                timing = self._timing(f"mx.{name} (for a kernel)", **details)
            else:
                timing = self._timing(f"mx.{name}", **details, **_line(caller))
            with timing:
                return original(*args, **kwargs)

        setattr(mx, name, timed)
        self._undo.callback(setattr, mx, name, original)

    def _wrap_read(self, name: str) -> None:
        original = getattr(mx.array, name)
        label = {"__repr__": "showing an array", "__format__": "showing an array"}.get(name)
        label = label or f"{name.strip('_')}() of an array"

        @functools.wraps(original)
        def timed(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            start = time.perf_counter()
            result = original(*args, **kwargs)
            if (took := time.perf_counter() - start) >= _SHORTEST_READ and _current is self:
                caller = sys._getframe(1)
                package = str(caller.f_globals.get("__name__")).partition(".")[0]
                details = {} if package in ("workbench", "IPython") else _line(caller)
                self._add("eval", label, "mx.eval", start, took, details)
                self._sample()
            return result

        setattr(mx.array, name, timed)
        self._undo.callback(setattr, mx.array, name, original)

    @contextlib.contextmanager
    def _timing(self, name: str, **details: Any) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._add("eval", name, "mx.eval", start, time.perf_counter() - start, details)
            self._sample()

    def _record(self, event: events.Event) -> None:
        noun = {"compile": "compiles", "launch": "kernels", "copy": "copies"}[event.kind]
        track = f"{event.device} {'enqueued' if event.details.get('enqueued') else noun}"
        details = {"device": event.device, **event.details}
        self._add(event.kind, event.name, track, event.start, event.duration, details)

    def _add(
        self, kind: str, name: str, track: str, start: float, duration: float, details: Any
    ) -> None:
        if len(self._spans) < MAX_SPANS or kind == "cell":
            start = max(0.0, start - self._origin)
            self._spans.append(Span(kind, name, track, start, duration, details))
        else:
            self._dropped += 1

    def _sample(self, always: bool = False) -> None:
        with self._sampling:
            now = time.perf_counter() - self._origin
            for pool in pools():
                if always or self._last.get(pool.where) != (pool.active, pool.cache):
                    self._last[pool.where] = pool.active, pool.cache
                    self._readings.append(Reading(now, pool.where, pool.active, pool.cache))
            if len(self._readings) > MAX_READINGS:
                self._readings = _thinned(self._readings)

    def _save(self, end: float, error: BaseException | None) -> None:
        self._sample(always=True)
        for cell in tuple(history.cells):
            first = max(cell.start, self._origin)
            last = end if cell.duration is None else cell.start + cell.duration
            if last > first:
                self._add("cell", cell.label, "cells", first, last - first, {"code": cell.title})
        failure = None if error is None else type(error).__name__
        duration = end - self._origin
        header = Header(self.capture.name, self._started, duration, failure, self._dropped)
        path = self.capture.timeline
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            timeline.write(Timeline(header, tuple(self._spans), tuple(self._readings)), path)
        except OSError as problem:
            raise store.unwritable(path.parent, problem) from None


def _line(frame: Any) -> dict[str, str]:
    """The line that is running there, which tells one eval from another."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0).strip()
    return {"code": line[:100]} if line else {}


def _thinned(readings: list[Reading]) -> list[Reading]:
    """Half as many: the lowest and the highest of each four."""
    kept: set[Reading] = set()
    for where in {reading.where for reading in readings}:
        own = [reading for reading in readings if reading.where == where]
        for index in range(0, len(own), 4):
            four = sorted(own[index : index + 4], key=lambda reading: reading.active)
            kept.update((four[0], four[-1]))
    return sorted(kept)
