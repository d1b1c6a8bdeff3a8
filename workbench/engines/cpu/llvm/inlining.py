"""Puts a kernel into one function, with its accesses as written and its blocks in their order."""

import re
from functools import cache

from workbench.core import cache as store
from workbench.engines.cpu.llvm import build, passes, reconvergence
from workbench.engines.cpu.llvm.ir import NAME, TARGET, Function, Module
from workbench.msl import toolchain

MAX_ROUNDS = 4

# The engine's own functions, which stay calls.
_OWN = re.compile(r"__wb_|_ZN4__wb4math|_ZN4__wb3cpu\d+combine_")
_GUARDED = re.compile(rf"  br i1 %wb\.onward\S*, (label %{NAME}), label %{NAME}(.*)")


def flatten(module: Module, target: build.Target, wholly: bool) -> tuple[Module, list[Function]]:
    """The module, and the user's functions in it: the kernel, then any that stay apart.

    ``wholly``, it inlines each function that it can, whatever its attributes or its neighbours.
    """
    launcher = module.functions["__wb_thread"].calls()[-1]
    kernel = module.functions[launcher].calls()[-1]
    plain = re.findall(r" #\d+ ", module.functions["__wb_thread"].head)[-1]
    passes.export(module, *(name for name in module.functions if name.startswith("__wb_")))
    called = module.reachable([kernel]) & module.functions.keys()
    apart = _not_inlinable(module, called)
    if not wholly:
        passes.inline(module, kernel)
    for name, function in module.functions.items():
        if name in called and not _OWN.match(name):
            _hold_order(function)
        if name == kernel or _OWN.match(name):
            function.head = re.sub(r"( alwaysinline)* #\d+ ", plain, function.head)
        elif wholly and name in called and name not in apart:
            function.head = re.sub(r" #\d+ ", f" alwaysinline{plain}", function.head)
    module.add("declare i1 @__wb_onward()")
    for _ in range(MAX_ROUNDS):
        module = run_only(module, target, "mem2reg", "always-inline")
        # Inlining turns a call through a pointer that a caller passed into a direct one.
        direct = called.intersection(module.functions[kernel].calls()) - apart
        if not wholly or all(map(_OWN.match, direct)):
            break
    used = module.reachable([kernel]) - {kernel}
    others = [f for name, f in module.functions.items() if name in used and not _OWN.match(name)]
    for function in module.functions.values():
        _release_order(function)
    return module, [module.functions[kernel], *others]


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
    found: set[str] = set()
    if passes.call_order(module, names) is None:
        found = {name for name in names if name in module.reachable(module.functions[name].calls())}
    sizes: dict[str, int] = {}
    for name in passes.call_order(module, names - found) or ():
        function = module.functions[name]
        sizes[name] = len(function.lines) + sum(sizes.get(call, 0) for call in function.calls())
    return found | {name for name, size in sizes.items() if size > passes.MAX_INLINED_LINES}


def _hold_order(function: Function) -> None:
    """Keep clang from moving code into a loop's text or out of it, which reconvergence.py reads.

    It would join a block to the only one that leads to it, move the block that returns to the end,
    and make two loops of one that has two ways back.
    """
    blocks = function.blocks()
    if len(blocks) == 1:
        return
    labels = list(blocks)
    latches: dict[str, list[str]] = {}  # The headers whose only way back follows a block.
    for first, last in reversed(reconvergence.loops(blocks).items()):
        header, inside = labels[first], labels[first : last + 1]
        ends = [label for label in inside if header in TARGET.findall(blocks[label][-1])]
        if len(ends) > 1:
            latches.setdefault(labels[last], []).append(header)
            for label in ends:
                way = rf"label {re.escape(header)}(?![-\w$.])"
                blocks[label][-1] = re.sub(way, f"label %wb.latch{first}", blocks[label][-1])
    ordered, returns = {}, {}
    for number, (label, block) in enumerate(blocks.items()):
        ordered[label] = block
        if block[-1].startswith("  ret ") and label != labels[-1]:
            returns[f"%wb.return{number}"] = [block[-1]]
            block[-1] = f"  br label %wb.return{number}"
        for header in latches.get(label, ()):
            ordered[f"%wb.latch{labels.index(header)}"] = [f"  br label {header}"]
    ordered |= returns
    position = {label: number for number, label in enumerate(ordered)}
    held = {}
    for number, (label, block) in enumerate(ordered.items()):
        held[label] = block
        if block[-1].startswith("  br label "):
            target = TARGET.findall(block[-1])[0]
            if position[target] > number + 1:
                ways = f"i1 %wb.onward{number}, label {target}, label %wb.never{number}"
                test = f"  %wb.onward{number} = call i1 @__wb_onward()"
                block[-1:] = test, block[-1].replace(f"label {target}", ways)
                held[f"%wb.never{number}"] = ["  unreachable"]
    function.set_blocks(held)


def _release_order(function: Function) -> None:
    if "__wb_onward" not in function.calls():
        return
    blocks = {k: v for k, v in function.blocks().items() if not k.startswith("%wb.never")}
    for block in blocks.values():
        if guarded := _GUARDED.match(block[-1]):
            block[-2:] = [f"  br {guarded[1]}{guarded[2]}"]
    function.set_blocks(blocks)
