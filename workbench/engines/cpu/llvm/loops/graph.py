"""One thread's code as a graph of blocks, with a new block at each barrier and SIMD call."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from workbench.core.flow import natural_loops, reverse, spread
from workbench.engines.cpu.llvm.ir import Instruction

EXIT = "%exit"  # Stands for the end of the thread. No block has this label.
FIRST_TURN = 256  # Above any mem_flags. order.py passes a meeting its turn as a multiple of it.


class Declined(Exception):
    """The kernel is left to fibers, for this reason."""


def again(header: str) -> str:
    """The node that stands for going round a loop once more."""
    return header + ".again"


class Graph:
    """``order`` has every block after all that lead to it, if a loop's way back is taken to lead
    to its `again` node, and that to wherever the loop may be left. ``onward`` has those edges.
    """

    def __init__(self, blocks: dict[str, list[Instruction]], waits: Mapping[str, Instruction]):
        self.blocks = blocks
        if any(wait.uses for wait in waits.values()):
            raise Declined("two waits were merged")
        self.waits = waits  # The call that comes before a block.
        self.entry = next(iter(blocks))
        self.successors = {label: [*dict.fromkeys(b[-1].targets)] for label, b in blocks.items()}
        self.predecessors = reverse(self.successors)
        self.loops = natural_loops(self.successors)
        if any(self.entry in body for body in self.loops.values()):
            raise Declined("a loop has two ways in")
        if not spread([self.entry], self.successors, set()).issuperset(blocks):
            raise Declined("a block is unreachable")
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
        self.block_of: dict[Instruction, str] = {}
        self.users: dict[str, list[Instruction]] = {}
        for label, block in self.blocks.items():
            for instruction in block:
                self.block_of[instruction] = label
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
        return not self.loops[header].issuperset(map(self.block_of.get, self.users.get(value, ())))

    def _edges(self, label: str) -> list[str]:
        return [self.node(label, target) for target in self.successors[label] if target != EXIT]

    def _sort(self) -> list[str]:
        """Blocks that lead to no wait come first, so that threads which are leaving are gone.

        Before that, where meetings have turns, comes the block that follows the earliest.
        """
        before_a_wait = spread(self.waits, self.predecessors, set())
        position = {node: number for number, node in enumerate(self.onward)}
        missing = Counter(target for targets in self.onward.values() for target in targets)
        own = {label: int(wait.operands[-1]) // FIRST_TURN for label, wait in self.waits.items()}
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
