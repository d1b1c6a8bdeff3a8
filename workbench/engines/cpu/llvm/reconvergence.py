"""Tells each fiber how far it has come, so that a SIMD call covers the lanes that a GPU's would.

Before a call that leads to a SIMD call, a function adds to the fiber's path, for each loop around
the call, where that loop starts and how often it has gone round, and then where the call is. Of two
lanes, the one whose path sorts first is behind. The scheduler runs those that are furthest behind,
so lanes that parted at a branch or in a loop meet again after it.

It relies on clang writing a function's blocks in the order of its text.
"""

from collections.abc import Callable

from workbench.engines.cpu.llvm.ir import Function, Instruction, Module, parse
from workbench.errors import CompileError

MAX_PATH = 80  # As in abi.h.
STEP = "call void @__wb_meet(ptr null, i32 256)"  # With the `in_step` of abi.h.


def in_a_loop(module: Module, used: set[str], test: Callable[[Instruction], bool]) -> bool:
    """Whether an instruction that passes the test may run inside a loop."""
    having = [function.name for function in module.among(used) if any(map(test, function))]
    leading = module.callers_of(having) & used
    for function in module.among(leading):
        bodies = list(function.blocks.values())
        for first, last in function.loop_spans().items():
            inside = (each for body in bodies[first : last + 1] for each in body)
            if any(test(each) or each.callee in leading for each in inside):
                return True
    return False


def mark(module: Module, used: set[str]) -> None:
    meeting = module.callers_of(["__wb_meet"]) & used
    if (order := module.call_order(meeting)) is None:
        raise CompileError("the CPU engine cannot run a SIMD function inside a recursive function")
    if not meeting.isdisjoint(module.pointed_to(used)):
        raise CompileError("the CPU engine cannot run a SIMD function through a function pointer")
    depths = {"__wb_meet": 0}
    for function in order[1:]:
        depths[function.name] = _mark(function, depths)
    if max(depths.values()) > MAX_PATH:
        raise CompileError(
            "a SIMD function lies too deep in loops and calls for the CPU engine",
            hint=f"A loop counts two and a call one, and the limit is {MAX_PATH}.",
        )


def _mark(function: Function, depths: dict[str, int]) -> int:
    """Returns the most words that it and its callees add to a path."""
    labels, bodies = list(function.blocks), list(function.blocks.values())
    sites = [(n, x.callee) for n, body in enumerate(bodies) for x in body if x.callee in depths]
    spans = {a: b for a, b in function.loop_spans().items() if any(a <= n <= b for n, _ in sites)}
    if len(sites) == 1 and not spans:
        return depths[sites[0][1]]
    clock = deepest = 0
    starts = {}
    for number, body in enumerate(bodies):
        code: list[Instruction | str] = []
        if number in spans:
            starts[number] = clock = clock + 1
        for each in body[:-1]:
            if each.callee in depths:
                clock += 1
                words: list[object] = []
                for first, last in spans.items():
                    if first <= number <= last:
                        code.append(f"%wb.at{clock}.{first} = load i32, ptr %wb.round{first}")
                        words += starts[first], f"%wb.at{clock}.{first}"
                for step, word in enumerate([*words, clock]):
                    code.append(f"call void @__wb_mark(i32 %wb.depth, i32 {step}, i32 {word})")
                deepest = max(deepest, len(words) + 1 + depths[each.callee])
            code.append(each)
        for first in spans:
            if labels[first] in body[-1].targets:
                counter, is_entering = f"%wb.round{first}", number < first
                code += (
                    [f"store i32 0, ptr {counter}"] if is_entering else count_round(counter, number)
                )
        body[:-1] = parse(code)
    counters = (f"%wb.round{first} = alloca i32" for first in spans)
    function.prepend([*counters, "%wb.depth = call i32 @__wb_depth()"])
    return deepest


def count_round(counter: str, block: int) -> list[str]:
    return [
        f"{counter}.was{block} = load i32, ptr {counter}",
        f"{counter}.is{block} = add i32 {counter}.was{block}, 1",
        f"store i32 {counter}.is{block}, ptr {counter}",
    ]
