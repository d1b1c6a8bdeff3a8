"""Finds where a thread may be waiting for another to change memory, and lets the others run."""

from collections.abc import Sequence

from workbench.core.flow import spread
from workbench.engines.cpu.llvm import reconvergence
from workbench.engines.cpu.llvm.accesses import Memory, is_volatile
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module

_STEERS = "steers"  # Stands for a branch, and for places that a value cannot be followed past.


def polls_in_a_loop(module: Module, used: set[str]) -> bool:
    """Whether a thread may be waiting for another to change memory."""
    return reconvergence.in_a_loop(module, used, lambda each: each.callee == "__wb_poll")


def may_spin(module: Module, used: set[str]) -> bool:
    """Whether `add_polls` may find anything once the kernel is flattened."""
    if not any(_looks(each) for function in module.among(used) for each in function):
        return False
    return module.call_order(used) is None or reconvergence.in_a_loop(module, used, _looks)


def add_polls(module: Module, functions: Sequence[Function]) -> None:
    """Poll before each atomic update and volatile read that may decide whether a loop goes on.

    ``functions`` are a flattened kernel and those that it calls.
    """
    polled: set[Instruction] = set()
    for function in (function for function in functions if any(map(_looks, function))):
        bodies, memory = list(function.blocks.values()), Memory(module, function)
        spans = function.loop_spans() if function is functions[0] else {0: len(bodies)}
        for first, last in spans.items():
            inside = [each for body in bodies[first : last + 1] for each in body]
            polled.update(_steering(inside, memory) if any(map(_looks, inside)) else ())
        function.rewrite(lambda each: ["call void @__wb_poll()"] * (each in polled) + [each])


def _looks(each: Instruction) -> bool:
    return each.op == "atomicrmw" or (each.op != "store" and is_volatile(each))


def _steering(code: list[Instruction], memory: Memory) -> list[Instruction]:
    """Those that look at shared memory, and whose results may reach a branch among these."""
    sources: dict[str, list[str]] = {_STEERS: []}
    looks = []
    for each in code:
        is_private = any(memory.origin(value)[0] in memory.locals for value in each.uses)
        is_call = each.op == "call" and not each.callee.startswith("llvm.")
        if each.op in ("br", "switch", "ret") or is_call or (each.op == "store" and is_private):
            sources[_STEERS] += each.uses
        sources[each.result] = each.uses
        if _looks(each) and not is_private:
            looks.append(each)
    steering = spread([_STEERS], sources, set())
    return [each for each in looks if not each.result or each.result in steering]
