"""Runs one threadgroup in step, without its data, to see which lanes may touch the same bytes.

What follows from a thread's position and the group's size is known. All else is unknown: at an
unknown branch a lane goes both ways, and an unknown address may be anywhere in its object. Blocks
run in the order of the text, as reconvergence.py has lanes run them.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from workbench.core.flow import spread
from workbench.core.launch import Size, round_up
from workbench.engines.cpu.llvm.ir import Instruction
from workbench.engines.cpu.llvm.lockstep.sharing import Sharing, Touch
from workbench.engines.cpu.llvm.lockstep.values import Value, constant, formula, unsigned

# A loop that goes round more often has its counters taken as unknown. One with a barrier is
# followed as far as a tree over 1,024 threads needs.
MAX_ROUNDS, MAX_ROUNDS_WITH_BARRIER = 64, 12
# In steps of about ten microseconds. Past the first, no loop is followed. Past the second,
# lanes meet before every access.
PATIENCE, MAX_STEPS = 60_000, 150_000

_FOLLOWED = "__wb_site", "__wb_meet", "__wb_barrier"
_NEVER = np.iinfo(np.int64).max
_OTHERS = ~np.eye(32, dtype=bool)


@dataclass
class Way:
    """The threads that may have come to a place."""

    lanes: np.ndarray
    met: np.ndarray  # For each, the time by which it is sure to have waited for its SIMD group.
    open: int = 0  # A bit for each event that no barrier has followed on the way.
    phis: dict[str, Value] = field(default_factory=dict)

    def join(self, other: "Way") -> None:
        both = self.lanes & other.lanes
        for name, own in self.phis.items():
            theirs = other.phis[name]
            if own is None or theirs is None or (both & (own != theirs)).any():
                self.phis[name] = None
            else:
                self.phis[name] = np.where(self.lanes, own, theirs)
        self.lanes, self.met = self.lanes | other.lanes, np.minimum(self.met, other.met)
        self.open |= other.open


class Event(NamedTuple):
    touch: Touch
    time: int
    bit: int
    lanes: np.ndarray
    address: Value
    span: tuple[float, float]  # The first byte that any lane touches, and the one past the last.


@dataclass
class Loop:
    """A loop that threads are in."""

    left: np.ndarray  # Those that may have left it.
    rounds: int = 0
    blind_rounds: int = 0  # With its counters unknown.
    is_frayed: bool = False  # Whether threads may have left it in different rounds.


class Simulation:
    """Adds to ``meetings`` those that a group of this ``size`` needs as well."""

    def __init__(self, sharing: Sharing, dispatched: Size, size: Size, meetings: set[int]) -> None:
        self.sharing, self.meetings = sharing, meetings
        self.labels = list(sharing.function.blocks)
        self.position = {label: number for number, label in enumerate(self.labels)}
        self.spans = sharing.function.loop_spans()
        self.threads = size[0] * size[1] * size[2]
        self.index = np.arange(round_up(self.threads, 32), dtype=np.uint64)
        self.values: dict[str, Value] = {}
        self._read(_place(self.index, dispatched, size))
        self.waiting: dict[int, Way] = {}  # By the block that they go to.
        self.loops: dict[int, Loop] = {}  # By header.
        self.events: list[Event] = []
        self.writes: list[Event] = []
        self.steps = 0.0
        self.time = self.bits = self.exited = self.site = 0

    def _read(self, place: dict[int, np.ndarray]) -> None:
        """Keep only the instructions that addresses and branches may be computed from."""
        sharing = self.sharing
        known = {name: np.array([base], np.uint64) for name, base in sharing.bases.items()}
        users: dict[str, list[str]] = {}
        formulas = {}
        for each in sharing.function:
            if each.callee == "__wb_index":
                known[each.result] = self.index
            elif each.callee == "__wb_field" and int(each.operands[0]) in place:
                known[each.result] = place[int(each.operands[0])]
            elif each.op == "phi":
                users[each.result] = each.uses
            elif each.result and (found := formula(sharing.module, each)):
                formulas[each.result], users[each.result] = found, found[1]
        wanted = [touch.pointer for touches in sharing.touches.values() for touch in touches]
        wanted += (value for block in sharing.blocks for value in block[-1].uses)
        needed = spread(wanted, users, set())
        self.values.update(known)
        self.formulas = {name: found for name, found in formulas.items() if name in needed}
        self.phis = [
            {
                each.result: each.incoming
                for each in block
                if each.op == "phi" and each.result in needed
            }
            for block in sharing.blocks
        ]
        followed = {*sharing.touches, *(e for e in sharing.function if e.callee in _FOLLOWED)}
        self.blocks = [
            [each for each in block if each in followed or each.result in self.formulas]
            for block in sharing.blocks
        ]
        self.limits = {first: self._most_rounds(first) for first in self.spans}

    def _most_rounds(self, header: int) -> int:
        inside = [step for block in self.blocks[header : self.spans[header] + 1] for step in block]
        if not any(each in self.sharing.touches for each in inside):
            return 0
        waits = any(each.callee == "__wb_barrier" for each in inside)
        return MAX_ROUNDS_WITH_BARRIER if waits else MAX_ROUNDS

    def run(self) -> None:
        lanes = self.index < self.threads
        self.waiting[0] = Way(lanes, np.where(lanes, 0, _NEVER))
        ending: dict[int, list[int]] = {}
        for first, last in reversed(self.spans.items()):
            ending.setdefault(last, []).append(first)
        number = 0
        with np.errstate(all="ignore"):
            while number < len(self.blocks):
                if self.steps > MAX_STEPS:
                    touches = self.sharing.touches.values()
                    self.meetings.update(touch.site for some in touches for touch in some)
                    return
                if way := self.waiting.pop(number, None):
                    self._run_block(number, way)
                again = (header for header in ending.get(number, ()) if self._goes_round(header))
                number = next(again, number + 1)

    def _value(self, operand: str) -> Value:
        if operand not in self.values and operand[:1] != "%":
            self.values[operand] = constant(operand)
        return self.values.get(operand)

    def _run_block(self, number: int, way: Way) -> None:
        self.values.update(way.phis)
        if number in self.spans:
            loop = self.loops.setdefault(number, Loop(np.zeros_like(way.lanes)))
            is_unsure = (loop.left & way.lanes).any()
            is_long = loop.rounds >= self.limits[number] or self.steps > PATIENCE
            if loop.blind_rounds or is_unsure or is_long:
                loop.blind_rounds += 1
                self.values.update(dict.fromkeys(way.phis))
            loop.rounds += 1
            loop.is_frayed |= bool(loop.blind_rounds or loop.left.any())
        self.steps += 2 + len(self.blocks[number])
        for each in self.blocks[number]:
            if found := self.formulas.get(each.result):
                operands = [self._value(operand) for operand in found[1]]
                is_known = all(operand is not None for operand in operands)
                self.values[each.result] = found[0](*operands) if is_known else None
            elif each.callee == "__wb_site":
                self.site = 0
            elif each.callee in ("__wb_meet", "__wb_barrier"):
                self.time += 1
                self._meet(way)
                if each.callee == "__wb_barrier":
                    self._close(way)
            else:
                for touch in self.sharing.touches[each]:
                    self._touch(way, touch)
        self._branch(number, way)

    def _goes_round(self, header: int) -> bool:
        """Two blind rounds show all that any two rounds can do to each other."""
        if not (loop := self.loops.get(header)):
            return header in self.waiting
        if header in self.waiting and loop.blind_rounds < (2 if self.limits[header] else 1):
            return True
        self.waiting.pop(header, None)
        if self.loops.pop(header).is_frayed:
            for number in range(header, self.spans[header] + 1):
                made = (each.result for each in self.blocks[number] if each.result)
                self.values.update(dict.fromkeys([*self.phis[number], *made]))
        return False

    def _branch(self, number: int, way: Way) -> None:
        last = self.sharing.blocks[number][-1]
        targets = [self.position[label] for label in last.targets]
        if not targets:
            self.exited |= way.open
        for target, takes in zip(targets, self._sides(last, len(targets)), strict=True):
            lanes = way.lanes if takes is None else way.lanes & takes
            if not lanes.any():
                continue
            for header, loop in self.loops.items():
                if not header <= target <= self.spans[header]:
                    loop.left = loop.left | lanes
            source = self.labels[number]
            phis = {name: self._value(ways[source]) for name, ways in self.phis[target].items()}
            onward = Way(lanes, np.where(lanes, way.met, _NEVER), way.open, phis)
            if self.waiting.setdefault(target, onward) is not onward:
                self.waiting[target].join(onward)

    def _sides(self, branch: Instruction, count: int) -> list[Value]:
        """The threads that take each target."""
        if count < 2 or (test := self._value(branch.operands[0])) is None:
            return [None] * count
        sides = [unsigned(test, branch.bits) == constant(c, branch.bits) for c in branch.cases]
        return [~np.any(sides, axis=0), *sides]

    def _meet(self, way: Way) -> None:
        way.met = np.where(way.lanes, self.time, _NEVER)

    def _close(self, way: Way) -> None:
        """Threads that went round a barrier that others wait at are `check`'s business."""
        way.open, live = 0, self.exited
        for other in self.waiting.values():
            live |= other.open
        self.events = [event for event in self.events if live >> event.bit & 1]
        self.writes = [event for event in self.events if event.touch.writes]

    def _touch(self, way: Way, touch: Touch) -> None:
        if touch.site != self.site:  # Else it is another piece of the same access.
            self.site, self.time = touch.site, self.time + 1
        address, span = self._value(touch.pointer), (-math.inf, math.inf)
        if address is not None:
            address = np.broadcast_to(address.view(np.int64), way.lanes.shape)
            span = int(address[way.lanes].min()), int(address[way.lanes].max()) + touch.size
        event = Event(touch, self.time, self.bits, way.lanes, address, span)
        if touch.site in self.meetings or self._is_exposed(way, event):
            self.meetings.add(touch.site)
            self._meet(way)
        self.events.append(event)
        if touch.writes:
            self.writes.append(event)
        way.open |= 1 << self.bits
        self.bits += 1

    def _is_exposed(self, way: Way, event: Event) -> bool:
        """Whether a lane may come to this access before another has made one that precedes it."""
        since = int(way.met.min())
        for earlier in reversed(self.events if event.touch.writes else self.writes):
            if earlier.time < since:
                break
            self.steps += 0.1
            if _may_clash(earlier, event):
                self.steps += 2 + self.threads / 128
                if self.steps > MAX_STEPS or _overlap(earlier, event, way.met <= earlier.time):
                    return True
        return self.steps > MAX_STEPS


