"""The memory that a listener watches, and the places in the text that it is told of."""

import re
from typing import Literal, NamedTuple

from workbench.core.launch import round_up
from workbench.engines.cpu.instrument.debug_lines import Frame, unescape
from workbench.engines.cpu.llvm.accesses import ARRAY
from workbench.engines.cpu.llvm.ir import Module, split

Space = Literal["device", "threadgroup", "constant", "local"]
SPACES: tuple[Space, ...] = ("device", "threadgroup", "constant", "local")  # As in objects.h.

_PADDING = re.compile(r"\[\d+ x i8]|i8")


class Object(NamedTuple):
    """A buffer or a variable."""

    name: str
    space: Space
    size: int = 0  # A parameter's comes with the launch.
    itemsize: int = 1
    shape: tuple[int, ...] = ()  # Of an array variable.
    mask: str = ""  # If its elements are padded: a 1 for each byte of one, or a 0 for padding.
    writable: bool = True
    unset: bool = False  # Whether it starts with nothing in it.
    given: bool = False  # Whether it is a parameter.


NOWHERE = Object("", "device", writable=False)


class Site(NamedTuple):
    """An access, a barrier, a SIMD call or a basic block."""

    action: str  # "read", "write", "atomic_read", "atomic_write", "atomic_update", "barrier", ...
    frames: tuple[Frame, ...]  # Its line, and then those that called it. A block's are its lines.
    copy: bool = False  # Of a whole struct or vector.


def pointer_to(number: int) -> str:
    """The watched pointer to an object's start: see objects.h."""
    return f"inttoptr (i64 {number << 48 | 1 << 47} to ptr)"


def variable(module: Module, name: str, space: Space, type: str, unset: bool) -> Object:
    size, shape = module.layout(type)[0], []
    while True:
        body = module.types.get(type, type)
        if array := ARRAY.fullmatch(body):
            shape.append(int(array[1]))
            type = array[2]
        elif body[0] == "{" and len(members := split(body[1:-1])) == 1:
            type = members[0]
        else:
            break
    mask = _mask(module, type)
    padded = mask if "0" in mask else ""
    return Object(name, space, size, len(mask), tuple(shape), padded, space != "constant", unset)


def _mask(module: Module, type: str) -> str:
    body, size = module.types.get(type, type), module.layout(type)[0]
    if array := ARRAY.fullmatch(body):
        return _mask(module, array[2]) * int(array[1])
    if not body.endswith(("}", "}>")):
        return "1" * size
    mask, members = "", split(body.strip("<>")[1:-1])
    # clang writes the padding of an over-aligned class as bytes, and an empty class as one byte.
    if members and _PADDING.fullmatch(members[-1]) and (members[-1] != "i8" or len(members) == 1):
        members.pop()
    for member in members:
        alignment = 1 if body[0] == "<" else module.layout(member)[1]
        mask = mask.ljust(round_up(len(mask), alignment), "0") + _mask(module, member)
    return mask.ljust(size, "0")


def global_name(symbol: str, words: set[str]) -> str:
    """The name in the text of a mangled variable: the last of ``words`` that it spells out."""
    symbol = unescape(symbol.strip('"'))
    raw, known = symbol.encode(), []
    for length in re.finditer(rb"\d\d?(?=\D)", raw) if symbol.startswith("_Z") else ():
        end = length.end() + int(length[0])
        if (name := raw[length.end() : end].decode(errors="replace")) in words:
            known.append((end, len(name), name))
    return max(known)[2] if known else symbol


def local_name(value: str, words: set[str]) -> str:
    """The name in the text of a local, without what clang added to tell it from others."""
    name = unescape(value[1:].strip('"')).partition(".")[0]
    while name[-1:].isdigit() and name not in words:
        name = name[:-1]
    return name if name in words else "a temporary"
