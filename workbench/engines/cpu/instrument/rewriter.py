"""Rewrites a kernel so that it calls a listener, which hands back the address for each access."""

import re
from collections.abc import Iterator
from itertools import count

from workbench.engines.cpu.instrument import objects
from workbench.engines.cpu.instrument.checker import branches
from workbench.engines.cpu.instrument.debug_lines import DEBUG, Places, flatten
from workbench.engines.cpu.instrument.objects import Object, Site, pointer_to
from workbench.engines.cpu.llvm import lockstep, passes, reconvergence
from workbench.engines.cpu.llvm.accesses import Access, Memory
from workbench.engines.cpu.llvm.ir import GLOBAL, NAME, Function, Module, callee, leading_type
from workbench.engines.cpu.program import Program
from workbench.errors import CompileError

_MAX_OBJECTS, _MAX_SITES = 1 << 15, 1 << 18  # What a pointer and a stamp have bits for.
_QUEUE_LENGTH = 128  # As in profiler/hooks.cpp.
_SHUFFLES = -1 << 31  # As in checker/hooks.cpp.

_ACTIONS = "read", "write", "atomic_read", "atomic_write", "atomic_update"
_HOOKS = (
    *(f"ptr @__wb_{action}(ptr, ptr, i64, i32, i32)" for action in _ACTIONS),
    *("void @__wb_place(i32, ptr)", "void @__wb_declare(i32)", "void @__wb_at(i32)"),
    *("void @__wb_skip(i1 zeroext, i32, i32)", "void @__wb_fenced()"),
    "void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
)
_UNROLLING = re.compile(r", !llvm\.loop !\d+")
_PROMISES = re.compile(r"(?<=getelementptr )(?:inbounds |nuw |nusw )+")
_THREAD_LOCAL = re.compile(rf"call .*@llvm\.threadlocal\.address\.p0\(ptr [^@]*(@{NAME})\)")
_WIDE = re.compile(r"\balign (?:16|32|64)\b")


class Instrumented:
    """``module`` is ready to build. Listeners name ``objects`` and ``sites`` by their index."""

    def __init__(
        self, program: Program, profiling: bool, groups: lockstep.Shapes = (), pointees: int = 0
    ) -> None:
        self.module, functions = flatten(program)
        if groups:
            numbers = lockstep.meetings(self.module, functions[0], groups, program.target)
            lockstep.add_meetings(self.module, functions[0], numbers)
        functions = [function for function in functions if "!dbg" in function.head]
        passes.export(
            self.module, "__wb_thread", "__wb_meet", "__wb_mark", "__wb_depth", "__wb_shared"
        )
        self.functions = {function.name for function in functions}
        self.sites = [Site("", ())]
        self.objects = [objects.NOWHERE, *_parameters(program, pointees)]
        self.polls = reconvergence.polls_in_a_loop(
            self.module, self.module.reachable(["__wb_thread"])
        )
        self.places = Places(self.module, program.lowered.preamble)
        self.words = set(re.findall(r"\w+", program.lowered.preamble + program.lowered.text))
        self.variables: dict[str, Object] = {}  # Those outside functions, by their pointer.
        self._numbers: dict[object, int] = {}

        pointers, placing = self._watch_globals()
        for function in functions:
            function.lines = list(_with_pointers(function.lines, pointers))
            (_Profiled if profiling else _Checked)(self, function).rewrite()
        functions[0].lines[1:1] = placing
        for function in self.module.functions.values():  # Such as a constant's initialiser.
            function.lines = [line for line in function.lines if "@__wb_unset(" not in line]
        if len(self.objects) > _MAX_OBJECTS or len(self.sites) > _MAX_SITES:
            raise CompileError("this kernel has too many variables or accesses to be watched")
        self.module.add("\n".join(f"declare {hook}" for hook in _HOOKS))
        # LLVM strips the debug lines of a version that it does not know.
        version = '"Debug Info Version", i32 '
        self.module.rest = [line.replace(f"{version}3", f"{version}0") for line in self.module.rest]
        if profiling:
            _refuse_open_calls(self.module, self.functions)
        program.on_fibers(self.module)
        for name in {"__wb_meet", "__wb_mark"} & self.module.functions.keys() if profiling else ():
            # Every block calls them, and inlining them all would take far longer than the run.
            function = self.module.functions[name]
            function.head = re.sub(r"( alwaysinline| #\d+)+ ", " noinline ", function.head)

    def number(self, site: Site, key: object = None) -> int:
        """Sites with one ``key`` are one site. With none, it is new."""
        if key is None or key not in self._numbers:
            self._numbers[key] = len(self.sites)
            self.sites.append(site)
        return self._numbers[key]

    def _watch_globals(self) -> tuple[dict[str, str], list[str]]:
        """The pointer for each variable, and the calls that say where the constant ones are."""
        lines = (line for name in self.functions for line in self.module.functions[name].lines)
        used = {name for line in lines if "@" in line for name in GLOBAL.findall(line)}
        variables = [
            (" thread_local " not in line, name, re.split(" global | constant ", line)[1])
            for name, line in self.module.globals.items()
            if name in used and " private " not in line and "_ZGV" not in name
        ]
        pointers, placing = {}, []
        for constant, name, definition in sorted(variables):
            number, plain = len(self.objects), objects.global_name(name, self.words)
            space: objects.Space = "constant" if constant else "threadgroup"
            type = leading_type(definition)
            self.objects.append(objects.variable(self.module, plain, space, type, not constant))
            pointers[f"@{name}"] = pointer = pointer_to(number)
            self.variables[pointer] = self.objects[number]
            if constant:
                placing.append(f"  call void @__wb_place(i32 {number}, ptr @{name})")
        return pointers, placing


