"""`k.profile`: counts each line's memory traffic, as a model of a SIMD group would make it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.analysis.check import on_cpu, texts_of
from workbench.analysis.findings import counted
from workbench.engines.base import Plan
from workbench.engines.cpu.watch import profiling
from workbench.engines.cpu.watch.profiling import Count
from workbench.errors import LaunchError
from workbench.launch import SIMD_WIDTH, Size

LINE_BYTES = 128
MODEL = "Counts from a model (32 lanes, 128-byte lines, 32 banks of 4 bytes), not Apple's timings."

_SPACES = "device", "constant", "threadgroup"
_MAX_ADVICE = 3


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
    _grid: Size = field(default=(1, 1, 1))
    _texts: Mapping[str, str] = field(default_factory=dict)

    @property
    def sampled(self) -> bool:
        """Whether the counts are scaled up from some of the threadgroups."""
        return self.groups_run < self.groups

    def pattern(self, buffer: str) -> list[tuple[int, str, Size, int]]:
        """The first accesses to a buffer at each place: line, "read" or "write", thread, index."""
        counts = [count for count in self._counts if count.object]
        known = dict.fromkeys(count.object.name for count in counts if count.object)
        if buffer not in known:
            raise LaunchError(
                f"{self.name} does not access {buffer!r}. It accesses: {', '.join(known) or 'nothing'}."
            )
        return [
            (site.frames[-1][1], _direction(count), thread, offset // item.itemsize)
            for count in counts
            if (item := count.object) and item.name == buffer and (site := count.site).frames
            for thread, offset in count.samples
        ]

    def __repr__(self) -> str:
        head = (
            "line",
            "read",
            "written",
            "coalescing",
            "threadgroup",
            "conflicts",
            "barriers",
            "lanes",
        )
        parts = [f"profile of {self.name}, in bytes"]
        for file, lines in self.files.items():
            rows = [head, *((str(number), *_cells(line)) for number, line in lines.items())]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            parts += [file] * (len(self.files) > 1)
            parts += ("  ".join(map(str.rjust, row, widths)) for row in rows)
        return "\n".join([*parts, *self._notes(), *self.advice])

    def _notes(self) -> list[str]:
        sample = (
            f"Sampled: scaled up from {self.groups_run:,} of {self.groups:,} threadgroups."
            " Pass sample=False to run them all."
        )
        return [MODEL, sample] if self.sampled else [MODEL]


class _Lines(dict[int, Line]):
    """A line that did not run has counts too."""

    def __missing__(self, number: int) -> Line:
        return _line([])


def profile(plan: Plan, args: tuple, options: Mapping[str, Any]) -> Profile:
    options = dict(options)
    sample = bool(options.pop("sample", True))
    launch = on_cpu(plan, args, options)
    counts, groups, groups_run = profiling.profile(launch, sample)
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
    ranked = sorted(_advice(counts, main), key=lambda advice: -advice[0])
    advice = tuple(dict.fromkeys(text for _, text in ranked))[:_MAX_ADVICE]
    facts = groups, groups_run, counts, launch.grid, texts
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


def _advice(counts: Sequence[Count], main: str) -> Iterator[tuple[float, str]]:
    """Each with what it would save, in lines of memory or passes through the banks."""
    accesses = [count for count in counts if count.object and count.site.frames]
    floor = sum(count.requests for count in accesses) / 50  # Less is not worth a word.
    reads: Counter[str] = Counter()
    for count in accesses:
        item, (file, line) = count.object, count.site.frames[0]
        assert item
        where = f"Line {line}" if file == main else f"Line {line} of {file}"
        does = f"{where} {_direction(count)}s `{item.name}`"
        width = count.bytes // count.lanes
        needed = max(count.requests, count.used / LINE_BYTES)
        wasteful = count.lines > max(1.5 * needed, needed + floor) and count.stride != width
        if item.space == "device" and wasteful:
            strided = count.stride and abs(count.stride) > width
            how = f"with a stride of {count.stride} bytes" if strided else "in scattered pieces"
            yield (
                count.lines - needed,
                (
                    f"{does} {how}, and uses {count.used / count.lines / LINE_BYTES:.0%} of the memory"
                    " that it moves. Let neighbouring threads touch neighbouring elements, if need be"
                    " through a threadgroup tile."
                ),
            )
        elif count.conflicts > floor:
            yield (
                count.conflicts / 4,
                (
                    f"{does} with a {count.worst}-way bank conflict. Pad each row by one element, or"
                    " let neighbouring threads touch neighbouring elements."
                ),
            )
        elif count.lanes < count.requests * SIMD_WIDTH / 2 and count.requests > 10 * floor:
            yield (
                count.requests / 8,
                (
                    f"{does} with {count.lanes / count.requests:.0f} of {SIMD_WIDTH} lanes active. Give"
                    " the work to neighbouring threads, in threadgroups of a multiple of 32."
                ),
            )
        if item.space == "device" and count.site.action == "read":
            reads[item.name] += count.used
    sizes = {c.object.name: c.object.size for c in accesses if c.object}
    for name, used in reads.items():
        if used >= 16 * sizes[name] and sizes[name] > 8 * LINE_BYTES:
            yield (
                (used - sizes[name]) / LINE_BYTES / 4,
                (
                    f"SIMD groups read all of `{name}` {counted(used // sizes[name], 'time')} over."
                    " Keep what is used again in a threadgroup tile, or in local variables."
                ),
            )
