"""Works out from a recording's events what a variable or a threadgroup array held at a step."""

from bisect import bisect
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from workbench.core.launch import SIMD_WIDTH
from workbench.engines.listeners import Kind, Mark, Recording, Type
from workbench.tools.debug.values import Decoder, Region

SHOWN_PARTS = 6

_OF_VARIABLES = Kind.DECLARE, Kind.ASSIGN, Kind.REFRESH, Kind.FORGET


class Event(NamedTuple):
    """A row of `EVENT`."""

    kind: int
    depth: int
    object: int
    number: int
    offset: int
    size: int
    other: int


class Span(NamedTuple):
    """One step of the chosen thread."""

    start: int  # Of its events.
    end: int
    mark: Mark  # Its last.
    depth: int
    moment: int


class History:
    """One thread's variable, in calls of one depth. Going forwards costs only the new events."""

    def __init__(self, replay: "Replay", events: np.ndarray, size: int) -> None:
        self.events, self._replay, self._size = events, replay, size
        self._done, self.region, self.shared = 0, Region.unset(size), (0, 0)

    def before(self, end: int) -> "History":
        """With ``region`` as it was before that event. If it is in threadgroup memory instead,
        ``shared`` has the object and the offset.
        """
        count, replay = int(np.searchsorted(self.events, end)), self._replay
        if count < self._done:
            self._done, self.region, self.shared = 0, Region.unset(self._size), (0, 0)
        for index in self.events[self._done : count].tolist():
            event = replay.event(index)
            if event.kind == Kind.DECLARE:
                is_shared = replay.recording.objects[event.object].space == "threadgroup"
                self.region = Region.unset(self._size)
                self.shared = (event.object, event.offset) if is_shared else (0, 0)
            elif event.kind == Kind.FORGET:
                self.region.put(event.offset, np.zeros(event.other, np.uint8), known=False)
            else:
                self.region.put(event.offset, replay.data(index))
        self._done = count
        return self


