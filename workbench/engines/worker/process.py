"""The process that kernels run in, so that a wild write or an endless loop costs only it."""

import atexit
import contextlib
import ctypes
import os
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from workbench.engines.worker import server
from workbench.errors import KernelFault, LaunchError

Request = tuple[Any, ...]  # The name of a handler, and its arguments.

_MAX_QUEUED = 64  # Their replies must fit in the socket, or both ends would wait to send.
_TICK_SECONDS = 0.1  # How soon a wait notices an interrupt that came to another thread.


class Job:
    """What a request is for. It lives, with whatever it refers to, until the request has ended."""

    name = "the worker"  # What messages call it.
    starts_worker = False  # Whether it calls `Worker.start` itself, which costs a system call.

    def finish(self, reply: Any) -> None:
        """Called in order, on whichever thread reads the reply."""

    def waiting(self, pid: int) -> None:
        """Called a few times a second while that process works on it. Raising stops the worker."""

    def abandon(self, cause: str, reported: bool) -> None:
        """It will never finish. If ``reported``, this thread gets an error that names it."""

    def refused(self, reason: str) -> Exception:
        """The error for a handler that raised. A `KernelFault` also stops the worker."""
        return LaunchError(f"{self.name} could not run: {reason}")

    def died(self, status: int) -> str:
        """What to say when the worker ends during this job."""
        cause = "was killed, perhaps for want of memory" if status == -9 else f"ended ({status})"
        return f"{self.name} did not finish: its process {cause}."