class _Rewriter:
    """Of one function. Each listener adds what else it must hear of."""

    def __init__(self, whole: Instrumented, function: Function) -> None:
        self.whole, self.function, self.memory = whole, function, Memory(whole.module, function)
        self.lines: list[str] = []
        self.label = self.location = ""
        self.names = (f"%watch.{n}" for n in count())
        self.watched: dict[str, int] = {}
        # The listener keeps one copy of a local for each thread, so those of recursion stay put.
        if function.name not in whole.module.reachable(whole.functions & {*function.calls()}):
            unset = self.unset_locals()
            for local in sorted(unset | self.memory.doubtful()):
                self.watched[local] = len(whole.objects)
                whole.objects.append(self.describe(local, local in unset))

    def unset_locals(self) -> set[str]:
        return set()

    def before(self, line: str, ends_block: bool) -> None:
        """Adds the calls that precede an instruction, once its accesses have theirs."""

    def arguments(self, access: Access, others: list[Access]) -> str:
        """The site and the alignment that an access's call is given."""
        raise NotImplementedError

    def describe(self, local: str, unset: bool = False) -> Object:
        name, type = objects.local_name(local, self.whole.words), self.memory.locals[local]
        return objects.variable(self.whole.module, name, "local", type, unset)

    def site(self, action: str, copy: bool = False, new: bool = False) -> int:
        frames = self.whole.places.frames(self.location) if self.location else ()
        key = None if new else (action, self.location, copy)
        return self.whole.number(Site(action, frames, copy), key)

    def call(self, text: str) -> None:
        self.lines.append(f"  call void @{text}")

    def rewrite(self) -> None:
        old = self.function.lines
        for number, (line, following) in enumerate(zip(old, [*old[1:], "end:"], strict=True)):
            if line[0] != " ":
                self.label = "%" + line.partition(":")[0]
            elif " = alloca " in line:
                if (local := line.split()[0]) in self.watched:
                    pointer = pointer_to(self.watched[local])
                    line = f"  {local} = getelementptr i8, ptr {pointer}, i64 0"
            else:
                if (debug := DEBUG.search(line)) and self.whole.places.frames(debug[1]):
                    self.location = debug[1]
                line = self._redirect(line, self.memory.accesses.get(number, []))
                self.before(line, following[0] != " ")
                # x86 faults on a vector that is less aligned than the compiler was told.
                line = _WIDE.sub("align 4", line) if "align" in line else line
            self.lines += filter(None, [line])
        self.function.lines = self.lines

    def _redirect(self, line: str, accesses: list[Access]) -> str:
        swaps = []
        for access in accesses:
            root = self.memory.origin(access.pointer)[0]
            if access.action == "unset":
                return self._declare(access, root)
            if root in self.watched or not (root in self.memory.locals or root[0] == "@"):
                rest = self.arguments(access, [other for other in accesses if other is not access])
                swaps.append((access.at, access.pointer, name := next(self.names)))
                self.lines.append(
                    f"  {name} = call ptr @__wb_{access.action}"
                    f"(ptr {root}, ptr {access.pointer}, i64 {access.size}, {rest})"
                )
        for at, pointer, name in sorted(swaps, reverse=True):
            line = line[:at] + name + line[at + len(pointer) :]
        return line

    def _declare(self, access: Access, root: str) -> str:
        """Zeroes a variable, so that every run is the same. The listener forgets its writes."""
        if root in self.watched and access.size == self.memory.size_of(root):
            self.call(f"__wb_declare(i32 {self.watched[root]})")
        elif root in self.memory.locals and root not in self.watched:
            self.call(f"llvm.memset.p0.i64(ptr {access.pointer}, i8 0, i64 {access.size}, i1 0)")
        return ""


