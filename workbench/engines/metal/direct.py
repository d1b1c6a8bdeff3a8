"""Runs launches through Metal's own API, which writes in place and has a GPU clock."""

import math
import struct
import threading
import weakref
from collections.abc import Sequence
from functools import lru_cache

import mlx.core as mx
import numpy as np

from workbench.core.launch import MAX_BUFFERS, MAX_THREADGROUP_BYTES, Launch, round_up
from workbench.core.spelling import spelt
from workbench.core.textures import TextureLayout
from workbench.engines.base import Staged, Usage
from workbench.engines.metal import failures, pipelines
from workbench.engines.metal.copies import Copies, Place
from workbench.engines.metal.memory import Block, Span, alone
from workbench.engines.metal.pipelines import Packed, Pipeline, Signature
from workbench.engines.metal.queue import Binding, Dispatch, Queue, gpu_seconds
from workbench.engines.metal.storage import (
    MetalStorage,
    QueuedStorage,
    TextureStorage,
    move_together,
)
from workbench.engines.metal.textures import Image, without_formats
from workbench.errors import LaunchError, unfinished
from workbench.msl import packing
from workbench.msl.packing import Slab

_MOST_INLINE = 4096  # The most that `setBytes` takes.


class DirectRoute:
    def __init__(self) -> None:
        self.queue = Queue()
        self._storages: set[weakref.ref[MetalStorage]] = set()
        self._textures: set[weakref.ref[TextureStorage]] = set()
        self._order = threading.RLock()  # No Buffer moves while it is being bound or copied.

    def allocate(self, nbytes: int) -> MetalStorage:
        storage = MetalStorage(alone(nbytes), self.queue, self._order)
        self._storages.add(weakref.ref(storage, self._storages.discard))
        return storage

    def allocate_texture(self, layout: TextureLayout) -> TextureStorage:
        storage = TextureStorage(image := Image(layout), self.queue, self._order)
        image.write(np.zeros(image.nbytes, np.uint8))
        self._textures.add(weakref.ref(storage, self._textures.discard))
        return storage

    def run(self, launch: Launch) -> list[mx.array]:
        launch = without_formats(launch)
        signature = pipelines.signature(launch.source, launch.entry, launch.constants)
        copies = Copies(launch, signature)
        with self._order:
            self.queue.submit(self.bind(launch, signature, copies))
        if not copies.written:
            return []
        self.queue.wait()
        return copies.fetched().deliver()

    def prepare(self, launch: Launch) -> dict[str, int]:
        launch = without_formats(launch)
        packed = pipelines.signature(launch.source, launch.entry, launch.constants).packed
        slabs = tuple(Slab(space, 0) for space, _ in packed)
        pipeline = pipelines.pipeline(launch.source, launch.entry, launch.constants, slabs)
        dynamic = sum(nbytes for _, nbytes in _fit(launch, pipeline))
        return {
            "max_threads": pipeline.max_threads,
            "threadgroup_bytes": pipeline.static_bytes + dynamic,
        }

    def stage(self, launch: Launch) -> Staged:
        return DirectStaged(self, without_formats(launch))

    def bind(self, launch: Launch, signature: Signature, copies: Copies) -> Dispatch:
        buffers = []
        for argument in launch.arguments:
            held = argument.storage
            if isinstance(held, QueuedStorage) and not copies.private:
                if held.contents.stale:
                    raise unfinished(argument.name, held.contents.stale)
                buffers.append((held.contents, argument.writable))
        if signature.packed:
            slabs, bindings = self._gather(launch, signature, copies)
        else:
            pairs = zip(signature.parameters, copies.places(), strict=True)
            slabs, bindings = (
                (),
                [_binding(p.slot, place) for p, place in pairs if p.kind == "buffer"],
            )
        pipeline = pipelines.pipeline(launch.source, launch.entry, launch.constants, slabs)
        bare = launch._replace(arguments=(), threadgroup_memory=_fit(launch, pipeline))
        return Dispatch(bare, pipeline, bindings, buffers, copies.link(), copies.resources)

    def _gather(
        self, launch: Launch, signature: Signature, copies: Copies
    ) -> tuple[tuple[Slab, ...], list[Binding]]:
        """Bind a packed kernel, moving as few Buffers as will do: none, the loose ones, or all."""
        packed = _bind_slabs(signature, copies.places())
        for everything in (False, True):
            if packed is None:
                self.queue.wait()
                move_together(s for s in copies.resident if everything or not s.in_slab)
                packed = _bind_slabs(signature, copies.places())
        if packed is None:
            raise LaunchError(
                f"the arrays of {launch.name} do not fit in {packing.MAX_SLABS} slabs."
            )
        return packed

    def usage(self) -> Usage:
        """The gaps that closed Buffers leave in slabs count as cache."""
        self.queue.reap()
        spans = [span for storage in self._live() if (span := storage.held)]
        gaps = sum(block.nbytes for block in {span.block for span in spans})
        gaps -= sum(packing.padded(span.nbytes) for span in spans)
        images = sum(s.nbytes for each in self._textures.copy() if (s := each()) and s.held)
        return Usage(buffers=sum(span.nbytes for span in spans) + images, cache=gaps)

    def clear_cache(self) -> None:
        with self._order:
            tenants: dict[Block, list[MetalStorage]] = {}
            for storage in self._live():
                if span := storage.held:
                    tenants.setdefault(span.block, []).append(storage)
            while tenants:
                block, storages = tenants.popitem()
                if block.nbytes > sum(packing.padded(storage.nbytes) for storage in storages):
                    self.queue.wait()
                    move_together(storages)

    def _live(self) -> list[MetalStorage]:
        return [storage for reference in self._storages.copy() if (storage := reference())]


