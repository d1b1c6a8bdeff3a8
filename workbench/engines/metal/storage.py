"""A Buffer's or a Texture's memory on a Mac."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

from workbench.core.arguments import Storage
from workbench.engines.metal.memory import together
from workbench.engines.metal.queue import Contents, Queue
from workbench.errors import LaunchError, unfinished


class QueuedStorage(Storage):
    """It holds a `Span` or an `Image`."""

    device = "metal"
    noun: str

    def __init__(self, held: Any, queue: Queue, order: AbstractContextManager) -> None:
        self.held, self.nbytes, self.contents = held, held.nbytes, Contents()
        self._queue, self._order = queue, order

    @property
    def place(self) -> Any:
        if (held := self.held) is None:
            raise LaunchError(f"this {self.noun} is closed. Make a new one.")
        return held

    def read(self, into: memoryview) -> None:
        with self._order:
            self._queue.wait()
            if self.contents.stale:
                raise unfinished(None, self.contents.stale)
            self.place.read(into)

    def write(self, data: memoryview) -> None:
        with self._order:
            self._queue.wait()
            self.place.write(data)
            self.contents.stale = ""

    def close(self) -> None:
        super().close()
        self._queue.reap()


class MetalStorage(QueuedStorage):
    noun = "Buffer"
    in_slab = False


class TextureStorage(QueuedStorage):
    noun = "Texture"


def move_together(storages: Iterable[MetalStorage]) -> None:
    """Move them into shared slabs. No launch may be queued."""
    moving = [storage for storage in dict.fromkeys(storages) if storage.held]
    for storage, span in zip(moving, together([s.nbytes for s in moving]), strict=True):
        if old := storage.held:
            span.memory[:] = old.memory
            storage.held, storage.in_slab = span, True
