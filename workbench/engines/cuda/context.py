"""The worker that holds a card's context, and the memory and kernels that live and die with it."""

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workbench.core import events
from workbench.engines.base import Device
from workbench.engines.cuda.compiler import KERNEL, Binary
from workbench.engines.worker import arena
from workbench.engines.worker.process import Job, Worker
from workbench.errors import KernelFault, LaunchError

MAX_KERNELS = 256
MAX_SPARE = 256

Heard = Callable[[float, float], None]  # Takes a launch's start and duration.

_FAULTS = {
    "ILLEGAL_ADDRESS": "read or wrote an illegal address",
    "MISALIGNED_ADDRESS": "read or wrote a misaligned address",
    "INVALID_ADDRESS_SPACE": "used an atomic on a thread's own memory",
    "HARDWARE_STACK_ERROR": "overflowed its stack",
    "ILLEGAL_INSTRUCTION": "ran an illegal instruction",
    "INVALID_PC": "jumped to an illegal address",
    "LAUNCH_FAILED": "failed on the card",
    "LAUNCH_TIMEOUT": "ran for longer than the display allows",
}


class Life:
    """The notes on one worker process."""

    def __init__(self) -> None:
        self.held: dict[int, int] = {}  # Bytes by address.
        self.dropped: deque[int] = deque()  # Finalizers add addresses, on any thread.
        self.spare: list[Memory] = []
        self.kernels: dict[bytes, int] = {}  # By cubin. The one used longest ago is first.
        self.listeners: deque[Heard] = deque()  # One for each timed launch not yet reported.
        self.running: dict[str, None] = {}  # The kernels launched since the card was last idle.


class Memory:
    """An allocation on the card, freed soon after the last reference to it goes."""

    def __init__(self, life: Life, address: int, nbytes: int) -> None:
        self.life, self.address, self.nbytes = life, address, nbytes
        life.held[address] = nbytes

    def __del__(self) -> None:
        del self.life.held[self.address]
        self.life.dropped.append(self.address)


class _Request(Job):
    def __init__(self, life: Life, device: Device, kept: object = None) -> None:
        self._life, self._device, self._kept = life, device, kept

    @property
    def name(self) -> str:  # type: ignore[override]
        names = " or ".join(map(repr, self._life.running))
        return f"kernel {names}" if names else str(self._device)

    def finish(self, reply: Any) -> None:
        for span in reply if type(reply) is list else ():
            self._life.listeners.popleft()(*span)

    def refused(self, reason: str) -> Exception:
        code = reason.removeprefix("CUDA_ERROR_")
        if code in _FAULTS:
            return KernelFault(
                f"{self.name} {_FAULTS[code]} ({reason}). {self._device} was reset, and the Buffers"
                " on it are lost. To find the line, use --check (k.check)."
            )
        if code == "OUT_OF_MEMORY":
            return MemoryError(reason)
        return LaunchError(f"{self.name} could not run: the NVIDIA driver reports {reason}.")


class Context:
    """Hold `lock` around requests that go together."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.worker = Worker(Path(__file__).with_name("handlers.py"), self._greet, site=True)
        self._numbers = itertools.count()

    @property
    def lock(self) -> Any:
        return self.worker.lock

    def life(self) -> Life:
        """Starts the worker if need be, and frees what has been dropped."""
        with self.lock:
            self.worker.start()
            life = self.worker.state.get("life") or self.worker.state.setdefault("life", Life())
            if life.dropped:
                addresses = [life.dropped.popleft() for _ in range(len(life.dropped))]
                self.worker.post(("free", addresses), _Request(life, self.device))
            return life

    def peek(self) -> Life | None:
        return self.worker.state.get("life")

    def call(self, *request: Any, timeout: float | None = None) -> Any:
        with self.lock:
            try:
                return self.worker.call(request, _Request(self.life(), self.device), timeout)
            except MemoryError:
                raise self._full(request) from None

    def launch(
        self, life: Life, name: str, request: Sequence[Any], heard: Heard | None, kept: object
    ) -> None:
        """Queue a launch. ``kept`` lives until the card has been given it."""
        life.running[name] = None
        life.listeners += [heard] if heard else []
        self.worker.post(("launch", *request, bool(heard)), _Request(life, self.device, kept))

    def synchronize(self, timeout: float | None = None) -> None:
        with self.lock:
            if self.peek() is None:
                return self.worker.drain()
            self.call("synchronize", timeout=timeout)
            return self.life().running.clear()

    def tidy(self) -> None:
        """Free what has been dropped, unless that would wait."""
        self.worker.tidy()
        life = self.peek()
        if life and life.dropped and not life.running and self.lock.acquire(blocking=False):
            try:
                self.life()
            finally:
                self.lock.release()

    def allocate(self, nbytes: int) -> Memory:
        """Zero-filled."""
        with self.lock:
            try:
                address = self.call("allocate", nbytes)
            except LaunchError:
                if not self.life().spare:
                    raise
                self.life().spare.clear()
                address = self.call("allocate", nbytes)
            return Memory(self.life(), address, nbytes)

    def borrow(self, nbytes: int) -> Memory:
        """Memory that may hold anything, since the driver is slow to allocate."""
        spare = self.life().spare
        found = next((i for i, memory in enumerate(spare) if memory.nbytes == nbytes), None)
        return self.allocate(nbytes) if found is None else spare.pop(found)

    def give_back(self, borrowed: Sequence[Memory]) -> None:
        if borrowed and (life := self.peek()) is borrowed[0].life:
            life.spare[:0] = borrowed
            total = sum(memory.nbytes for memory in life.spare)
            while len(life.spare) > MAX_SPARE or total > self.device.memory_size // 16:
                total -= life.spare.pop().nbytes

    def copy(self, name: str, copies: Sequence[tuple[int, int, int]], inward: bool) -> None:
        """Between device addresses and offsets in the arena. An offset of -1 gives zeros."""
        if copies := [each for each in copies if each[2]]:
            started, seconds = self.call("copy", copies, inward)
            if nbytes := sum(size for _, offset, size in copies if offset >= 0):
                name, label = f"{name} {'to' if inward else 'from'} the card", str(self.device)
                events.announce(
                    events.Event("copy", name, started, seconds, label, {"bytes": nbytes})
                )

    def load(self, life: Life, binary: Binary) -> int:
        """The worker's number for this kernel."""
        kernels = life.kernels
        number = kernels.pop(binary.cubin, None)
        if number is None:
            evicted = kernels.pop(next(iter(kernels))) if len(kernels) >= MAX_KERNELS else None
            number = next(self._numbers)
            self.call("load", number, binary.cubin, KERNEL.encode(), evicted)
        kernels[binary.cubin] = number
        return number

    def _greet(self) -> tuple[tuple[Any, ...], list[int]]:
        file = arena.shared().file
        return ("start", self.device.index, file), [file]

    def _full(self, request: tuple[Any, ...]) -> LaunchError:
        held = sum(life.held.values()) if (life := self.peek()) else 0
        wanted = f" for {request[1] / 2**30:,.1f} GiB more" if request[0] == "allocate" else ""
        return LaunchError(
            f"{self.device} is out of memory{wanted}: the workbench holds {held / 2**30:,.1f} GiB"
            f" of its {self.device.memory_size / 2**30:,.1f} GiB. Close some Buffers, or see what"
            " else uses the card in nvidia-smi."
        )
