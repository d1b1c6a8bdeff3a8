"""Finds a function's accesses to memory, and what each one's pointer was derived from."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from workbench.core.launch import round_up
from workbench.engines.cpu.llvm.ir import LOCAL, NAME, Function, Module, leading_type, split

ARRAY = re.compile(r"\[(\d+) x (.*)]")

_POINTER = rf"[%@]{NAME}|null|poison|undef|(?:getelementptr|inttoptr)[a-z ]*\(.*\)"
_END = r"[ a-z_]*, align (?P<align>\d+)"
_PLAIN = re.compile(
    rf"  (?:%{NAME} = load|(?P<store>store)) (?P<atomic>atomic )?(?:volatile )?"
    rf"(?P<type>.+?), ptr (?P<pointer>{_POINTER}){_END}"
)
_UPDATE = re.compile(
    rf"  %{NAME} = (?:atomicrmw|cmpxchg) [a-z ]*ptr (?P<pointer>{_POINTER}), (?P<type>\w+) .*{_END}"
)
_BULK = re.compile(r"  call void @llvm\.mem(cpy|move|set)\S*?\((.*), i64 (\S+), i1 \w+\)")
_ARGUMENT = re.compile(rf"ptr (?:align (\d+) |[a-z_]+(?:\([^)]*\))? )*?({_POINTER})$")
_BY_VALUE = re.compile(rf"ptr [a-z ]*byval\(([^)]*)\) align (\d+) ({_POINTER})")
_STEP = re.compile(rf"  (%{NAME}) = getelementptr (?:inbounds |nusw |nuw )*(.*?)(?:, !.*)?$")
_ALLOCA = re.compile(rf"  (%{NAME}) = alloca (.*), align")
_UNSET = re.compile(rf"  call void @__wb_unset\(ptr [^%]*(%{NAME}), i64 (\d+)\)")


class Access(NamedTuple):
    action: str  # A `Site`'s; or "unset", where a variable is declared.
    pointer: str
    at: int  # Where the pointer is in its line.
    size: int | str  # Bytes, or the value that holds them.
    alignment: int
    copy: bool = False


class Memory:
    """``accesses`` is by the line's number, and ``locals`` has the type of each local."""

    def __init__(self, module: Module, function: Function) -> None:
        self._module, self._lines = module, function.lines
        self._layout = cache(module.layout)
        self._steps: dict[str, list[str]] = {}
        self._origins: dict[str, tuple[str, int | None]] = {}
        self.locals: dict[str, str] = {}
        self.accesses: dict[int, list[Access]] = {}
        others = []
        for number, line in enumerate(function.lines):
            if " = getelementptr " in line and (step := _STEP.match(line)):
                self._steps[step[1]] = split(step[2])
            elif " = alloca " in line and (local := _ALLOCA.match(line)):
                self.locals[local[1]] = local[2]
            elif "ptr" in line:
                if found := list(self._accesses(line)):
                    self.accesses[number] = found
                    for access in sorted(found, key=lambda access: -access.at):
                        line = line[: access.at] + line[access.at + len(access.pointer) :]
                if "ptr" in line:
                    others.append(line.partition(" = ")[2] or line)
        self._others = others

    def origin(self, pointer: str) -> tuple[str, int | None]:
        """What the pointer was indexed from, and by how many bytes if that is constant."""
        if pointer not in self._steps:
            return pointer, 0
        if pointer not in self._origins:
            type, base, *indices = self._steps[pointer]
            root, start = self.origin(base.removeprefix("ptr "))
            step = self._offset(type, indices) if root in self.locals else None
            self._origins[pointer] = root, None if start is None or step is None else start + step
        return self._origins[pointer]

    def subscripts(self, pointer: str) -> Iterator[tuple[str, int]]:
        """The typed index and the length of each inner array that the pointer is an element of."""
        while pointer in self._steps:
            type, base, first, *rest = self._steps[pointer]
            pointer = base.removeprefix("ptr ")
            if not rest or not first.endswith(" 0"):
                break  # After arithmetic on a pointer, its array's length says nothing.
            if (array := ARRAY.fullmatch(type)) and len(self._steps.get(pointer, ())) > 3:
                index, length = rest[0].split()[-1], int(array[1])
                # A struct may end in an array of one, which stands for any number.
                if length > 1 and not (index.isdigit() and int(index) < length):
                    yield rest[0], length

    def is_whole(self, pointer: str) -> bool:
        """Whether it is no member or array variable, which may be more aligned than its type."""
        return len(self._steps.get(pointer, ())) <= 3 and self.locals.get(pointer, " ")[0] != "["

    def size_of(self, local: str) -> int:
        return self._layout(self.locals[local])[0]

    def doubtful(self) -> set[str]:
        """The locals that may be accessed out of bounds, here or through a pointer that escapes."""
        found, printed = set[str](), set[str]()
        for line in self._others:
            roots = {self.origin(name)[0] for name in LOCAL.findall(line)}
            (printed if "@__wb_print(" in line else found).update(roots)
        for accesses in self.accesses.values():
            for access in accesses:
                root, offset = self.origin(access.pointer)
                if root in self.locals and not (
                    offset is not None
                    and isinstance(access.size, int)
                    and 0 <= offset <= self.size_of(root) - access.size
                    and not any(self.subscripts(access.pointer))
                ):
                    found.add(root)
        return (found - printed) & self.locals.keys()

    def declarations(self) -> Iterator[tuple[str, set[int]]]:
        """Each local that is declared, with the bytes that are sure to be written before a read."""
        open_: dict[str, set[int]] = {}
        for number, line in enumerate(self._lines):
            if line[0] != " " or "@__wb_print(" in line:
                yield from open_.items()
                open_.clear()
            for access in self.accesses.get(number, ()):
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

    def _accesses(self, line: str) -> Iterator[Access]:
        if match := _PLAIN.match(line) or _UPDATE.match(line):
            action = "atomic_update"
            if match.re is _PLAIN:
                action = ("atomic_" if match["atomic"] else "") + (
                    "write" if match["store"] else "read"
                )
            type = leading_type(match["type"])
            size, alignment = self._layout(type)[0], int(match["align"])
            copy = type[0] in "<{[%"
            yield Access(action, match["pointer"], match.start("pointer"), size, alignment, copy)
        elif match := _UNSET.match(line):
            yield Access("unset", match[1], match.start(1), int(match[2]), 1)
        elif match := _BULK.match(line):
            count = int(match[3]) if match[3].isdigit() else match[3]
            target, source = split(match[2])
            ends = [("write", target, match.start(2) + len(target))]
            if match[1] != "set":
                ends.insert(0, ("read", source, match.end(2)))
            for action, text, end in ends:
                parts = _ARGUMENT.match(text)
                assert parts, line
                yield Access(action, parts[2], end - len(parts[2]), count, int(parts[1] or 1), True)
        elif "byval" in line:
            for match in _BY_VALUE.finditer(line):
                size = self._layout(match[1])[0]
                yield Access("read", match[3], match.start(3), size, 1, True)

    def _offset(self, type: str, indices: list[str]) -> int | None:
        offset, steps = indexing(self._module, type, indices)
        return None if steps else offset


def indexing(module: Module, type: str, indices: list[str]) -> tuple[int, list[tuple[str, int]]]:
    """The bytes that a `getelementptr` adds: a constant, and so many for each other typed index."""
    offset, steps = 0, []
    for depth, index in enumerate(indices):
        body, value = module.types.get(type, type), index.split()[-1]
        if depth and body.endswith(("}", "}>")):
            end = 0
            for type in split(body.strip("<>")[1:-1])[: int(value) + 1]:
                size, alignment = module.layout(type)
                start = end if body[0] == "<" else round_up(end, alignment)
                end = start + size
            offset += start
            continue
        type = body[1:-1].partition(" x ")[2] if depth else type
        if not value.lstrip("-").isdigit():
            steps.append((index, module.layout(type)[0]))
        elif int(value):
            offset += int(value) * module.layout(type)[0]
    return offset, steps
