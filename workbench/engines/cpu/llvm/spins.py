"""Finds where a thread may be waiting for another to change memory, and lets the others run."""

from collections.abc import Sequence

from workbench.engines.cpu.llvm import passes, reconvergence
from workbench.engines.cpu.llvm.accesses import Memory
from workbench.engines.cpu.llvm.ir import Function, Module, spread
from workbench.engines.cpu.llvm.loops.graph import Instruction

_POLL = "  call void @__wb_poll()"
_STEERS = "steers"  # Stands for a branch, and for places that a value cannot be followed past.


def may_spin(module: Module, used: set[str]) -> bool:
    """Whether `add_polls` may find anything once the kernel is flattened."""
    names = used & module.functions.keys()
    if not any(_looks(line) for name in names for line in module.functions[name].lines):
        return False
    return passes.call_order(module, names) is None or reconvergence.in_a_loop(module, used, _looks)


def add_polls(module: Module, functions: Sequence[Function]) -> bool:
    """Poll before each atomic update and volatile read that may decide whether a loop goes on.

    ``functions`` are a flattened kernel and those that it calls. Returns whether there was one.
    """
    found = False
    for function in functions:
        if not any(map(_looks, function.lines)):
            continue
        blocks, memory = function.blocks(), Memory(module, function)
        bodies = list(blocks.values())
        spans = reconvergence.loops(blocks) if function is functions[0] else {0: len(bodies)}
        for first, last in spans.items():
            inside = bodies[first : last + 1]
            lines = [line for body in inside for line in body]
            polled = _steering(lines, memory) if any(map(_looks, lines)) else set()
            for body in inside:
                for number in reversed(range(len(body))):
                    if body[number] in polled and body[number - 1] != _POLL:
                        body.insert(number, _POLL)
                        found = True
        function.set_blocks(blocks)
    return found


def _looks(line: str) -> bool:
    return " = atomicrmw " in line or " = load volatile " in line or "@__wb_volatile(" in line


def _steering(lines: list[str], memory: Memory) -> set[str]:
    """The lines that look at shared memory, and whose results may reach a branch among these."""
    sources: dict[str, list[str]] = {}
    looks = {}
    for line in lines:
        each = Instruction.parse(line.partition(", !")[0])
        roots = {memory.origin(value)[0] for value in each.uses}
        is_private = not roots.isdisjoint(memory.locals)
        is_call = each.op == "call" and not each.callee.startswith("llvm.")
        if each.op in ("br", "switch", "ret") or is_call or (each.op == "store" and is_private):
            sources.setdefault(_STEERS, []).extend(each.uses)
        if each.result:
            sources[each.result] = each.uses
        if _looks(line) and not is_private:
            looks[line] = each.result or _STEERS
    steering = spread([_STEERS], sources, set())
    return {line for line, result in looks.items() if result in steering}