class _Checked(_Rewriter):
    def rewrite(self) -> None:
        self._barriers: dict[str, list[int]] = {}
        super().rewrite()
        if self._barriers:
            blocks = self.function.blocks()
            branches.mark_skips(blocks, self._barriers)
            self.function.set_blocks(blocks)

    def unset_locals(self) -> set[str]:
        unset = set()
        for local, written in self.memory.declarations():
            found = self.describe(local)
            mask = found.mask or "1"
            if any(i not in written and mask[i % len(mask)] == "1" for i in range(found.size)):
                unset.add(local)
        return unset

    def before(self, line: str, ends_block: bool) -> None:
        if (called := callee(line)) == "__wb_barrier":
            self._barriers.setdefault(self.label, []).append(site := self.site("barrier", new=True))
            self.call(f"__wb_at(i32 {site})")
        elif called == "__wb_meet" and "combine_shuffle" in line:
            self.call(f"__wb_at(i32 {self.site('shuffle') + _SHUFFLES})")
        elif called == "__wb_fence":
            self.call("__wb_fenced()")

    def arguments(self, access: Access, others: list[Access]) -> str:
        """An alignment of zero says that an index has left its row."""
        alignment: object = self._alignment(access, others)
        for index, length in self.memory.subscripts(access.pointer):
            name = next(self.names)
            self.lines.append(f"  {name}.in = icmp ult {index}, {length}")
            self.lines.append(f"  {name} = select i1 {name}.in, i32 {alignment}, i32 0")
            alignment = name
        return f"i32 {self.site(access.action, access.copy)}, i32 {alignment}"

    def _alignment(self, access: Access, others: list[Access]) -> int:
        """Through a cast of a variable's address, clang claims only what the variable has."""
        variable, size = (
            self.whole.variables.get(self.memory.origin(access.pointer)[0]),
            access.size,
        )
        if not variable or isinstance(size, str) or size <= variable.itemsize:
            return access.alignment
        if not access.copy:
            return size
        vouching = (other.alignment for other in others if self.memory.is_whole(other.pointer))
        return size if size in vouching else access.alignment


class _Profiled(_Rewriter):
    def rewrite(self) -> None:
        self._passed: dict[str, None] = {}  # The locations that no meeting has counted yet.
        self._counted, self._queued = "", 0
        super().rewrite()

    def arguments(self, access: Access, others: list[Access]) -> str:
        if self.memory.origin(access.pointer)[0] in self.watched:
            return "i32 0, i32 1"
        self._queued += 1
        return f"i32 {self.site(access.action, access.copy)}, i32 1"

    def before(self, line: str, ends_block: bool) -> None:
        if "!dbg" in line and not line.startswith(("  br label", "  ret")) and " phi " not in line:
            self._passed[self.location] = None
        called = callee(line)
        leaves = called in self.whole.functions or (called is None and " call " in line)
        if ends_block or leaves or called == "__wb_barrier" or self._queued > _QUEUE_LENGTH // 2:
            self._meet()
        if called == "__wb_barrier":
            self.call(f"__wb_at(i32 {self.site('barrier', new=True)})")

    def _meet(self) -> None:
        """The blocks of a library function are all at one location, which is counted once."""
        fresh = [location for location in self._passed if location and location != self._counted]
        if self._queued or fresh:
            chains = map(self.whole.places.frames, fresh)
            lines = dict.fromkeys(line for chain in chains for line in dict(chain[::-1]).items())
            self.call(f"__wb_at(i32 {self.whole.number(Site('block', tuple(lines)))})")
            self.call("__wb_meet(ptr null, i32 0)")
        self._counted, self._queued = fresh[-1] if fresh else self._counted, 0
        self._passed.clear()


def _refuse_open_calls(module: Module, functions: set[str]) -> None:
    """Which lanes are together cannot be told across these."""
    called = {name for caller in functions for name in module.functions[caller].calls()}
    if passes.call_order(module, functions) is None or len(functions - called) > 1:
        raise CompileError(
            "a profile cannot follow recursion, or a call through a function pointer"
        )


def _parameters(program: Program, pointees: int) -> Iterator[Object]:
    spaces = {declared.name: declared.space for declared in program.lowered.buffers}
    for name, _, writable, _, itemsize, pointer in program.parameters:
        space: objects.Space = "constant" if spaces[name] == "constant" else "device"
        yield Object(name, space, 0, itemsize, (0,) * pointer, writable=writable, given=True)
    yield from [Object("", "device", shape=(0,), given=True)] * pointees  # A launch names these.
    words = passes.reflection(program.translate()) if program.lowered.threadgroups else []
    for declared in program.lowered.threadgroups:
        itemsize = words[1 + len(words) // 3 + declared.position]
        yield Object(declared.name, "threadgroup", itemsize=itemsize, unset=True, given=True)


def _with_pointers(lines: list[str], pointers: dict[str, str]) -> Iterator[str]:
    for line in lines:
        if "@llvm.lifetime." in line or "@__wb_volatile(" in line:
            continue
        if "!llvm.loop" in line:
            line = _UNROLLING.sub("", line)
        if "@" in line:
            line = _THREAD_LOCAL.sub(r"getelementptr i8, ptr \1, i64 0", line)
            line = GLOBAL.sub(lambda name: pointers.get(name[0], name[0]), line)
        yield _PROMISES.sub("", line) if "getelementptr" in line else line
