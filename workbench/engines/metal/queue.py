"""Command buffers, which run in order and are looked at again once they are done."""

import threading
import time
from collections import deque
from typing import Any, NamedTuple

from workbench.core import events
from workbench.core.launch import Launch
from workbench.engines.metal import failures
from workbench.engines.metal.api import Metal, device, objc, reason
from workbench.engines.metal.memory import Block
from workbench.engines.metal.pipelines import Pipeline
from workbench.errors import WorkbenchError

Binding = tuple[int, Block | bytes, int]  # A slot, what is bound to it, and from which byte.


class Contents:
    """Whether a Buffer holds what its launches should have left. It follows the Buffer's moves."""

    stale = ""  # Why it does not.


class Resources(NamedTuple):
    textures: list[tuple[int, Any]]  # Each with its slot.
    samplers: list[tuple[int, Any]]
    owners: list[object]  # What keeps the textures from being purged.


class Dispatch(NamedTuple):
    launch: Launch  # Without its arguments, which the bindings stand for.
    pipeline: Pipeline
    bindings: list[Binding]
    buffers: list[tuple[Contents, bool]]  # Each with whether the kernel may write it.
    reached: list[tuple[Block, bool]]  # The same for the memory that structs point to.
    resources: Resources


class Queued(NamedTuple):
    commands: Any
    dispatch: Dispatch  # Keeps its blocks from being purged.
    submitted: float
    announce: bool
    thread: threading.Thread


class Queue:
    def __init__(self) -> None:
        with objc.autorelease_pool():
            self._queue = device().newCommandQueue()
        self._pending: deque[Queued] = deque()
        self._fault: tuple[WorkbenchError, threading.Thread] | None = None  # And who queued it.
        self._spoiled: dict[Contents, tuple[WorkbenchError, bool]] = {}  # True: by it alone.
        self._reaping = threading.Lock()
        self._has_faulted = False

    def submit(self, dispatch: Dispatch, repeats: int = 1, announce: bool = True) -> Any:
        """Commit one command buffer, and return it. Metal blocks while 64 are unfinished."""
        launch = dispatch.launch
        if self._has_faulted:
            self._renew()
        with objc.autorelease_pool():
            commands = self._queue.commandBuffer()
            commands.setLabel_(launch.name)
            encoder = commands.computeCommandEncoder()
            try:
                encoder.setComputePipelineState_(dispatch.pipeline.state)
                for slot, data, offset in dispatch.bindings:
                    if isinstance(data, Block):
                        encoder.setBuffer_offset_atIndex_(data.handle, offset, slot)
                    else:
                        encoder.setBytes_length_atIndex_(data, len(data), slot)
                for slot, texture in dispatch.resources.textures:
                    encoder.setTexture_atIndex_(texture, slot)
                for slot, sampler in dispatch.resources.samplers:
                    encoder.setSamplerState_atIndex_(sampler, slot)
                for block, writable in dispatch.reached:
                    usage = Metal.MTLResourceUsageRead | Metal.MTLResourceUsageWrite * writable
                    encoder.useResource_usage_(block.handle, usage)
                for index, nbytes in launch.threadgroup_memory:
                    encoder.setThreadgroupMemoryLength_atIndex_(nbytes, index)
                grid, group = Metal.MTLSize(*launch.grid), Metal.MTLSize(*launch.threadgroup)
                for _ in range(repeats):
                    encoder.dispatchThreads_threadsPerThreadgroup_(grid, group)
            finally:
                encoder.endEncoding()  # Metal aborts the process if an open encoder is dropped.
            submitted = time.perf_counter()
            commands.commit()
        self._pending.append(
            Queued(commands, dispatch, submitted, announce, threading.current_thread())
        )
        self.reap()
        return commands

    def wait(self) -> None:
        """Wait for all that is queued, and raise the first fault, once.

        Unless that tells the thread that queued a failed launch, its Buffers become stale.
        """
        self._drain()
        with self._reaping:
            first, spoiled, self._fault, self._spoiled = self._fault, self._spoiled, None, {}
        if first:
            fault, thread = first
            for contents, (cause, alone) in spoiled.items():
                if not (alone and thread is threading.current_thread()):
                    contents.stale = str(cause)
            raise fault

    def reap(self, blocking: bool = False) -> None:
        """Let go of finished launches. Unless ``blocking``, it never waits."""
        if not self._pending and not blocking:
            return
        finished = []
        if self._reaping.acquire(blocking):
            try:
                with objc.autorelease_pool():
                    while self._pending and _is_over(self._pending[0].commands):
                        finished.append(self._finish(self._pending.popleft()))
            finally:
                self._reaping.release()
        for event in filter(None, finished):
            events.announce(event)

    def _drain(self) -> None:
        for commands in [queued.commands for queued in self._pending.copy()]:
            commands.waitUntilCompleted()
        self.reap(blocking=True)

    def _renew(self) -> None:
        """After faults, Metal ignores the rest of a queue's work. Two queues keep no order."""
        self._drain()
        with objc.autorelease_pool():
            self._queue, self._has_faulted = device().newCommandQueue(), False

    def _finish(self, queued: Queued) -> events.Event | None:
        commands, (launch, pipeline, _, buffers, *_), submitted, announce, thread = queued
        fault = None
        if commands.status() == Metal.MTLCommandBufferStatusError:
            fault = failures.fault(launch.name, reason(commands.error()))
        # What is computed from a spoiled Buffer is spoiled too.
        inherited = (self._spoiled[each][0] for each, _ in buffers if each in self._spoiled)
        if cause := fault or (self._spoiled and next(inherited, None)):
            self._spoiled |= {c: (cause, not self._fault) for c, written in buffers if written}
        if fault:
            self._fault, self._has_faulted = self._fault or (fault, thread), True
        elif announce and events.listeners:
            seconds = gpu_seconds(commands)
            # Metal counts host time, as Python does. The bounds make sure of it.
            start = max(submitted, min(commands.GPUStartTime(), time.perf_counter() - seconds))
            limit = pipeline.max_threads
            details = {"grid": launch.grid, "threadgroup": launch.threadgroup, "max_threads": limit}
            return events.Event("launch", launch.name, start, seconds, "metal", details)
        return None


def gpu_seconds(commands: Any) -> float:
    return commands.GPUEndTime() - commands.GPUStartTime()


def _is_over(commands: Any) -> bool:
    return commands.status() in (
        Metal.MTLCommandBufferStatusCompleted,
        Metal.MTLCommandBufferStatusError,
    )
