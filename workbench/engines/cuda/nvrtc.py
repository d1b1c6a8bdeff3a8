"""Runs NVRTC in worker processes, since nothing else can stop a compile that has started."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from workbench.core import cache as store
from workbench.core import deadline
from workbench.engines.worker.process import Job, Worker
from workbench.errors import CompileError
from workbench.msl import toolchain

INCLUDE = Path(__file__).with_name("include")

_MAX_IDLE = 4
# Unused names, a repeated const, statements after a return, and narrowing in braces.
_HARMLESS = [177, 550, 83, 111, 2361]
_DESIGNATOR = re.compile(r"[{,]\s*\.[A-Za-z_]")  # clang takes `{.x = 1}` in any version.

_idle: deque[Worker] = deque()


class _Compile(Job):
    name = "NVRTC"
    _spent: float | None = None

    def waiting(self, pid: int) -> None:
        with suppress(psutil.Error):
            before, self._spent = self._spent, sum(psutil.Process(pid).cpu_times()[:2])
            deadline.check(self._spent - (before or self._spent))

    def refused(self, reason: str) -> Exception:
        return CompileError(f"NVRTC could not run: {reason}")


def translate(preamble: str, unit: str, architecture: str) -> tuple[bytes, str, str]:
    """The code, which is empty after an error, its PTX and the log.

    For an architecture such as "compute_90" the code is the PTX.
    """
    first = f'#include "engine.h"\nnamespace __msl {{\n{preamble}\n}}\n'
    header = store.entry(store.digest(first), ".h", lambda path: path.write_text(first, "utf-8"))
    options = [
        f"--std=c++{20 if _DESIGNATOR.search(unit) else 17}",
        "--device-as-default-execution-space",
        "--ptxas-options=-v",
        *(f"--include-path={folder}" for folder in (header.parent, INCLUDE, toolchain.LIBRARY)),
        *(f"--diag-suppress={number}" for number in _HARMLESS),
    ]
    include, settings = (
        f'#include "{header.name}"\n',
        (architecture, options, store.scratch(os.getpid()).name),
    )
    with _worker() as worker:
        if (key := (include, architecture, *options)) not in worker.state:
            with deadline.paused():  # This precompiles the header, for all kernels.
                worker.call(("translate", f"{include};", *settings), _Compile())
            worker.state[key] = True
        cubin, ptx, log = worker.call(("translate", include + unit, *settings), _Compile())
    return ptx.encode() if architecture.startswith("compute_") else cubin, ptx, log


def assemble(ptx: str, architecture: str) -> tuple[bytes, str]:
    """The cubin and the log."""
    with _worker() as worker:
        cubin, log = worker.call(("assemble", ptx, architecture), _Compile())
    return cubin, log


@contextmanager
def _worker() -> Iterator[Worker]:
    deadline.check()
    try:
        worker = _idle.pop()
    except IndexError:
        script = Path(__file__).with_name("nvrtc_handlers.py")
        worker = Worker(script, lambda: (("start",), ()), site=True)
    try:
        yield worker
    finally:
        if len(_idle) < _MAX_IDLE:
            _idle.append(worker)
        else:
            worker.stop()