class DirectStaged(Staged):
    def __init__(self, route: DirectRoute, launch: Launch) -> None:
        signature = pipelines.signature(launch.source, launch.entry, launch.constants)
        self._queue = route.queue
        self._copies = Copies(launch, signature, private=True)
        self._dispatch = route.bind(launch, signature, self._copies)

    def run(self, repeats: int = 1) -> float:
        self._copies.fill_outputs()
        commands = self._queue.submit(self._dispatch, repeats, announce=False)
        self._queue.wait()
        return gpu_seconds(commands)

    def results(self) -> dict[str, mx.array]:
        return self._copies.fetched().results()

    def close(self) -> None:
        vars(self).clear()


def _fit(launch: Launch, pipeline: Pipeline) -> tuple[tuple[int, int], ...]:
    """The threadgroup lengths to set. Past a limit Metal may abort, or skip the work."""
    if math.prod(launch.threadgroup) > pipeline.max_threads:
        raise failures.too_many_threads(launch, pipeline.max_threads)
    # Metal takes only multiples of 16.
    lengths = {index: round_up(nbytes, 16) for index, nbytes in launch.threadgroup_memory}
    for index, (name, used) in pipeline.threadgroups.items():
        if used and index not in lengths:
            raise LaunchError(
                f"the parameter {name!r} of {launch.name} needs a size."
                f" Pass {spelt(f'threadgroup_memory={{{index}: bytes}}')}."
            )
    if lengths and max(lengths) >= MAX_BUFFERS:
        raise LaunchError(f"{launch.name} has no [[threadgroup({max(lengths)})]] parameter.")
    if (total := pipeline.static_bytes + sum(lengths.values())) > MAX_THREADGROUP_BYTES:
        raise failures.too_much_threadgroup_memory(launch.name, total, MAX_THREADGROUP_BYTES)
    return tuple(lengths.items())


def _binding(slot: int, place: Place, inline: bool = True) -> Binding:
    if not isinstance(place, Span) and inline and 0 < len(place) <= _MOST_INLINE:
        return slot, place, 0
    if not isinstance(place, Span):
        data, place = place, alone(len(place))
        place.memory[:] = data
    return slot, place.block, place.offset


def _bind_slabs(
    signature: Signature, places: Sequence[Place]
) -> tuple[tuple[Slab, ...], list[Binding]] | None:
    """The slab of each declared buffer, and the bindings. None if there are too many slabs."""
    numbers: dict[Block, int] = {}
    where, scalars = [], b""  # Scalars and structs share one slab, numbered -1.
    for place in places:
        if isinstance(place, Span):
            where.append((numbers.setdefault(place.block, len(numbers)), place.offset))
        else:
            where.append((-1, len(scalars)))
            scalars += place.ljust(packing.padded(len(place)), b"\0")
    slabs, table, slots = _lay_out(signature.packed, tuple(where))
    if len(slots) > packing.MAX_SLABS:
        return None
    blocks, bindings = list(numbers), [_binding(0, table)]
    for slot, space, number in slots:
        inline = space == "constant"
        bindings.append(
            (slot, blocks[number], 0) if number >= 0 else _binding(slot, scalars, inline)
        )
    return slabs, bindings


@lru_cache(maxsize=256)
def _lay_out(
    declared: Packed, where: tuple[tuple[int, int], ...]
) -> tuple[tuple[Slab, ...], bytes, list[tuple[int, str, int]]]:
    """Each declared buffer's slab, the offsets, and the space and block that each slot takes."""
    found: dict[str, dict[int, int]] = {"device": {}, "constant": {}}
    slabs, offsets = [], []
    for space, position in declared:
        block, offset = (-1, 0) if position is None else where[position]
        slabs.append(Slab(space, found[space].setdefault(block, len(found[space]))))
        offsets.append(offset)
    slots = packing.slots(slabs)
    taken = [(slots[Slab(s, n)], s, block) for s in found for block, n in found[s].items()]
    return tuple(slabs), struct.pack(f"{len(offsets)}Q", *offsets), taken
