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
from workbench.errors import KernelFault

Binding = tuple[int, Block | bytes, int]  # A slot, what is bound to it, and from which byte.


class Dispatch(NamedTuple):
    launch: Launch  # Without its arguments, which the bindings stand for.
    pipeline: Pipeline
    bindings: list[Binding]


class Queued(NamedTuple):
    commands: Any
    dispatch: Dispatch  # Keeps its blocks from being purged.
    submitted: float
    announce: bool


class Queue:
    def __init__(self) -> None:
        with objc.autorelease_pool():
            self._queue = device().newCommandQueue()
        self._pending: deque[Queued] = deque()
        self._fault: KernelFault | None = None
        self._reaping = threading.Lock()

    def submit(self, dispatch: Dispatch, repeats: int = 1, announce: bool = True) -> Any:
        """Commit one command buffer, and return it. Metal blocks while 64 are unfinished."""
        launch = dispatch.launch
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
                for index, nbytes in launch.threadgroup_memory:
                    encoder.setThreadgroupMemoryLength_atIndex_(nbytes, index)
                grid, group = Metal.MTLSize(*launch.grid), Metal.MTLSize(*launch.threadgroup)
                for _ in range(repeats):
                    encoder.dispatchThreads_threadsPerThreadgroup_(grid, group)
            finally:
                encoder.endEncoding()  # Metal aborts the process if an open encoder is dropped.
            submitted = time.perf_counter()
            commands.commit()
        self._pending.append(Queued(commands, dispatch, submitted, announce))
        self.reap()
        return commands

    def wait(self) -> None:
        """Wait for all that is queued, and raise the first fault, once."""
        for commands in [queued.commands for queued in self._pending.copy()]:
            commands.waitUntilCompleted()
        self.reap(blocking=True)
        fault, self._fault = self._fault, None
        if fault:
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

    def _finish(self, queued: Queued) -> events.Event | None:
        commands, (launch, pipeline, _), submitted, announce = queued
        if commands.status() == Metal.MTLCommandBufferStatusError:
            self._fault = self._fault or failures.fault(launch.name, reason(commands.error()))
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
