"""What memory did over time, and what each cell did to it. All of it is bounded."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from workbench.core.events import Event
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
        self._open: tuple[Sample, Callable[[], None]] | None = None

    def sample(self) -> Sample:
        """Take a reading, and keep it if it tells something new."""
        with self._lock:
            new, kept = Sample(time.perf_counter(), pools()), self.samples
            self._highest = max(self._highest, new.active)
            if kept and kept[-1].pools == new.pools:
                return new
            crowded = len(kept) > 1 and new.time - kept[-2].time < _RESOLUTION
            if crowded and kept[-1].active <= max(kept[-2].active, new.active):
                kept.pop()  # Never a peak.
            kept.append(new)
            self.revision += 1
            return new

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
