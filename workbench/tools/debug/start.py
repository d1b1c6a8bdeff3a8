"""`k.debug` and `--debug`: chooses a thread, and records its group."""

import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from workbench.calls.call import Call
from workbench.calls.values import shown
from workbench.core.arguments import Argument, InPlace, Resident
from workbench.core.launch import Launch, Size, thread_name
from workbench.core.units import counted
from workbench.engines.listeners import Debugger, Element, Kind, Recording
from workbench.errors import LaunchError, did_you_mean
from workbench.tools.check.report import Report, texts_of
from workbench.tools.debug.replay import Replay
from workbench.tools.debug.trace import Step, Trace
from workbench.tools.reference import Difference


def debug(call: Call, thread: Any = None, writer: Any = None) -> Trace:
    launch = call.with_threads()
    if writer is None:
        position = (0, 0, 0) if thread is None else _position(thread, launch.grid)
        recording = call.watch(Debugger(position))
        assert recording
        return _trace(launch, recording, [])
    if thread is not None:
        raise LaunchError("give thread= or writer=, but not both.")
    element, label = _element(writer, launch)
    if (recording := call.watch(Debugger(writer=element))) is None:
        raise LaunchError(f"no thread of {launch.name} writes {label}.")
    return _trace(launch, recording, [f"It is the last thread that writes {label}."])


def debug_first_fault(call: Call, difference: Difference | None, report: Report | None) -> Trace:
    """The writer of the first element that differs; or the first finding's thread; or thread 0."""
    launch, notes = call.with_threads(), []
    for place in difference.places[:1] if difference is not None else ():
        element, label = _element((place.output, place.index), launch)
        if recording := call.watch(Debugger(writer=element)):
            why = f"It writes the first element that differs: {place}."
            return _trace(launch, recording, [why])
        notes.append(f"No thread writes {label}, the first element that differs.")
    finding = next((f for f in report.findings if f.thread), None) if report else None
    trace = debug(call, finding and finding.thread)
    if finding:
        notes.append(f"It is the thread of the first finding: {finding.kind}, line {finding.line}.")
        kinds, spans = trace._replay.recording.events["kind"], trace._replay.spans
        there = [n for n, span in enumerate(spans) if span.mark[:2] == (finding.file, finding.line)]
        bad = [n for n in there if Kind.STRAY in kinds[spans[n].start : spans[n].end]]
        trace = replace(trace, _start=[*bad, *there, 0][0])
    return replace(trace, notes=(*notes, *trace.notes))


def preserved(call: Call) -> Call:
    """The call with copies of the arrays that it writes in place, to be debugged after it ran."""
    written = {a.identity for a in call.launch.arguments if a.writable}
    copies: dict[Hashable, np.ndarray] = {}

    def kept(argument: Argument) -> Argument:
        if argument.identity not in copies:
            argument.copy_to(copies.setdefault(argument.identity, np.empty(argument.nbytes, "u1")))
        array = argument.view(copies[argument.identity])
        return InPlace(argument.name, array, argument.dtype, argument.writable)

    arrays = (a for a in call.launch.arguments if type(a) in (InPlace, Resident))
    return call.with_arguments(kept(a) for a in arrays if a.identity in written)


def _trace(launch: Launch, recording: Recording, notes: list[str]) -> Trace:
    replay = Replay(recording)
    steps = [
        Step(
            *span.mark[:2],
            launch.name if span.depth == 1 else span.mark.function,
            span.depth - 1,
            replay,
            span,
        )
        for span in replay.spans
    ]
    kinds = recording.events["kind"]
    run = np.unique(recording.events["number"][kinds == Kind.STEP]).tolist()
    texts = texts_of(
        launch.source, [launch.source.texts[0][0], *(replay.marks[n].file for n in run)]
    )
    start = min(recording.write or 0, max(0, len(steps) - 1))
    notes = [*notes, *_warnings(replay, launch.grid)]
    return Trace(
        launch.name,
        _thread_at(recording, recording.thread),
        steps,
        notes,
        _replay=replay,
        _grid=launch.grid,
        _texts=texts,
        _start=start,
    )


