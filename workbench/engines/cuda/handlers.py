"""What the CUDA engine's worker does. `server.py` runs this file, with no package around it."""

import ctypes
import mmap
import time
from collections import deque
from typing import Any

from cuda.bindings import driver as cu

MAX_VIEWS = 64
SLACK = 64 << 10  # On each side of an allocation, so that a read a little outside does not fault.

Copy = tuple[int, int, int]  # A device address, an offset in the arena and a number of bytes.
Span = tuple[float, float]  # A start and a duration.


class State:
    arena: int
    anchor: tuple[Any, float]  # An event, and when it was recorded on an idle card.


kernels: dict[int, tuple[Any, Any]] = {}  # A module and its function.
views: dict[tuple[int, int], mmap.mmap] = {}
timed: deque[tuple[Any, Any]] = deque()  # Events around the launches not yet reported.
spare_events: list[Any] = []


def must(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise RuntimeError(result[0].name)
    return result[-1]


def start(index: int, arena: int) -> None:
    State.arena = arena
    must(cu.cuInit(0))
    must(cu.cuCtxSetCurrent(must(cu.cuDevicePrimaryCtxRetain(must(cu.cuDeviceGet(index))))))
    State.anchor = must(cu.cuEventCreate(0)), 0.0


def allocate(nbytes: int) -> int:
    address = int(must(cu.cuMemAlloc(nbytes + 2 * SLACK)))
    must(cu.cuMemsetD8Async(address, 0, nbytes + 2 * SLACK, 0))
    return address + SLACK


def free(addresses: list[int]) -> None:
    for address in addresses:
        must(cu.cuMemFree(address - SLACK))


def share(address: int) -> tuple[bytes, int]:
    """A handle that another process can open, and where the buffer starts in it."""
    handle = must(cu.cuIpcGetMemHandle(address - SLACK))
    return ctypes.string_at(handle.getPtr(), cu.CU_IPC_HANDLE_SIZE), SLACK


def load(number: int, cubin: bytes, name: bytes, evicted: int | None) -> None:
    if evicted is not None:
        must(cu.cuCtxSynchronize())
        must(cu.cuModuleUnload(kernels.pop(evicted)[0]))
    module = must(cu.cuModuleLoadData(cubin))
    kernels[number] = module, must(cu.cuModuleGetFunction(module, name))


def residency(number: int, threads: int, shared: int) -> int:
    """How many threadgroups a multiprocessor holds at once."""
    function = kernels[number][1]
    return int(must(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, shared)))


def copy(copies: list[Copy], inward: bool) -> Span:
    must(cu.cuCtxSynchronize())
    started = time.perf_counter()
    for address, offset, nbytes in copies:
        if offset < 0:
            must(cu.cuMemsetD8Async(address, 0, nbytes, 0))
        elif inward:
            must(cu.cuMemcpyHtoD(address, view(offset, nbytes), nbytes))
        else:
            must(cu.cuMemcpyDtoH(view(offset, nbytes), address, nbytes))
    return started, time.perf_counter() - started


def fill(address: int, nbytes: int, element: bytes) -> None:
    if len(set(element)) == 1:
        must(cu.cuMemsetD8Async(address, element[0], nbytes, 0))
    else:
        must(cu.cuMemcpyHtoD(address, element, done := len(element)))
        while done < nbytes:
            must(cu.cuMemcpyDtoD(address + done, address, min(done, nbytes - done)))
            done *= 2
    must(cu.cuCtxSynchronize())


def duplicate(target: int, source: int, nbytes: int) -> None:
    must(cu.cuMemcpyDtoD(target, source, nbytes))
    must(cu.cuCtxSynchronize())


def view(offset: int, nbytes: int) -> mmap.mmap:
    if (offset, nbytes) not in views:
        if len(views) >= MAX_VIEWS:
            views.pop(next(iter(views))).close()
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        views[offset, nbytes] = mmap.mmap(State.arena, nbytes, flags, offset=offset)
    return views[offset, nbytes]


def launch(
    number: int, pieces: list[Any], shared: int, arguments: list[bytes], repeats: int, timing: bool
) -> list[Span]:
    """Queue it, and return the times of the earlier launches that have ended since last asked."""
    function = kernels[number][1]
    pointers = ctypes.c_char_p * (1 + len(arguments))
    calls = [(blocks, block, pointers(packed, *arguments)) for blocks, block, packed in pieces]
    ended = reap(16)
    if timing and not timed:
        State.anchor = State.anchor[0], time.perf_counter()
        must(cu.cuEventRecord(State.anchor[0], 0))
    before = timing and record()
    for _ in range(repeats):
        for blocks, block, values in calls:
            must(
                cu.cuLaunchKernel(function, *blocks, *block, shared, 0, ctypes.addressof(values), 0)
            )
    if timing:
        timed.append((before, record()))
    return ended


def record() -> Any:
    event = spare_events.pop() if spare_events else must(cu.cuEventCreate(0))
    must(cu.cuEventRecord(event, 0))
    return event


def reap(limit: int) -> list[Span]:
    ended: list[Span] = []
    while timed and len(ended) < limit and not cu.cuEventQuery(timed[0][1])[0]:
        before, after = timed.popleft()
        offset = must(cu.cuEventElapsedTime(State.anchor[0], before)) / 1000
        ended.append((State.anchor[1] + offset, must(cu.cuEventElapsedTime(before, after)) / 1000))
        spare_events.extend((before, after))
    return ended


def synchronize() -> list[Span]:
    must(cu.cuCtxSynchronize())
    return reap(len(timed))
