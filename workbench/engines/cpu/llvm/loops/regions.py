"""Cuts the graph into regions, and decides how a value gets from its region to another.

A region starts at a stop: after a barrier or a SIMD call, at the top of a loop that has a stop in
it, or where ways from two regions meet. All the threads that wait at a stop run its region, one
after another, up to their next stops. The earliest stop is always served first.
"""

from workbench.engines.cpu.llvm.ir import Instruction
from workbench.engines.cpu.llvm.loops import products
from workbench.engines.cpu.llvm.loops.divergence import Divergence
from workbench.engines.cpu.llvm.loops.graph import EXIT, Graph
from workbench.engines.cpu.llvm.loops.reader import POSITIONS

EXITED = 2**31 - 1
MAX_RECOMPUTED = 32

_CHEAP = {"add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "udiv", "urem", "icmp"}
_CHEAP |= {"select", "zext", "sext", "trunc", "getelementptr"}


class Regions:
    def __init__(self, graph: Graph, divergence: Divergence, stops: set[str]) -> None:
        self.graph, self.divergence = graph, divergence
        self.blocks: dict[str, list[str]] = {}  # By stop.
        self.stop_of: dict[str, str] = {}
        for label in filter(graph.blocks.__contains__, graph.order):
            before = {self.stop_of.get(each) for each in graph.predecessors[label]} - {None}
            stop = label if label in stops or len(before) != 1 else str(before.pop())
            self.stop_of[label] = stop
            self.blocks.setdefault(stop, []).append(label)
        self._costs = self._find_recomputable()
        self.kept: dict[str, Instruction] = {}  # The values that wait in memory.
        for stop in self.blocks:
            for value in self.needs(stop):
                self._provide(value)
            for phi in graph.phis(stop):
                self.kept[phi.result] = phi
                if self.is_uniform(phi.result):
                    for value in phi.incoming.values():
                        self._provide(value)
        self.products = products.accesses(graph)
        self.in_place = self._find_in_place()

    def is_uniform(self, value: str) -> bool:
        return value not in self.divergence.varying

    def is_recomputed(self, value: str) -> bool:
        return value in self._costs

    def is_given(self, value: str, stop: str) -> bool:
        """Whether a value is there when the region starts."""
        made = self.graph.definitions.get(value)
        if made is None or self.stop_of[self.graph.block_of[made]] != stop:
            return True
        return made.op == "phi" and self.graph.block_of[made] == stop

    def body(self, label: str) -> list[Instruction]:
        """A stop's phis are left out: they are settled on the way to it."""
        skipped = len(self.graph.phis(label)) if label in self.blocks else 0
        return self.graph.blocks[label][skipped:]

    def exits(self, stop: str) -> list[tuple[str, str]]:
        """The edges that leave a region."""
        edges = ((a, b) for a in self.blocks[stop] for b in self.graph.successors[a])
        return [(a, b) for a, b in edges if b == EXIT or b in self.blocks]

    def needs(self, stop: str) -> list[str]:
        """The values from before that its threads use."""
        used = [v for label in self.blocks[stop] for each in self.body(label) for v in each.uses]
        for source, target in self.exits(stop):
            phis = self.graph.phis(target)
            used += (phi.incoming[source] for phi in phis if not self.is_uniform(phi.result))
        values = dict.fromkeys(used)
        return [v for v in values if v in self.graph.definitions and self.is_given(v, stop)]

    def state(self, source: str, target: str) -> int:
        """The number under which a thread waits after an edge. Earlier stops have lower ones.

        Where a phi is uniform all threads come by one edge, which the number then tells.
        """
        if target == EXIT:
            return EXITED
        told = any(self.is_uniform(phi.result) for phi in self.graph.phis(target))
        way = self.graph.predecessors[target].index(source) if told else 0
        return self.graph.rank[self.graph.node(source, target)] << 16 | way

    def _find_recomputable(self) -> dict[str, int]:
        """Positions and what follows cheaply from them: from memory, their order would be lost."""
        costs = dict.fromkeys(POSITIONS, 0)
        for each in self.graph.instructions(self.graph.order):
            if each.op in _CHEAP and each.result not in self.divergence.escaping:
                parts = (
                    costs.get(v, 0 if self.is_uniform(v) else MAX_RECOMPUTED) for v in each.uses
                )
                if (cost := 1 + sum(parts)) <= MAX_RECOMPUTED:
                    costs[each.result] = cost
        return costs

    def _find_in_place(self) -> set[Instruction]:
        """The products' accesses to rows for which the slot of a kept value stands in."""
        words = {a: products.word(a) for rows in self.products.values() for a in rows.values()}
        words = {a: word for a, word in words.items() if not self.is_uniform(word)}
        for access, word in words.items():
            if access.op == "store" and not self.is_recomputed(word):
                self._provide(word)
        return {access for access, word in words.items() if word in self.kept}

    def _provide(self, value: str) -> None:
        if made := self.graph.definitions.get(value):
            if not self.is_recomputed(value):
                self.kept[value] = made
                return
            for operand in made.uses:
                self._provide(operand)
