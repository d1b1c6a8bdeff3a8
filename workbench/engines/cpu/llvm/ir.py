"""LLVM's text as clang writes it: a module, its functions and their instructions."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from workbench.core import flow
from workbench.core.launch import round_up

NAME = r'(?:[-\w$.]+|"[^"]*")'
GLOBAL = re.compile(rf"@({NAME})")
LOCAL = re.compile(rf"%{NAME}")

_LINE = re.compile(rf"\s*(?:(%{NAME}) = )?(?:\w*tail )?(.*)")
_LABEL = re.compile(rf"({NAME}):")
_CALL = re.compile(rf"(call .*?(?:@({NAME})|%{NAME})\()(.*)(\)[^)]*)")
_FLAGS = r"(?:(?!(?:half|bfloat|float|double|ptr|void|label) )[a-z_]+ )*"
_ORDERING = r"(?: (?:monotonic|acquire|release|acq_rel|seq_cst))*"
_OTHER = re.compile(rf"(\w+ ?{_FLAGS})(.*?)((?: to [^()]+|{_ORDERING}, align \d+)?)")
_VALUE = re.compile(
    rf"(?:^| )([%@]{NAME}|(?:getelementptr|\w+to\w+|splat)[a-z ]*\(.*\)|<(?!\d+ x ).*>|\S+)$"
)
_TYPE = re.compile(r"\b(?:i\d+|half|bfloat|float|double|ptr)\b|[<{[%]")
_SWITCH = re.compile(r"\[\n((?:    .*\n)*)  \]")
_PIECE = re.compile(r'"[^"]*"|[][(){}<>,]')
_BYTES = {"half": 2, "bfloat": 2, "float": 4, "double": 8, "ptr": 8}


@dataclass(eq=False)
class Instruction:
    """A pass never changes one, but puts another in its place."""

    result: str  # Or "".
    text: str  # After the `=`, and before the metadata.
    metadata: str = ""  # With its comma.

    def __post_init__(self) -> None:
        self.op = self.text.partition(" ")[0]
        call = _CALL.fullmatch(self.text) if self.op == "call" else None
        self.callee: str = (call and call[2]) or ""  # Of a direct call.

    @classmethod
    def parse(cls, line: str) -> "Instruction":
        code, comma, metadata = line.partition(", !")
        match = _LINE.match(code)
        assert match
        return cls(match[1] or "", match[2], comma + metadata)

    def __str__(self) -> str:
        return f"  {self.result}{' = ' * bool(self.result)}{self.text}{self.metadata}"

    def with_text(self, text: str) -> "Instruction":
        return self if text == self.text else Instruction(self.result, text, self.metadata)

    def with_operand(self, number: int, value: str) -> "Instruction":
        start, (*parts,), end = self._pieces
        parts[number] = parts[number].removesuffix(self.operands[number]) + value
        return self.with_text(start + ", ".join(parts) + end)

    def renamed(self, names: dict[str, str]) -> "Instruction":
        """With other names for some of the values and labels that it uses."""
        return self.with_text(LOCAL.sub(lambda match: names.get(match[0], match[0]), self.text))

    @cached_property
    def _pieces(self) -> tuple[str, list[str], str]:
        match = _CALL.fullmatch(self.text) or _OTHER.fullmatch(self.text)
        assert match
        start, *_, middle, end = match.groups()
        return start, split(middle), end

    @property
    def flags(self) -> list[str]:
        """The words after ``op``: such as `volatile`, a predicate, or an atomic's operation."""
        return self._pieces[0].split()[1:]

    @property
    def parts(self) -> list[str]:
        """What its commas separate, or a call's arguments: mostly a type and a value."""
        return self._pieces[1]

    @cached_property
    def operands(self) -> list[str]:
        """The value that each part ends in."""
        return [_VALUE.findall(part)[0] for part in self.parts]

    @cached_property
    def uses(self) -> list[str]:
        """Its local values, and also its labels and named types."""
        return LOCAL.findall(self.text)

    @cached_property
    def targets(self) -> list[str]:
        return re.findall(rf"label (%{NAME})", self.text)

    @property
    def cases(self) -> list[str]:
        """The value for each target but the first. A `br` is a switch whose default is `true`."""
        return re.findall(r" i\d+ (\S+), label", self.parts[1]) if self.op == "switch" else ["0"]

    @property
    def incoming(self) -> dict[str, str]:
        """A phi's value for each predecessor."""
        pairs = (part.removeprefix(self.type).strip()[1:-1] for part in self.parts)
        return {label: value for value, label in map(split, pairs)}

    @property
    def bits(self) -> int:
        """The width of its first operand if that is an integer, and else 0."""
        width = re.match(r"i(\d+) ", self.parts[0]) if self.parts else None
        return int(width[1]) if width else 0

    @property
    def type(self) -> str:
        """Of its result, or of what it stores. It is "" where the text does not show it."""
        (start, parts, end), op = self._pieces, self.op
        if op == "call":
            return _result_type(start)
        first = leading_type(parts[op in ("select", "atomicrmw")])
        if op in ("icmp", "fcmp"):
            return re.sub(r"\w+(>?)$", r"i1\1", first)
        if op == "extractelement":
            return first.partition(" x ")[2][:-1]
        if op == "extractvalue" and first[0] == "{" and len(parts) == 2:
            return split(first[1:-1])[int(parts[1])]
        if op in ("extractvalue", "shufflevector", "cmpxchg"):
            return ""
        return "ptr" if op == "getelementptr" else end.partition(" to ")[2] or first

    def alignment(self, number: int) -> int:
        """What it promises of the pointer that is this operand."""
        found = re.search(r"\balign (\d+)", self.parts[number] + self._pieces[2])
        return int(found[1]) if found else 1


