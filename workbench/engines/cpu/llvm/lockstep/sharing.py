"""Which of a kernel's accesses may be to memory that is kept in step, and to which."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.engines.cpu.llvm import reconvergence
from workbench.engines.cpu.llvm.accesses import Memory
from workbench.engines.cpu.llvm.ir import GLOBAL, Function, Module, split, spread
from workbench.engines.cpu.llvm.loops.graph import Instruction
from workbench.errors import CompileError

_METADATA = re.compile(r", !.*")
_BY_VALUE = re.compile(r"(?:sret|byval)\([^)]*\)[^,%]*(%[\w.]+)")
_DERIVING = "getelementptr", "phi", "select", "freeze"
_DEVICE = "device"  # Stands for every buffer, since one may be given twice.
_HIDDEN = "hidden"  # The origin of a pointer that has been through memory, a call or an integer.


class Touch(NamedTuple):
    """An access to memory that is kept in step."""

    site: int  # As `meetings` numbers it.
    objects: frozenset[str]
    pointer: str  # Or "", if it may be anywhere in the objects.
    size: int
    writes: bool
    commutes: str = ""  # The operation of an atomic update whose result is dropped.


class Sharing:
    """``touches`` is by instruction. ``bases`` has a made-up address for each pointer to the start
    of a piece of threadgroup memory.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        function = module.functions["__wb_simulated"]
        function.lines = [_METADATA.sub("", line) for line in function.lines]
        self.texts = function.blocks()
        self.blocks = [list(map(Instruction.parse, block)) for block in self.texts.values()]
        every = [each for block in self.blocks for each in block]
        self._used = {value for each in every for value in each.uses}
        numbers = (number for number, line in enumerate(function.lines) if line[0] == " ")
        found = Memory(module, function).accesses
        self._accesses = {each: found.get(n, []) for each, n in zip(every, numbers, strict=True)}

        self.bases: dict[str, int] = {}
        self._objects: dict[str, set[str]] = {}  # That a pointer may point into.
        self._kept: dict[str, str] = {}  # Those that are kept in step, and as what.
        self._trace(every)
        for each in every:
            for name in self._volatile_objects(each):
                self._kept.setdefault(name, _DEVICE)
        self.touches: dict[Instruction, list[Touch]] = {}
        site = 0
        for each in every:
            if each.callee == "__wb_site":
                site = number_given(each)
            elif touches := list(self._touches(each, site)):
                self.touches[each] = touches
        self.is_written = any(touch.writes for some in self.touches.values() for touch in some)

    def _trace(self, every: list[Instruction]) -> None:
        derived: dict[str, list[str]] = {}
        starts: dict[str, list[str]] = {_HIDDEN: []}
        escaping: set[str] = set()
        for each in every:
            if name := self._object_at(each):
                starts.setdefault(name, []).append(each.result)
                if each.callee != "__wb_buffer":
                    self._kept[name] = name
                    self.bases[each.result] = list(starts).index(name) << 40
            elif each.op in _DERIVING:
                for value in each.uses:
                    derived.setdefault(value, []).append(each.result)
            else:
                if each.op != "alloca" and re.search(r"\bptr\b", each.text.partition(",")[0]):
                    starts[_HIDDEN].append(each.result)
                escaping.update(self._escaping(each))
        for name, pointers in starts.items():
            for pointer in spread(pointers, derived, set()):
                self._objects.setdefault(pointer, set()).add(name)
        escaped = {name for pointer in escaping for name in self._objects.get(pointer, ())}
        for each in filter(self._is_open, every):
            escaped |= self._variables_in(self._callees(each))
        for name in escaped & self.module.globals.keys():
            self._kept[name] = name
        self._escaped = escaped | {_HIDDEN}
        for names in self._objects.values():
            if _HIDDEN in names:
                names |= escaped

    def _object_at(self, each: Instruction) -> str:
        if each.callee.startswith("llvm.threadlocal"):
            return str(GLOBAL.findall(each.text)[1])
        if each.callee in ("__wb_buffer", "__wb_threadgroup"):
            return f"{each.callee} {number_given(each)}"
        return ""

    def _escaping(self, each: Instruction) -> list[str]:
        if each.op == "store":
            return each.uses[:1] if each.operands[0] in each.uses else []
        stays = each.op in ("load", "icmp", "atomicrmw", "cmpxchg")
        return [] if stays or each.callee.startswith(("llvm.", "__wb_")) else each.uses

    def _volatile_objects(self, each: Instruction) -> set[str]:
        if self._is_open(each):
            lines = (line for callee in self._callees(each) for line in self._outward(callee))
            return self._escaped if any(map(is_volatile, lines)) else set()
        if not is_volatile(each.text):
            return set()
        pointers = [access.pointer for access in self._accesses[each]] or each.uses
        return {name for pointer in pointers for name in self._objects.get(pointer, ())}

    def _in_step(self, names: set[str]) -> frozenset[str]:
        return frozenset(self._kept[name] for name in names if name in self._kept)

    def _touches(self, each: Instruction, site: int) -> Iterator[Touch]:
        if self._is_open(each):
            yield from self._through_call(each, site)
            return
        is_copying = False
        for access in self._accesses[each]:
            if objects := self._in_step(self._objects.get(access.pointer, set())):
                writes = not access.action.endswith("read")
                dropped = each.op == "atomicrmw" and each.result not in self._used
                operation = each.text.split()[1] if dropped else ""
                commutes = "" if operation == "xchg" else operation
                if isinstance(access.size, int):
                    where = -site if is_copying else site
                    yield Touch(where, objects, access.pointer, access.size, writes, commutes)
                    is_copying = True
                else:
                    yield Touch(site, objects, "", 0, writes)

    def _is_open(self, each: Instruction) -> bool:
        """Whether it calls a function of the user's that could not be inlined."""
        name = each.callee
        if each.op != "call" or " asm " in each.text or name.startswith(("llvm.", "__wb_")):
            return False
        return not name or name in self.module.functions

    def _callees(self, call: Instruction) -> list[Function]:
        functions = self.module.functions
        roots = [call.callee] if call.callee else self._pointed_to()
        names = self.module.reachable(roots) & functions.keys()
        if any(" call " in x and "@" not in x for name in names for x in functions[name].lines):
            names |= self.module.reachable(self._pointed_to()) & functions.keys()
        return [functions[name] for name in names if not name.startswith("__wb_")]

    def _pointed_to(self) -> list[str]:
        return reconvergence.pointed_to(self.module, {*self.module.functions, *self.module.globals})

    def _variables_in(self, functions: list[Function]) -> set[str]:
        lines = (x for function in functions for x in function.lines if "@llvm.threadlocal" in x)
        return {GLOBAL.findall(line)[1] for line in lines}

    def _through_call(self, call: Instruction, site: int) -> Iterator[Touch]:
        """Lanes cannot meet inside such a function, so it may only read what they share."""
        functions = self._callees(call)
        given = any(part.startswith("ptr ") for part in split(call.text.partition("(")[2][:-1]))
        reached = self._escaped if given else self._variables_in(functions)
        if not (objects := self._in_step(reached)):
            return
        if any(any(self._outward(function).values()) for function in functions):
            raise CompileError(
                "the CPU engine cannot keep lanes in step in a function that may write threadgroup"
                " or volatile memory and is recursive, called through a pointer or too vast to"
                " inline",
                hint="Write the recursion as a loop, or call the function by its name.",
            )
        yield Touch(site, objects, "", 0, writes=False)

    def _outward(self, function: Function) -> dict[str, bool]:
        """Its lines that touch more than its own variables, and whether each writes there."""
        memory = Memory(self.module, function)
        own = {*memory.locals, *_BY_VALUE.findall(function.head)}
        found = {line: False for line in function.lines if "@__wb_volatile(" in line}
        for number, accesses in memory.accesses.items():
            for access in accesses:  # A copy's write comes last.
                if memory.origin(access.pointer)[0] not in own:
                    found[function.lines[number]] = not access.action.endswith("read")
        return found


def is_volatile(line: str) -> bool:
    return "load volatile " in line or "store volatile " in line or "@__wb_volatile(" in line


def number_given(call: Instruction) -> int:
    """The constant that is a call's only argument."""
    return int(call.text[: call.text.rindex(")")].rpartition(" ")[2])
