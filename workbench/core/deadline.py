"""Lets a launch's ``timeout=``, or another thread, stop the compilers that work for it.

Whoever waits for a compiler calls `check` a few times a second, and kills it if that raises.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from workbench.errors import KernelFault

# Of the processor. A short timeout is meant for the kernel, so an ordinary compile outlasts it.
GRACE_SECONDS = 2.0

_Result = TypeVar("_Result")
_current: ContextVar[tuple["Deadline", ...]] = ContextVar("deadlines", default=())


class Deadline:
    """It runs from when it is made. Those in force at that moment hold inside it too."""

    def __init__(self, name: str = "", timeout: float | None = None) -> None:
        self.name, self.timeout = name, timeout
        self.started = time.monotonic()
        self.spent = 0.0  # The compilers' seconds on the processor.
        self.interrupted = False
        self._outer = _current.get()

    def enforced(self) -> AbstractContextManager[None]:
        return _in_force((*self._outer, self))

    def call(self, function: Callable[[], _Result]) -> _Result:
        """For a thread pool, whose threads would not know of it."""
        with self.enforced():
            return function()

    def interrupt(self) -> None:
        """From any thread, stop what is being compiled under it, now or later."""
        self.interrupted = True


def check(spent: float = 0.0) -> None:
    """Raise if compiling must stop. ``spent`` is the processor's seconds since the last check."""
    for deadline in _current.get():
        deadline.spent += spent
        if deadline.interrupted:
            raise interruption()
        late = deadline.timeout and time.monotonic() > deadline.started + deadline.timeout
        if late and deadline.spent > GRACE_SECONDS:
            raise KernelFault(
                f"kernel '{deadline.name}' timed out: it was still compiling after"
                f" {deadline.timeout:g} s, and did not run. Shorten it, unroll less, or raise the"
                " timeout.",
                timed_out=True,
            )


def interruption() -> KernelFault:
    return KernelFault("compiling was interrupted, and the kernel did not run.")


@contextmanager
def beside(threads: int = 1) -> Iterator[Callable[[Callable[[], Any]], Future[Any]]]:
    """Gives what starts a function on another thread. Leaving the block stops its compilers."""
    own, pool = Deadline(), ThreadPoolExecutor(threads)
    try:
        yield lambda function: pool.submit(own.call, function)
    finally:
        own.interrupt()
        pool.shutdown(cancel_futures=True)


@contextmanager
def paused() -> Iterator[None]:
    """For a build that all kernels share. It counts against no timeout, but can be interrupted."""
    deadlines, started = _current.get(), time.monotonic()
    try:
        with _in_force(tuple(deadline for deadline in deadlines if deadline.timeout is None)):
            yield
    finally:
        for deadline in deadlines:
            deadline.started += time.monotonic() - started


@contextmanager
def _in_force(deadlines: tuple[Deadline, ...]) -> Iterator[None]:
    token = _current.set(deadlines)
    try:
        yield
    finally:
        _current.reset(token)
