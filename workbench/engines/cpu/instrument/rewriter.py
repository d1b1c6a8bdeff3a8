"""Rewrites a kernel so that it calls a listener, which hands back the address for each access."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

from workbench.engines.cpu.instrument import debug_lines, objects
from workbench.engines.cpu.instrument.objects import pointer_to
from workbench.engines.cpu.llvm import lockstep, passes, symbols
from workbench.engines.cpu.llvm.accesses import Access, Memory
from workbench.engines.cpu.llvm.ir import GLOBAL, Code, Function, Instruction, Module
from workbench.engines.cpu.program import Program
from workbench.engines.listeners import Object, Site, Space
from workbench.errors import CompileError

_MAX_OBJECTS, _MAX_SITES = 1 << 15, 1 << 18  # What a pointer and a stamp have bits for.

_ACTIONS = "read", "write", "atomic_read", "atomic_write", "atomic_update"
_HOOKS = (
    *(f"ptr @__wb_{action}(ptr, ptr, i64, i32, i32)" for action in _ACTIONS),
    *("void @__wb_place(i32, ptr)", "void @__wb_declare(i32)", "void @__wb_at(i32)"),
    "void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
)
_CALLED_LATER = "__wb_meet", "__wb_mark", "__wb_depth", "__wb_shared"
_PROMISES = re.compile(r"(?<=getelementptr )(?:inbounds |nuw |nusw )+")


class Instrumented:
    """``module`` is ready to build. Listeners name ``objects`` and ``sites`` by their index."""

    def __init__(
        self, program: Program, rewriter: type["Rewriter"], groups: lockstep.Shapes, pointees: int
    ):
        self.module, functions = program.flatten(rewriter.translate(program))
        if groups:
            numbers = lockstep.meetings(self.module, functions[0], groups, program.target)
            lockstep.add_meetings(self.module, functions, numbers)
        functions = [function for function in functions if "!dbg" in function.head]
        passes.export(self.module, "__wb_thread", *_CALLED_LATER, *rewriter.helpers)
        self.functions = {function.name for function in functions}
        self.sites = [Site("", ())]
        self.objects = [Object("", "device", writable=False), *_parameters(program, pointees)]
        self.places = debug_lines.Places(self.module, program.lowered.preamble)
        self.words = set(re.findall(r"\w+", program.lowered.preamble + program.lowered.text))
        self.variables: dict[str, Object] = {}  # Those outside functions, by their pointer.
        self._numbers: dict[object, int] = {}

        pointers, placing = self._watch_globals(functions)
        for function in functions:
            function.rewrite(partial(_with_pointers, pointers))
            rewriter(self, function).rewrite()
        functions[0].prepend(placing)
        passes.drop_calls(self.module, "__wb_unset")  # Such as in a constant's initialiser.
        if len(self.objects) > _MAX_OBJECTS or len(self.sites) > _MAX_SITES:
            raise CompileError("this kernel has too many variables or accesses to be watched")
        self.module.add("\n".join(f"declare {hook}" for hook in (*_HOOKS, *rewriter.hooks)))
        passes.drop_debug_lines(self.module)
        rewriter.finish(self)
        program.on_fibers(self.module)

    def number(self, site: Site, key: object = None) -> int:
        """Sites with one ``key`` are one site. With none, it is new."""
        if key is None or key not in self._numbers:
            self._numbers[key] = len(self.sites)
            self.sites.append(site)
        return self._numbers[key]

    def _watch_globals(self, functions: list[Function]) -> tuple[dict[str, str], list[str]]:
        """The pointer for each variable, and the calls that say where the constant ones are."""
        used = {name for function in functions for name in function.references()}
        variables = [
            ("thread_local" not in each.qualifiers, each.name, each.type)
            for each in self.module.variables()
            if each.name in used and "private" not in each.qualifiers and not each.is_guard
        ]
        pointers, placing = {}, []
        for constant, name, type in sorted(variables):
            number, plain = len(self.objects), symbols.global_name(name, self.words)
            space: Space = "constant" if constant else "threadgroup"
            self.objects.append(objects.variable(self.module, plain, space, type, not constant))
            pointers[f"@{name}"] = pointer = pointer_to(number)
            self.variables[pointer] = self.objects[number]
            if constant:
                placing.append(f"call void @__wb_place(i32 {number}, ptr @{name})")
        return pointers, placing


class Rewriter(ABC):
    """Of one function. Each listener adds what else it must hear of."""

    source: ClassVar[Path]  # The C++ that defines the hooks.
    hooks: ClassVar[tuple[str, ...]] = ()  # Those that only this listener has.
    helpers: ClassVar[tuple[str, ...]] = ()  # What it calls of the functions in the translation.
    merges_aliases = False  # Whether memory that is given twice is one object.

    def __init__(self, whole: Instrumented, function: Function) -> None:
        self.whole, self.function, self.memory = whole, function, Memory(whole.module, function)
        self.location = ""  # The latest that is in the user's text.
        self.names = (f"%watch.{n}" for n in count())
        self.watched: dict[str, int] = {}
        # The listener keeps one copy of a local for each thread, so those of recursion stay put.
        if not whole.module.is_recursive(function):
            unset = self.unset_locals()
            for local in sorted(unset | self.memory.doubtful()):
                self.watched[local] = len(whole.objects)
                whole.objects.append(self.describe(local, local in unset))

    @classmethod
    def translate(cls, program: Program) -> Module:
        return with_declarations(program)

    @classmethod  # noqa: B027
    def finish(cls, whole: Instrumented) -> None:
        """Once every function is rewritten."""

    def unset_locals(self) -> set[str]:
        return set()

    @abstractmethod
    def surround(self, each: Instruction) -> Code:
        """An instruction whose accesses have had their calls, with any others that it needs."""

    @abstractmethod
    def arguments(self, access: Access, others: list[Access]) -> tuple[Code, str]:
        """The site and the alignment that an access's call is given, after what computes them."""

    def describe(self, local: str, unset: bool = False) -> Object:
        name, type = symbols.local_name(local, self.whole.words), self.memory.locals[local]
        return objects.variable(self.whole.module, name, "local", type, unset)

    def site(self, action: str, copy: bool = False, new: bool = False, **details: Any) -> int:
        site = Site(action, self.whole.places.frames(self.location), copy, **details)
        return self.whole.number(site, None if new else (site, self.location))

    def rewrite(self) -> None:
        self.function.rewrite(self._rewritten)

    def _rewritten(self, each: Instruction) -> Code:
        if each.op == "alloca":
            start = each.result in self.watched and pointer_to(self.watched[each.result])
            yield each.with_text(f"getelementptr i8, ptr {start}, i64 0") if start else each
            return
        if self.whole.places.frames(location := debug_lines.location_of(each)):
            self.location = location
        for access in (accesses := self.memory.accesses.get(each, [])):
            root = self.memory.origin(access.pointer)[0]
            if access.action == "unset":
                yield from self._declare(access, root)
            elif root in self.watched or not (root in self.memory.locals or root[0] == "@"):
                code, rest = self.arguments(access, [a for a in accesses if a is not access])
                given = f"ptr {root}, ptr {access.pointer}, i64 {access.size}, {rest}"
                yield from code
                yield f"{(name := next(self.names))} = call ptr @__wb_{access.action}({given})"
                each = each.with_operand(access.operand, name)
        yield from self.surround(each)

    def _declare(self, access: Access, root: str) -> Code:
        """Zeroes a variable, so that every run is the same. The listener forgets its writes."""
        if root in self.watched and access.size == self.memory.size_of(root):
            yield f"call void @__wb_declare(i32 {self.watched[root]})"
        elif root in self.memory.locals and root not in self.watched:
            given = f"ptr {access.pointer}, i8 0, i64 {access.size}, i1 0"
            yield f"call void @llvm.memset.p0.i64({given})"


