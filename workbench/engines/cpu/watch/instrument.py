"""Rewrites a kernel so that it calls a listener, which hands back the address for each access."""

import re
from collections.abc import Iterator
from itertools import count

from workbench.engines.cpu import passes, paths
from workbench.engines.cpu.ir import GLOBAL, NAME, Function, callee, leading_type
from workbench.engines.cpu.program import Program
from workbench.engines.cpu.watch import branches, objects
from workbench.engines.cpu.watch.accesses import Access, Memory
from workbench.engines.cpu.watch.flatten import DEBUG, Frame, Places, flatten
from workbench.engines.cpu.watch.objects import Object, Site, pointer_to
from workbench.errors import CompileError

_MAX_OBJECTS, _MAX_SITES = 1 << 15, 1 << 18  # What a pointer and a stamp have bits for.
_QUEUE_LENGTH = 128  # As in profiler.cpp.
_SHUFFLES = -1 << 31  # As in checker.cpp.

_ACTIONS = "read", "write", "atomic_read", "atomic_write", "atomic_update"
_HOOKS = (
    *(f"ptr @__wb_{action}(ptr, ptr, i64, i32, i32)" for action in _ACTIONS),
    *("void @__wb_place(i32, ptr)", "void @__wb_declare(i32)", "void @__wb_at(i32)"),
    *("void @__wb_skip(i1 zeroext, i32, i32)", "void @__wb_fenced()"),
    "void @llvm.memset.p0.i64(ptr, i8, i64, i1)",
)
_PROMISES = re.compile(r"(?<=getelementptr )(?:inbounds |nuw |nusw )+")
_THREAD_LOCAL = re.compile(rf"call .*@llvm\.threadlocal\.address\.p0\(ptr [^@]*(@{NAME})\)")
_WIDE = re.compile(r"\balign (?:16|32|64)\b")


