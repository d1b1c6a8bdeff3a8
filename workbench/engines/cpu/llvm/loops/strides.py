"""Picks the loops that the whole group should go round together, a step at a time.

In ``for (j = t; j < n; j += 256) sum += x[j]`` neighbouring threads read neighbouring elements, so
the loop over threads vectorises if it is the inner one. The choice only affects speed.
"""

from workbench.core.flow import innermost_loops
from workbench.engines.cpu.llvm.ir import Instruction, Module
from workbench.engines.cpu.llvm.loops.divergence import Divergence
from workbench.engines.cpu.llvm.loops.graph import Graph
from workbench.engines.cpu.llvm.loops.reader import INDEX, X


def worth_sharing(module: Module, graph: Graph, divergence: Divergence) -> set[str]:
    """The headers of the innermost loops whose accesses are all neighbours' or the same for all."""
    strides: dict[str, int | None] = {X: 1, INDEX: 1}
    for each in graph.instructions(graph.order):
        if each.result in divergence.varying:
            strides[each.result] = _stride(module, graph, each, strides)
    chosen = set()
    for header, body in innermost_loops(graph.successors).items():
        steps: set[float | None] = set()
        for each in graph.instructions(body):
            if each.op in ("load", "store") and not each.flags:
                stride = strides.get(each.operands[1], 0)
                steps.add(stride and stride / module.layout(each.type)[0])
            elif "atomic" in each.text or each.op == "cmpxchg" or "@llvm.mem" in each.text:
                steps.add(None)
        if steps - {0} == {1}:
            chosen.add(header)
    return chosen


def _stride(
    module: Module, graph: Graph, each: Instruction, strides: dict[str, int | None]
) -> int | None:
    """How much a value grows from one thread to the next along x, if that is plain."""
    if each.op == "phi":
        counter = _counter(graph, each)
        return strides.get(counter[1], 0) if counter else None
    found = [strides.get(value, 0) for value in each.uses]
    if not any(stride != 0 for stride in found):
        return 0
    if None in found:
        return None
    operands = each.operands
    steps = [strides.get(value) or 0 for value in operands]
    if each.op in ("zext", "sext", "trunc", "freeze"):
        return found[0]
    if each.op == "add" or each.text.startswith("or disjoint"):
        return steps[0] + steps[1]
    if each.op == "sub":
        return steps[0] - steps[1]
    if each.op in ("mul", "shl") and operands[1].isdigit():
        return steps[0] * (int(operands[1]) if each.op == "mul" else 1 << int(operands[1]))
    if each.op == "getelementptr":
        type, total = each.parts[0], steps[1]
        for step in steps[2:]:
            total += step * module.layout(type)[0]
            type = type.partition(" x ")[2][:-1] if type[0] == "[" else "i8"
        return total
    return None


def _counter(graph: Graph, phi: Instruction) -> tuple[str, str, str, Instruction] | None:
    """For a phi that a loop only adds to: the way in, its first value, the way back, the sum."""
    body, incoming = graph.loops.get(graph.block_of[phi], set()), phi.incoming
    if len(incoming) != 2 or len(phi.parts) != 2 or len(body & incoming.keys()) != 1:
        return None
    way_in, way_back = sorted(incoming, key=body.__contains__)
    step = graph.definitions.get(incoming[way_back])
    adds = step and step.op == "add" and phi.result in step.operands
    moves = step and step.op == "getelementptr" and step.operands[1:-1] == [phi.result]
    if step and (adds or (moves and step.parts[-1].startswith("i64 "))):
        return way_in, incoming[way_in], way_back, step
    return None


def separate_counters(graph: Graph, headers: set[str], divergence: Divergence) -> None:
    """Make ``j = t, j += 256`` into ``j = t + u`` with ``u = 0, u += 256``, which all share."""
    for header in sorted(headers):
        for phi in graph.phis(header):
            if phi.result not in divergence.varying or not (counter := _counter(graph, phi)):
                continue
            way_in, first, way_back, step = counter
            amount = step.operands[0] if step.operands[-1] == phi.result else step.operands[-1]
            if amount in divergence.varying:
                continue
            gone, type = f"{phi.result}.gone", phi.type if step.op == "add" else "i64"
            if step.op == "add":
                total = f"add {type} {first}, {gone}"
            else:
                total = f"getelementptr {step.parts[0]}, ptr {first}, i64 {gone}"
            block = graph.blocks[header]
            block.insert(len(graph.phis(header)), Instruction(phi.result, total))
            ways = f"[ zeroinitializer, {way_in} ], [ {gone}.on, {way_back} ]"
            block[block.index(phi)] = Instruction(gone, f"phi {type} {ways}")
            further = Instruction(f"{gone}.on", f"add {type} {gone}, {amount}")
            graph.blocks[way_back].insert(-1, further)
    graph.index()
