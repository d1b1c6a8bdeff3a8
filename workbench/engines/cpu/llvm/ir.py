"""Reads LLVM's text as clang writes it, as far as the passes need: one instruction a line."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from workbench.core.launch import round_up

NAME = r'(?:[-\w$.]+|"[^"]*")'
GLOBAL = re.compile(rf"@({NAME})")
LOCAL = re.compile(rf"%{NAME}")
LABEL = re.compile(rf"({NAME}):")
TARGET = re.compile(rf"label (%{NAME})")
CALL = re.compile(rf"\s*(?:%{NAME} = )?(?:\w*tail )?call [^@]*@({NAME})\(")

_SWITCH = re.compile(r"\[\n((?:    .*\n)*)  \]")
_PIECE = re.compile(r'"[^"]*"|[][(){}<>,]')
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}


@dataclass
class Function:
    name: str
    head: str  # The `define` line.
    lines: list[str]  # Labels, and instructions, which are indented.

    def blocks(self) -> dict[str, list[str]]:
        """The instructions under each label (with its ``%``), in the order of the text."""
        blocks: dict[str, list[str]] = {}
        for line in self.lines:
            if label := LABEL.match(line):
                block = blocks["%" + label[1]] = []
            else:
                block.append(line)
        return blocks

    def set_blocks(self, blocks: dict[str, list[str]]) -> None:
        self.lines = [line for label, block in blocks.items() for line in (f"{label[1:]}:", *block)]

    def calls(self) -> list[str]:
        """The function that each direct call names."""
        return [name for line in self.lines if (name := callee(line))]


class Module:
    """``str(module)`` is its text again. Names have no ``@``, but keep their quotes."""

    def __init__(self, text: str) -> None:
        self.preface: list[str] = []  # The target and the named types.
        self.types: dict[str, str] = {}  # By name, with its `%`.
        self.globals: dict[str, str] = {}  # Variables and aliases.
        self.declarations: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        self.rest: list[str] = []  # Attributes and metadata.
        self.add(text)

    def add(self, text: str) -> None:
        lines = iter(_SWITCH.sub(lambda m: f"[ {' '.join(m[1].split())} ]", text).split("\n"))
        for line in lines:
            if line.startswith("define "):
                body = [part for part in iter(lines.__next__, "}") if part]
                self.functions[_named(line)] = Function(_named(line), line, body)
            elif line.startswith("declare "):
                self.declarations[_named(line)] = line
            elif line.startswith("@"):
                self.globals[_named(line)] = line
            elif line.startswith(("attributes ", "!")):
                self.rest.append(line)
            elif line and not line.startswith((";", "^")):
                self.preface.append(line)
                name, found, definition = line.partition(" = type ")
                if found:
                    self.types[name] = definition

    def __str__(self) -> str:
        functions = ("\n".join((f.head, *f.lines, "}")) for f in self.functions.values())
        declarations = (d for name, d in self.declarations.items() if name not in self.functions)
        parts = *self.preface, *self.globals.values(), *declarations, *functions, *self.rest
        return "\n".join(parts) + "\n"

    def reachable(self, roots: Iterable[str]) -> set[str]:
        """The functions and variables that the roots refer to, however indirectly, and they."""
        seen, queue = set(), list(roots)
        while queue:
            if (name := queue.pop()) in seen:
                continue
            if name in self.functions:
                queue += GLOBAL.findall("\n".join(self.functions[name].lines))
            elif name in self.globals:
                queue += GLOBAL.findall(self.globals[name].partition(' c"')[0])
            elif name not in self.declarations:
                continue
            seen.add(name)
        return seen

    def keep(self, roots: Iterable[str]) -> None:
        """Drop all that the roots cannot reach."""
        used = self.reachable(roots)
        for table in (self.functions, self.globals, self.declarations):
            for name in table.keys() - used:
                del table[name]

    def callers_of(self, names: Iterable[str]) -> set[str]:
        """The functions that may lead to a call of one of these, and they."""
        callers: dict[str, list[str]] = {}
        for function in self.functions.values():
            for name in function.calls():
                callers.setdefault(name, []).append(function.name)
        return spread(names, callers, set())

    def attributes(self, line: str) -> str:
        """The function attributes of a definition, a declaration or a call."""
        numbers = re.findall(r" (#\d+)", line)
        starts = tuple(f"attributes {number} " for number in numbers)
        return " ".join(group for group in self.rest if group.startswith(starts))

    def layout(self, type: str) -> tuple[int, int]:
        """A type's size and alignment, in bytes."""
        type = self.types.get(type, type)
        if sequence := re.fullmatch(r"([\[<])(\d+) x (.*)[]>]", type):
            size, alignment = self.layout(sequence[3])
            size *= int(sequence[2])
            return (size, alignment) if sequence[1] == "[" else (1 << (size - 1).bit_length(),) * 2
        if type.endswith(("}", "}>")):
            end, widest = 0, 1
            for member in split(type.strip("<>")[1:-1]):
                size, alignment = self.layout(member)
                alignment = 1 if type[0] == "<" else alignment
                end, widest = round_up(end, alignment) + size, max(widest, alignment)
            return round_up(end, widest), widest
        size = _BYTES.get(type) or 1 << ((int(type[1:]) - 1) // 8).bit_length()
        return size, size


def callee(line: str) -> str | None:
    call = "call " in line and CALL.match(line)
    return call[1] if call else None


def split(text: str) -> list[str]:
    """The parts between the commas that no bracket or quote encloses."""
    commas = [at for at, piece, depth in _pieces(text) if piece == "," and not depth]
    spans = zip([-1, *commas], [*commas, len(text)], strict=True)
    return [part for start, end in spans if (part := text[start + 1 : end].strip())]


def leading_type(text: str) -> str:
    """The type that ``text`` starts with."""
    if text[0] in "[{<":
        return text[: closing(text) + 1]
    word = re.match(rf"%?{NAME}", text)
    assert word
    return word[0]


def closing(text: str) -> int:
    """Where the first bracket of ``text`` is closed."""
    return next(at for at, piece, depth in _pieces(text) if piece in "])}>" and not depth)


def spread(starts: Iterable[str], edges: Mapping[str, list[str]], seen: set[str]) -> set[str]:
    """Add to ``seen`` all that the edges reach from the starts, without passing through it."""
    queue = list(starts)
    while queue:
        if (node := queue.pop()) not in seen:
            seen.add(node)
            queue += edges.get(node, ())
    return seen


def innermost_loops(blocks: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """The labels in each loop that has no other inside it, its header first."""
    successors = {label: TARGET.findall(block[-1]) for label, block in blocks.items()}
    entry = next(iter(blocks))
    predecessors: dict[str, list[str]] = {entry: []}
    latches: dict[str, list[str]] = {}
    path = {entry: iter(successors[entry])}  # Of a depth-first search.
    while path:
        label = next(reversed(path))
        if (target := next(path[label], None)) is None:
            del path[label]
            continue
        if target in path:
            latches.setdefault(target, []).append(label)
        elif target not in predecessors:
            path[target] = iter(successors[target])
        predecessors.setdefault(target, []).append(label)
    for header, ends in latches.items():
        body = spread(ends, predecessors, {header}) - {header}
        if body.isdisjoint(latches):
            yield [header, *sorted(body)]


def _pieces(text: str) -> Iterator[tuple[int, str, int]]:
    depth = 0
    for match in _PIECE.finditer(text):
        depth += (match[0] in "[({<") - (match[0] in "])}>")
        yield match.start(), match[0], depth


def _named(line: str) -> str:
    name = GLOBAL.search(line)
    assert name
    return name[1]
