"""Keeps what the order of the text says of lanes, through an optimiser that sees one thread."""

import re

from workbench.engines.cpu.llvm import reconvergence
from workbench.engines.cpu.llvm.ir import TARGET, Function, Module, callee, spread
from workbench.engines.cpu.llvm.loops.graph import FIRST_TURN, Declined

_FLAGS = re.compile(r"(@__wb_meet\(.*, i32 )[^)]*")
_TOUCHES = re.compile(r" (?:load|store|atomicrmw|cmpxchg|call) ")


def pin(module: Module) -> None:
    meeting = module.callers_of(["__wb_meet"]) & module.reachable(["__wb_one"])
    for function in (module.functions[name] for name in meeting):
        in_step = reconvergence.STEP in function.lines
        _pin_loops(function, meeting, in_step)
        if in_step:
            _pin_branches(function)


def _pin_loops(function: Function, meeting: set[str], in_step: bool) -> None:
    """Keep an optimiser from merging the loops around SIMD calls, which would regroup the lanes.

    A block may be in a loop's text but never followed by another round. In a graph of blocks it is
    after the loop, where lanes that came in different rounds would be taken together.
    """
    blocks = function.blocks()
    labels = list(blocks)
    for first, last in reconvergence.loops(blocks).items():
        inside = labels[first : last + 1]
        sites = {x for x in inside if any(callee(line) in meeting for line in blocks[x])}
        if not sites:
            continue
        sources: dict[str, list[str]] = {}
        for label in inside:
            for target in TARGET.findall(blocks[label][-1]):
                sources.setdefault(target, []).append(label)
        leaving = set(inside) - spread([inside[0]], sources, set())
        if sites & leaving:
            raise Declined("a SIMD call lies on a way out of a loop")
        if in_step and any(_TOUCHES.search(line) for x in leaving for line in blocks[x]):
            raise Declined("lanes in step touch memory on a way out of a loop")
        blocks[inside[0]].insert(-1, "  call void @__wb_pin()")
    function.set_blocks(blocks)


def _pin_branches(function: Function) -> None:
    """Lanes that part take their turns in the order of the text, so number the meetings.

    Where lanes go round one, no access may move along that edge, and its end must stay a join.
    """
    blocks, turn = function.blocks(), 0
    before = {}  # How many meetings the text has before each block.
    after = {}
    for label, block in blocks.items():
        before[label] = turn
        for number, line in enumerate(block):
            if callee(line) == "__wb_meet":
                turn += 1
                block[number] = _FLAGS.sub(rf"\g<1>{turn * FIRST_TURN}", line)
        after[label] = turn
    starts, ends = set(), set()
    for label, block in blocks.items():
        for target in TARGET.findall(block[-1]):
            if before[target] > after[label]:
                starts.add(label)
                ends.add(target)
    for label in starts:
        blocks[label].insert(-1, "  call void @__wb_hold()")
    for label in ends:
        phis = sum(" = phi " in line for line in blocks[label])
        blocks[label].insert(phis, "  call void @__wb_hold()")
    function.set_blocks(blocks)