def with_declarations(program: Program, flags: Sequence[str] = (), scopes: bool = False) -> Module:
    """A translation with debug lines, and a call of `__wb_unset` where a variable is declared."""
    module = program.translate((*debug_lines.FLAGS, "-ftrivial-auto-var-init=zero", *flags), scopes)
    for function in module.functions.values():
        function.rewrite(partial(_declared, module))
    module.add("declare void @__wb_unset(ptr, i64)")
    return module


def _parameters(program: Program, pointees: int) -> Iterator[Object]:
    spaces = {declared.name: declared.space for declared in program.lowered.buffers}
    for name, _, writable, _, itemsize, pointer, *_ in program.parameters:
        space: Space = "constant" if spaces[name] == "constant" else "device"
        yield Object(name, space, 0, itemsize, (0,) * pointer, writable=writable, given=True)
    yield from [Object("", "device", shape=(0,), given=True)] * pointees  # A launch names these.
    for declared in program.lowered.threadgroups:
        itemsize = program.reflection[1 + len(program.reflection) // 3 + declared.position]
        yield Object(declared.name, "threadgroup", itemsize=itemsize, unset=True, given=True)


def _declared(module: Module, each: Instruction) -> Code:
    """clang annotates the stores that zero a variable."""
    if "!annotation" in each.metadata and each.op == "store":
        place = f"ptr {each.operands[1]}, i64 {module.layout(each.type)[0]}"
    elif "!annotation" in each.metadata and each.callee.startswith("llvm.memset"):
        place = f"ptr {each.operands[0]}, {each.parts[2]}"
    else:
        return [each]
    return [each.with_text(f"call void @__wb_unset({place})")]


def _with_pointers(pointers: dict[str, str], each: Instruction) -> Code:
    if not each.callee.startswith(("llvm.lifetime.", "__wb_volatile")):
        variable = passes.threadgroup_address(each)
        text = f"getelementptr i8, ptr @{variable}, i64 0" if variable else each.text
        text = GLOBAL.sub(lambda name: pointers.get(name[0], name[0]), _PROMISES.sub("", text))
        yield Instruction(each.result, text, re.sub(r", !llvm\.loop !\d+", "", each.metadata))
