"""Metal buffers, shared with the host, and the Buffers that live in them."""

import weakref
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.launch import Storage
from workbench.engines.metal.api import Metal, device, objc
from workbench.errors import LaunchError
from workbench.msl import packing

if TYPE_CHECKING:
    from workbench.engines.metal.queue import Queue


class Block:
    """One zero-filled `MTLBuffer`. Queued launches refer to it, so it is freed only after them."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = packing.padded(nbytes)  # Metal makes no empty buffer.
        with objc.autorelease_pool():
            self.handle = device().newBufferWithLength_options_(
                self.nbytes, Metal.MTLResourceStorageModeShared
            )
            if self.handle is None:
                raise LaunchError(
                    f"Metal cannot allocate {nbytes:,} bytes. Close some Buffers, or call"
                    " mx.clear_cache()."
                )
            self.memory = memoryview(self.handle.contents().as_buffer(self.nbytes))
        weakref.finalize(self, _purge, self.handle).atexit = False


def _purge(handle: Any) -> None:
    """Give the pages back now, although a capture layer may keep the object."""
    with objc.autorelease_pool():
        handle.setPurgeableState_(Metal.MTLPurgeableStateEmpty)


class Span(NamedTuple):
    block: Block
    offset: int
    nbytes: int

    @property
    def memory(self) -> memoryview:
        """Valid only while the span is held."""
        return self.block.memory[self.offset : self.offset + self.nbytes]


def alone(nbytes: int) -> Span:
    return Span(Block(nbytes), 0, nbytes)


def together(sizes: Sequence[int]) -> list[Span]:
    """Spans in as few slabs as the device's largest buffer allows."""
    places = packing.arrange(sizes, int(device().maxBufferLength()))
    ends = {number: offset + size for (number, offset), size in zip(places, sizes, strict=True)}
    blocks = {number: Block(end) for number, end in ends.items()}
    return [Span(blocks[n], offset, size) for (n, offset), size in zip(places, sizes, strict=True)]


class MetalStorage(Storage):
    device = "metal"

    def __init__(self, nbytes: int, queue: "Queue", order: AbstractContextManager) -> None:
        self.nbytes = nbytes
        self.held: Span | None = alone(nbytes)
        self.in_slab = False
        self._queue, self._order = queue, order

    @property
    def span(self) -> Span:
        if (span := self.held) is None:
            raise LaunchError("this Buffer is closed. Make a new one.")
        return span

    def read(self, into: memoryview) -> None:
        with self._order:
            self._queue.wait()
            if (span := self.span).nbytes:
                into.cast("B")[:] = span.memory

    def write(self, data: memoryview) -> None:
        with self._order:
            self._queue.wait()
            if (span := self.span).nbytes:
                span.memory[:] = data.cast("B")

    def close(self) -> None:
        self.held = None
        self._queue.reap()


def move_together(storages: Iterable[MetalStorage]) -> None:
    """Move them into shared slabs. No launch may be queued."""
    moving = [storage for storage in dict.fromkeys(storages) if storage.held]
    for storage, span in zip(moving, together([s.nbytes for s in moving]), strict=True):
        if old := storage.held:
            span.memory[:] = old.memory
            storage.held, storage.in_slab = span, True