class Worker:
    """Starts on demand, and again after it has died. Hold `lock` around requests that go together.

    ``greet`` gives each new process's first request, and the file descriptors that it inherits.
    Each end stays ``awake`` for so many seconds as it waits for the other, which takes a core.
    """

    _channel: server.Channel

    def __init__(
        self,
        script: Path,
        greet: Callable[[], tuple[Request, Sequence[int]]],
        site: bool = False,
        awake: float = 0,
    ) -> None:
        self._command = [sys.executable, *(["-P"] if site else ["-I", "-S"]), server.__file__]
        self._script = script
        self._greet = greet
        self._awake = awake
        self._reset()
        _workers.add(weakref.ref(self, _workers.discard))

    def _reset(self) -> None:
        self.lock = threading.RLock()
        self.state: dict[Any, Any] = {}  # The engine's notes on this process, dropped with it.
        self._process: subprocess.Popen[bytes] | None = None
        self._interrupted: object = None
        self._queued: deque[Job] = deque()
        self._memory = 0.0, 0

    def call(self, request: Request, job: Job | None = None, timeout: float | None = None) -> Any:
        """Wait for all that is queued, then for this."""
        with self.lock:
            if timeout is not None and self._queued:
                self.drain()
            self.post(request, job or Job())
            return self._collect(0, timeout)

    def post(self, request: Request, job: Job) -> None:
        """Queue a request whose reply is small. A later call raises any fault."""
        with self.lock:
            if not job.starts_worker:
                self.start()
            if len(self._queued) >= _MAX_QUEUED:
                self._collect(_MAX_QUEUED // 2)
            try:
                self._queued.append(job)
                self._channel.send(request)
            except OSError:
                self._collect(0)
            except BaseException:
                self.stop()
                raise

    def drain(self) -> None:
        with self.lock:
            self._collect(0)

    def reap(self) -> None:
        """Finish the jobs that have succeeded, without waiting. A fault is the next request's."""
        if self._queued and self.lock.acquire(blocking=False):
            try:
                self._finish_successes()
            except BaseException:  # It may have come between a reply and its job.
                self.stop()
                raise
            finally:
                self.lock.release()

    def start(self) -> None:
        with self.lock:
            if self._process and (self._queued or not self._channel.wait(0)):
                return
            self.stop()  # If it died while idle, that is no kernel's fault.
            greeting, inherited = self._greet()
            ours, theirs = socket.socketpair()
            with theirs:
                self._channel = server.Channel(ours)
                arguments = self._script, theirs.fileno(), os.getpid(), self._awake
                # A session of its own keeps it from the interrupts sent to our process group.
                self._process = subprocess.Popen(
                    [*self._command, *map(str, arguments)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=(theirs.fileno(), *inherited),
                    start_new_session=True,
                )
            try:
                self.call(greeting)
            except BaseException:
                self.stop()
                raise

    def stop(self, cause: str = "its process was interrupted.", blamed: Job | None = None) -> None:
        """End the process at once, and abandon what is queued. The caller reports ``blamed``."""
        process, self._process = self._process, None
        if process is None:
            return
        self._memory = 0.0, 0
        self.state = {}
        try:
            process.kill()
            process.wait()
            if not blamed:
                self._finish_successes()
        finally:
            queued, self._queued = self._queued, deque()
            for job in queued:
                job.abandon(cause, job is blamed)
            self._channel.socket.close()

    def interrupt(self) -> None:
        """From any thread, end what is running. Whoever waits for it gets a `KernelFault`."""
        if self._queued and (process := self._process):
            self._interrupted = process
            process.kill()

    def memory(self) -> int:
        """The bytes that the process has to itself, as of the last half second."""
        process, now = self._process, time.monotonic()
        if process and now > self._memory[0]:
            with contextlib.suppress(psutil.Error):
                self._memory = now + 0.5, _own_bytes(process.pid)
        return self._memory[1] if process else 0

    def _collect(self, leave: int, timeout: float | None = None) -> Any:
        """Read replies until only ``leave`` jobs are queued, and return the last."""
        reply, refusal = None, None
        while len(self._queued) > leave:
            job = self._queued[0]
            try:
                succeeded, reply = self._receive(timeout)
                self._queued.popleft()
            except TimeoutError:
                cause = f"{job.name} timed out: it was still running after {timeout:g} s"
                self.stop(f"{cause}.", job)
                raise KernelFault(
                    f"{cause}, and was stopped. Look for a loop that never ends, or raise the"
                    " timeout.",
                    timed_out=True,
                ) from None
            except (EOFError, OSError):
                lost = len(self._queued) - 1
                after = f" Launches queued after it did not run ({lost})." if lost else ""
                cause = self._cause_of_death(job)
                # Whoever interrupts a wait has stopped listening for its error.
                self.stop(cause, None if self._interrupted is self._process else job)
                raise KernelFault(cause + after) from None
            except BaseException:
                self.stop()
                raise
            if succeeded:
                job.finish(reply)
                continue
            error = job.refused(reply)
            job.abandon(str(error), reported=refusal is None)
            if isinstance(refusal := refusal or error, KernelFault):
                self.stop(str(refusal), job)
            else:
                leave = 0  # Nothing may still be running when the caller hears of it.
        if refusal:
            raise refusal
        return reply

    def _receive(self, timeout: float | None) -> Any:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        self._channel.expect(self._awake)
        while not self._channel.has_message():
            left = deadline - time.monotonic()
            if self._channel.wait(max(0, min(left, _TICK_SECONDS))):
                self._channel.fill()
            elif left <= 0:
                raise TimeoutError
            elif self._process:
                self._queued[0].waiting(self._process.pid)
        return self._channel.receive()

    def _finish_successes(self) -> None:
        """Read the replies that have come, as far as the first that tells of a failure."""
        with contextlib.suppress(EOFError, OSError):
            while self._queued and (self._channel.has_message() or self._channel.wait(0)):
                if not self._channel.has_message():
                    self._channel.fill()
                elif self._channel.receive(keep=True)[0]:
                    reply = self._channel.receive()[1]
                    self._queued.popleft().finish(reply)
                else:
                    return

    def _cause_of_death(self, job: Job) -> str:
        assert self._process
        if self._interrupted is self._process:
            return f"{job.name} was interrupted."
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self._process.kill()
        return job.died(self._process.wait())

    def _disown(self) -> None:
        """In a forked child, leave the parent's worker to the parent."""
        if self._process:
            self._channel.socket.close()
            self._process.returncode = 0
        self._reset()


_workers: set[weakref.ref[Worker]] = set()


def _each(action: Callable[[Worker], object]) -> None:
    for reference in _workers.copy():
        if worker := reference():
            action(worker)


atexit.register(_each, Worker.stop)
os.register_at_fork(after_in_child=lambda: _each(Worker._disown))


def _own_bytes(pid: int) -> int:
    """Without the arena, which is counted as Buffers and cache."""
    if sys.platform == "darwin":
        # psutil has no `shared` there. The footprint leaves out mapped files.
        usage = (ctypes.c_uint64 * 12)()  # A `rusage_info_v0`, which stays zero on an error.
        ctypes.CDLL(None).proc_pid_rusage(pid, 0, usage)
        return usage[9]  # `ri_phys_footprint`.
    used = psutil.Process(pid).memory_info()
    return used.rss - used.shared
