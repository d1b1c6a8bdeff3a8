"""What a flattened function's text tells of its values: indices, updates and comparisons."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

from workbench.core.flow import reverse, spread
from workbench.engines.cpu.llvm.accesses import Access, Memory
from workbench.engines.cpu.llvm.ir import Function, Instruction

Reading = Literal["signed", "unsigned", "either"]  # How an integer's bits are later taken.

SIGNED = "!wb.signed"  # Marks the arithmetic that the text does on signed integers.

_CASTS = "sext", "zext", "trunc", "fpext", "fptrunc", "bitcast"
_SUMS = "add", "sub", "fadd", "fsub"
_OF_FLAGS = {"xchg", "or", "and"}  # The atomic updates that locks and flags use.
_MAX_DEPTH = 8
_HASH_FACTOR = 1 << 12  # An odd one above it scrambles, and is no stride.


class Dataflow:
    def __init__(self, function: Function, memory: Memory) -> None:
        self._function, self._memory = function, memory
        self._made = {each.result: each for each in function if each.result}
        self._writes: dict[str, list[Instruction]] = {}  # By local.
        for each, accesses in memory.accesses.items():
            root = memory.origin(accesses[-1].pointer)[0]
            if accesses[-1].action == "write" and root in memory.locals:
                self._writes.setdefault(root, []).append(each)
        self._sources = {name: self._sources_of(each) for name, each in self._made.items()}

    def wrapping_steps(self) -> dict[Instruction, Reading]:
        """The signed arithmetic and the narrowings that lead to an index.

        A mask, a remainder or an unsigned shift ends the way: what wraps before one is meant to.
        """
        steps = (each for each in self._function if each.op == "getelementptr")
        queue: list[tuple[str, Reading]] = [(i, "either") for s in steps for i in s.operands[2:]]
        found, seen = dict[Instruction, Reading](), set()
        while queue:
            value, reading = item = queue.pop()
            if item in seen or not (each := self._made.get(value)):
                continue
            seen.add(item)
            sources, is_signed = self._sources[value], SIGNED in each.metadata
            if each.op in ("add", "sub", "mul", "shl"):
                # `p++` on a short is done in 16 bits, and a shift never says that it is signed.
                is_signed |= reading == "signed" and (each.bits < 32 or each.op == "shl")
                if is_signed and 0 < each.bits <= 32:
                    found[each] = "signed"
                reading = "signed" if is_signed else "either"
            elif each.op == "trunc":
                if each.type == "i1" or not each.bits or self._is_meant(each, reading):
                    continue
                found[each], reading = found.get(each, reading), "either"
            elif each.op in ("sext", "sdiv", "ashr"):
                sources, reading = each.operands[:1], "signed"
            elif each.op in ("zext", "udiv"):
                sources, reading = each.operands[:1], "unsigned" if each.op == "zext" else "either"
            elif each.op not in ("phi", "select", "load"):
                continue
            queue += ((source, reading) for source in sources)
        return found

    def updates(self) -> set[Access]:
        """The writes that add to what their own element held, as ``count[k] += 1`` does, or an
        atomic that counts.

        Not those that add the result of a SIMD call, which every lane may add once on purpose.
        """
        found = set()
        for write, (*_, target) in self._memory.accesses.items():
            root = self._memory.origin(target.pointer)[0]
            if (
                write.op == "atomicrmw"
                and _OF_FLAGS.isdisjoint(write.flags)
                and write.operands[1] != "0"
            ):
                found.add(target)
            if target.action != "write" or root in self._memory.locals:
                continue
            sums = [each for each in self._terms([write]) if _is_sum(each)]
            reads = (self._memory.accesses.get(each, ()) for each in self._terms(sums))
            held = (self._spelling(a.pointer) for read in reads for a in read if a.action == "read")
            if self._spelling(target.pointer) in held:
                sources = spread((each.result for each in sums), self._sources, set[str]())
                if all(self._made[v].callee != "__wb_take" for v in sources & self._made.keys()):
                    found.add(target)
        return found

    def compared_load(self, test: Instruction) -> Instruction | None:
        """The load whose value an instruction tests for equality, or switches on."""
        values = []
        if test.op == "switch":
            values = test.operands[:1]
        elif test.op in ("icmp", "fcmp") and test.flags[-1][-2:] in ("eq", "ne"):
            values = test.operands if test.type == "i1" else []
        sides = map(self._uncast, values)
        return next((side for side in sides if side and side.op == "load"), None)

    def _is_meant(self, narrowing: Instruction, reading: Reading) -> bool:
        """Whether it takes a piece of a hash, a field of bits, or a byte or a half of data."""
        value = narrowing.operands[0]
        if value in self._scrambled or reading == "signed":
            return value in self._scrambled
        is_half = narrowing.bits == 64 and (made := self._made.get(value)) and made.op == "load"
        is_byte = narrowing.type == "i8" and value in self._loaded
        return bool(is_half or is_byte or value in self._fields)

    @cached_property
    def _scrambled(self) -> set[str]:
        return self._after(lambda each: each.op == "xor" or self._is_hashing(each))

    @cached_property
    def _fields(self) -> set[str]:
        return self._after(lambda each: each.op in ("lshr", "ashr", "or"))

    @cached_property
    def _loaded(self) -> set[str]:
        return self._after(lambda each: each.op == "load" and not self._sources[each.result])

    def _after(self, test: Callable[[Instruction], bool]) -> set[str]:
        """The values that follow from those of the instructions that pass the test."""
        starts = (name for name, each in self._made.items() if test(each))
        return spread(starts, reverse(self._sources), set())

    def _is_hashing(self, each: Instruction) -> bool:
        """Whether it multiplies by an odd number that is large, or again in each round."""
        factors = (
            [int(x) for x in each.operands if x.lstrip("-").isdigit()] if each.op == "mul" else []
        )
        if not factors or not factors[0] % 2:
            return False
        is_large = abs(factors[0]) > _HASH_FACTOR
        return is_large or each.result in spread(self._sources[each.result], self._sources, set())

    def _sources_of(self, each: Instruction) -> list[str]:
        if each.op == "load":
            return list(self._stored(each, set()))
        return each.operands[1:] if each.op == "select" else each.uses

    def _stored(self, read: Instruction, seen: set[Instruction]) -> Iterator[str]:
        """The values that may be in the part of a local that it reads."""
        for write in self._writers(read):
            if write.op == "store":
                yield write.operands[0]
            elif write not in seen:
                seen.add(write)
                yield from self._stored(write, seen)

    def _writers(self, read: Instruction) -> Iterator[Instruction]:
        """The stores and copies to the part of a local that it reads, whatever the order."""
        access = self._memory.accesses[read][0]
        root, start = self._memory.origin(access.pointer)
        size = access.size if isinstance(access.size, int) else math.inf
        for write in self._writes.get(root, ()):
            target = self._memory.accesses[write][-1]
            place = self._memory.origin(target.pointer)[1]
            if write.op != "store":
                if len(self._memory.accesses[write]) == 2:
                    yield write
            elif start is None or place is None or -int(target.size) < place - start < size:
                yield write

    def _terms(self, ends: list[Instruction]) -> set[Instruction]:
        """They, and what leads to them through sums, casts and locals."""
        found, queue = set(), list(ends)
        while queue:
            if (each := queue.pop()) in found:
                continue
            found.add(each)
            if each.op == "store" or _is_sum(each):
                given = each.operands[:1] if each.op == "store" else each.operands
                queue += filter(None, map(self._uncast, given))
            elif each in self._memory.accesses:
                queue += self._writers(each)
        return found

    def _uncast(self, value: str) -> Instruction | None:
        each = self._made.get(value)
        while each and (each.op in _CASTS or each.callee == "__wb_narrow"):
            each = self._made.get(each.operands[0])
        return each

    def _spelling(self, value: str, depth: int = _MAX_DEPTH) -> object:
        """Equal for two values that are computed alike."""
        each = self._made.get(value)
        if not depth or not each or each.op in ("phi", "call", "alloca"):
            return value
        return each.op, *(self._spelling(operand, depth - 1) for operand in each.operands)


def _is_sum(each: Instruction) -> bool:
    return each.op in _SUMS or each.callee.startswith("llvm.fmuladd")
