"""Runs Metal kernels as native code on the host's cores."""

import platform
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx

from workbench.core import events
from workbench.core.arguments import Argument, Storage
from workbench.core.copying import cores
from workbench.core.deadline import Deadline
from workbench.core.finaliser import Finaliser
from workbench.core.launch import DEVICE_LIMITS, MAX_THREADS, Constants, Launch, Parameter, Source
from workbench.engines.base import Device, Engine, Staged, Usage
from workbench.engines.cpu.dispatch import Dispatch, Runner, are_apart
from workbench.engines.cpu.instrument.checker.listener import check
from workbench.engines.cpu.instrument.debugger.listener import record
from workbench.engines.cpu.instrument.profiler.listener import profile
from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.program import Program, program
from workbench.engines.listeners import Checker, Debugger, Listener, Profiler, Result
from workbench.engines.worker import arena
from workbench.engines.worker.transfer import Placed, Transfer
from workbench.errors import LaunchError, unfinished

_LISTENERS: dict[type, Callable[..., Any]] = {Checker: check, Profiler: profile, Debugger: record}
_MAX_RECENT = 64
_NOTABLE_BYTES = 1 << 20  # Smaller copies would only clutter a timeline.


class Ready(NamedTuple):
    """What launches of one kernel and shape have in common."""

    code: Program
    library: Callable[[bool], Path]
    shape: bytes
    was_warm: bool


class CpuEngine(Engine):
    def __init__(self) -> None:
        memory, self._cores = arena.memory_size(), cores()
        info = {
            "architecture": platform.machine(),
            "cores": self._cores,
            "max_buffer_length": memory,
            "max_recommended_working_set_size": memory,
            **DEVICE_LIMITS,
            "unified_memory": True,
        }
        name = build.processor().get("model name") or f"{platform.machine()} processor"
        self.device = Device("cpu", name, memory, info)
        self.runner = Runner()
        self._recent: dict[tuple, Ready] = {}
        self.sizes: dict[int, int] = {}  # Of each open Storage.

    def parameters(self, source: Source, entry: str, constants: Constants) -> tuple[Parameter, ...]:
        return program(source, entry, constants).parameters

    def prepare(self, launch: Launch) -> Mapping[str, Any]:
        code = self._ready(launch, apart=True).code
        told = {"threadgroup_bytes": code.threadgroup_bytes, "max_threads": MAX_THREADS}
        return told | {"is_draft": code.is_draft(launch)}

    def run(self, launch: Launch) -> list[mx.array]:
        transfer = Transfer(launch, stagger=True)
        if events.listeners:
            _announce_copy(f"to {launch.name}", transfer.started, transfer.places)
        dispatch, code = self._dispatch(launch, transfer)
        dispatch.caller = threading.current_thread()
        if not (transfer.written or code.prints or launch.timeout is not None):
            dispatch.done = partial(self._finished, launch, code, transfer)
            dispatch.queue()
            return []
        dispatch.done = partial(self._finished, launch, code, None)
        dispatch.run()
        started = time.perf_counter()
        outputs = transfer.deliver()
        if events.listeners:
            written = [p for p in transfer.places if type(p) is Placed and p.writable]
            _announce_copy(f"from {launch.name}", started, written)
        transfer.close()
        return outputs

    def stage(self, launch: Launch) -> Staged:
        transfer = Transfer(launch, private=True, stagger=True)
        return CpuStaged(self._dispatch(launch, transfer)[0], transfer)

    def watch(self, launch: Launch, listener: Listener[Result]) -> Result:
        with Deadline(launch.name, launch.timeout).enforced():
            program(launch.source, launch.entry, launch.constants)  # The listener will need it.
        return _LISTENERS[type(listener)](self.runner, launch, listener)

    def allocate(self, nbytes: int) -> Storage:
        return CpuStorage(self, nbytes)

    def synchronize(self) -> None:
        self.runner.worker.drain()

    def interrupt(self) -> bool:
        self.runner.worker.interrupt()
        return True

    def usage(self) -> Usage:
        self.runner.worker.reap()
        spare, worker = arena.shared().spare_bytes, self.runner.worker.memory()
        return Usage(sum(self.sizes.values()), spare, worker)

    def clear_cache(self) -> None:
        arena.shared().clear()

    def _ready(self, launch: Launch, apart: bool) -> Ready:
        key: tuple = launch.source, launch.entry, launch.constants, launch.threadgroup_memory
        key += launch.grid, launch.threadgroup, launch.hot, apart
        ready = self._recent.get(key)
        if ready is None or ready.was_warm != ready.code.is_warm:
            started = time.perf_counter()
            with Deadline(launch.name, launch.timeout).enforced():
                code = program(launch.source, launch.entry, launch.constants)
                shape, variant = code.shape(launch, self._cores), code.variant(launch, apart)
                is_new = not code.has(variant)
                code.library(variant)
            if is_new:
                seconds = time.perf_counter() - started
                events.announce(events.Event("compile", launch.name, started, seconds, "cpu"))
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            ready = Ready(code, partial(code.library, variant), shape, code.is_warm)
            self._recent[key] = ready
        return ready

    def _dispatch(self, launch: Launch, transfer: Transfer) -> tuple[Dispatch, Program]:
        places = list(map(_place, launch.arguments, transfer.places))
        code, library, shape, _ = self._ready(launch, are_apart(places))
        return Dispatch(self.runner, launch, library, shape, places, code.prints), code

    def _finished(
        self,
        launch: Launch,
        code: Program,
        transfer: Transfer | None,
        started: float,
        seconds: float,
    ) -> None:
        code.seconds += seconds
        if transfer:
            transfer.close()
        if events.listeners:
            details = {"grid": launch.grid, "threadgroup": launch.threadgroup}
            events.announce(events.Event("launch", launch.name, started, seconds, "cpu", details))


