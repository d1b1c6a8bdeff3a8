"""Which of a kernel's accesses may be to memory that is kept in step, and to which."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.flow import spread
from workbench.engines.cpu.llvm.accesses import Memory, is_volatile
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module
from workbench.engines.cpu.llvm.passes import threadgroup_address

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
    of a piece of threadgroup memory. ``writing_calls`` has the sites of calls that may write.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.function = every = module.functions["__wb_simulated"]
        self.blocks = list(every.blocks.values())
        self._used = {value for each in every for value in each.uses}
        self._accesses = Memory(module, every).accesses
        self.writing_calls: set[int] = set()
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
                site = int(each.operands[0])
            elif touches := list(self._touches(each, site)):
                self.touches[each] = touches
        self.is_written = any(touch.writes for some in self.touches.values() for touch in some)

    def _trace(self, every: Function) -> None:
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
        if each.callee in ("__wb_buffer", "__wb_threadgroup"):
            return f"{each.callee} {each.operands[0]}"
        return threadgroup_address(each)

    def _escaping(self, each: Instruction) -> list[str]:
        if each.op == "store":
            return each.uses[:1] if each.operands[0] in each.uses else []
        stays = each.op in ("load", "icmp", "atomicrmw", "cmpxchg")
        return [] if stays or each.callee.startswith(("llvm.", "__wb_")) else each.uses

    def _volatile_objects(self, each: Instruction) -> set[str]:
        if self._is_open(each):
            inside = (x for callee in self._callees(each) for x in outward(self.module, callee))
            return self._escaped if any(map(is_volatile, inside)) else set()
        return self._objects.get(each.operands[-1], set()) if is_volatile(each) else set()

    def _in_step(self, names: set[str]) -> frozenset[str]:
        return frozenset(self._kept[name] for name in names if name in self._kept)

    def _touches(self, each: Instruction, site: int) -> Iterator[Touch]:
        if self._is_open(each):
            yield from self._through_call(each, site)
            return
        is_copying = False
        for access in self._accesses.get(each, ()):
            if objects := self._in_step(self._objects.get(access.pointer, set())):
                dropped = each.op == "atomicrmw" and each.result not in self._used
                operation = each.flags[-1] if dropped else ""
                commutes = "" if operation == "xchg" else operation
                if isinstance(access.size, int):
                    where = -site if is_copying else site
                    yield Touch(
                        where, objects, access.pointer, access.size, access.writes, commutes
                    )
                    is_copying = True
                else:
                    yield Touch(site, objects, "", 0, access.writes)

    def _is_open(self, each: Instruction) -> bool:
        """Whether it calls a function of the user's that could not be inlined."""
        name = each.callee
        if each.op != "call" or " asm " in each.text or name.startswith(("llvm.", "__wb_")):
            return False
        return not name or name in self.module.functions

    def _callees(self, call: Instruction) -> list[Function]:
        module = self.module
        names = module.reachable([call.callee])
        inside = (each for function in module.among(names) for each in function)
        if any(each.op == "call" and "@" not in each.text for each in (call, *inside)):
            names |= module.reachable(module.pointed_to({*module.functions, *module.globals}))
        return module.among(name for name in names if not name.startswith("__wb_"))

    def _variables_in(self, functions: list[Function]) -> set[str]:
        return {threadgroup_address(each) for function in functions for each in function} - {""}

    def _through_call(self, call: Instruction, site: int) -> Iterator[Touch]:
        """It is taken to touch all that it can reach."""
        functions = self._callees(call)
        given = any(part.startswith("ptr ") for part in call.parts)
        if objects := self._in_step(self._escaped if given else self._variables_in(functions)):
            writes = any(any(outward(self.module, function).values()) for function in functions)
            self.writing_calls.update([site] * writes)
            yield Touch(site, objects, "", 0, writes)


def outward(module: Module, function: Function) -> dict[Instruction, bool]:
    """Its instructions that touch more than its own variables, and whether each writes there."""
    memory = Memory(module, function)
    own = {*memory.locals, *_BY_VALUE.findall(function.head)}
    found = {each: False for each in function if each.callee == "__wb_volatile"}
    for each, accesses in memory.accesses.items():
        for access in accesses:  # A copy's write comes last.
            if memory.origin(access.pointer)[0] not in own:
                found[each] = access.writes
    return found