class Replay:
    def __init__(self, recording: Recording) -> None:
        self.recording, self.decoder = recording, Decoder(recording)
        self.marks, self.variables, _ = recording.outline
        self.types, self._events = self.decoder.types, recording.events
        self._data = np.frombuffer(recording.data, np.uint8)
        self._ends = np.cumsum(self._events["size"], dtype=np.int64)  # Of each event's data.
        self._histories: dict[tuple[int, int, int], History] = {}
        self._writes: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.object_types = self._object_types()

        start, end = recording.starts[recording.thread :][:2]
        kinds = self._events["kind"][start:end]
        firsts, marks = (np.flatnonzero(kinds <= kind) + start for kind in (Kind.STEP, Kind.MARK))
        ends = np.append(firsts[1:], end)[: len(firsts)]
        lasts = marks[np.searchsorted(marks, ends) - 1]
        columns = firsts, ends, *(self._events[name][lasts] for name in ("number", "depth"))
        rows = zip(*(c.tolist() for c in (*columns, recording.moments[lasts])), strict=True)
        self.spans = [Span(a, b, self.marks[n], depth, moment) for a, b, n, depth, moment in rows]

    @cached_property
    def horizon(self) -> int:
        """The first moment at which something that a thread did may not have been kept."""
        starts, moments = self.recording.starts, self.recording.moments
        cut = np.flatnonzero(self.recording.cut)
        lasts = (moments[starts[t] : starts[t + 1]].max(initial=0) for t in cut)
        return int(min(lasts, default=moments.max(initial=0))) + 1

    def event(self, index: int) -> Event:
        return Event._make(self._events[index].item())

    def data(self, index: int) -> np.ndarray:
        return self._data[self._ends[index] - self._events["size"][index] : self._ends[index]]

    def type_of(self, variable: int) -> Type:
        return self.types[self.variables[variable].type]

    def in_scope(self, span: Span) -> dict[str, int]:
        """The variables by name, in the order of the text. One hides an earlier of its name."""
        found: dict[str, int] = {}
        for number in self._chain(span):
            found.setdefault(self.variables[number].name, number)
        return dict(reversed(found.items()))

    def value(self, number: int, depth: int, end: int, moment: int) -> Any:
        """Of the chosen thread's variable before the event ``end``. None if none of it is set."""
        type, thread = self.type_of(number), self.recording.thread

        def region(lane: int) -> Region:
            history = self._history(lane, number, depth).before(self._end(lane, end, moment))
            if history.shared[0]:
                return self._shared(history.shared[0], moment).part(history.shared[1], type.size)
            return history.region

        def lanes() -> list[Region]:
            first, cut = thread // SIMD_WIDTH * SIMD_WIDTH, self.recording.cut
            group = range(first, min(first + SIMD_WIDTH, len(cut)))
            is_late = moment > self.recording.moments[self.recording.starts[1:] - 1]
            return [Region.unset(0) if cut[n] and is_late[n] else region(n) for n in group]

        own = region(thread)
        return self.decoder.value(type, own, lanes=lanes) if own.known.any() else None

    def given(self, number: int, depth: int) -> Iterator[tuple[int, Any]]:
        """Each value that a variable was given, with the index of the event that completed it."""
        history = self._history(self.recording.thread, number, depth)
        for index, moment in chain(self._assignments(history, depth), self._shared_writes(history)):
            if (value := self.value(number, depth, index + 1, moment)) is not None:
                yield index, value

    def declared(self) -> set[tuple[int, int]]:
        """The chosen thread's variables, each with the depths of the calls that it was in."""
        start, end = self.recording.starts[self.recording.thread :][:2]
        own = self._events[start:end]
        return set(own[own["kind"] == Kind.DECLARE][["number", "depth"]].tolist())

    def effects(self, step: int) -> str:
        """What a step assigned and wrote. Back from a call, also what that did to its variables."""
        span = self.spans[step]
        first = own = step - self._ends_loop_of_one_line(step)
        while first and self.spans[first - 1].depth > span.depth:
            first -= 1
        changed: dict[int, Region] = {}
        accesses = []
        for index in range(self.spans[first].start, span.end):
            event = self.event(index)
            if event.kind == Kind.ASSIGN and event.depth == span.depth:
                if event.number not in changed:
                    changed[event.number] = Region.unset(self.type_of(event.number).size)
                changed[event.number].put(event.offset, self.data(index))
            elif index >= self.spans[own].start and event.kind in (Kind.WRITE, Kind.STRAY):
                accesses.append(self._access(event, self.data(index)))
        assigned = (
            self.decoder.parts(self.variables[number].name, self.type_of(number), region)
            for number, region in changed.items()
        )
        parts = chain(*assigned, *accesses)
        shown = list(islice(parts, SHOWN_PARTS + 1))
        return ", ".join(shown[:SHOWN_PARTS] + ["…"] * (len(shown) > SHOWN_PARTS))

    def unset_reads(self) -> Iterator[tuple[str, int]]:
        """What the chosen thread read before anything wrote it, each with its line."""
        is_unset = (self._events["kind"] == Kind.READ) & (self._events["depth"] == 1)
        for span in self.spans if is_unset.any() else ():
            for index in (np.flatnonzero(is_unset[span.start : span.end]) + span.start).tolist():
                for part in self._access(self.event(index), self.data(index)):
                    yield part.partition(" = ")[0], span.mark.line

    def _ends_loop_of_one_line(self, step: int) -> bool:
        """Such a step only counts and tests, so the line also shows what its last round did."""
        span, after = self.spans[step], self.spans[step + 1 : step + 2]

        def is_here(other: Span) -> bool:
            return (other.depth, other.mark[:2]) == (span.depth, span.mark[:2])

        goes_on = any(is_here(other) or other.depth > span.depth for other in after)
        writes = Kind.WRITE in self._events["kind"][span.start : span.end]
        return step > 0 and is_here(self.spans[step - 1]) and not (goes_on or writes)

    def _access(self, event: Event, data: np.ndarray) -> Iterator[str]:
        item, origin = self.recording.objects[event.object], self.recording.origins[event.object]
        if event.kind == Kind.STRAY:
            place = f"{item.name}[{(event.offset - origin) // (item.itemsize or 1)}]"
            if len(data):
                x, y, z = data.view("i4").tolist()
                place = f"{item.name} at {(x, y, z) if z else (x, y)}"
            action = "write" if event.number else "read"
            return iter([f"bad {action} of {place}" if item.name else f"bad {action}"])
        region = Region(data, np.ones(len(data), bool), event.offset)
        type = self.types[self.object_types[event.object]]
        return self.decoder.parts(item.name, type, region, origin)

    def _assignments(self, history: History, depth: int) -> Iterator[tuple[int, int]]:
        """An assignment to a vector or a struct is several writes. It ends with its step, or where
        other code writes the same bytes again.
        """
        events, moments = history.events.tolist(), self.recording.moments
        starts = [span.start for span in self.spans]
        steps = np.searchsorted(starts, events, "right").tolist()
        outer = np.searchsorted([s.start for s in self.spans if s.depth <= depth], events, "right")
        written, last, cause = set[int](), None, (0, 0, 0)
        for index, step, own_step in zip(events, steps, outer.tolist(), strict=True):
            event = self.event(index)
            bytes_ = range(event.offset, event.offset + event.size)
            again = (step, event.other) != cause[1:] and not written.isdisjoint(bytes_)
            ends = again or own_step != cause[0] or event.kind in (Kind.DECLARE, Kind.REFRESH)
            if ends and last is not None:
                yield last, int(moments[last])
                written, last = set(), None
            if event.kind == Kind.ASSIGN:
                written.update(bytes_)
                last, cause = index, (own_step, step, event.other)
        if last is not None:
            yield last, int(moments[last])

    def _shared_writes(self, history: History) -> Iterator[tuple[int, int]]:
        """Of a variable in threadgroup memory, each moment in its scope at which a thread wrote."""
        thread, moments = self.recording.thread, self.recording.moments
        starts = [span.start for span in self.spans]
        for first in history.events.tolist():
            event = self.event(first)
            if self.recording.objects[event.object].space != "threadgroup":
                continue
            end = self.horizon
            for span in self.spans[max(0, bisect(starts, first) - 1) :]:
                is_out = span.depth == event.depth and event.number not in self._chain(span)
                if is_out or span.depth < event.depth:
                    end = moments[span.start]
                    break
            places, _, when = self._writes_to(event.object)
            inside = (places >= event.offset) & (places < event.offset + len(history.region.data))
            for moment in np.unique(
                when[inside & (when >= moments[first]) & (when < end)]
            ).tolist():
                yield max(first, self._end(thread, None, moment) - 1), moment

    def _chain(self, span: Span) -> Iterator[int]:
        """The variables in scope, the latest first."""
        number = span.mark.variable
        while number:
            yield number
            number = self.variables[number].previous

    def _history(self, thread: int, number: int, depth: int) -> History:
        if (key := (thread, number, depth)) not in self._histories:
            start, end = self.recording.starts[thread:][:2]
            own = self._events[start:end]
            is_its = (own["number"] == number) & (own["depth"] == depth)
            events = np.flatnonzero(is_its & np.isin(own["kind"], _OF_VARIABLES)) + start
            self._histories[key] = History(self, events, self.type_of(number).size)
        return self._histories[key]

    def _end(self, thread: int, end: int | None, moment: int) -> int:
        """Of a thread's events up to a moment. For the chosen one, that is ``end`` if given."""
        if end is not None and thread == self.recording.thread:
            return end
        start, stop = self.recording.starts[thread:][:2]
        return int(start + np.searchsorted(self.recording.moments[start:stop], moment, "right"))

    def _shared(self, item: int, moment: int) -> Region:
        region = Region.unset(self.recording.objects[item].size)
        if moment < self.horizon:
            places, data, moments = self._writes_to(item)
            done = moments <= moment
            region.data[places[done]], region.known[places[done]] = data[done], True
        return region

    def _writes_to(self, item: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offset, the value and the moment of each byte written, in the order of the writes."""
        if item not in self._writes:
            events = self._events
            found = np.flatnonzero((events["kind"] == Kind.WRITE) & (events["object"] == item))
            found = found[np.argsort(events["other"][found])]
            sizes = events["size"][found].astype(np.int64)
            each = np.repeat(found, sizes)
            back = np.repeat(np.cumsum(sizes), sizes) - np.arange(
                len(each)
            )  # From its event's end.
            places = events["offset"][each] + events["size"][each] - back
            self._writes[item] = (
                places,
                self._data[self._ends[each] - back],
                self.recording.moments[each],
            )
        return self._writes[item]

    def _object_types(self) -> list[int]:
        """A buffer has the type of the kernel's parameter, and a threadgroup array its own."""
        recording, declarations = self.recording, self._events[self._events["kind"] == Kind.DECLARE]
        start, end = recording.starts[recording.thread :][:2]
        own = self._events[start:end]
        outermost = own[(own["kind"] == Kind.DECLARE) & (own["depth"] == 1)]["number"][::-1]
        parameters = {self.variables[n].name: self.variables[n].type for n in outermost.tolist()}
        pairs = np.unique(declarations["object"].astype(np.int64) << 32 | declarations["number"])
        bound = [(pair >> 32, self.variables[pair & 0xFFFFFFFF]) for pair in pairs.tolist()]
        arrays = {
            item: variable.type
            for item, variable in bound
            if variable.name == recording.objects[item].name
            and self.types[variable.type].size == recording.objects[item].size
        }
        found = []
        for number, item in enumerate(recording.objects):
            type = arrays.get(number, recording.constants.get(item.name, 0))
            type = parameters.get(item.name, 0) if item.given else type
            if item.space != "local" and (not type or (item.given and item.shape)):
                type = self._array_of(self.types[type].element, item.itemsize, item.size)
            found.append(type)
        return found

    def _array_of(self, element: int, itemsize: int, size: int) -> int:
        """Elements of an unknown type show as bytes."""
        if not element or self.types[element].size != itemsize:
            self.types.append(Type("bytes", "opaque", itemsize or 1))
            element = len(self.types) - 1
        name, _, stride, *_ = self.types[element]
        self.types.append(Type(f"{name}[{size // stride}]", "array", size, element, size // stride))
        return len(self.types) - 1
