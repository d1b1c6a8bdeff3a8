"""The worker that holds a card's context, and the memory and kernels that live and die with it."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core import cache_limit, events
from workbench.core.finaliser import Finaliser
from workbench.engines.base import Device
from workbench.engines.cuda.compiler import KERNEL, Binary
from workbench.engines.worker import arena
from workbench.engines.worker.process import Job, Worker
from workbench.errors import KernelFault, LaunchError

MAX_KERNELS = 256
MAX_SPARE = 256
AWAKE_SECONDS = 0.001

OnTimed = Callable[[float, float], None]  # Takes a launch's start and duration.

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


class Session:
    """What one worker process holds. A fault or an interrupt ends both."""

    def __init__(self) -> None:
        self.held: dict[int, int] = {}  # Bytes by address.
        self.dropped: deque[int] = deque()  # Finalizers add addresses, on any thread.
        self.spare: list[Memory] = []
        self.returned: deque[Memory] = deque()  # Finalizers add what is to be spare.
        self.kernels: dict[bytes, int] = {}  # By cubin. The one used longest ago is first.
        self.listeners: deque[OnTimed] = deque()  # One for each timed launch not yet reported.
        self.running: dict[str, None] = {}  # The kernels launched since the card was last idle.

    def clear_spare(self) -> None:
        self.returned.clear()
        self.spare.clear()


class Memory:
    """An allocation on the card, freed soon after the last reference to it goes."""

    def __init__(self, session: Session, address: int, nbytes: int) -> None:
        self.session, self.address, self.nbytes = session, address, nbytes
        self.stale = ""  # Why it lacks the work of a queued launch, if it does.
        self.mappings: list[Any] = []  # Into this process. They must go before it is freed.
        session.held[address] = nbytes
        self._finaliser = Finaliser(
            self.mappings.clear,
            partial(session.held.pop, address),
            partial(session.dropped.append, address),
        )


class _Request(Job):
    def __init__(self, session: Session, device: Device) -> None:
        self._session, self._device = session, device

    @property
    def name(self) -> str:  # type: ignore[override]
        names = " or ".join(map(repr, self._session.running))
        return f"kernel {names}" if names else str(self._device)

    def finish(self, reply: Any) -> None:
        for span in reply if type(reply) is list else ():
            self._session.listeners.popleft()(*span)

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


class _Launch(_Request):
    """The driver may refuse a launch, and leave the rest of the card's memory as it is."""

    def __init__(self, session: Session, device: Device, used: Mapping[Memory, bool]) -> None:
        super().__init__(session, device)
        self._used = dict(used)
        self._queued_by = threading.current_thread()

    def abandon(self, cause: str, reported: bool) -> None:
        if not (reported and self._queued_by is threading.current_thread()):
            for memory, written in self._used.items():
                memory.stale = cause if written else memory.stale


class Context:
    """Hold `lock` around requests that go together."""

    def __init__(self, device: Device) -> None:
        self.device = device
        script = Path(__file__).with_name("handlers.py")
        self.worker = Worker(script, self._greet, site=True, awake=AWAKE_SECONDS)
        self._numbers = itertools.count()
        self.latest = Session()  # It may have ended.

    @property
    def lock(self) -> Any:
        return self.worker.lock

    def session(self) -> Session:
        """Starts the worker if need be, and frees what has been dropped."""
        with self.lock:
            self.worker.start()
            if not (session := self.current()):
                self.latest.clear_spare()  # What this process has mapped outlives the worker.
                session = self.latest = self.worker.state["session"] = Session()
            if session.returned:
                self.give_back([session.returned.pop() for _ in range(len(session.returned))])
            if session.dropped:
                addresses = [session.dropped.popleft() for _ in range(len(session.dropped))]
                self.worker.post(("free", addresses), _Request(session, self.device))
            return session

    def current(self) -> Session | None:
        return self.worker.state.get("session")

    def call(self, *request: Any, timeout: float | None = None) -> Any:
        with self.lock:
            try:
                return self.worker.call(request, _Request(self.session(), self.device), timeout)
            except MemoryError:
                raise self._full(request) from None

    def launch(
        self,
        session: Session,
        name: str,
        request: Sequence[Any],
        on_timed: OnTimed | None,
        used: Mapping[Memory, bool],
    ) -> None:
        """Queue a launch. ``used`` has its Buffers' memory, and whether it may write each."""
        session.running[name] = None
        session.listeners += [on_timed] if on_timed else []
        self.worker.post(("launch", *request, bool(on_timed)), _Launch(session, self.device, used))

    def synchronize(self, timeout: float | None = None) -> None:
        with self.lock:
            if self.current() is None:
                return self.worker.drain()
            self.call("synchronize", timeout=timeout)
            return self.session().running.clear()

    def reap(self) -> None:
        """Free what has been dropped, unless that would wait."""
        self.worker.reap()
        session = self.current()
        if (
            session
            and (session.dropped or session.returned)
            and not session.running
            and self.lock.acquire(blocking=False)
        ):
            try:
                self.session()
            finally:
                self.lock.release()

    def allocate(self, nbytes: int) -> Memory:
        """Zero-filled."""
        with self.lock:
            try:
                address = self.call("allocate", nbytes)
            except LaunchError:
                if not self.session().spare:
                    raise
                self.session().clear_spare()
                address = self.call("allocate", nbytes)
            return Memory(self.session(), address, nbytes)

    def borrow(self, nbytes: int) -> Memory:
        """Memory that may hold anything, since the driver is slow to allocate."""
        with self.lock:
            spare = self.session().spare
            fits = (i for i, memory in enumerate(spare) if memory.nbytes == nbytes)
            found = next(fits, None)
            memory = self.allocate(nbytes) if found is None else spare.pop(found)
        memory.stale = ""
        return memory

    def give_back(self, borrowed: Sequence[Memory]) -> None:
        if borrowed and (session := self.current()) is borrowed[0].session:
            session.spare[:0] = borrowed
            total = sum(memory.nbytes for memory in session.spare)
            room = cache_limit.room(sum(memory.nbytes for memory in borrowed))
            most = min(self.device.memory_size // 16, room)
            while len(session.spare) > MAX_SPARE or total > most:
                total -= session.spare.pop().nbytes

    def copy(self, name: str, copies: Sequence[tuple[int, int, int]], inward: bool) -> None:
        """Between device addresses and offsets in the arena. An offset of -1 gives zeros."""
        if copies := [each for each in copies if each[2]]:
            started, seconds = self.call("copy", copies, inward)
            if nbytes := sum(size for _, offset, size in copies if offset >= 0):
                name, label = f"{name} {'to' if inward else 'from'} the card", str(self.device)
                events.announce(
                    events.Event("copy", name, started, seconds, label, {"bytes": nbytes})
                )

    def load(self, session: Session, binary: Binary) -> int:
        """The worker's number for this kernel."""
        kernels = session.kernels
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
        held = sum(session.held.values()) if (session := self.current()) else 0
        wanted = f" for {request[1] / 2**30:,.1f} GiB more" if request[0] == "allocate" else ""
        return LaunchError(
            f"{self.device} is out of memory{wanted}: the workbench holds {held / 2**30:,.1f} GiB"
            f" of its {self.device.memory_size / 2**30:,.1f} GiB. Close some Buffers, or see what"
            " else uses the card in nvidia-smi."
        )
