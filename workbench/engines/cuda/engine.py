"""Runs Metal kernels on an NVIDIA card."""

import math
import struct
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import mlx.core as mx

from workbench.core import events
from workbench.core.arguments import (
    Argument,
    Bytes,
    Layout,
    Resident,
    Storage,
    Table,
)
from workbench.core.deadline import Deadline
from workbench.core.launch import MAX_THREADS, Constants, Launch, Parameter, Source, round_up
from workbench.engines.base import Engine, Staged, Usage
from workbench.engines.cuda import compiler, geometry, storage
from workbench.engines.cuda.card import Card
from workbench.engines.cuda.compiler import POINTER, RESTRICTED, Binary, Variant
from workbench.engines.cuda.context import Context, Memory, OnTimed
from workbench.engines.cuda.storage import CudaStorage
from workbench.engines.worker import arena
from workbench.engines.worker.transfer import Placed, Transfer
from workbench.msl.lowering.lower import Lowered, lower

_INLINE_BYTES = 2048  # Half of what CUDA allows a launch's parameters.
_MAX_RECENT = 256


class CudaEngine(Engine):
    def __init__(self, index: int) -> None:
        self.card = Card(index)
        self.device = self.card.device
        self.context = Context(self.device)
        self._recent: dict[int, _Job] = {}  # By the id of its launch, which a loop makes again.

    def parameters(self, source: Source, entry: str, constants: Constants) -> tuple[Parameter, ...]:
        return compiler.parameters(source, entry, constants, self.card.architecture)

    def prepare(self, launch: Launch) -> Mapping[str, Any]:
        binary, _, shared = self.compile(launch, passing(launch))
        threads = round_up(math.prod(launch.threadgroup), 32)
        with self.context.lock:
            number = self.context.load(self.context.session(), binary)
            groups = self.context.call("residency", number, threads, shared)
        return {
            "threadgroup_bytes": binary.threadgroup_bytes + shared,
            "max_threads": MAX_THREADS,
            "registers": binary.registers,
            "spill_bytes": binary.spill_bytes,
            "occupancy": groups * threads / self.card.resident_threads,
        }

    def run(self, launch: Launch) -> list[mx.array]:
        with self.context.lock:
            job = self._recent.get(id(launch))
            if job is None or not job.renew():
                job = _Job(self, launch, private=False)
                if len(self._recent) >= _MAX_RECENT:
                    self._recent.clear()
            job.queue(1, partial(self._announce, launch) if events.listeners else None)
            outputs = []
            if job.written or job.shared or launch.timeout is not None:
                self.context.synchronize(launch.timeout)
                job.download()
                outputs = job.transfer.deliver()
            job.close()
            if job.is_repeatable:
                self._recent[id(launch)] = job
            return outputs

    def stage(self, launch: Launch) -> Staged:
        with self.context.lock:
            return _Job(self, launch, private=True)

    def allocate(self, nbytes: int) -> Storage:
        return CudaStorage(self.context, nbytes)

    def adopt(self, array: Any, is_brief: bool) -> tuple[Storage, tuple[int, ...], mx.Dtype] | None:
        return storage.adopt(self.context, array, is_brief)

    def synchronize(self) -> None:
        self.context.synchronize()

    def interrupt(self) -> bool:
        self.context.worker.interrupt()
        return True

    def usage(self) -> Usage:
        self.context.reap()
        if (session := self.context.current()) is None:
            return Usage()
        spare = sum(memory.nbytes for memory in [*session.spare, *session.returned])
        return Usage(sum(list(session.held.values())) - spare, spare, self.context.worker.memory())

    def telemetry(self) -> Mapping[str, float]:
        return self.card.telemetry()

    def clear_cache(self) -> None:
        with self.context.lock:
            self.context.latest.clear_spare()
            if self.context.current():
                self.context.synchronize()
        arena.shared().clear()

    def compile(self, launch: Launch, how: tuple[int, ...]) -> tuple[Binary, bytes, int]:
        """The code, the `Offsets` of engine.h, and the bytes of dynamic shared memory."""
        bare = launch._replace(
            arguments=(), body=None, stream=None
        )  # The cache must hold no array.
        return _fitted(bare, how, str(self.device), self.card.architecture)  # type: ignore[arg-type]

    def _announce(self, launch: Launch, started: float, seconds: float) -> None:
        details = {"grid": launch.grid, "threadgroup": launch.threadgroup}
        label = str(self.device)
        events.announce(events.Event("launch", launch.name, started, seconds, label, details))


