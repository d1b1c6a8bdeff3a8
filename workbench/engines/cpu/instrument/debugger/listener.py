"""Finds the thread that is meant, and runs its group under the recorder."""

import math
import struct
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from workbench.core.launch import MAX_THREADS, SIMD_WIDTH, Launch, Size
from workbench.engines.cpu.dispatch import Runner
from workbench.engines.cpu.instrument.debugger.marks import marked
from workbench.engines.cpu.instrument.debugger.moments import moments
from workbench.engines.cpu.instrument.debugger.rewriter import DebugRewriter
from workbench.engines.cpu.instrument.debugger.texels import with_texels
from workbench.engines.cpu.instrument.session import Run
from workbench.engines.listeners import EVENT, Debugger, Element, Recording

MAX_STEPS = 20_000  # Of the chosen thread.
SIMD_STEPS = 2_000  # Of each other lane of its SIMD group, at least.
GROUP_STEPS = 200_000  # Of the other threads together.
MAX_BYTES, STEP_BYTES = 16 << 20, 192  # Of the chosen thread's log, and of a step of another's.

_NONE, _MAX_GUESSES = 2**64 - 1, 32  # As in hooks.cpp.
_SEARCHED_THREADS = 1 << 16  # In a larger launch, the likeliest groups are tried first.


class _Summary(NamedTuple):
    """As in hooks.cpp."""

    group: int
    thread: int
    step: int
    is_atomic: int
    depends: int


def record(runner: Runner, launch: Launch, listener: Debugger) -> Recording | None:
    recorder = _Recorder(runner, launch, listener.writer)
    if listener.writer is None:
        return recorder.record(*_numbers(launch, listener.thread))
    if math.prod(launch.grid) > _SEARCHED_THREADS:
        guess = recorder.search(_guesses(launch, listener.writer))
        # Another group could write it too only in a race, or by way of an atomic.
        if guess.group != _NONE and not (guess.is_atomic or recorder.communicates):
            recording = recorder.record(guess.group, guess.thread)
            if recording.write is not None:
                return recording
    found = recorder.search()
    return None if found.group == _NONE else recorder.record(found.group, found.thread)


class _Recorder:
    def __init__(self, runner: Runner, launch: Launch, sought: Element | None) -> None:
        self._runner, self._launch, self._sought = runner, launch, sought
        self._unused = [Run(runner, launch, DebugRewriter)]
        self._code = self._unused[0].code
        self.communicates = self._code.communicates

    def search(self, guesses: Sequence[int] = ()) -> _Summary:
        """Runs these groups, or all. One that waits for another cannot run without it."""
        run, is_whole = self._run(), not guesses or self._code.polls
        first = 0 if is_whole else _NONE
        with run.watching(self._options(run, first, _NONE, _NONE, guesses)):
            return _Summary(*struct.unpack("5Q", run.ask("summary")))

    def record(self, group: int, thread: int) -> Recording:
        """The group alone; but after those before it, if it reads what they may have written."""
        first = 0 if self._code.polls else group
        size = _size_of(self._launch, group)
        limits = _limits(math.prod(size), thread)
        while True:
            run = self._run()
            with run.watching(self._options(run, first, group, group, limits=limits)):
                summary = _Summary(*struct.unpack("5Q", run.ask("summary")))
                logs = b"" if summary.depends and first else run.ask("logs")
            if logs:
                break
            first = 0
        counts, cut = np.frombuffer(logs, np.int64, 2 * MAX_THREADS).reshape(-1, 2).T
        starts = np.concatenate([[0], np.cumsum(counts[: math.prod(size)])])
        events = np.frombuffer(logs, EVENT, starts[-1], 16 * MAX_THREADS)
        _, outline, constants = marked(self._code)
        recording = Recording(
            outline=outline,
            objects=run.objects,
            origins=[run.origin(number) for number in range(len(run.objects))],
            constants=constants,
            corner=run.position(group, 0),
            size=size,
            thread=thread,
            events=events,
            moments=moments(events, starts, outline.marks),
            data=logs[16 * MAX_THREADS + events.nbytes :],
            starts=starts,
            cut=cut[: math.prod(size)].astype(bool),
            write=summary.step if (summary.group, summary.thread) == (group, thread) else None,
        )
        return with_texels(recording, self._launch)

    def _run(self) -> Run:
        """Each on fresh copies of the arguments."""
        return (
            self._unused.pop() if self._unused else Run(self._runner, self._launch, DebugRewriter)
        )

    def _options(
        self,
        run: Run,
        first: int,
        last: int,
        recorded: int,
        guesses: Sequence[int] = (),
        limits: np.ndarray | None = None,
    ) -> bytes:
        sought = _NONE, 0, 0
        if self._sought:
            number, size = self._sought.argument + 1, self._sought.size
            sought = run.same_as(number), run.origin(number) + self._sought.position * size, size
        padded = [*guesses, *[_NONE] * _MAX_GUESSES][:_MAX_GUESSES]
        head = np.array([first, last, recorded, *sought, *padded], np.uint64).tobytes()
        return head + (bytes(8 * MAX_THREADS) if limits is None else limits.tobytes())


def _limits(threads: int, chosen: int) -> np.ndarray:
    """The steps that each thread may keep, and then the bytes."""
    steps = np.full(MAX_THREADS, min(MAX_STEPS, GROUP_STEPS // threads), np.uint32)
    lanes = steps[chosen // SIMD_WIDTH * SIMD_WIDTH :][:SIMD_WIDTH]
    lanes[:] = max(SIMD_STEPS, lanes[0])
    limits = np.stack([steps, steps * STEP_BYTES])
    limits[:, chosen] = MAX_STEPS, MAX_BYTES
    return limits


def _size_of(launch: Launch, group: int) -> Size:
    along = np.unravel_index(group, launch.groups[::-1])[::-1]
    axes = zip(launch.grid, launch.threadgroup, along, strict=True)
    x, y, z = (min(width, extent - int(n) * width) for extent, width, n in axes)
    return x, y, z


def _numbers(launch: Launch, thread: Size) -> tuple[int, int]:
    """Of a thread's group, and of the thread in that."""
    along, within = np.divmod(thread, launch.threadgroup)
    group = int(np.ravel_multi_index(tuple(along[::-1]), launch.groups[::-1]))
    return group, int(np.ravel_multi_index(tuple(within[::-1]), _size_of(launch, group)[::-1]))


def _guesses(launch: Launch, element: Element) -> list[int]:
    """The groups that lie in the grid as the element does in its array, read in several ways."""
    shape, index = launch.arguments[element.argument].shape, element.position
    count, columns = math.prod(shape), (shape or (1,))[-1]
    rows = count // columns
    inner = shape[-2] if len(shape) > 2 else rows
    row, column = divmod(index, columns)
    shares = column / columns, row / rows, row % inner / inner, row // inner * inner / rows
    threads = math.prod(launch.grid)
    numbers = {index % threads, index * threads // count}
    places = [np.unravel_index(number, launch.grid[::-1])[::-1] for number in numbers]
    groups = [_numbers(launch, (int(x), int(y), int(z)))[0] for x, y, z in places]
    for order in permutations(shares, 3):
        x, y, z = (int(share * extent) for share, extent in zip(order, launch.grid, strict=True))
        groups.append(_numbers(launch, (x, y, z))[0])
    return list(dict.fromkeys(groups))
