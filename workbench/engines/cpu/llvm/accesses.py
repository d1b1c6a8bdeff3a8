"""Finds a function's accesses to memory, and what each one's pointer was derived from."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from workbench.engines.cpu.llvm.ir import Function, Instruction, Module, leading_type

ARRAY = re.compile(r"\[(\d+) x (.*)]")


class Access(NamedTuple):
    action: str  # A `Site`'s; or "unset", where a variable is declared.
    pointer: str
    operand: int  # Which of its instruction's the pointer is.
    size: int | str  # Bytes, or the value that holds them.
    alignment: int
    copy: bool = False

    @property
    def writes(self) -> bool:
        return not self.action.endswith("read")


class Memory:
    """``accesses`` is by instruction, and ``locals`` has the type of each local."""

    def __init__(self, module: Module, function: Function) -> None:
        self._module, self._blocks = module, [list(block) for block in function.blocks.values()]
        self._layout = cache(module.layout)
        self._steps = {each.result: each for each in function if each.op == "getelementptr"}
        for value in _distances(function):
            self._steps.pop(value, None)  # `p + (q - p)` points into what `q` does.
        self._origins: dict[str, tuple[str, int | None]] = {}
        self.locals = {each.result: each.type for each in function if each.op == "alloca"}
        self.accesses = {each: found for each in function if (found := [*self._accesses(each)])}

    def origin(self, pointer: str) -> tuple[str, int | None]:
        """What the pointer was indexed from, and by how many bytes if that is constant."""
        if pointer not in self._steps:
            return pointer, 0
        if pointer not in self._origins:
            root, start = self.origin(self._steps[pointer].operands[1])
            self._origins[pointer] = root, None
            if start is not None and root in self.locals:
                offset, steps = indexing(self._module, self._steps[pointer])
                self._origins[pointer] = root, None if steps else start + offset
        return self._origins[pointer]

    def subscripts(self, pointer: str) -> Iterator[tuple[str, int]]:
        """The typed index and the length of each inner array that the pointer is an element of."""
        while pointer in self._steps:
            type, _, first, *rest = self._steps[pointer].parts
            pointer = self._steps[pointer].operands[1]
            if not rest or not first.endswith(" 0"):
                break  # After arithmetic on a pointer, its array's length says nothing.
            if (array := ARRAY.fullmatch(type)) and self._is_member(pointer):
                index, length = rest[0].split()[-1], int(array[1])
                # A struct may end in an array of one, which stands for any number.
                if length > 1 and not (index.isdigit() and int(index) < length):
                    yield rest[0], length

    def is_whole(self, pointer: str) -> bool:
        """Whether it is no member or array variable, which may be more aligned than its type."""
        return not self._is_member(pointer) and self.locals.get(pointer, " ")[0] != "["

    def size_of(self, local: str) -> int:
        return self._layout(self.locals[local])[0]

    def doubtful(self) -> set[str]:
        """The locals that may be accessed out of bounds, here or through a pointer that escapes."""
        found, printed = set[str](), set[str]()
        for each in (each for block in self._blocks for each in block if "ptr" in each.text):
            others = [] if each.result in self._steps else list(each.uses)
            for access in self.accesses.get(each, ()):
                root, offset = self.origin(access.pointer)
                if root in self.locals:
                    others.remove(access.pointer)
                    if not (
                        offset is not None
                        and isinstance(access.size, int)
                        and 0 <= offset <= self.size_of(root) - access.size
                        and not any(self.subscripts(access.pointer))
                    ):
                        found.add(root)
            roots = (self.origin(name)[0] for name in others)
            (printed if each.callee == "__wb_print" else found).update(roots)
        return (found - printed) & self.locals.keys()

    def declarations(self) -> Iterator[tuple[str, set[int]]]:
        """Each local that is declared, with the bytes that are sure to be written before a read."""
        open_: dict[str, set[int]] = {}
        for each in (each for block in self._blocks for each in block):
            if each.targets or each.op == "ret" or each.callee == "__wb_print":
                yield from open_.items()
                open_.clear()
            for access in self.accesses.get(each, ()):
                root, offset = self.origin(access.pointer)
                if access.action == "unset":
                    if root in self.locals and access.size == self.size_of(root):
                        open_[root] = set()
                elif root not in open_:
                    continue
                elif access.action == "write" and offset is not None and type(access.size) is int:
                    open_[root].update(range(offset, offset + access.size))
                else:
                    yield root, open_.pop(root)
        yield from open_.items()

    def _is_member(self, pointer: str) -> bool:
        return pointer in self._steps and len(self._steps[pointer].parts) > 3

    def _accesses(self, each: Instruction) -> Iterator[Access]:
        def access(action: str, operand: int, size: int | str, copy: bool = False) -> Access:
            size = int(size) if str(size).isdigit() else size
            pointer, alignment = each.operands[operand], each.alignment(operand)
            alignment = 1 if "byval" in each.parts[operand] else alignment
            return Access(action, pointer, operand, size, alignment, copy)

        if each.op in ("load", "store"):
            action = "atomic_" * ("atomic" in each.flags) + ("read" if each.result else "write")
            # A struct of 3 bytes is returned as an i24, which takes 3 to store and 4 to allocate.
            bits = re.fullmatch(r"i(\d+)", each.type)
            size = -(-int(bits[1]) // 8) if bits else self._layout(each.type)[0]
            yield access(action, 1, size, each.type[0] in "<{[%")
        elif each.op in ("atomicrmw", "cmpxchg"):
            yield access("atomic_update", 0, self._layout(leading_type(each.parts[1]))[0])
        elif each.callee == "__wb_unset":
            yield access("unset", 0, each.operands[1])
        elif each.callee.startswith("llvm.mem"):
            if not each.callee.startswith("llvm.memset"):
                yield access("read", 1, each.operands[2], True)
            yield access("write", 0, each.operands[2], True)
        elif "byval" in each.text:
            for number, part in enumerate(each.parts):
                if copied := re.search(r"byval\(([^)]*)\)", part):
                    yield access("read", number, self._layout(copied[1])[0], True)


def _distances(function: Function) -> set[str]:
    """The differences of addresses, and the pointers that they are added to."""
    addresses = {each.result for each in function if each.op == "ptrtoint"}
    found = set[str]()
    for each in function if addresses else ():
        if each.op == "sub" and addresses.issuperset(each.operands):
            found.add(each.result)
        elif each.op in ("sdiv", "add", "sub", "getelementptr"):
            terms = each.operands[2:] if each.op == "getelementptr" else each.operands
            found.update([each.result] * (not found.isdisjoint(terms)))
    return found


def is_volatile(each: Instruction) -> bool:
    return each.callee == "__wb_volatile" or each.text.startswith(
        ("load volatile", "store volatile")
    )


def indexing(module: Module, step: Instruction) -> tuple[int, list[tuple[str, int]]]:
    """The bytes that a `getelementptr` adds: a constant, and so many for each other typed index."""
    (type, _, *indices), offset, steps = step.parts, 0, []
    for depth, index in enumerate(indices):
        value = index.split()[-1]
        if depth and (members := module.members(type)):
            type, start, *_ = members[int(value)]
            offset += start
            continue
        type = type[1:-1].partition(" x ")[2] if depth else type
        if not value.lstrip("-").isdigit():
            steps.append((index, module.layout(type)[0]))
        elif int(value):
            offset += int(value) * module.layout(type)[0]
    return offset, steps
