"""Keeps the lanes of a SIMD group in step where a kernel could tell that they are not.

A GPU runs each instruction for all 32 lanes before the next. Here a lane runs on alone until it
has to wait. The two differ only if lanes touch the same bytes, and one writes, with no wait
between. `meetings` finds such accesses to threadgroup memory and to buffers that are used as
`volatile`, and `add_meetings` makes the lanes wait for each other before them.
"""

from collections.abc import Collection, Sequence
from itertools import count, product

from workbench.core.launch import Launch, Size
from workbench.engines.cpu.llvm import build, inlining, passes, reconvergence, symbols
from workbench.engines.cpu.llvm.accesses import Memory
from workbench.engines.cpu.llvm.ir import Code, Function, Instruction, Module
from workbench.engines.cpu.llvm.lockstep.sharing import Sharing, outward
from workbench.engines.cpu.llvm.lockstep.simulation import Simulation

Shapes = tuple[Size, ...]  # The threadgroup as dispatched, then each size that a group really has.

IN_CALLS = 0  # Among the meetings, stands for every access in the functions that stay apart.

_DEBUGGERS = "__wb_enter", "__wb_leave", "__wb_again", "__wb_line", "__wb_variable"


def shapes(launch: Launch) -> Shapes:
    axes = zip(launch.grid, launch.threadgroup, strict=True)
    x, y, z = (sorted({min(threads, size), threads % size} - {0}) for threads, size in axes)
    return launch.threadgroup, *product(x, y, z)


def meetings(module: Module, kernel: Function, groups: Shapes, target: build.Target) -> list[int]:
    """The numbers, from 1, of a flattened kernel's instructions that lanes must meet before.

    A negative number is for a copy, and asks for a meeting between its read and its write.
    """
    sharing = Sharing(_for_simulation(module, kernel, target))
    found = {IN_CALLS, *sharing.writing_calls} if sharing.writing_calls else set()
    for size in groups[1:] if sharing.is_written else ():
        Simulation(sharing, groups[0], size, found).run()
    return sorted(found)


def add_meetings(module: Module, functions: Sequence[Function], numbers: Sequence[int]) -> None:
    """``functions`` are the flattened kernel and those that it calls."""
    kernel, *others = functions
    _meet_before(module, kernel, set(numbers), reconvergence.STEP)
    if IN_CALLS in numbers:
        pathless = _pathless(module, others)
        for function in others:
            shared = outward(module, function)
            sites = [n for n, each in enumerate(function, 1) if each in shared or _leaves(each)]
            step = "call void @__wb_step()" if function in pathless else reconvergence.STEP
            _meet_before(module, function, {*sites, *(-site for site in sites)}, step)


def out_of_step(module: Module, functions: Sequence[Function]) -> list[str]:
    """The names of those in which lanes meet, but do not join again after a branch."""
    branching = (f for f in _pathless(module, functions[1:]) if len(f.blocks) > 1)
    return [symbols.function_name(function.name) for function in branching]


def _pathless(module: Module, functions: Sequence[Function]) -> list[Function]:
    """Those that reconvergence.py cannot follow: recursive or called by pointer, or from such."""
    pointed_to = module.pointed_to({*module.functions, *module.globals})
    roots = (f.name for f in functions if f.name in pointed_to or module.is_recursive(f))
    reached = module.reachable(roots)
    return [function for function in functions if function.name in reached]


def _meet_before(module: Module, function: Function, wanted: Collection[int], step: str) -> None:
    accesses, numbers, spares = Memory(module, function).accesses, count(1), []

    def met(each: Instruction) -> Code:
        yield from [step] * ((number := next(numbers)) in wanted)
        if -number in wanted and each.callee.startswith(("llvm.memcpy", "llvm.memmove")):
            (read, write), spare = accesses[each], f"%wb.copy{number}"
            if isinstance(read.size, int):
                spares.append(f"{spare} = alloca {{ [{read.size} x i8] }}, align 64")
                yield from (each.with_operand(write.operand, spare), step)
                each = each.with_operand(read.operand, spare)
        yield each

    function.rewrite(met)
    function.prepend(spares)
    function.head = function.head.replace(" noalias ", " ") if wanted else function.head


def _for_simulation(module: Module, kernel: Function, target: build.Target) -> Module:
    """A copy whose `__wb_simulated` is the kernel, with the members of its locals in registers.

    A call of `__wb_site` with its number comes before all that may touch shared memory.
    """
    module = Module(f"{module}declare void @__wb_site(i32)")
    kernel, numbers = module.functions[kernel.name], count(1)
    memory = Memory(module, kernel)

    def numbered(each: Instruction) -> Code:
        site = f"call void @__wb_site(i32 {next(numbers)})"
        roots = {memory.origin(access.pointer)[0] for access in memory.accesses.get(each, ())}
        return [site, each] if roots - memory.locals.keys() or _leaves(each) else [each]

    kernel.rewrite(numbered)
    passes.drop_calls(module, "__wb_unset", "__wb_lifetime", *_DEBUGGERS)
    passes.drop_debug_lines(module)
    # What is still a call must stay one: no site could be found for its accesses.
    module.rest = [line.replace(" alwaysinline ", " ") for line in module.rest]
    passes.export(module, "__wb_simulated")
    passes.add_attribute(kernel, "alwaysinline")
    return inlining.run_only(module, target, "always-inline", "sroa", "instsimplify")


def _leaves(each: Instruction) -> bool:
    return each.op == "call" and not each.callee.startswith(("llvm.", "__wb_"))
