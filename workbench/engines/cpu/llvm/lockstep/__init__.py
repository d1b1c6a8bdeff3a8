"""Keeps the lanes of a SIMD group in step where a kernel could tell that they are not.

A GPU runs each instruction for all 32 lanes before the next. Here a lane runs on alone until it
has to wait. The two differ only if lanes touch the same bytes, and one writes, with no wait
between. `meetings` finds such accesses to threadgroup memory and to buffers that are used as
`volatile`, and `add_meetings` makes the lanes wait for each other before them.
"""

import re
from collections.abc import Sequence
from itertools import product

from workbench.core.launch import Launch, Size
from workbench.engines.cpu.llvm import build, inlining, passes, reconvergence
from workbench.engines.cpu.llvm.accesses import Access, Memory
from workbench.engines.cpu.llvm.ir import Function, Module, callee
from workbench.engines.cpu.llvm.lockstep.sharing import Sharing, is_volatile
from workbench.engines.cpu.llvm.lockstep.simulation import Simulation

__all__ = ["Shapes", "add_meetings", "meetings", "shapes", "uses_volatile"]

Shapes = tuple[Size, ...]  # The threadgroup as dispatched, then each size that a group really has.

_DEBUG_VERSION = re.compile(r'(?<="Debug Info Version", i32 )\d+')


def uses_volatile(module: Module, used: set[str]) -> bool:
    functions = (module.functions[name] for name in used & module.functions.keys())
    return any(is_volatile(line) for function in functions for line in function.lines)


def shapes(launch: Launch) -> Shapes:
    axes = zip(launch.grid, launch.threadgroup, strict=True)
    x, y, z = (sorted({min(threads, size), threads % size} - {0}) for threads, size in axes)
    return launch.threadgroup, *product(x, y, z)


def meetings(module: Module, kernel: Function, groups: Shapes, target: build.Target) -> list[int]:
    """The numbers of the lines of a flattened kernel that lanes must meet before.

    A negative number is for a copy, and asks for a meeting between its read and its write.
    """
    sharing = Sharing(_for_simulation(module, kernel, target))
    found: set[int] = set()
    for size in groups[1:] if sharing.is_written else ():
        Simulation(sharing, groups[0], size, found).run()
    return sorted(found)


def add_meetings(module: Module, kernel: Function, numbers: Sequence[int]) -> None:
    accesses, wanted = Memory(module, kernel).accesses, set(numbers)
    spares, lines = [], []
    for number, line in enumerate(kernel.lines):
        if number in wanted:
            lines.append(reconvergence.STEP)
        if number and -number in wanted:
            read, write = accesses[number]
            spare = f"%wb.copy{number}"
            spares.append(f"  {spare} = alloca {{ [{read.size} x i8] }}, align 64")
            lines += _redirected(line, write, spare), reconvergence.STEP
            line = _redirected(line, read, spare)
        lines.append(line)
    kernel.head = kernel.head.replace(" noalias ", " ") if numbers else kernel.head
    kernel.lines = [lines[0], *spares, *lines[1:]]


def _redirected(line: str, access: Access, pointer: str) -> str:
    return line[: access.at] + pointer + line[access.at + len(access.pointer) :]


def _for_simulation(module: Module, kernel: Function, target: build.Target) -> Module:
    """A copy whose `__wb_simulated` is the kernel, with the members of its locals in registers.

    A call of `__wb_site` with its line's number comes before all that may touch shared memory.
    """
    memory, lines = Memory(module, kernel), []
    for number, line in enumerate(kernel.lines):
        roots = {memory.origin(access.pointer)[0] for access in memory.accesses.get(number, ())}
        if roots - memory.locals.keys() or _leaves(line):
            lines.append(f"  call void @__wb_site(i32 {number})")
        lines.append(line)
    module = Module(str(module))
    module.functions[kernel.name].lines = lines
    module.add("declare void @__wb_site(i32)")
    # LLVM strips the debug lines of a version that it does not know.
    module.rest = [_DEBUG_VERSION.sub("0", line) for line in module.rest]
    for function in module.functions.values():
        function.lines = [line for line in function.lines if "@__wb_unset(" not in line]
    # What is still a call must stay one: no site could be found for its accesses.
    module.rest = [line.replace(" alwaysinline ", " ") for line in module.rest]
    passes.export(module, "__wb_simulated")
    passes.add_attribute(module.functions[kernel.name], "alwaysinline")
    return inlining.run_only(module, target, "always-inline", "sroa", "instsimplify")


def _leaves(line: str) -> bool:
    return " call " in line and not (callee(line) or "").startswith(("llvm.", "__wb_"))