Code = Iterable[Instruction | str]


def parse(code: Code) -> list[Instruction]:
    return [Instruction.parse(each) if isinstance(each, str) else each for each in code]


@dataclass(eq=False)
class Function:
    name: str
    head: str  # The `define` line.
    blocks: dict[str, list[Instruction]]  # By label, with its `%`, in the order of the text.

    def __iter__(self) -> Iterator[Instruction]:
        return (each for block in self.blocks.values() for each in block)

    def __len__(self) -> int:
        return sum(map(len, self.blocks.values()))

    def __str__(self) -> str:
        lines = (line for label, block in self.blocks.items() for line in (f"{label[1:]}:", *block))
        return "\n".join((self.head, *map(str, lines), "}"))

    @property
    def type(self) -> str:
        """Of its result, or "" if it has none."""
        return _result_type(self.head)

    def rewrite(self, change: Callable[[Instruction], Code]) -> None:
        """Put what ``change`` gives in the place of each instruction."""
        for block in self.blocks.values():
            block[:] = parse(new for each in block for new in change(each))

    def prepend(self, code: Code) -> None:
        next(iter(self.blocks.values()))[:0] = parse(code)

    def calls(self) -> list[str]:
        """The function that each direct call names."""
        return [each.callee for each in self if each.callee]

    def references(self) -> list[str]:
        return GLOBAL.findall("\n".join(each.text for each in self))

    def successors(self) -> dict[str, list[str]]:
        return {label: block[-1].targets for label, block in self.blocks.items()}

    def loop_spans(self) -> dict[int, int]:
        """The first and last block of each loop, by position in the text. Outer ones come first."""
        position = {label: number for number, label in enumerate(self.blocks)}
        edges = ((position[a], position[b]) for a, to in self.successors().items() for b in to)
        return dict(sorted((first, last) for last, first in edges if first <= last))


