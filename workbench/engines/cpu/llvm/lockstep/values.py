"""Works out integers and addresses for all of a group's threads at once, where they are known."""

import operator
import re
from collections.abc import Callable

import numpy as np

from workbench.engines.cpu.llvm.accesses import indexing
from workbench.engines.cpu.llvm.ir import Instruction, Module

Value = np.ndarray | None  # Unsigned, with an element for each thread or one for all. Or unknown.
Formula = tuple[Callable[..., np.ndarray], list[str]]  # A function, and its operands.

_UNSIGNED: dict[str, Callable[..., np.ndarray]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "udiv": operator.floordiv,
    "urem": operator.mod,
}
_SIGNED: dict[str, Callable[..., np.ndarray]] = {
    "ashr": operator.rshift,
    "sdiv": lambda a, b: (a - np.fmod(a, b)) // b,
    "srem": np.fmod,
}
_RELATIONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def constant(text: str, bits: int = 64) -> Value:
    text = {"true": "1", "false": "0"}.get(text, text)
    return np.array([int(text) % 2**bits], np.uint64) if text.lstrip("-").isdigit() else None


def signed(value: np.ndarray, bits: int) -> np.ndarray:
    return (value << np.uint64(64 - bits)).view(np.int64) >> 64 - bits


def unsigned(value: np.ndarray, bits: int) -> np.ndarray:
    return value.astype(np.uint64, copy=False) & np.uint64(2**bits - 1)


def formula(module: Module, each: Instruction) -> Formula | None:
    """How to compute an instruction's result. Bits above an operand's width may hold anything."""
    if (op := each.op) == "getelementptr":
        return _address(module, each)
    is_wide = any(int(bits) > 64 for bits in re.findall(r" i(\d+)", each.text))
    if op == "call" or "<" in each.text or is_wide:
        return None
    if not (bits := each.bits or 64 * each.parts[0].startswith("ptr ")):
        return None
    operands = each.operands
    if op in _UNSIGNED:
        return lambda a, b: _UNSIGNED[op](unsigned(a, bits), unsigned(b, bits)), operands
    if op in _SIGNED:
        return lambda a, b: unsigned(_SIGNED[op](signed(a, bits), signed(b, bits)), 64), operands
    if op == "icmp":
        predicate = each.flags[-1]
        relation, read = _RELATIONS[predicate[-2:]], signed if predicate[0] == "s" else unsigned
        return lambda a, b: unsigned(relation(read(a, bits), read(b, bits)), 1), operands
    if op == "select":
        return _selected, operands
    if op in ("zext", "trunc", "freeze"):
        return lambda a: unsigned(a, bits), operands
    if op == "sext":
        return lambda a: unsigned(signed(a, bits), 64), operands
    return None


def _selected(test: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(unsigned(test, 1), first, second)


def _address(module: Module, step: Instruction) -> Formula | None:
    if not all(index.startswith("i") for index in step.parts[2:]):
        return None
    offset, steps = indexing(module, step)
    scales = [(int(index.split()[0][1:]), scale) for index, scale in steps]

    def compute(start: np.ndarray, *values: np.ndarray) -> np.ndarray:
        total = start.view(np.int64) + offset
        for value, (bits, scale) in zip(values, scales, strict=True):
            total = total + signed(value, bits) * scale
        return total.view(np.uint64)

    return compute, [step.operands[1], *(index.split()[-1] for index, _ in steps)]
