"""What engines announce, for captures and the dashboard to hear."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

Kind = Literal["compile", "launch", "copy"]


@dataclass(frozen=True)
class Event:
    """Something that a device did, in ``time.perf_counter`` seconds.

    A launch's ``details`` hold ``grid`` and ``threadgroup``. Its ``duration`` is the kernel's own
    time, unless they hold ``enqueued=True``: then the launch is lazy, and only handing it over was
    timed.
    """

    kind: Kind
    name: str
    start: float
    duration: float
    device: str
    details: Mapping[str, Any] = field(default_factory=dict)


Listener = Callable[[Event], None]

# Hot paths test this before they build an event.
listeners: list[Listener] = []


def announce(event: Event) -> None:
    for listener in tuple(listeners):
        listener(event)


@contextmanager
def listen(listener: Listener) -> Iterator[None]:
    """Call ``listener`` for each event, on whichever thread announces it."""
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


@contextmanager
def timed(kind: Kind, name: str, device: str, **details: Any) -> Iterator[None]:
    """Announce the block as one event, even if it fails."""
    start = time.perf_counter()
    try:
        yield
    finally:
        announce(Event(kind, name, start, time.perf_counter() - start, device, details))
