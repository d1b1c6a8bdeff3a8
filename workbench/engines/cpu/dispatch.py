"""Hands built kernels and their arguments to a worker."""

import math
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workbench.core import units
from workbench.core.copying import cores
from workbench.core.launch import Launch
from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.worker_log import WorkerLog
from workbench.engines.worker import arena
from workbench.engines.worker.process import Job, Request, Worker
from workbench.engines.worker.transfer import Placed
from workbench.errors import WorkbenchWarning, unfinished

MAX_LIBRARIES = 64

_SHORT_GUARDS = (
    "address space is limited here, so the CPU engine's guards are smaller than usual: a write more"
    " than {} outside a buffer may change another buffer, with no KernelFault. Raise `ulimit -v`"
    " to unlimited, or look for such writes with --check (k.check)."
)


def are_apart(places: Sequence[Placed | bytes]) -> bool:
    """Whether no block that the kernel may write is given twice."""
    blocks = [place.block for place in places if type(place) is Placed]
    if len(set(blocks)) == len(blocks):
        return True
    uses = Counter(blocks)
    return not any(type(p) is Placed and p.writable and uses[p.block] > 1 for p in places)


class Dispatch(Job):
    """A launch that is ready to go, as often as it is asked to.

    ``library`` returns the path of the code, and checks it in the cache when given True.
    ``shape`` is from `Program.shape`.
    """

    starts_worker = True

    def __init__(
        self,
        runner: "Runner",
        launch: Launch,
        library: Callable[[bool], Path],
        shape: bytes,
        places: Sequence[Placed | bytes],
        prints: bool = False,
    ) -> None:
        self.name = f"kernel '{launch.name}'"
        self.done: Callable[[float, float], None] | None = None  # Hears its start and seconds.
        self._runner, self._launch, self._library = runner, launch, library
        self._shape, self._places, self._prints = shape, places, prints
        # Which argument holds each pointer, at which byte, and to which argument it points.
        self.pointers = [
            (index, offset, target)
            for index, argument in enumerate(launch.arguments)
            if argument.addresses
            for offset, target, _ in argument.addresses
        ]
        self._path = str(library(False))
        self.caller: threading.Thread | None = None  # Unless it runs on private copies.

    def run(self, repeats: int = 1, silent: bool = False) -> float:
        """Returns the seconds that the kernel ran. ``silent`` drops what it prints."""
        worker, timeout = self._runner.worker, self._launch.timeout
        with worker.lock:
            request = self._request(repeats)
            try:
                return float(worker.call(request, self, timeout)[1])
            finally:
                if self._prints and (text := self._log.take_printed(self._launch)) and not silent:
                    print(text, end="")

    def queue(self) -> None:
        with self._runner.worker.lock:
            self._runner.worker.post(self._request(1), self)

    def invoke(self, function: str, data: bytes = b"") -> bytes:
        """Call another function of the library (see handlers.py). Hold the worker's lock across."""
        with self._runner.worker.lock:
            self._load()
            return bytes(self._runner.worker.call(("invoke", self._path, function, data), self))

    def finish(self, reply: Any) -> None:
        if self.done and type(reply) is tuple:
            self.done(*reply)

    def abandon(self, cause: str, reported: bool) -> None:
        """Unless its own thread hears of it, the Buffers that it would have written must tell."""
        if self.caller and not (reported and self.caller is threading.current_thread()):
            for block in self._written():
                block.stale = block.stale or f"{self.name} was queued, and never finished: {cause}"

    def died(self, status: int) -> str:
        sizes = [p.nbytes - p.origin if isinstance(p, Placed) else len(p) for p in self._places]
        fault = self._log.fault(self._launch, sizes)
        return f"{self.name} {fault}" if fault else super().died(status)

    def _load(self) -> None:
        worker = self._runner.worker
        worker.start()
        self._log = self._runner.log
        loaded = worker.state  # The one used longest ago is first.
        if not loaded and (guard := worker.call(("short_guard",), self)):
            warnings.warn(_SHORT_GUARDS.format(units.size(guard)), WorkbenchWarning, stacklevel=1)
        if not loaded.pop(self._path, False):
            evicted = next(iter(loaded)) if len(loaded) >= MAX_LIBRARIES else None
            self._path = str(self._library(True))
            loaded.pop(evicted, None)
            worker.call(("load", self._path, evicted), self)
        loaded[self._path] = True

    def _written(self) -> set[arena.Block]:
        return {place.block for place in self._places if type(place) is Placed and place.writable}

    def _request(self, repeats: int) -> Request:
        self._load()
        # A block has one address in a launch, or the compiler's checks for overlap would be fooled.
        written = self._written()
        places: list[Any] = [*self._places]
        for index, place in enumerate(places):
            if type(place) is Placed:
                block, nbytes, _, origin = place
                if block.stale:
                    raise unfinished(self._launch.arguments[index].name, block.stale)
                where = block.start + origin, nbytes - origin
                places[index] = block.offset, block.size, block in written, *where
        threads = math.prod(self._launch.grid)
        return (
            "launch",
            self._path,
            self._shape,
            places,
            self.pointers,
            threads,
            self._prints,
            repeats,
        )


class Runner:
    """A worker process with the runtime in it."""

    log: WorkerLog

    def __init__(self) -> None:
        self.worker = Worker(Path(__file__).with_name("handlers.py"), self._greet)

    def _greet(self) -> tuple[Request, list[int]]:
        self.log = WorkerLog()
        file = arena.shared().file
        return ("start", str(build.runtime()), file, self.log.block.offset, cores()), [file]