class CpuStaged(Staged):
    def __init__(self, dispatch: Dispatch, transfer: Transfer) -> None:
        self._dispatch: Dispatch | None = dispatch
        self._transfer = transfer

    def run(self, repeats: int = 1) -> float:
        if self._dispatch is None:
            raise LaunchError("this staged launch is closed.")
        return self._dispatch.run(repeats)

    def results(self) -> dict[str, mx.array]:
        return self._transfer.results()

    def close(self) -> None:
        self._dispatch = None
        self._transfer.close()


class CpuStorage(Storage):
    """Queued launches refer to its block too, so the memory lasts until they are done."""

    device = "cpu"

    def __init__(self, engine: CpuEngine, nbytes: int) -> None:
        self.nbytes = nbytes
        self._engine = engine
        arena.shared().require(nbytes, "this Buffer")
        block = arena.shared().allocate(nbytes, stagger=True)
        engine.sizes[id(self)] = nbytes
        places = Placed(block, nbytes, False), Placed(block, nbytes, True)
        self.held = *places, Finaliser(partial(engine.sizes.pop, id(self), None))

    def place(self, writable: bool) -> Placed:
        if self.held is None:
            raise LaunchError("this Buffer is closed.")
        if (place := self.held[writable]).block.arena.inherited:
            raise LaunchError("this Buffer belongs to the process that forked this one.")
        return place

    def block(self) -> arena.Block:
        return self.place(False).block

    def read(self, into: memoryview) -> None:
        self._engine.synchronize()
        if stale := self.block().stale:
            raise unfinished(None, stale)
        self.block().read(into.cast("B")[: self.nbytes])

    def write(self, data: memoryview) -> None:
        self._engine.synchronize()
        self.block().write(data.cast("B")[: self.nbytes])
        self.block().stale = ""


def _announce_copy(name: str, started: float, places: Sequence[object]) -> None:
    nbytes = sum(place.nbytes for place in places if type(place) is Placed)
    if nbytes >= _NOTABLE_BYTES:
        seconds = time.perf_counter() - started
        events.announce(events.Event("copy", name, started, seconds, "cpu", {"bytes": nbytes}))


def _place(argument: Argument, copy: Placed | bytes | None) -> Placed | bytes:
    if copy is not None:
        return copy
    storage = argument.storage
    assert type(storage) is CpuStorage
    return storage.place(argument.writable)
