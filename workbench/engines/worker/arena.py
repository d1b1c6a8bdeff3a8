"""Memory that workers share: blocks of one sparse file, so that none costs a file descriptor."""

import contextlib
import ctypes
import itertools
import mmap
import os
import struct
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import psutil

from workbench.core import cache_limit
from workbench.core.finaliser import Finaliser
from workbench.errors import LaunchError

_MAX_SPARE_BLOCKS = 256
_STAGGER = 4096
# macOS's shared memory can neither grow nor give pages back, so there the file is a temporary one.
ON_DISK = not hasattr(os, "memfd_create")
SMALL = 64 << 20  # Not worth asking the system whether it fits.

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_ssize_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_ssize_t] * 2
_libc.fcntl.argtypes = [ctypes.c_int] * 2  # On a Mac, this tells ctypes that the rest are variadic.


@cache
def memory_size() -> int:
    """The host's memory, or the container's share of it."""
    total = psutil.virtual_memory().total
    with contextlib.suppress(OSError, ValueError):
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return total


class _Mapping:
    """Lives as long as the arrays that view it. Python's own `mmap` would copy the descriptor."""

    def __init__(self, file: int, offset: int, size: int) -> None:
        flags = mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0)
        address = _libc.mmap(0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, offset)
        if address == -1:
            raise LaunchError(f"cannot map {size:,} bytes: {os.strerror(ctypes.get_errno())}.")
        self.__array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (address, False)}
        self._finaliser = Finaliser(partial(_libc.munmap, address, size))


class Block:
    """Whole pages, zero at first, and freed when the last reference to them goes."""

    def __init__(self, arena: "Arena", offset: int, size: int, start: int = 0) -> None:
        self.arena = arena
        self.offset = offset
        self.size = size
        self.start = start  # Where `bytes`, `read` and `write` begin in its first page.
        self.used = 0  # Past this many bytes it is all zeros, while it is spare.
        self.stale = ""  # Why it lacks the work of a queued launch, if it does.
        self._finaliser = Finaliser(_hole_puncher(arena.descriptor, offset, size))

    @cached_property
    def bytes(self) -> np.ndarray:
        return np.asarray(_Mapping(self.arena.file, self.offset, self.size))[self.start :]

    def read(self, into: memoryview) -> None:
        """Like `write`, it maps nothing: a process may have only so many mappings."""
        done, first = 0, self.offset + self.start
        while done < len(into):
            done += os.preadv(self.arena.file, [into[done : done + 2**30]], first + done)

    def write(self, data: memoryview) -> None:
        done, first = 0, self.offset + self.start
        while done < len(data):
            done += os.pwrite(self.arena.file, data[done : done + 2**30], first + done)


class Arena:
    """No offset is used twice, so a worker's stale mapping never shows another block."""

    def __init__(self) -> None:
        if ON_DISK:
            with tempfile.TemporaryFile() as file:
                self.file = os.dup(file.fileno())
        else:
            self.file = os.memfd_create("metal-workbench")
        # For finalisers. A forked child sets it to -1, since the memory is still the parent's.
        self.descriptor = ctypes.c_int(self.file)
        self.inherited = False  # The same fact, quicker: a launch asks it of each Buffer.
        self.spare_bytes = 0
        self._most_spare = memory_size() // 8
        self._starts = itertools.cycle(320 * n % _STAGGER for n in range(1, 64))
        self._end = 0
        self._spare: list[Block] = []  # The one used longest ago is first.
        self._lock = threading.RLock()

    def allocate(self, nbytes: int, stagger: bool = False) -> Block:
        """With ``stagger``, large blocks start at different places in a page. A kernel that walks
        a dozen arrays in step would otherwise have them all compete for one set of the cache.
        """
        size, stagger = _extent(nbytes, stagger)
        with self._lock:
            os.ftruncate(self.file, self._end + size)
            self._end += size
            return Block(self, self._end - size, size, next(self._starts) if stagger else 0)

    def borrow(self, nbytes: int, zeros_from: int | None = None, stagger: bool = False) -> Block:
        """A used block if there is one, since its pages are many times quicker than new ones.

        It may hold anything before ``zeros_from``.
        """
        (size, stagger), block = _extent(nbytes, stagger), None
        with self._lock:
            for index in range(len(self._spare) - 1, -1, -1):
                if self._spare[index].size == size and bool(self._spare[index].start) == stagger:
                    self.spare_bytes -= size
                    block = self._spare.pop(index)
                    break
        block = block or self.allocate(nbytes, stagger)
        if zeros_from is not None and block.used > zeros_from:
            block.bytes[zeros_from : block.used].fill(0)
        block.used = size
        return block

    def give_back(self, blocks: list[Block]) -> None:
        most = min(self._most_spare, cache_limit.room(sum([block.size for block in blocks])))
        with self._lock:
            # Reversed, so that the same call again gets the same block for each argument.
            for block in reversed(blocks):
                self._spare.append(block)
                self.spare_bytes += block.size
            while len(self._spare) > _MAX_SPARE_BLOCKS or self.spare_bytes > most:
                self.spare_bytes -= self._spare.pop(0).size

    def clear(self) -> None:
        with self._lock:
            self._spare.clear()
            self.spare_bytes = 0

    def require(self, nbytes: int, what: str) -> None:
        """Refuse what does not fit, since the system would grant it and then kill a process."""
        if nbytes < SMALL:
            return
        free = min(psutil.virtual_memory().available, memory_size())
        if nbytes > free + self.spare_bytes:
            raise LaunchError(
                f"not enough memory for {what}: {nbytes / 2**30:,.1f} GiB is needed, and"
                f" {free / 2**30:,.1f} GiB of {memory_size() / 2**30:,.1f} GiB is free."
            )
        if ON_DISK and nbytes > (room := psutil.disk_usage(tempfile.gettempdir()).free):
            raise LaunchError(
                f"not enough disk for {what}: the CPU engine keeps arrays in a temporary file here,"
                f" {nbytes / 2**30:,.1f} GiB is needed, and {room / 2**30:,.1f} GiB is free."
                " Free some, or set TMPDIR to another disk."
            )
        if nbytes > free:
            self.clear()


_current: list[Arena] = []


def shared() -> Arena:
    """This process's arena."""
    if not _current:
        _current.append(Arena())
    return _current[0]


def _extent(nbytes: int, stagger: bool) -> tuple[int, bool]:
    """A block's size, and whether it is large enough to stagger."""
    stagger = stagger and nbytes >= 16 * _STAGGER
    return max(1, -(-(nbytes + _STAGGER * stagger) // mmap.PAGESIZE)) * mmap.PAGESIZE, stagger


def _hole_puncher(file: ctypes.c_int, offset: int, size: int) -> Callable[[], object]:
    """What gives a part of the file back to the system, if its file system can."""
    if sys.platform == "darwin":
        punch_hole = 99
        return partial(_libc.fcntl, file, punch_hole, struct.pack("IIqq", 0, 0, offset, size))
    keep_size_and_punch = 3
    span = ctypes.c_int64(offset), ctypes.c_int64(size)
    return partial(_libc.fallocate, file, keep_size_and_punch, *span)


def _disown() -> None:
    while _current:
        arena = _current.pop()
        arena.descriptor.value, arena.inherited = -1, True


os.register_at_fork(after_in_child=_disown)