def _thread_at(recording: Recording, index: int) -> Size:
    within = np.unravel_index(index, recording.size[::-1])[::-1]
    x, y, z = (corner + int(n) for corner, n in zip(recording.corner, within, strict=True))
    return x, y, z


def _warnings(replay: Replay, grid: Size) -> Iterator[str]:
    recording, steps = replay.recording, len(replay.spans)
    kinds = recording.events["kind"]
    if recording.cut[recording.thread]:
        late = ", and its write comes later" * ((recording.write or 0) >= steps)
        yield f"Only its first {steps:,} steps were kept{late}. Try smaller inputs."
    if others := [n for n in np.flatnonzero(recording.cut) if n != recording.thread]:
        kept = np.diff(np.concatenate([[0], np.cumsum(kinds == Kind.STEP)])[recording.starts])
        shares = any(item.space == "threadgroup" for item in recording.objects)
        yield (
            f"Of {counted(len(others), 'other thread')} in its group, only the first"
            f" {kept[others].min():,} steps or more were kept."
            + " Past those, threadgroup memory shows only what this thread reads and writes."
            * shares
        )
    for event in np.flatnonzero(kinds == Kind.STRAY)[:1]:
        first = _thread_at(recording, int(np.searchsorted(recording.starts, event, "right")) - 1)
        yield (
            f"In its group, thread {thread_name(first, grid)} makes a bad access. Here such a read"
            " gives zero, and such a write is dropped. --check (k.check) tells whether it matters."
        )
    for name, line in islice(replay.unset_reads(), 1):
        yield (
            f"At line {line} it reads {name}, which nothing has written. Here that gives zero, but"
            " in a real run it may give anything."
        )


def _integers(value: Any) -> list[int] | None:
    """Of an integer, or of a sequence or an array of them."""
    try:
        items = np.asarray(value)
    except (TypeError, ValueError):
        return None
    is_good = items.ndim < 2 and (items.dtype.kind in "iu" or not items.size)
    return [*map(operator.index, items.reshape(-1))] if is_good else None


def _position(thread: Any, grid: Size) -> Size:
    numbers = _integers(thread)
    if not numbers or len(numbers) > 3:
        raise LaunchError(f"a thread is a number or a position (x, y, z), not {shown(thread)}.")
    if np.ndim(thread) == 0 and 0 <= numbers[0] < math.prod(grid):  # Along x first.
        numbers = [int(n) for n in np.unravel_index(numbers[0], grid[::-1])[::-1]]
    x, y, z = (*numbers, 0, 0)[:3]
    if not all(0 <= n < size for n, size in zip((x, y, z), grid, strict=True)):
        last = thread_name((grid[0] - 1, grid[1] - 1, grid[2] - 1), grid)
        first = thread_name((0, 0, 0), grid)
        raise LaunchError(f"there is no thread {shown(thread)}: they go from {first} to {last}.")
    return x, y, z


def _element(writer: Any, launch: Launch) -> tuple[Element, str]:
    """With its name, such as ``out[2, 3]``."""
    is_pair = isinstance(writer, Sequence) and len(writer) == 2 and isinstance(writer[0], str)
    if not is_pair or (index := _integers(writer[1])) is None:
        raise LaunchError(
            f"writer= takes an array's name and an index, as in ('out', 7), not {shown(writer)}."
        )
    name = writer[0]
    places = {a.name: place for place, a in enumerate(launch.arguments) if a.writable}
    if name not in places:
        raise LaunchError(
            f"{launch.name} does not write {name!r}.{did_you_mean(name, places)}"
            f" It may write: {', '.join(places) or 'nothing'}."
        )
    array, label = launch.arguments[places[name]], name + (str(index) if index else "")
    if (texture := launch.textures.get(name)) and len(index) == len(texture.size):
        index += [0] * (len(array.shape) - len(index))  # A texel is written whole.
    shape = (math.prod(array.shape),) if len(index) == 1 else array.shape
    if len(index) != len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=True)):
        raise LaunchError(f"there is no {label}: {name!r} has the shape {array.shape}.")
    position = int(np.ravel_multi_index(tuple(index), shape, "wrap")) if index else 0
    return Element(places[name], position, array.dtype.size), label