class Instrumented:
    """``module`` is ready to build. Listeners name ``objects`` and ``sites`` by their index."""

    def __init__(self, program: Program, profiling: bool) -> None:
        self.module, functions = flatten(program)
        self.sites = [Site("", ())]
        self.objects = [objects.NOWHERE, *_parameters(program)]
        self.polls = paths.polls_in_a_loop(self.module, self.module.reachable(["__wb_thread"]))
        self._profiling = profiling
        self._places = Places(self.module, program.lowered.preamble)
        self._words = set(re.findall(r"\w+", program.lowered.preamble + program.lowered.text))
        self._numbers: dict[object, int] = {}
        self._names = (f"%watch.{n}" for n in count())
        self._functions = {function.name for function in functions}

        pointers, placing = self._watch_globals()
        for function in functions:
            function.lines = list(_with_pointers(function.lines, pointers))
            self._instrument(function)
        functions[0].lines[1:1] = placing
        if len(self.objects) > _MAX_OBJECTS or len(self.sites) > _MAX_SITES:
            raise CompileError("this kernel has too many variables or accesses to be watched")
        self.module.add("\n".join(f"declare {hook}" for hook in _HOOKS))
        self._drop_debug_lines()
        program.on_fibers(self.module)

    def _watch_globals(self) -> tuple[dict[str, str], list[str]]:
        """The pointer for each variable, and the calls that say where the constant ones are."""
        lines = (line for name in self._functions for line in self.module.functions[name].lines)
        used = {name for line in lines if "@" in line for name in GLOBAL.findall(line)}
        variables = [
            (" thread_local " not in line, name, re.split(" global | constant ", line)[1])
            for name, line in self.module.globals.items()
            if name in used and " private " not in line and "_ZGV" not in name
        ]
        pointers, placing = {}, []
        for constant, name, definition in sorted(variables):
            number, plain = len(self.objects), objects.global_name(name, self._words)
            space: objects.Space = "constant" if constant else "threadgroup"
            type = leading_type(definition)
            self.objects.append(objects.variable(self.module, plain, space, type, not constant))
            pointers[f"@{name}"] = pointer_to(number)
            if constant:
                placing.append(f"  call void @__wb_place(i32 {number}, ptr @{name})")
        return pointers, placing

    def _watch_locals(self, function: Function, memory: Memory) -> dict[str, int]:
        """The listener keeps one copy of each for a thread, so a recursive function's stay put."""
        if function.name in self.module.reachable(self._functions & {*function.calls()}):
            return {}
        unset = set()
        for local, written in () if self._profiling else memory.declarations():
            found = objects.variable(self.module, "", "local", memory.locals[local], False)
            mask = found.mask or "1"
            if any(i not in written and mask[i % len(mask)] == "1" for i in range(found.size)):
                unset.add(local)
        numbers = {}
        for local in sorted(unset | memory.doubtful()):
            name, type = objects.local_name(local, self._words), memory.locals[local]
            numbers[local] = len(self.objects)
            self.objects.append(objects.variable(self.module, name, "local", type, local in unset))
        return numbers

    def _instrument(self, function: Function) -> None:
        memory = Memory(self.module, function)
        watched = self._watch_locals(function, memory)
        lines: list[str] = []
        barriers: dict[str, list[int]] = {}
        label = location = counted = ""
        passed: dict[str, None] = {}  # The locations that no meeting has counted yet.
        queued = 0

        def meet() -> None:
            nonlocal queued, counted
            fresh = [place for place in passed if place != counted]
            if self._profiling and (queued or fresh):
                frames = {frame: None for place in fresh for frame in self._by_file(place)}
                site = self._add(Site("block", tuple(frames)))
                lines.append(f"  call void @__wb_at(i32 {site})")
                lines.append("  call void @__wb_meet(ptr null, i32 0)")
            counted, queued = fresh[-1] if fresh else counted, 0
            passed.clear()

        for number, line in enumerate(function.lines):
            if line[0] != " ":
                label = "%" + line.partition(":")[0]
                lines.append(line)
                continue
            debug, called = DEBUG.search(line), callee(line)
            if debug and self._places.frames(debug[1]):
                location = debug[1]
                if not line.startswith(("  br label", "  ret")) and " = phi " not in line:
                    passed[location] = None
            if " = alloca " in line:
                local = line.split()[0]
                if local in watched:
                    line = f"  {local} = getelementptr i8, ptr {pointer_to(watched[local])}, i64 0"
                lines.append(line)
                continue
            accesses, last = memory.accesses.get(number, ()), self._is_last(function, number)
            indirect = called is None and " call " in line
            calls = indirect or called in self._functions
            if last or calls or called == "__wb_barrier" or queued > _QUEUE_LENGTH // 2:
                meet()
            swaps = []
            for access in accesses:
                root = memory.origin(access.pointer)[0]
                if access.action == "unset":
                    line = _declaration(access, memory, watched)
                elif root in watched or not (root in memory.locals or root[0] == "@"):
                    silent = self._profiling and root in watched
                    site = 0 if silent else self._site(access.action, location, access.copy)
                    swaps.append((access, name := next(self._names)))
                    lines.append(
                        f"  {name} = call ptr @__wb_{access.action}(ptr {root}, ptr {access.pointer},"
                        f" i64 {access.size}, i32 {site}, i32 {access.alignment})"
                    )
                    queued += not silent
            for access, name in sorted(swaps, key=lambda swap: -swap[0].at):
                line = line[: access.at] + name + line[access.at + len(access.pointer) :]
            if calls and swaps:
                meet()
            if called == "__wb_barrier":
                site = self._add(Site("barrier", self._frames(location)))
                barriers.setdefault(label, []).append(site)
                lines.append(f"  call void @__wb_at(i32 {site})")
            elif called == "__wb_meet" and "combine_shuffle" in line and not self._profiling:
                lines.append(
                    f"  call void @__wb_at(i32 {self._site('shuffle', location) + _SHUFFLES})"
                )
            elif called == "__wb_fence" and not self._profiling:
                lines.append("  call void @__wb_fenced()")
            if line:
                # x86 faults on a vector that is less aligned than the compiler was told.
                lines.append(_WIDE.sub("align 4", line) if "align" in line else line)
        function.lines = lines
        if barriers and not self._profiling:
            blocks = function.blocks()
            branches.mark_skips(blocks, barriers)
            function.set_blocks(blocks)

    @staticmethod
    def _is_last(function: Function, number: int) -> bool:
        return number + 1 == len(function.lines) or function.lines[number + 1][0] != " "

    def _frames(self, location: str) -> tuple[Frame, ...]:
        return self._places.frames(location) if location else ()

    def _by_file(self, location: str) -> Iterator[Frame]:
        yield from dict(reversed(self._frames(location))).items()

    def _site(self, action: str, location: str, copy: bool = False) -> int:
        if (key := (action, location, copy)) not in self._numbers:
            self._numbers[key] = self._add(Site(action, self._frames(location), copy))
        return self._numbers[key]

    def _add(self, site: Site) -> int:
        self.sites.append(site)
        return len(self.sites) - 1

    def _drop_debug_lines(self) -> None:
        """LLVM strips those of a version that it does not know."""
        version = '"Debug Info Version", i32 '
        self.module.rest = [line.replace(f"{version}3", f"{version}0") for line in self.module.rest]


def _parameters(program: Program) -> Iterator[Object]:
    spaces = {declared.name: declared.space for declared in program.lowered.buffers}
    for name, _, writable, _, itemsize, pointer in program.parameters:
        space: objects.Space = "constant" if spaces[name] == "constant" else "device"
        yield Object(name, space, 0, itemsize, (0,) * pointer, writable=writable, given=True)
    words = passes.reflection(program.translate()) if program.lowered.threadgroups else []
    for declared in program.lowered.threadgroups:
        itemsize = words[1 + len(words) // 3 + declared.position]
        yield Object(declared.name, "threadgroup", itemsize=itemsize, unset=True, given=True)


def _with_pointers(lines: list[str], pointers: dict[str, str]) -> Iterator[str]:
    for line in lines:
        if "@llvm.lifetime." in line:
            continue
        if "@" in line:
            line = _THREAD_LOCAL.sub(r"getelementptr i8, ptr \1, i64 0", line)
            line = GLOBAL.sub(lambda name: pointers.get(name[0], name[0]), line)
        yield _PROMISES.sub("", line) if "getelementptr" in line else line


def _declaration(access: Access, memory: Memory, watched: dict[str, int]) -> str:
    """Zeroes a variable, so that every run is the same, and has the listener forget its writes."""
    root = memory.origin(access.pointer)[0]
    if root in watched and access.size == memory.size_of(root):
        return f"  call void @__wb_declare(i32 {watched[root]})"
    if root in memory.locals and root not in watched:
        return (
            f"  call void @llvm.memset.p0.i64(ptr {access.pointer}, i8 0, i64 {access.size}, i1 0)"
        )
    return ""
