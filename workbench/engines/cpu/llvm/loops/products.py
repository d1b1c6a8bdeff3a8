"""Finds the words that each product of matrices is given, and those that it gives back.

A SIMD call's operands are copied to rows of words, and its results from them. Products come in long
chains, where those copies would cost more than the arithmetic. So a product is pointed at the
arrays in which threads keep those values anyway.
"""

from workbench.engines.cpu.llvm.ir import Instruction
from workbench.engines.cpu.llvm.loops.graph import Graph

ROWS = 8  # As `word_rows` in abi.h.


def accesses(graph: Graph) -> dict[str, dict[int, Instruction]]:
    """By the block that follows each product, the store to or the load from each row."""
    return {
        label: _by_row(graph, graph.predecessors[label][0], "store") | _by_row(graph, label, "load")
        for label, wait in graph.waits.items()
        if wait.operands[0] == "@__wb_combine_matrices"
    }


def word(access: Instruction) -> str:
    return access.result or access.operands[0]


def running_sums(graph: Graph, in_place: set[Instruction]) -> dict[str, str]:
    """Each result that a loop's next round starts from, with the phi whose array it can take over.

    That phi is only given to products, and none of them comes after the result.
    """
    found = {}
    for header, body in graph.loops.items():
        inner = set().union(*(other for other in graph.loops.values() if header not in other))
        for phi in graph.phis(header):
            result, *others = {value for label, value in phi.incoming.items() if label in body}
            made, users = graph.definitions.get(result), graph.users.get(phi.result, [])
            if others or made is None or not users or not in_place.issuperset([made, *users]):
                continue
            places = [graph.rank[graph.block_of[each]] for each in users]
            if (label := graph.block_of[made]) in body - inner and max(places) < graph.rank[label]:
                found[result] = phi.result
    return found


def _by_row(graph: Graph, label: str, op: str) -> dict[int, Instruction]:
    found = {}
    for each in graph.blocks[label]:
        address = graph.definitions.get(each.operands[1]) if each.op == op else None
        if address and address.op == "getelementptr" and address.operands[1] == "%wb.words":
            found[int(address.operands[2])] = each
    return found