class Global(NamedTuple):
    """A variable outside functions."""

    name: str
    qualifiers: list[str]
    type: str

    @property
    def is_guard(self) -> bool:
        """Whether it is the C++ ABI's record that another has been constructed."""
        return self.name.lstrip('"').startswith("_ZGV")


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
                function = self.functions[_named(line)] = Function(_named(line), line, {})
                for part in filter(None, iter(lines.__next__, "}")):
                    if label := _LABEL.match(part):
                        block = function.blocks["%" + label[1]] = []
                    else:
                        block.append(Instruction.parse(part))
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
        declarations = (d for name, d in self.declarations.items() if name not in self.functions)
        functions = map(str, self.functions.values())
        parts = *self.preface, *self.globals.values(), *declarations, *functions, *self.rest
        return "\n".join(parts) + "\n"

    def variables(self) -> Iterator[Global]:
        for name, line in self.globals.items():
            if found := re.match(rf"@{NAME} = ([\w ()]*?)\b(?:global|constant) (.*)", line):
                yield Global(name, found[1].split(), leading_type(found[2]))

    def among(self, names: Iterable[str]) -> list[Function]:
        """The functions that have these names."""
        return [self.functions[name] for name in sorted(self.functions.keys() & names)]

    def reachable(self, roots: Iterable[str], barred: Iterable[str] = ()) -> set[str]:
        """The roots, and the functions and variables that they lead to but for ``barred`` ones."""
        seen, queue = set(barred), list(roots)
        while queue:
            if (name := queue.pop()) in seen:
                continue
            if name in self.functions:
                queue += self.functions[name].references()
            elif name in self.globals:
                queue += GLOBAL.findall(self.globals[name].partition(' c"')[0])
            elif name not in self.declarations:
                continue
            seen.add(name)
        return seen.difference(barred)

    def callers_of(self, names: Iterable[str]) -> set[str]:
        """The functions that may lead to a call of one of these, and they."""
        calls = {name: function.calls() for name, function in self.functions.items()}
        return flow.spread(names, flow.reverse(calls), set())

    def call_order(self, names: set[str]) -> list[Function] | None:
        """These functions, each after those of them that it calls. None if any is recursive."""
        graph = {f.name: sorted(names.intersection(f.calls())) for f in self.among(names)}
        try:
            return [
                self.functions[n] for n in TopologicalSorter(graph).static_order() if n in graph
            ]
        except CycleError:
            return None

    def is_recursive(self, function: Function) -> bool:
        return function.name in self.reachable(function.calls())

    def pointed_to(self, used: set[str]) -> list[str]:
        """The functions and variables whose addresses those in ``used`` take."""
        texts = [self.globals[name] for name in used & self.globals.keys()]
        texts += (each.text for function in self.among(used) for each in function)
        return re.findall(rf"@({NAME})(?=[ ,)\]\n]|$)", "\n".join(texts))

    def attributes(self, line: str) -> str:
        """The function attributes of a definition, a declaration or a call."""
        starts = tuple(f"attributes {number} " for number in re.findall(r" (#\d+)", line))
        return " ".join(group for group in self.rest if group.startswith(starts))

    def layout(self, type: str) -> tuple[int, int]:
        """A type's size and alignment, in bytes."""
        type = self.types.get(type, type)
        if sequence := re.fullmatch(r"([\[<])(\d+) x (.*)[]>]", type):
            size, alignment = self.layout(sequence[3])
            size *= int(sequence[2])
            return (size, alignment) if sequence[1] == "[" else (1 << (size - 1).bit_length(),) * 2
        if type.endswith(("}", "}>")):
            members = self.members(type)
            widest = max((member.alignment for member in members), default=1)
            return round_up(members[-1].end if members else 0, widest), widest
        size = _BYTES.get(type) or 1 << ((int(type[1:]) - 1) // 8).bit_length()
        return size, size

    def members(self, type: str) -> list["Member"]:
        """Of a struct. Any other type has none."""
        body, end, members = self.types.get(type, type), 0, []
        for member in split(body.strip("<>")[1:-1]) if body.endswith(("}", "}>")) else ():
            size, alignment = self.layout(member)
            alignment = 1 if body[0] == "<" else alignment
            start = round_up(end, alignment)
            members.append(Member(member, start, end := start + size, alignment))
        return members


class Member(NamedTuple):
    type: str
    start: int
    end: int
    alignment: int


def split(text: str) -> list[str]:
    """The parts between the commas that no bracket or quote encloses."""
    commas = [at for at, piece, depth in _pieces(text) if piece == "," and not depth]
    spans = zip([-1, *commas], [*commas, len(text)], strict=True)
    return [part for start, end in spans if (part := text[start + 1 : end].strip())]


def leading_type(text: str) -> str:
    """The type that ``text`` starts with."""
    if text[0] in "[{<":
        return text[: next(at for at, _, depth in _pieces(text) if not depth) + 1]
    return re.findall(rf"^%?{NAME}", text)[0]


def _pieces(text: str) -> Iterator[tuple[int, str, int]]:
    depth = 0
    for match in _PIECE.finditer(text):
        depth += (match[0] in "[({<") - (match[0] in "])}>")
        yield match.start(), match[0], depth


def _result_type(call: str) -> str:
    start = re.sub(r"\w+\([^)]*\)", "", call.partition("@")[0])
    found = _TYPE.search(start)
    return leading_type(start[found.start() :]) if found else ""


def _named(line: str) -> str:
    return GLOBAL.findall(line)[0]
