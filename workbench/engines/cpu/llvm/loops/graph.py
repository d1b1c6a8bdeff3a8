"""One thread's code as a graph of blocks, with a new block at each barrier and SIMD call."""

import heapq
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from workbench.engines.cpu.llvm.ir import LOCAL, NAME, TARGET, callee, leading_type, split, spread

EXIT = "%exit"  # Stands for the end of the thread. No block has this label.
FIRST_TURN = 256  # Above any mem_flags. order.py passes a meeting its turn as a multiple of it.

_RESULT = re.compile(rf"\s*(?:(%{NAME}) = )?(?:tail )?(.*)")
_TYPE_START = re.compile(r"\b(?:i\d+|half|bfloat|float|double|ptr)\b|[<{[%]")
_CASTS = re.compile(r"trunc|[sz]ext|fpext|fptrunc|fpto[su]i|[su]itofp|bitcast|ptrtoint|inttoptr")


class Declined(Exception):
    """The kernel is left to fibers, for this reason."""


@dataclass(eq=False)
class Instruction:
    result: str  # Or "".
    text: str  # After the `=`.
    block: str = ""
    op: str = field(init=False)
    uses: list[str] = field(init=False)  # Values, and also labels and named types.

    def __post_init__(self) -> None:
        self.op = self.text.partition(" ")[0]
        self.uses = LOCAL.findall(self.text)

    @classmethod
    def parse(cls, line: str) -> "Instruction":
        match = _RESULT.match(line)
        assert match
        return cls(match[1] or "", match[2])

    @property
    def callee(self) -> str:
        return callee(self.text) or ""

    @property
    def operands(self) -> list[str]:
        """The last word of each part between commas: for most instructions, their values."""
        return [part.rpartition(" ")[2] for part in split(self.text)]

    @property
    def incoming(self) -> dict[str, str]:
        """A phi's value for each predecessor."""
        pairs = split(self.text[self.text.index(self.type) + len(self.type) :])
        return {label: value for value, label in (split(pair[1:-1]) for pair in pairs)}

    @property
    def type(self) -> str:
        parts, op = split(self.text), self.op
        if op == "getelementptr":
            return "ptr"
        if _CASTS.fullmatch(op):
            return self.text.rpartition(" to ")[2]
        if op == "call":
            return _first_type(re.sub(r"\w+\([^)]*\)", "", self.text.partition("@")[0]))
        first = _first_type(parts[1] if op in ("select", "atomicrmw", "cmpxchg") else parts[0])
        if op in ("icmp", "fcmp"):
            return re.sub(r"\w+(>?)$", r"i1\1", first)
        if op in ("extractelement", "extractvalue", "shufflevector", "cmpxchg"):
            if op == "extractelement":
                return first.partition(" x ")[2][:-1]
            if op == "extractvalue" and first[0] == "{" and len(parts) == 2:
                return split(first[1:-1])[int(parts[1])]
            raise Declined(f"the result of {op} outlives a barrier")
        return first


def _first_type(text: str) -> str:
    start = _TYPE_START.search(text)
    assert start
    return leading_type(text[start.start() :])


def _turn(wait: Instruction) -> int:
    flags = re.search(r"i32 (\d+)\)", wait.text)
    return int(flags[1]) // FIRST_TURN if flags else 0


def again(header: str) -> str:
    """The node that stands for going round a loop once more."""
    return header + ".again"


class Graph:
    """``order`` has every block after all that lead to it, if a loop's way back is taken to lead
    to its `again` node, and that to wherever the loop may be left. ``onward`` has those edges.
    """

    def __init__(self, blocks: dict[str, list[Instruction]], waits: Mapping[str, Instruction]):
        self.blocks = blocks
        self.waits = waits  # The call that comes before a block.
        self.entry = next(iter(blocks))
        self.successors = {
            label: list(dict.fromkeys(TARGET.findall(block[-1].text)))
            for label, block in blocks.items()
        }
        self.predecessors: dict[str, list[str]] = {label: [] for label in (*blocks, EXIT)}
        for label, targets in self.successors.items():
            for target in targets:
                self.predecessors[target].append(label)
        self.loops = self._find_loops()  # Their blocks, by header.
        self.onward = {label: self._edges(label) for label in blocks}
        for header, body in self.loops.items():
            own = body | {again(inner) for inner in self.loops if inner in body}
            ways_out = (node for label in sorted(body) for node in self.onward[label])
            self.onward[again(header)] = list(dict.fromkeys(n for n in ways_out if n not in own))
        self.order = self._sort()
        self.rank = {node: number for number, node in enumerate(self.order)}
        self.index()

    def index(self) -> None:
        """Call it after changing instructions."""
        self.definitions: dict[str, Instruction] = {}
        self.users: dict[str, list[Instruction]] = {}
        for label, block in self.blocks.items():
            for instruction in block:
                instruction.block = label
                if instruction.result:
                    self.definitions[instruction.result] = instruction
                for value in instruction.uses:
                    self.users.setdefault(value, []).append(instruction)

    def instructions(self, labels: Iterable[str]) -> Iterator[Instruction]:
        for label in labels:
            yield from self.blocks.get(label, ())

    def phis(self, label: str) -> list[Instruction]:
        return [each for each in self.blocks.get(label, ()) if each.op == "phi"]

    def node(self, source: str, target: str) -> str:
        """Where an edge leads in ``order``."""
        return again(target) if source in self.loops.get(target, ()) else target

    def escapes(self, value: str, header: str) -> bool:
        return any(user.block not in self.loops[header] for user in self.users.get(value, ()))

    def _edges(self, label: str) -> list[str]:
        return [self.node(label, target) for target in self.successors[label] if target != EXIT]

    def _find_loops(self) -> dict[str, set[str]]:
        loops: dict[str, set[str]] = {}
        seen, path = {self.entry, EXIT}, {self.entry: iter(self.successors[self.entry])}
        while path:
            label = next(reversed(path))
            target = next(path[label], None)
            if target is None:
                del path[label]
            elif target in path:
                body = loops.setdefault(target, {target})
                if self.entry in spread([label], self.predecessors, body):
                    raise Declined("a loop has two ways in")
            elif target not in seen:
                seen.add(target)
                path[target] = iter(self.successors[target])
        if not seen.issuperset(self.blocks):
            raise Declined("a block is unreachable")
        return loops

    def _sort(self) -> list[str]:
        """Blocks that lead to no wait come first, so that threads which are leaving are gone.

        Before that, where meetings have turns, comes the block that follows the earliest.
        """
        before_a_wait = spread(self.waits, self.predecessors, set())
        position = {node: number for number, node in enumerate(self.onward)}
        missing = dict.fromkeys(self.onward, 0)
        for targets in self.onward.values():
            for target in targets:
                missing[target] += 1
        own = {label: _turn(wait) for label, wait in self.waits.items()}
        turns = dict.fromkeys(self.onward, 0)
        order, ready = [], [(0, True, 0, self.entry)]
        while ready:
            order.append(node := heapq.heappop(ready)[-1])
            for target in self.onward[node]:
                turns[target] = own.get(target) or max(turns[target], turns[node])
                missing[target] -= 1
                if not missing[target]:
                    late = target.removesuffix(again("")) in before_a_wait
                    heapq.heappush(ready, (turns[target], late, position[target], target))
        return order
