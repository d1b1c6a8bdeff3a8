"""Reads the kernels' parameter lists as the user wrote them, with no compiler."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from workbench.msl.expansion import Word, evaluate, expand

_SPACES = ("device", "constant")
_QUALIFIERS = {*_SPACES, "const", "volatile", "restrict", "__restrict", "__restrict__"}
_NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_ANGLES = {"<": 1, ">": -1, ">>": -2}


class BufferDeclaration(NamedTuple):
    name: str
    type: tuple[str, ...]  # Its words, with "" where the name stands.
    space: str  # "device" or "constant".
    slot: int | None  # None if only a compiler can work it out.
    condition: str  # Its `[[function_constant]]`, or "".

    @property
    def reference(self) -> bool:
        return "&" in self.type


class KernelDeclaration(NamedTuple):
    """A kernel's definition, prototype or instantiation."""

    name: str
    host_name: str
    buffers: tuple[BufferDeclaration, ...]
    others: tuple[range, ...]  # The words of each of its other parameters.
    parameters: range  # The words between its brackets.
    brace: int | None  # The word that opens its body.


@dataclass(frozen=True)
class Outline:
    text: str
    words: Sequence[Word]
    kernels: tuple[KernelDeclaration, ...]

    def definition(self, entry: str) -> KernelDeclaration | None:
        """The function, or template, behind a host name."""
        names = [kernel.name for kernel in self.kernels if kernel.host_name == entry]
        name = names[0] if names else entry.rpartition("::")[2]
        return next((k for k in self.kernels if k.name == name and k.brace is not None), None)

    def conditions(self, kernel: KernelDeclaration) -> dict[str, str]:
        """By name, the `[[function_constant]]` of its parameters that are no buffers, or ""."""
        texts = [word.text for word in self.words]
        return {
            texts[plain[-1]]: " ".join(attributes.get("function_constant", ()))
            for plain, attributes in (_part(texts, where) for where in kernel.others)
            if plain
        }


class _Names:
    """What a file's earlier declarations mean for its signatures."""

    def __init__(self) -> None:
        self.spaces = {space: space for space in _SPACES}  # And those of named pointer types.
        self.numbers: dict[str, int | None] = {}

    def space(self, words: list[str]) -> str:
        return next((self.spaces[word] for word in words if word in self.spaces), "")

    def value(self, words: list[str]) -> int | None:
        return evaluate(str(self.numbers.get(word, word)) for word in words)

    def declare(self, words: list[str]) -> None:
        if words[1:] and words[0] in ("typedef", "using") and (space := self.space(words)):
            self.spaces[words[-1] if words[0] == "typedef" else words[1]] = space
        elif "constant" in words and "=" in words:
            equals = words.index("=")
            self.numbers.setdefault(words[equals - 1], self.value(words[equals + 1 :]))

    def enumerate(self, members: list[list[str]]) -> None:
        following: int | None = 0
        for member in filter(None, members):
            self.numbers[member[0]] = value = self.value(member[2:]) if member[1:] else following
            following = None if value is None else value + 1


@lru_cache(maxsize=8)
def outline(text: str) -> Outline:
    """``text`` has its defines and includes in place. What cannot be read is left out."""
    words = expand(text)
    texts = [word.text for word in words]
    kernels, known, start, in_enum = [], _Names(), 0, False
    for end, word in enumerate(texts):
        if word not in (";", "{", "}"):
            continue
        head = texts[start:end]
        if "kernel" in head:
            kernels.append(_kernel(texts, range(start, end), known))
        elif in_enum:
            known.enumerate(
                [head[part.start : part.stop] for part in _split(head, range(len(head)))]
            )
        else:
            known.declare(head)
        start, in_enum = end + 1, word == "{" and "enum" in head
    return Outline(text, words, tuple(kernels))


def _kernel(texts: list[str], head: range, known: _Names) -> KernelDeclaration:
    plain, attributes = _part(texts, head)
    inside = range(0)
    if plain and texts[plain[-1]] == ")":
        opening = _opening(texts, plain, {"(": 1, ")": -1})
        inside, plain = range(plain[opening] + 1, plain[-1]), plain[:opening]
    if plain and texts[plain[-1]] in (">", ">>"):
        plain = plain[: _opening(texts, plain, _ANGLES)]
    name = texts[plain[-1]] if plain else ""
    host_name = "".join(word[1:-1] for word in attributes.get("host_name", ())) or name

    found = [(at, _buffer(texts, at, n, known)) for n, at in enumerate(_split(texts, inside))]
    declared = [buffer for _, buffer in found if buffer]
    taken = {buffer.slot for buffer in declared}
    free = (slot for slot in count() if slot not in taken)
    buffers = tuple(b._replace(slot=next(free)) if b.slot == -1 else b for b in declared)
    others = tuple(where for where, buffer in found if not buffer)
    brace = head.stop if texts[head.stop] == "{" else None
    return KernelDeclaration(name, host_name, buffers, others, inside, brace)


def _buffer(
    texts: list[str], where: range, position: int, known: _Names
) -> BufferDeclaration | None:
    plain, attributes = _part(texts, where)
    words = [texts[index] for index in plain]
    space = known.space(words)
    if not space:
        return None
    end = words.index("[") if "[" in words else len(words)
    if words[end - 1] == ")":  # A reference or pointer to an array.
        end -= 1
    elif "]" in words:  # An array parameter is a pointer.
        words = [*words[: end - 1], "*", words[end - 1]]
        end = len(words)
    name = words[end - 1]
    if name.isidentifier() and name not in _QUALIFIERS and name not in known.spaces:
        words[end - 1] = ""
    else:
        name = f"parameter_{position + 1}"
        words.insert(end, "")
    slot = known.value(attributes["buffer"]) if "buffer" in attributes else -1
    condition = " ".join(attributes.get("function_constant", ()))
    return BufferDeclaration(name, tuple(words), space, slot, condition)


def _part(texts: list[str], where: range) -> tuple[list[int], dict[str, list[str]]]:
    """The indices of the words outside ``[[ ]]``, and the arguments of each attribute."""
    plain, attributes, opened = [], {}, None
    for index in where:
        if opened is None and texts[index : index + 2] == ["[", "["]:
            opened = index
        elif opened is None:
            plain.append(index)
        elif texts[index - 1 : index + 1] == ["]", "]"]:
            for one in _split(texts, range(opened + 2, index - 1)):
                attributes[texts[one.start]] = texts[one.start + 2 : one.stop - 1]
            opened = None
    return plain, attributes


def _split(texts: list[str], where: range) -> Iterator[range]:
    """The parts between commas that no bracket holds."""
    start, depth, angles = where.start, 0, 0
    for index in where:
        depth += _NESTING.get(texts[index], 0)
        angles += 0 if depth else _ANGLES.get(texts[index], 0)
        if texts[index] == "," and not depth and not angles:
            yield range(start, index)
            start = index + 1
    if start < where.stop:
        yield range(start, where.stop)


def _opening(texts: list[str], indices: list[int], nesting: dict[str, int]) -> int:
    """Where in ``indices`` the bracket opens that the last of them closes."""
    depth = 0
    for position in reversed(range(len(indices))):
        depth += nesting.get(texts[indices[position]], 0)
        if not depth:
            return position
    return 0
