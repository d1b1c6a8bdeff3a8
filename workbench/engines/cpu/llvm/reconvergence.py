"""Tells each fiber how far it has come, so that a SIMD call covers the lanes that a GPU's would.

Before a call that leads to a SIMD call, a function adds to the fiber's path, for each loop around
the call, where that loop starts and how often it has gone round, and then where the call is. Of two
lanes, the one whose path sorts first is behind. The scheduler runs those that are furthest behind,
so lanes that parted at a branch or in a loop meet again after it.

It relies on clang writing a function's blocks in the order of its text.
"""

import re
from collections.abc import Callable

from workbench.engines.cpu.llvm import passes
from workbench.engines.cpu.llvm.ir import NAME, TARGET, Function, Module, callee
from workbench.errors import CompileError

MAX_PATH = 80  # As in abi.h.
STEP = "  call void @__wb_meet(ptr null, i32 256)"  # With the `in_step` of abi.h.


def loops(blocks: dict[str, list[str]]) -> dict[int, int]:
    """The first and last block of each loop, by position; outer loops come first."""
    position = {label: number for number, label in enumerate(blocks)}
    last = {}
    for number, block in enumerate(blocks.values()):
        for target in TARGET.findall(block[-1]):
            if position[target] <= number:
                last[position[target]] = number
    return dict(sorted(last.items()))


def in_a_loop(module: Module, used: set[str], test: Callable[[str], bool]) -> bool:
    """Whether a line that passes the test may run inside a loop."""
    names = used & module.functions.keys()
    having = [name for name in names if any(map(test, module.functions[name].lines))]
    leading = module.callers_of(having) & names if having else set()
    for name in leading:
        blocks = module.functions[name].blocks()
        bodies = list(blocks.values())
        for first, last in loops(blocks).items():
            lines = (line for body in bodies[first : last + 1] for line in body)
            if any(test(line) or callee(line) in leading for line in lines):
                return True
    return False


def polls_in_a_loop(module: Module, used: set[str]) -> bool:
    """Whether a thread may be waiting for another to change memory."""
    return in_a_loop(module, used, lambda line: "@__wb_poll(" in line)


def mark(module: Module, used: set[str]) -> None:
    meeting = module.callers_of(["__wb_meet"]) & used
    order = passes.call_order(module, meeting)
    if order is None:
        raise CompileError("the CPU engine cannot run a SIMD function inside a recursive function")
    if not meeting.isdisjoint(pointed_to(module, used)):
        raise CompileError("the CPU engine cannot run a SIMD function through a function pointer")
    depths = {"__wb_meet": 0}
    for name in order[1:]:
        depths[name] = _mark(module.functions[name], depths)
    if max(depths.values()) > MAX_PATH:
        raise CompileError(
            "a SIMD function lies too deep in loops and calls for the CPU engine",
            hint=f"A loop counts two and a call one, and the limit is {MAX_PATH}.",
        )


def pointed_to(module: Module, used: set[str]) -> list[str]:
    """The functions and variables whose addresses those in ``used`` take."""
    lines = [module.globals[name] for name in used & module.globals.keys()]
    lines += (
        line for name in used & module.functions.keys() for line in module.functions[name].lines
    )
    return re.findall(rf"@({NAME})(?=[ ,)\]\n]|$)", "\n".join(lines))


def _mark(function: Function, depths: dict[str, int]) -> int:
    """Returns the most words that it and its callees add to a path."""
    blocks = function.blocks()
    labels, bodies = list(blocks), list(blocks.values())
    sites = [
        (n, name) for n, body in enumerate(bodies) for x in body if (name := callee(x)) in depths
    ]
    spans = {a: b for a, b in loops(blocks).items() if any(a <= n <= b for n, _ in sites)}
    if len(sites) == 1 and not spans:
        return depths[sites[0][1]]
    clock = deepest = 0
    starts = {}
    for number, body in enumerate(bodies):
        lines = []
        if number == 0:
            lines += [f"  %wb.round{first} = alloca i32" for first in spans]
            lines.append("  %wb.depth = call i32 @__wb_depth()")
        if number in spans:
            starts[number] = clock = clock + 1
        for line in body[:-1]:
            if (name := callee(line)) in depths:
                clock += 1
                words: list[object] = []
                for first, last in spans.items():
                    if first <= number <= last:
                        lines.append(f"  %wb.at{clock}.{first} = load i32, ptr %wb.round{first}")
                        words += starts[first], f"%wb.at{clock}.{first}"
                for step, word in enumerate([*words, clock]):
                    lines.append(f"  call void @__wb_mark(i32 %wb.depth, i32 {step}, i32 {word})")
                deepest = max(deepest, len(words) + 1 + depths[name])
            lines.append(line)
        for first in spans:
            if labels[first] in TARGET.findall(body[-1]):
                lines += _count(f"%wb.round{first}", number, entering=number < first)
        body[:] = *lines, body[-1]
    function.set_blocks(blocks)
    return deepest


def _count(counter: str, block: int, entering: bool) -> list[str]:
    if entering:
        return [f"  store i32 0, ptr {counter}"]
    return [
        f"  {counter}.was{block} = load i32, ptr {counter}",
        f"  {counter}.is{block} = add i32 {counter}.was{block}, 1",
        f"  store i32 {counter}.is{block}, ptr {counter}",
    ]
