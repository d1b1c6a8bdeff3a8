"""What memory did over time, and what each cell did to it. All of it is bounded."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from workbench.core import events
from workbench.core.events import Event
from workbench.engines.base import Device
from workbench.monitor import sampler
from workbench.monitor.memory import Memory, pools

MAX_SAMPLES = 2000
MAX_CELLS = 200
MAX_LAUNCHES = 500
CELL_PERIOD = 0.05
_RESOLUTION = 0.5


class Sample(NamedTuple):
    time: float  # As ``time.perf_counter`` tells it.
    pools: tuple[Memory, ...]

    @property
    def active(self) -> int:
        return sum(pool.active for pool in self.pools)


@dataclass(frozen=True)
class Cell:
    """One run of a notebook cell."""

    number: int | None
    title: str
    start: float
    duration: float | None = None  # None while it runs.
    change: int = 0  # Of active memory.
    peak: int = 0  # Sampled: resetting MLX's one counter would spoil it for the user.
    failed: bool = False

    @property
    def label(self) -> str:
        return "cell" if self.number is None else f"cell {self.number}"


class History:
    def __init__(self) -> None:
        self.samples: deque[Sample] = deque(maxlen=MAX_SAMPLES)
        self.cells: deque[Cell] = deque(maxlen=MAX_CELLS)
        self.launches: deque[Event] = deque(maxlen=MAX_LAUNCHES)
        self.revision = 0  # Rises with each change.
        self._lock = threading.Lock()
        self._highest = 0
        self._device: Device | None = None
        self._markers, self._listening = 0, ExitStack()
        self._open: tuple[Sample, Callable[[], None]] | None = None

    def sample(self, device: Device | None = None) -> Sample:
        """Take a reading, and keep it if it tells something new.

        From now on, the readings include ``device``, even if it is a card that was never used.
        """
        with self._lock:
            self._device = device or self._device
            new, kept = Sample(time.perf_counter(), pools(self._device)), self.samples
            self._highest = max(self._highest, new.active)
            if kept and kept[-1].pools == new.pools:
                return new
            crowded = len(kept) > 1 and new.time - kept[-2].time < _RESOLUTION
            if crowded and kept[-1].active <= max(kept[-2].active, new.active):
                kept.pop()  # Never a peak.
            kept.append(new)
            self.revision += 1
            return new

    def since(self, moment: float) -> tuple[list[Sample], list[Cell], list[Event]]:
        """What had not ended by then, newest first."""
        samples, cells, launches = list(self.samples), list(self.cells), list(self.launches)
        return (
            list(takewhile(lambda sample: sample.time > moment, reversed(samples))),
            [c for c in reversed(cells) if c.duration is None or c.start + c.duration > moment],
            [event for event in reversed(launches) if event.start + event.duration > moment],
        )

    @contextmanager
    def marking_launches(self) -> Iterator[None]:
        """Listening slows every launch a little, so it lasts only while someone is in here."""
        with self._lock:
            self._markers += 1
            if self._markers == 1:
                self._listening.enter_context(events.listen(self.record))
        try:
            yield
        finally:
            with self._lock:
                self._markers -= 1
                if not self._markers:
                    self._listening.close()

    def record(self, event: Event) -> None:
        if event.kind == "launch":
            self.launches.append(event)
            self.revision += 1

    def begin_cell(self, number: int | None, code: str) -> None:
        self.end_cell()
        first = self.sample()
        self._highest = first.active
        title = next((line.strip() for line in code[:2000].splitlines() if line.strip()), "")
        self.cells.append(Cell(number, title[:100], first.time))
        self.revision += 1
        self._open = first, sampler.every(CELL_PERIOD, self.sample)

    def end_cell(self, failed: bool = False) -> None:
        if self._open is None:
            return
        (first, stop), self._open = self._open, None
        stop()
        last = self.sample()
        peak = self._highest
        if last.pools[0].peak > first.pools[0].peak:  # A new record, which no sample can miss.
            peak = max(peak, last.pools[0].peak)
        self.cells[-1] = replace(
            self.cells[-1],
            duration=last.time - first.time,
            change=last.active - first.active,
            peak=peak,
            failed=failed,
        )
        self.revision += 1


history = History()
