"""Keeps what the order of the text says of lanes, through an optimiser that sees one thread."""

from workbench.core import flow
from workbench.engines.cpu.llvm import reconvergence
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module
from workbench.engines.cpu.llvm.loops.graph import FIRST_TURN, Declined

_TOUCHES = "load", "store", "atomicrmw", "cmpxchg", "call"
_PIN, _HOLD = Instruction("", "call void @__wb_pin()"), Instruction("", "call void @__wb_hold()")


def pin(module: Module) -> None:
    meeting = module.callers_of(["__wb_meet"]) & module.reachable(["__wb_one"])
    for function in module.among(meeting):
        in_step = any(each.text == reconvergence.STEP for each in function)
        _pin_loops(function, meeting, in_step)
        if in_step:
            _pin_branches(function)


def _pin_loops(function: Function, meeting: set[str], in_step: bool) -> None:
    """Keep an optimiser from merging the loops around SIMD calls, which would regroup the lanes.

    A block may be in a loop's text but never followed by another round. In a graph of blocks it is
    after the loop, where lanes that came in different rounds would be taken together.
    """
    blocks, labels = function.blocks, list(function.blocks)
    for first, last in function.loop_spans().items():
        inside = labels[first : last + 1]
        sites = {x for x in inside if any(each.callee in meeting for each in blocks[x])}
        if not sites:
            continue
        sources = flow.reverse({label: blocks[label][-1].targets for label in inside})
        leaving = set(inside) - flow.spread([inside[0]], sources, set[str]())
        if sites & leaving:
            raise Declined("a SIMD call lies on a way out of a loop")
        if in_step and any(each.op in _TOUCHES for x in leaving for each in blocks[x]):
            raise Declined("lanes in step touch memory on a way out of a loop")
        blocks[inside[0]].insert(-1, _PIN)


def _pin_branches(function: Function) -> None:
    """Lanes that part take their turns in the order of the text, so number the meetings.

    Where lanes go round one, no access may move along that edge, and its end must stay a join.
    """
    blocks, turn = function.blocks, 0
    before = {}  # How many meetings the text has before each block.
    after = {}
    for label, block in blocks.items():
        before[label] = turn
        for number, each in enumerate(block):
            if each.callee == "__wb_meet":
                turn += 1
                block[number] = each.with_operand(1, str(turn * FIRST_TURN))
        after[label] = turn
    edges = [(a, b) for a in blocks for b in blocks[a][-1].targets if before[b] > after[a]]
    for label in {start for start, _ in edges}:
        blocks[label].insert(-1, _HOLD)
    for label in {end for _, end in edges}:
        blocks[label].insert(sum(each.op == "phi" for each in blocks[label]), _HOLD)
