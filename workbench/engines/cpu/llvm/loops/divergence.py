"""Which values may differ between a group's threads, and which blocks only some may reach."""

from workbench.core.flow import spread
from workbench.engines.cpu.llvm.ir import Instruction
from workbench.engines.cpu.llvm.loops.graph import EXIT, Graph, again
from workbench.engines.cpu.llvm.loops.reader import POSITIONS


class Divergence:
    """A value that is not ``varying`` is the same for all the threads that compute it together."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.varying: set[str] = set()
        self.escaping: set[str] = set()  # From a loop that threads leave at different times.
        self.split: set[str] = set()  # Blocks that run while other threads wait elsewhere.
        self.thinned: set[str] = set()  # Blocks that run after some threads may have exited.
        self._queue = [
            *POSITIONS,
            *(v for v, each in graph.definitions.items() if _is_shared(each)),
        ]
        while self._queue:
            if (value := self._queue.pop()) in self.varying:
                continue
            self.varying.add(value)
            for user in graph.users.get(value, ()):
                if user.result:
                    self._queue.append(user.result)
                elif user.op in ("br", "switch"):
                    self._part(graph.block_of[user])

    def is_whole(self, label: str) -> bool:
        """Whether every thread of the group comes here together."""
        return label not in self.split and label not in self.thinned

    def _part(self, branch: str) -> None:
        """Follow the threads that part at a branch until they have all met again or exited.

        ``parties`` tells, for each node ahead, where the threads that wait there last met.
        """
        graph = self.graph
        parties = {node: node for node in graph.onward[branch]}
        exits = EXIT in graph.successors[branch]
        headers = {again(header): header for header in graph.loops}
        while len(set(parties.values())) > 1:
            node = min(parties, key=graph.rank.__getitem__)
            party = parties.pop(node)
            self.split.add(node)
            exits = exits or EXIT in graph.successors.get(node, ())
            if node in headers and branch in graph.loops[headers[node]]:
                self.split |= graph.loops[headers[node]]
                self._fray(headers[node])
            for target in graph.onward[node]:
                if parties.setdefault(target, party) != party:
                    parties[target] = target + ".met"
                    self._queue += (phi.result for phi in graph.phis(headers.get(target, target)))
        if exits:
            spread(graph.successors[branch], graph.successors, self.thinned)
            for header, body in graph.loops.items():
                # Else a thread that exits in an early round would leave its values for the rest.
                if branch in body:
                    self._fray(header)

    def _fray(self, header: str) -> None:
        for each in self.graph.instructions(self.graph.loops[header]):
            if each.result and self.graph.escapes(each.result, header):
                self.escaping.add(each.result)
                self._queue.append(each.result)


def _is_shared(instruction: Instruction) -> bool:
    """Whether it may read what another thread has just written."""
    watchful = instruction.text.startswith(("load atomic", "load volatile"))
    return watchful or instruction.op in ("atomicrmw", "cmpxchg")
