"""Describes the memory that a listener watches."""

import re

from workbench.engines.cpu.llvm.accesses import ARRAY
from workbench.engines.cpu.llvm.ir import Module
from workbench.engines.listeners import Object, Space

_PADDING = re.compile(r"\[\d+ x i8]|i8")


def start_of(number: int) -> int:
    """The watched pointer to an object: see objects.h."""
    return number << 48 | 1 << 47


def pointer_to(number: int) -> str:
    return f"inttoptr (i64 {start_of(number)} to ptr)"


def variable(module: Module, name: str, space: Space, type: str, unset: bool) -> Object:
    size, shape = module.layout(type)[0], []
    while True:
        if array := ARRAY.fullmatch(type):
            shape.append(int(array[1]))
            type = array[2]
        elif len(members := module.members(type)) == 1:
            type = members[0].type
        else:
            break
    mask = _mask(module, type)
    padded = mask if "0" in mask else ""
    return Object(name, space, size, len(mask), tuple(shape), padded, space != "constant", unset)


def _mask(module: Module, type: str) -> str:
    if array := ARRAY.fullmatch(type):
        return _mask(module, array[2]) * int(array[1])
    mask, members, size = "", module.members(type), module.layout(type)[0]
    if not members:
        return "1" * size
    # clang writes the padding of an over-aligned class as bytes, and an empty class as one byte.
    if _PADDING.fullmatch(last := members[-1].type) and (last != "i8" or len(members) == 1):
        members.pop()
    for member in members:
        mask = mask.ljust(member.start, "0") + _mask(module, member.type)
    return mask.ljust(size, "0")
