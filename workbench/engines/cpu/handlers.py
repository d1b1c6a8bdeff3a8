"""What the CPU engine's worker does. `server.py` runs this file, with no package around it."""

import ctypes
import os
import struct
import time
from ctypes import c_bool, c_char_p, c_int, c_long, c_size_t, c_uint, c_void_p
from typing import Any

MAX_VIEWS = 512
CONSTANTS_SIZE = 16 << 20
SOLO_SECONDS = 50e-6  # Less work than this is done before another core would wake.

# A buffer: its block's offset and size, whether it is writable, where it starts, and its bytes.
Place = tuple[int, int, bool, int, int]


class Library:
    """A compiled kernel."""

    def __init__(self, path: str) -> None:
        self.handle = ctypes.CDLL(path, os.RTLD_NOW | os.RTLD_LOCAL)
        self.kernel = struct.pack(
            "3P", *map(self.find, ("__wb_group", "__wb_thread", "__wb_hooks"))
        )
        self.seconds_per_thread = 1.0

    def find(self, name: str) -> int:
        try:
            return ctypes.cast(self.handle[name], c_void_p).value or 0
        except AttributeError:
            return 0


class State:
    runtime: ctypes.CDLL
    arena: int
    cores: int
    constants: int


libraries: dict[str, Library] = {}
views: dict[tuple[int, int, bool], int] = {}  # The one used longest ago is first.


def start(path: str, arena: int, report: int, cores: int) -> None:
    runtime = State.runtime = ctypes.CDLL(path)
    State.arena, State.cores = arena, cores
    runtime.wb_start.argtypes, runtime.wb_start.restype = (c_int, c_long, c_size_t), c_bool
    runtime.wb_map.argtypes, runtime.wb_map.restype = (c_int, c_long, c_size_t, c_bool), c_void_p
    runtime.wb_unmap.argtypes, runtime.wb_unmap.restype = (c_void_p, c_size_t), None
    runtime.wb_launch.argtypes = c_char_p, c_char_p, c_char_p, c_uint, c_uint
    if not runtime.wb_start(arena, report, 2 * (MAX_VIEWS + 2 * cores)):
        raise MemoryError("it needs 32 GB of address space (not of memory). Raise `ulimit -v`.")
    State.constants = runtime.wb_map(-1, 0, CONSTANTS_SIZE, True)


def short_guard() -> int:
    State.runtime.wb_short_guard.restype = c_long
    return int(State.runtime.wb_short_guard())


def load(path: str, evicted: str | None) -> None:
    if evicted:
        ctypes.CDLL(None).dlclose(c_void_p(libraries.pop(evicted).handle._handle))
    libraries[path] = Library(path)


def view(block: tuple[int, int, bool], keep: int) -> int:
    """The address of a block. The last ``keep`` that were asked for stay mapped."""
    address = views.pop(block, None)
    if address is None:
        while len(views) >= max(MAX_VIEWS, keep):
            oldest = next(iter(views))
            State.runtime.wb_unmap(views.pop(oldest), oldest[1])
        if not (address := State.runtime.wb_map(State.arena, *block)):
            raise MemoryError(f"a buffer of {block[1]:,} bytes could not be mapped.")
    views[block] = address
    return address


def addresses(places: list[Place | bytes]) -> list[int]:
    """Where the kernel finds each buffer."""
    found, free = [], State.constants
    for place in places:
        if isinstance(place, bytes):
            found.append(free)
            size = len(place) // 64 * 64 + 128  # With zeros after it, as buffers have.
            if free + size > State.constants + CONSTANTS_SIZE:
                raise MemoryError(f"its scalars and structs take over {CONSTANTS_SIZE >> 20} MB.")
            ctypes.memmove(free, place.ljust(size, b"\0"), size)
            free += size
        else:
            found.append(view(place[:3], len(places)) + place[3])
    return found


def launch(
    path: str,
    shape: bytes,
    places: list[Place | bytes],
    pointers: list[tuple[int, int, int]],
    threads: int,
    solo: bool,
    repeats: int,
) -> tuple[float, float]:
    """When the kernel started, and for how many seconds it ran."""
    library = libraries[path]
    sizes = [len(place) if isinstance(place, bytes) else place[4] for place in places]
    found = addresses(places)
    for index, offset, target in pointers:
        ctypes.memmove(found[index] + offset, struct.pack("P", found[target]), 8)
    buffers = struct.pack(f"{2 * len(places)}P", *found, *sizes)
    solo = solo or library.seconds_per_thread * threads < SOLO_SECONDS
    started = time.perf_counter()
    cores = State.runtime.wb_launch(
        library.kernel, shape, buffers, 1 if solo else State.cores, repeats
    )
    seconds = time.perf_counter() - started
    if not cores:
        raise MemoryError("there is no memory for its threads' stacks.")
    library.seconds_per_thread = seconds * cores / (threads * repeats)
    return started, seconds


def invoke(path: str, function: str, data: bytes) -> bytes:
    """Call a library's own ``const char* function(const char* data, long size, long* length)``."""
    call: Any = libraries[path].handle[function]
    call.restype, length = c_void_p, c_long()
    address = call(data, c_long(len(data)), ctypes.byref(length))
    return ctypes.string_at(address, length.value) if address else b""
