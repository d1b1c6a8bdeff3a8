"""Puts a kernel into one function, with its accesses as written and its blocks in their order."""

import re
from functools import cache

from workbench.core import cache as store
from workbench.engines.cpu.llvm import build, passes
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module, parse
from workbench.msl import toolchain

MAX_ROUNDS = 4


def flatten(module: Module, target: build.Target, wholly: bool) -> tuple[Module, list[Function]]:
    """The module, and the user's functions in it: the kernel, then any that stay apart.

    ``wholly``, it inlines each function that it can, whatever its attributes or its neighbours.
    """
    launcher = module.functions["__wb_thread"].calls()[-1]
    kernel = module.functions[launcher].calls()[-1]
    plain = re.findall(r" #\d+ ", module.functions["__wb_thread"].head)[-1]
    passes.export(module, *(name for name in module.functions if name.startswith("__wb_")))
    own = {name for name, function in module.functions.items() if _is_the_engines(function)}
    called = module.reachable([kernel], own)
    apart = _not_inlinable(module, called)
    if not wholly:
        passes.inline(module, kernel)
    for function in module.among(called):
        _hold_order(function)
    for name, function in module.functions.items():
        if name == kernel or name in own:
            function.head = re.sub(r"( alwaysinline)* #\d+ ", plain, function.head)
        elif wholly and name in called and name not in apart:
            function.head = re.sub(r" #\d+ ", f" alwaysinline{plain}", function.head)
    module.add("declare i1 @__wb_onward()")
    for _ in range(MAX_ROUNDS):
        module = run_only(module, target, "mem2reg", "always-inline")
        # Inlining turns a call through a pointer that a caller passed into a direct one.
        direct = module.among(called.intersection(module.functions[kernel].calls()) - apart)
        if not (wholly and direct):
            break
    for function in module.functions.values():
        _release_order(function)
    others = module.among(module.reachable([kernel], own) - {kernel})
    return module, [module.functions[kernel], *others]


def _is_the_engines(function: Function) -> bool:
    """Such a function stays a call."""
    return function.name.startswith("__wb_") or "__wb_combines" in function.calls()


def run_only(module: Module, target: build.Target, *names: str) -> Module:
    """The module after these of clang's passes, and no other."""
    command, text = _command(target, names), str(module)
    key = store.digest(command, text)
    return Module(store.text(key, lambda: toolchain.zig(*command, stdin=text)))


@cache
def _command(target: build.Target, names: tuple[str, ...]) -> tuple[str, ...]:
    command = "clang", *target.flags, "-O1", "-fno-discard-value-names", "-S", "-emit-llvm"
    command += "-x", "ir", "-", "-o", "-", "-mllvm"
    key = store.digest("passes", command)
    pipeline = store.text(key, lambda: toolchain.zig(*command, "-print-pipeline-passes"))
    every = set(re.findall(r"[\w-]+", re.sub("<[^>]*>", "", pipeline)))
    return *command, "-opt-disable=" + ",".join(sorted(every.difference(names)))


def _not_inlinable(module: Module, names: set[str]) -> set[str]:
    """The functions that are recursive, or that would be vast with their calls inlined."""
    if (order := module.call_order(names)) is not None:
        return passes.vast(order)
    found = {function.name for function in module.among(names) if module.is_recursive(function)}
    return found | passes.vast(module.call_order(names - found) or [])


def _hold_order(function: Function) -> None:
    """Keep clang from moving code into a loop's text or out of it, which reconvergence.py reads.

    It would join a block to the only one that leads to it, move the block that returns to the end,
    and make two loops of one that has two ways back.
    """
    blocks, labels = function.blocks, list(function.blocks)
    latches: dict[str, list[str]] = {}  # The headers whose only way back follows a block.
    ways_back = {}
    for first, last in reversed(function.loop_spans().items()):
        header, inside = labels[first], labels[first : last + 1]
        ends = [label for label in inside if header in blocks[label][-1].targets]
        if len(ends) > 1:
            latches.setdefault(labels[last], []).append(header)
            line = "".join(re.findall(r", !dbg !\d+", blocks[ends[-1]][-1].metadata))
            ways_back[header] = Instruction("", f"br label {header}", line)
            for label in ends:
                blocks[label][-1] = blocks[label][-1].renamed({header: f"%wb.latch{first}"})
    ordered, returns = {}, {}
    for number, (label, block) in enumerate(blocks.items()):
        ordered[label] = block
        if block[-1].op == "ret" and label != labels[-1]:
            returns[f"%wb.return{number}"] = [block[-1]]
            block[-1] = Instruction("", f"br label %wb.return{number}")
        for header in latches.get(label, ()):
            ordered[f"%wb.latch{labels.index(header)}"] = [ways_back[header]]
    ordered |= returns
    position = {label: number for number, label in enumerate(ordered)}
    function.blocks = {}
    for number, (label, block) in enumerate(ordered.items()):
        function.blocks[label], jump = block, block[-1]
        if jump.text.startswith("br label ") and position[jump.targets[0]] > number + 1:
            ways = f"br i1 %wb.onward{number}, {jump.parts[0]}, label %wb.never{number}"
            test = Instruction(f"%wb.onward{number}", "call i1 @__wb_onward()")
            block[-1:] = test, jump.with_text(ways)
            function.blocks[f"%wb.never{number}"] = parse(["unreachable"])


def _release_order(function: Function) -> None:
    function.blocks = {k: v for k, v in function.blocks.items() if not k.startswith("%wb.never")}
    for block in function.blocks.values():
        if block[-1].text.startswith("br i1 %wb.onward"):
            block[-2:] = [block[-1].with_text(f"br {block[-1].parts[1]}")]