class _Job(Staged):
    """A launch whose arguments are on the card."""

    _resident: dict[Memory, bool]  # What `_storages` hold, while it is open.

    def __init__(self, engine: CudaEngine, launch: Launch, private: bool) -> None:
        self._context, self._launch, self._how = engine.context, launch, passing(launch)
        self._binary, self._offsets, self._dynamic = engine.compile(launch, self._how)
        self._pieces = [*map(tuple, geometry.pieces(launch.grid, launch.threadgroup))]
        self.transfer = Transfer(launch, private)
        self._upload()
        # Keeping it must keep no memory alive.
        self.is_repeatable = not self._borrowed and all(
            type(a) in (Bytes, Layout) or (type(a) is Resident and a.owner is None)
            for a in launch.arguments
        )

    def renew(self) -> bool:
        """Make a closed job ready to queue again, unless its Buffers have been closed or lost."""
        return self._session is self._context.session() and self._hold()

    def _hold(self) -> bool:
        self._resident = {}
        self.shared = False  # Whether another library may be using one of its Buffers.
        for held, writable in self._storages.items():
            if (memory := held.held) is None or memory.stale:
                self._resident = {}
                return False
            self._resident[memory] = writable
            self.shared |= held.shared
        return True

    def _upload(self) -> None:
        launch, how, self._session = self._launch, self._how, self._context.session()
        self.written: list[tuple[int, int, int]] = []
        self._borrowed: dict[arena.Block, Memory] = {}
        self._storages: dict[CudaStorage, bool] = {}  # Whether it may be written.
        uploads, values, addresses = [], dict[int, bytes](), dict[int, int]()
        # From the last, since what a struct points to comes after it.
        for index, argument in reversed(list(enumerate(launch.arguments))):
            place = self.transfer.places[index]
            if type(argument) is Table:
                place = argument.filled(addresses)
            if index < len(how) and (size := how[index]) > 0:
                data = place.block.bytes[: place.nbytes] if type(place) is Placed else place
                values[index] = bytes(data).ljust(size, b"\0")  # type: ignore[arg-type]
                continue
            if place is None:
                held = argument.storage
                assert isinstance(held, CudaStorage)
                self._storages[held] = argument.writable or self._storages.get(held, False)
                address = held.memory(argument.name).address
            else:
                place = _placed(place) if isinstance(place, bytes) else place
                is_new = place.block not in self._borrowed
                if is_new:
                    self._borrowed[place.block] = self._context.borrow(place.block.size)
                address = self._borrowed[place.block].address
                if is_new:
                    offset = -1 if argument.is_unset else place.block.offset
                    uploads.append((address, offset, place.nbytes))
                self.written += [(address, place.block.offset, place.nbytes)] * place.writable
                address += place.origin
            addresses[index], values[index] = address, address.to_bytes(8, "little")
        self._hold()
        self._values = [self._offsets, *(values[index] for index in range(len(how)))]
        self._context.copy(launch.name, uploads, inward=True)

    def queue(self, repeats: int, on_timed: OnTimed | None) -> None:
        launch, context = self._launch, self._context
        if self.shared:
            storage.wait_for_this_process(context.device.index)
        number = context.load(self._session, self._binary)
        request = number, self._pieces, self._dynamic, self._values, repeats
        context.launch(self._session, launch.name, request, on_timed, self._resident)

    def download(self) -> None:
        self._context.copy(self._launch.name, self.written, inward=False)

    def run(self, repeats: int = 1) -> float:
        times, timeout = list[float](), self._launch.timeout
        with self._context.lock:
            self._restore()
            self.queue(repeats, lambda _, seconds: times.append(seconds))
            self._context.synchronize(timeout)
        return times[0]

    def results(self) -> dict[str, mx.array]:
        with self._context.lock:
            self._restore()
            self.download()
        return self.transfer.results()

    def close(self) -> None:
        if self._borrowed:
            with self._context.lock:
                self._context.give_back(list(self._borrowed.values()))
        self._borrowed, self._resident = {}, {}
        self.transfer.close()

    def _restore(self) -> None:
        """After a fault elsewhere, put the arguments on the card again."""
        if self._session is not self._context.session():
            self._upload()


def _placed(data: bytes) -> Placed:
    block = arena.shared().allocate(len(data))
    block.write(memoryview(data))
    return Placed(block, len(data), False)


def passing(launch: Launch) -> tuple[int, ...]:
    """How each parameter's argument reaches the kernel: see `Variant`."""
    how, budget = [], _INLINE_BYTES
    written = {argument.identity for argument in launch.arguments if argument.writable}
    for argument in launch.arguments[: launch.parameter_count]:
        size = _inline_size(argument)
        if type(argument) is Table and argument.may_change:
            size = POINTER
        elif 0 < size <= budget:
            budget -= size
        elif argument.identity in written:
            size = POINTER
        else:
            size = RESTRICTED
        how.append(size)
    return tuple(how)


def _inline_size(argument: Argument) -> int:
    """Rounded up, so that other sizes seldom need other code."""
    is_scalar = not (argument.shape or argument.writable or argument.storage)
    if argument.is_constant or is_scalar:
        return max(16, 1 << (argument.nbytes - 1).bit_length())
    return 0


@lru_cache(maxsize=256)
def _fitted(
    launch: Launch, how: tuple[int, ...], device: str, architecture: str
) -> tuple[Binary, bytes, int]:
    key = launch.name, launch.source, launch.entry, launch.constants, device
    with Deadline(launch.name, launch.timeout).enforced():
        variant = compiler.variant(launch, how, architecture)
        lowered, binary = _compiled(*key, variant)
        is_used = partial(compiler.uses_threadgroup, lowered, variant)
        lowered.check_threadgroup_memory(binary.threadgroup_bytes, launch, is_used)
        if not binary.fits(threads := math.prod(launch.threadgroup)):
            binary = _compiled(*key, variant._replace(threads=threads))[1]
    sizes, offsets = dict(launch.threadgroup_memory), [0]
    for item in lowered.threadgroups:
        offsets.append(offsets[-1] + round_up(sizes.get(item.slot, 0), 32))
    return binary, struct.pack(f"{len(offsets)}H", *offsets).ljust(64, b"\0"), offsets[-1]


@lru_cache(maxsize=64)
def _compiled(
    name: str, source: Source, entry: str, constants: Constants, device: str, variant: Variant
) -> tuple[Lowered, Binary]:
    with events.timed("compile", name, device):
        lowered = lower(source, entry, constants)
        return lowered, compiler.binary(lowered, variant)