def _may_clash(first: Event, second: Event) -> bool:
    if first.time == second.time or first.touch.objects.isdisjoint(second.touch.objects):
        return False
    if first.touch.commutes and first.touch.commutes == second.touch.commutes:
        return False
    return first.span[0] < second.span[1] and second.span[0] < first.span[1]


def _overlap(first: Event, second: Event, lanes: np.ndarray) -> bool:
    """Whether one of these lanes may touch a byte that another in its SIMD group did first."""
    pairs = first.lanes.reshape(-1, 32, 1) & lanes.reshape(-1, 1, 32) & _OTHERS
    if first.address is not None and second.address is not None:
        distance = first.address.reshape(-1, 32, 1) - second.address.reshape(-1, 1, 32)
        pairs &= (distance < second.touch.size) & (distance > -first.touch.size)
    return bool(pairs.any())


def _place(index: np.ndarray, dispatched: Size, size: Size) -> dict[int, np.ndarray]:
    """The words of target.h's `Place` that are the same in every group of this size."""
    width, height, _ = map(np.uint64, size)
    thread = index % width, index // width % height, index // (width * height)
    words = {18: index}
    for axis in range(3):
        words[axis] = thread[axis]
        words[6 + axis] = np.array([size[axis]], np.uint64)
        words[9 + axis] = np.array([dispatched[axis]], np.uint64)
    return words
