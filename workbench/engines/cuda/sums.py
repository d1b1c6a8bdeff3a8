"""Writes integer registers as sums, to tell which addresses are a constant distance apart."""

import math
import re
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from workbench.engines.cuda.ptx import Block, Instruction, Kernel

_LINEAR = re.compile(r"(mov|add|sub|and|or|shl|mul\.lo|mad\.lo)\.[bsu](32|64)")
_EXTENDING = re.compile(r"(mul\.wide|cvt\.[su]64)\.[su]32")
_NUMBER = re.compile(r"-?\d+")
_MAX_TERMS = 32


class Sum(NamedTuple):
    """It holds modulo the register's width."""

    terms: frozenset[tuple[Hashable, int]] = frozenset()  # Each an unknown value, and its factor.
    constant: int = 0

    def plus(self, other: "Sum", factor: int = 1) -> "Sum":
        terms = Counter(dict(self.terms))
        terms.update({name: factor * times for name, times in other.terms})
        kept = frozenset(term for term in terms.items() if term[1])
        return Sum(kept, self.constant + factor * other.constant)

    @property
    def step(self) -> int:
        """A power of two that divides every term."""
        return math.gcd(1 << 16, *(times for _, times in self.terms))

    @property
    def bits(self) -> int:
        """Those that may be set."""
        if len(self.terms) == 1 and not self.constant:
            ((name, times),) = self.terms
            if isinstance(name, _Masked) and times == 1:
                return name.mask
        return -self.step | self.constant


class _Masked(NamedTuple):
    value: Sum
    mask: int


def of_kernel(kernel: Kernel) -> dict[str, Sum]:
    """Those that hold throughout: of registers that are set once, from others that are."""
    counts = Counter(register for each in kernel.instructions for register in each.results)
    counts.update(_read_unset(kernel))  # These may hold a value from a loop's last turn.
    found: dict[str, Sum] = {}
    for each in kernel.instructions:
        is_once = all(counts[register] == 1 for register in (*each.results, *each.sources))
        if is_once and (value := _evaluate(each, found, {})):
            found[each.results[0]] = value
    return found


def _read_unset(kernel: Kernel) -> set[str]:
    """The registers that some path reads before it sets them."""
    live, written = dict[Block, set[str]](), dict[Block, set[str]]()
    for block in kernel.blocks:
        live[block], written[block] = set(), set()
        for each in block.instructions:
            live[block].update(set(each.sources) - written[block])
            written[block].update(() if each.guard else each.results)
    size = -1
    while size < (size := sum(map(len, live.values()))):
        for block in reversed(kernel.blocks):
            for successor, _ in block.successors:
                live[block] |= live[successor] - written[block]
    return live[kernel.blocks[0]]


def addresses(stretch: list[Instruction], known: dict[str, Sum]) -> dict[int, Sum]:
    """Of each load and store in straight code, by its place."""
    found, here = dict[int, Sum](), dict[str, Sum]()
    for place, each in enumerate(stretch):
        if each.name in ("ld", "st"):
            base, offset = each.address
            found[place] = _read(base, known, here).plus(Sum(constant=offset))
        value = _evaluate(each, known, here)
        for register in each.results:
            here[register] = value or Sum(frozenset({(f"{register} from {place}", 1)}))
    return found


def _read(operand: str, known: dict[str, Sum], here: dict[str, Sum]) -> Sum:
    if _NUMBER.fullmatch(operand):
        return Sum(constant=int(operand))
    return here.get(operand) or known.get(operand) or Sum(frozenset({(operand, 1)}))


def _evaluate(each: Instruction, known: dict[str, Sum], here: dict[str, Sum]) -> Sum | None:
    extends = _EXTENDING.fullmatch(each.opcode)
    if not (extends or _LINEAR.fullmatch(each.opcode)) or each.guard or not each.results:
        return None
    if any("{" in operand for operand in each.operands):
        return None
    a, b, c = [*(_read(operand, known, here) for operand in each.operands[1:]), Sum(), Sum()][:3]
    low = a.constant % a.step  # Adding these bits carries nothing.
    if extends:
        if b.constant < 0 and each.suffixes[-1] == "u32":
            return None
        high = each.suffixes[-1], a.terms, a.constant - low
        a = Sum(frozenset({(high, 1)}), low)
    if each.name in ("mov", "cvt", "add", "sub"):
        value = a.plus(b, -1 if each.name == "sub" else 1)
    elif b.terms or (each.name == "shl" and not 0 <= b.constant < 32):
        return None
    elif each.name == "and":
        return Sum(frozenset({(_Masked(a, b.constant), 1)}))
    elif each.name == "or":
        return None if b.constant & a.bits else a.plus(b)
    else:
        value = c.plus(a, 1 << b.constant if each.name == "shl" else b.constant)
    return value if len(value.terms) <= _MAX_TERMS else None
