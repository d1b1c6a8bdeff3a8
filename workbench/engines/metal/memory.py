"""Metal buffers, shared with the host."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from workbench.core.finaliser import Finaliser
from workbench.engines.metal.api import Metal, device, objc
from workbench.errors import LaunchError
from workbench.msl import packing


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
        # Give the pages back at once, although a capture layer may keep the object.
        purge = partial(self.handle.setPurgeableState_, Metal.MTLPurgeableStateEmpty)
        self._finaliser = Finaliser(purge)


class Span(NamedTuple):
    block: Block
    offset: int
    nbytes: int

    @property
    def memory(self) -> memoryview:
        """Valid only while the span is held."""
        return self.block.memory[self.offset : self.offset + self.nbytes]

    def read(self, into: memoryview) -> None:
        into.cast("B")[:] = self.memory

    def write(self, data: memoryview) -> None:
        self.memory[:] = data.cast("B")


def alone(nbytes: int) -> Span:
    return Span(Block(nbytes), 0, nbytes)


def together(sizes: Sequence[int]) -> list[Span]:
    """Spans in as few slabs as the device's largest buffer allows."""
    places = packing.arrange(sizes, int(device().maxBufferLength()))
    ends = {number: offset + size for (number, offset), size in zip(places, sizes, strict=True)}
    blocks = {number: Block(end) for number, end in ends.items()}
    return [Span(blocks[n], offset, size) for (n, offset), size in zip(places, sizes, strict=True)]
