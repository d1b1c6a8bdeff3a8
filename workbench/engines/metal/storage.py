"""A Buffer's memory on a Mac."""

from collections.abc import Iterable
from contextlib import AbstractContextManager

from workbench.core.arguments import Storage
from workbench.engines.metal.memory import Span, alone, together
from workbench.engines.metal.queue import Contents, Queue
from workbench.errors import LaunchError, unfinished


class MetalStorage(Storage):
    device = "metal"

    def __init__(self, nbytes: int, queue: Queue, order: AbstractContextManager) -> None:
        self.nbytes = nbytes
        self.held: Span | None = alone(nbytes)
        self.in_slab = False
        self.contents = Contents()
        self._queue, self._order = queue, order

    @property
    def span(self) -> Span:
        if (span := self.held) is None:
            raise LaunchError("this Buffer is closed. Make a new one.")
        return span

    def read(self, into: memoryview) -> None:
        with self._order:
            self._queue.wait()
            if self.contents.stale:
                raise unfinished(None, self.contents.stale)
            into.cast("B")[:] = self.span.memory

    def write(self, data: memoryview) -> None:
        with self._order:
            self._queue.wait()
            self.span.memory[:] = data.cast("B")
            self.contents.stale = ""

    def close(self) -> None:
        super().close()
        self._queue.reap()


def move_together(storages: Iterable[MetalStorage]) -> None:
    """Move them into shared slabs. No launch may be queued."""
    moving = [storage for storage in dict.fromkeys(storages) if storage.held]
    for storage, span in zip(moving, together([s.nbytes for s in moving]), strict=True):
        if old := storage.held:
            span.memory[:] = old.memory
            storage.held, storage.in_slab = span, True
