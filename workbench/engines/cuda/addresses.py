"""Works out what each thread of a threadgroup holds in a PTX register, as far as can be known."""

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.core.flow import spread
from workbench.core.launch import SIMD_WIDTH, round_up
from workbench.engines.cuda.ptx import Instruction, Kernel

ANYWHERE = "?"  # The base of a pointer that may be into several variables.

_INTEGER = re.compile(r"-?(0x[\da-f]+|\d+)u?", re.IGNORECASE)
_TYPE = re.compile(r"[bsu](\d+)|pred")
_BITWISE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
# These say nothing unless their operands are known exactly.
_EXACT: dict[str, Callable[..., Any]] = {
    "shr": lambda a, b: a >> np.minimum(b, 63),
    "div": lambda a, b: np.sign(a) * np.sign(b) * (abs(a) // np.maximum(abs(b), 1)),
    "rem": lambda a, b: np.sign(a) * (abs(a) % np.maximum(abs(b), 1)),
    "min": np.minimum,
    "max": np.maximum,
}
_FOLLOWED = {*_BITWISE, *_EXACT, "mov", "cvt", "cvta", "add", "sub", "neg", "not", "mul", "mad"}
_FOLLOWED |= {"shl", "setp", "selp", "bfe", "bfi"}


class Value(NamedTuple):
    """A variable's address, plus each thread's residue, plus any multiple of the modulus."""

    residues: Any
    modulus: int = 0
    base: str = ""


UNKNOWN = Value(np.int64(0), 1)


class Registers:
    """A register's value covers every instruction that sets it, so it holds throughout.

    Its threads are those of one threadgroup of each size, laid end to end in whole warps. For a
    guess and not a proof, `unknown` may say what to take for all that cannot be followed.
    """

    def __init__(
        self,
        kernel: Kernel,
        sizes: Sequence[Sequence[int]],
        wanted: Iterable[str],
        unknown: Value = UNKNOWN,
    ) -> None:
        self._variables, self._unknown = kernel.spaces, unknown
        self._values, self.threads = _special_registers(sizes)
        self._sources: dict[str, list[str]] = {}  # What each register that is set is made from.
        for each in kernel.instructions:
            operands = each.operands[1:] if _is_followed(each) else ()
            for register in each.results:
                self._sources.setdefault(register, []).extend(operands)
        needed = spread(wanted, self._sources, set())
        self._settle(
            [(r, each) for each in kernel.instructions for r in each.results if r in needed]
        )

    def __getitem__(self, operand: str) -> Value:
        return self._read(operand) or UNKNOWN

    def by_warp(self, numbers: Any) -> Any:
        """A number for each thread, or one for all, as a row for each warp."""
        return np.broadcast_to(numbers, self.threads.shape).reshape(-1, SIMD_WIDTH)

    def _read(self, operand: str) -> Value | None:
        """None for a register that nothing has set yet."""
        if operand in self._values or operand in self._sources:
            return self._values.get(operand)
        if _INTEGER.fullmatch(operand):
            return Value(np.int64((int(operand.rstrip("uU"), 0) + 2**63) % 2**64 - 2**63))
        return Value(np.int64(0), 0, operand) if operand in self._variables else self._unknown

    def _settle(self, setters: list[tuple[str, Instruction]]) -> None:
        # Only a register that is set twice can close a loop, and its modulus can only shrink.
        changed, is_first = set[str](), True
        while changed or is_first:
            stale, changed = changed, set()
            for register, each in setters:
                reads = each.operands[1:]
                is_stale = is_first or not (stale.isdisjoint(reads) and changed.isdisjoint(reads))
                if not is_stale or (new := self._evaluate(each)) is None:
                    continue
                old = self._values.get(register)
                new = new if old is None else _either(old, new)
                if old is None or new[1:] != old[1:]:
                    self._values[register] = new
                    changed.add(register)
            is_first = False

    def _evaluate(self, each: Instruction) -> Value | None:
        if not _is_followed(each):
            return self._unknown
        given = [value for operand in each.operands[1:] if (value := self._read(operand))]
        if len(given) < len(each.operands) - 1:
            return None
        types = [suffix for suffix in each.suffixes if _TYPE.fullmatch(suffix)]
        with np.errstate(over="ignore"):
            value = _apply(each, given, types[-1])
        bits = 1 if each.name == "setp" else _bits(types[0]) << ("wide" in each.suffixes)
        if not value.modulus:
            kind = types[0][0] if each.name == "cvt" and bits == 8 else "s" if bits > 1 else "u"
            return value._replace(residues=_as(value.residues, f"{kind}{bits}"))
        # An index that wraps at 32 bits is far outside threadgroup memory. A narrower one is not.
        narrowest = min(bits, _bits(types[-1]))
        wraps = narrowest < 32 or value.modulus >= 2**30
        modulus = math.gcd(value.modulus, 2 ** min(narrowest, 30)) if wraps else value.modulus
        return Value(value.residues % modulus, modulus, value.base)


def _special_registers(sizes: Sequence[Sequence[int]]) -> tuple[dict[str, Value], Any]:
    """With which of the threads exist."""
    counts = [round_up(math.prod(size), SIMD_WIDTH) for size in sizes]
    index = np.concatenate([np.arange(count) for count in counts])
    extents = np.repeat(np.array(sizes), counts, axis=0).T
    values, rest = {"%laneid": Value(index % SIMD_WIDTH)}, index
    for axis, extent in zip("xyz", extents, strict=True):
        values |= {f"%tid.{axis}": Value(rest % extent), f"%ntid.{axis}": Value(extent)}
        rest = rest // extent
    return values, rest == 0


def _is_followed(each: Instruction) -> bool:
    if each.name not in _FOLLOWED or len(each.results) != 1 or "{" in each.operands[0]:
        return False
    plain = {"lo", "hi", "wide", "to", "shared", "local", "global", "const", *_COMPARISONS}
    return all(suffix in plain or _TYPE.fullmatch(suffix) for suffix in each.suffixes)


def _apply(each: Instruction, given: list[Value], kind: str) -> Value:
    name, a, b = each.name, given[0], given[1 % len(given)]
    is_exact = not any(value.modulus or value.base for value in given)
    numbers = [_as(value.residues, kind) for value in given] if is_exact else []
    if name in ("mov", "cvta", "cvt"):
        return Value(numbers[0]) if is_exact else a
    if name == "add":
        return _sum(a, b)
    if name in ("sub", "neg", "not"):
        negated = _product(given[-1], Value(np.int64(-1)))
        return _sum(a if name == "sub" else Value(np.int64(-(name == "not"))), negated)
    if name in ("mul", "mad") and "hi" not in each.suffixes:
        product = _product(*(Value(n) for n in numbers[:2])) if is_exact else _product(a, b)
        return _sum(product, given[2]) if name == "mad" else product
    if name == "shl" and not b.modulus:
        return _product(a, Value(np.int64(1) << b.residues))
    if name == "shr" and a.modulus and not (a.base or b.modulus or np.ndim(b.residues)):
        known = a.modulus & -a.modulus  # Its bits below this one.
        if modulus := known >> int(_as(b.residues, "u32")):
            return Value(a.residues % known >> b.residues, modulus)
    if name == "selp":
        if given[2].modulus or a.base != b.base:
            return _either(a, b)
        chosen = np.where(given[2].residues, a.residues, b.residues)
        return Value(chosen, math.gcd(a.modulus, b.modulus), a.base)
    if name in _BITWISE and not (a.base or b.base):
        return _bitwise(name, a, b)
    if not is_exact or (kind == "u64" and any(np.any(number < 0) for number in numbers)):
        return Value(np.int64(0), 1, ANYWHERE * any(value.base for value in given))
    if name in _EXACT:
        return Value(_EXACT[name](*numbers))
    if name == "setp" and each.suffixes[0] in _COMPARISONS:
        return Value(np.int64(_COMPARISONS[each.suffixes[0]](*numbers)))
    if name == "mul" and _bits(kind) < 64:
        return Value(numbers[0] * numbers[1] >> _bits(kind))
    if name == "bfe" and kind == "u32":
        return Value(numbers[0] >> numbers[1] & (1 << numbers[2]) - 1)
    if name == "bfi":
        field = (1 << numbers[3]) - 1 << numbers[2]
        return Value(numbers[0] << numbers[2] & field | numbers[1] & ~field)
    return UNKNOWN


def _bits(kind: str) -> int:
    return 1 if kind == "pred" else int(kind[1:])


def _as(numbers: Any, kind: str) -> Any:
    if (bits := _bits(kind)) == 64:
        return numbers
    half = 1 << bits - 1 if kind[0] == "s" else 0
    return (numbers + half & (1 << bits) - 1) - half


def _divisor(numbers: Any) -> int:
    return abs(int(np.gcd.reduce(numbers, axis=None)))


def _either(a: Value, b: Value) -> Value:
    modulus = math.gcd(a.modulus, b.modulus, _divisor(a.residues - b.residues))
    return Value(a.residues, modulus, a.base if a.base == b.base else ANYWHERE)


def _sum(a: Value, b: Value) -> Value:
    base = ANYWHERE if a.base and b.base else a.base or b.base
    return Value(a.residues + b.residues, math.gcd(a.modulus, b.modulus), base)


def _product(a: Value, b: Value) -> Value:
    terms = (
        a.modulus * b.modulus,
        a.modulus * _divisor(b.residues),
        b.modulus * _divisor(a.residues),
    )
    return Value(a.residues * b.residues, math.gcd(*terms), ANYWHERE * bool(a.base or b.base))


def _bitwise(name: str, a: Value, b: Value) -> Value:
    """Only the bits below the modulus's lowest are known, and those that a mask clears."""
    modulus = math.gcd(a.modulus, b.modulus)
    modulus &= -modulus
    if name == "and" and modulus and not (a.modulus and b.modulus):
        mask = int(np.bitwise_or.reduce((b if a.modulus else a).residues, axis=None)) & -modulus
        modulus = mask & -mask
    return Value(_BITWISE[name](a.residues, b.residues), modulus)
