"""`k.profile`: counts each line's memory traffic, as a model of a SIMD group would make it."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from workbench.calls.call import Call
from workbench.core.launch import SIMD_WIDTH, Size
from workbench.core.spelling import spelt
from workbench.core.textures import SamplerState, TextureSizes
from workbench.engines.listeners import Count, Frame, Object, Profiler
from workbench.errors import LaunchError, did_you_mean
from workbench.tools.check.report import texts_of
from workbench.tools.profile import banks

LINE_BYTES = 128
MODEL = "Counts from a model (32 lanes, 128-byte lines, 32 banks of 4 bytes), not Apple's timings."

_SPACES = "device", "constant", "threadgroup"
_HEAD = "line", "read", "written", "coalescing", "threadgroup", "conflicts", "barriers", "lanes"
_MAX_ADVICE = 3
_NEIGHBOURS = "let neighbouring threads touch neighbouring elements"


class Touch(NamedTuple):
    """One thread's access to one element."""

    line: int  # Of the kernel's own function.
    action: str  # "read" or "write".
    thread: Size
    order: int  # The thread's number, counted group by group.
    element: int


@dataclass(frozen=True)
class Line:
    """What one line does, over the whole launch. An atomic update is a read and a write."""

    read: Mapping[str, int]  # Bytes, by address space.
    written: Mapping[str, int]
    bytes_moved: int  # Of the 128-byte lines of device memory that its requests touch.
    coalescing: float  # The share of those that is used. 1 if there are none.
    bank_conflicts: int  # Passes through threadgroup memory's banks, beyond the fewest possible.
    barriers: int  # How often a threadgroup waits here.
    active_lanes: float  # The share of a SIMD group's lanes that run it.

    @property
    def bytes_read(self) -> int:
        """From device memory."""
        return self.read["device"]

    @property
    def bytes_written(self) -> int:
        """To device memory."""
        return self.written["device"]


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """Counts by line. A function in another file also counts at the line that calls it."""

    name: str
    lines: Mapping[int, Line]  # Of the kernel's own text. Only those that ran are listed.
    files: Mapping[str, Mapping[int, Line]]  # The same for each file: "source", "header" or a path.
    total: Line
    advice: tuple[str, ...]  # What would save most comes first.
    groups: int
    groups_run: int
    _counts: Sequence[Count] = field(default=())
    _texts: Mapping[str, str] = field(default_factory=dict)
    _advised: Collection[Frame] = ()  # The lines that have advice.

    @property
    def sampled(self) -> bool:
        """Whether the counts are scaled up from some of the threadgroups."""
        return self.groups_run < self.groups

    def pattern(self, buffer: str) -> list[Touch]:
        """The first accesses to a buffer or a threadgroup array, up to 512 from each place."""
        if buffer not in (known := self._buffers()):
            raise LaunchError(
                f"{self.name} does not access {buffer!r}.{did_you_mean(buffer, known)}"
                f" It accesses: {', '.join(known) or 'nothing'}."
            )
        return [
            Touch(site.frames[-1][1], _direction(count), thread, order, offset // item.itemsize)
            for count in self._counts
            if (item := count.object) and item.name == buffer and (site := count.site).frames
            for order, thread, offset in count.samples
        ]

    def _buffers(self, constant: bool = True) -> list[str]:
        """The one that wastes most comes first."""
        waste: dict[str, float] = {}
        for count in self._counts:
            if (item := count.object) and (constant or item.space != "constant"):
                lost = (count.lines - count.used / LINE_BYTES) * (item.space == "device")
                waste[item.name] = waste.get(item.name, 0) + lost + count.conflicts / 4
        return sorted(waste, key=lambda name: -waste[name])

    def __repr__(self) -> str:
        parts = [f"profile of {self.name}, in bytes"]
        for file, lines in self.files.items():
            rows = [_HEAD, *((str(number), *_cells(line)) for number, line in lines.items())]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            parts += [file] * (len(self.files) > 1)
            parts += ("  ".join(map(str.rjust, row, widths)) for row in rows)
        return "\n".join([*parts, *self._notes(), *self.advice])

    def _notes(self) -> list[str]:
        sample = (
            f"Sampled: scaled up from {self.groups_run:,} of {self.groups:,} threadgroups."
            f" Pass {spelt('sample=False', '--no-sample')} to run them all."
        )
        return [MODEL, sample] if self.sampled else [MODEL]


class _Lines(dict[int, Line]):
    """A line that did not run has counts too."""

    def __missing__(self, number: int) -> Line:
        return _line([])


def profile(call: Call, sample: bool = True) -> Profile:
    launch = call.launch
    counts, groups_run = call.watch(Profiler(sample))
    # What tells a kernel here of its textures and samplers is no memory of the user's.
    hidden = {a.name for a in launch.arguments if isinstance(a, SamplerState | TextureSizes)}
    counts = [count for count in counts if not (count.object and count.object.name in hidden)]
    places: dict[str, dict[int, list[Count]]] = {}
    for count in counts:
        frames = count.site.frames
        for file, line in frames if count.site.action == "block" else dict(frames[::-1]).items():
            places.setdefault(file, {}).setdefault(line, []).append(count)
    main = launch.source.texts[0][0]
    texts = texts_of(launch.source, [main, *places])
    files = {
        file: _Lines({n: _line(found) for n, found in sorted(places.get(file, {}).items())})
        for file in texts
    }
    ranked = sorted(_advice(counts, main, math.prod(launch.threadgroup)), key=lambda a: -a.saving)
    advice = tuple(dict.fromkeys(each.text for each in ranked))[:_MAX_ADVICE]
    advised = {frame for each in ranked for count in each.counts for frame in count.site.frames}
    facts = math.prod(launch.groups), groups_run, counts, texts, advised
    return Profile(launch.name, files[main], files, _line(counts), advice, *facts)


def _line(counts: Sequence[Count]) -> Line:
    read, written = dict.fromkeys(_SPACES, 0), dict.fromkeys(_SPACES, 0)
    used = moved = 0
    for count in counts:
        if count.object:
            action, space = count.site.action, count.object.space
            read[space] += count.bytes * (not action.endswith("write"))
            written[space] += count.bytes * (not action.endswith("read"))
            if space == "device":
                used, moved = used + count.used, moved + count.lines * LINE_BYTES
    # In `if (t < 16) out[t] = 0;` it is the access whose lanes matter.
    ran = [c for c in counts if c.object] or [c for c in counts if c.site.action == "block"]
    slots = SIMD_WIDTH * sum(count.requests for count in ran)
    return Line(
        *(read, written, moved, used / moved if moved else 1.0),
        sum(count.conflicts for count in counts),
        sum(count.requests for count in counts if count.site.action == "barrier"),
        sum(count.lanes for count in ran) / slots if slots else 0.0,
    )


def _cells(line: Line) -> list[str]:
    shared = line.read["threadgroup"] + line.written["threadgroup"]
    numbers = line.bytes_read, line.bytes_written, shared, line.bank_conflicts, line.barriers
    cells = [f"{number:,}" if number else "-" for number in numbers]
    cells.insert(2, f"{line.coalescing:.0%}" if line.bytes_moved else "-")
    return [*cells, f"{line.active_lanes:.0%}"]


def _direction(count: Count) -> str:
    return "read" if count.site.action.endswith("read") else "write"


class _Advice(NamedTuple):
    saving: float  # In lines of device memory.
    text: str
    counts: Sequence[Count]  # The accesses that it is about.


def _advice(counts: Sequence[Count], main: str, width: int) -> Iterator[_Advice]:
    accesses = [(count, count.object) for count in counts if count.object and count.site.frames]
    least = sum(count.requests for count, _ in accesses) / 50  # Less is not worth a word.
    reads: dict[Object, list[Count]] = {}
    for count, item in accesses:
        file, line = count.site.frames[0]
        where = f"Line {line}" if file == main else f"Line {line} of {Path(file).name}"
        does = f"{where} {_direction(count)}s `{item.name}`"
        needed = max(count.requests, count.used / LINE_BYTES)
        wasteful = item.space == "device" and count.lines > max(1.5 * needed, needed + least)
        if wasteful and not _is_dense(count):
            yield _Advice(count.lines - needed, f"{does} {_uncoalesced(count)}", [count])
        elif count.conflicts > least and (cure := _unconflicted(count, item, counts, width)):
            article = "an" if count.worst in (8, 11, 18) else "a"
            text = f"{does} with {article} {count.worst}-way bank conflict. {cure}"
            yield _Advice(count.conflicts / 4, text, [count])
        elif (lanes := count.lanes / count.requests) < 16 and count.requests > 10 * least:
            cure = "Give the work to neighbouring threads, in groups of a multiple of 32."
            text = f"{does} with {lanes:.0f} of 32 lanes active. {cure}"
            yield _Advice(count.requests / 8, text, [count])
        if item.space == "device" and count.site.action == "read":
            reads.setdefault(item, []).append(count)
    for item, found in reads.items():
        if (used := sum(count.used for count in found)) >= 16 * item.size > 128 * LINE_BYTES:
            fact = f"SIMD groups read as much as all of `{item.name}` {used // item.size:,} times."
            cure = "Keep what is used again in a threadgroup tile, or in local variables."
            yield _Advice((used - item.size) / LINE_BYTES / 4, f"{fact} {cure}", found)


def _is_dense(count: Count) -> bool:
    """Whether neighbouring threads already touch neighbouring elements."""
    return abs(count.stride or 0) == count.bytes // count.lanes


def _unconflicted(count: Count, item: Object, counts: Sequence[Count], width: int) -> str:
    """The cure for a bank conflict, or "" if it is as good as it gets."""
    found = banks.padding(count, item, counts, width)
    if found and found.pad:
        left = f", which leaves it {found.worst}-way at worst" * (found.worst > 1)
        return f"Pad each row from {found.row} elements to {found.row + found.pad}{left}."
    if _is_dense(count) or (found and found.worst <= 2):
        return ""
    return f"{_NEIGHBOURS.capitalize()}."


def _uncoalesced(count: Count) -> str:
    stride = abs(count.stride or 0)
    strided = stride > count.bytes // count.lanes
    how = f"with a stride of {count.stride} bytes" if strided else "in scattered pieces"
    cure = "if need be through a threadgroup tile"
    if strided and stride <= 16:
        cure = "or move each thread's run as one vector"
    share = f"uses {count.used / count.lines / LINE_BYTES:.0%} of the memory that it moves"
    return f"{how}, and {share}. {_NEIGHBOURS.capitalize()}, {cure}."
