"""Keeps clang's loop vectoriser from miscompiling an index that wraps.

To load ``x[j % 4]`` as one vector, it takes the index for a 2-bit counter, assumes that the counter
does not wrap, and checks that before the loop. It leaves out a check that another implies, and
LLVM 20 to 22 wrongly take a wider counter's check to imply a narrower one's (llvm/llvm-project
pull request 191498). So a loop is safe if all the counters that are widened in it have one width.

Any other step that may cut a counter short has its operand mixed with a zero that the optimiser
cannot see through. The loop still vectorises, with a gather or a scatter for that access.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from workbench.engines.cpu.llvm.ir import (
    LOCAL,
    NAME,
    TARGET,
    Function,
    Module,
    innermost_loops,
    spread,
)

_STEP = re.compile(rf"  (?:(%{NAME}) = )?(?:\w*tail )?(\w+) (.*)")
_OPERANDS = re.compile(rf"(?:\w+ )*?i(\d+) (%{NAME}|[-\w]+)(?:, (%{NAME}|[-\w]+))?")
_ADDRESS = re.compile(rf", ptr (%{NAME})")
_NARROW_INDEX = re.compile(r", i(?!64 )\d+ %")
_DIVISIONS = "udiv", "sdiv", "urem", "srem", "lshr"
_ANY_WIDTH = 0


class Step(NamedTuple):
    """An instruction."""

    result: str | None
    operation: str
    text: str  # All that follows the operation.
    line: str


def hide_wrapping(module: Module) -> None:
    """Rewrite simplified code, so that `wrapping_steps` finds none."""
    for function in module.functions.values():
        if steps := wrapping_steps(function):
            names = (f"%wb.hidden{n}" for n in count())
            label, *lines = function.lines
            function.lines = [label, '  %wb.zero = call i64 asm "", "=r,0"(i64 0) memory(none)']
            for line in lines:
                function.lines += _hidden(steps[line], names) if line in steps else [line]


def wrapping_steps(function: Function) -> dict[str, Step]:
    """The steps that the vectoriser must not see through, by their lines."""
    blocks, found = function.blocks(), dict[str, Step]()
    for loop in innermost_loops(blocks):
        if any(blocks[label][-1].startswith("  callbr ") for label in loop):
            continue  # It has been cut, and cannot be vectorised.
        widths = {step: width for step in _counting(blocks, loop) if (width := _width(step)) != 1}
        known = set(widths.values()) - {_ANY_WIDTH}
        allowed = 32 if 32 in known else max(known, default=None)
        found |= {step.line: step for step, width in widths.items() if width != allowed}
    return found


def _counting(blocks: dict[str, list[str]], loop: list[str]) -> Iterator[Step]:
    """The steps from the loop's variables to an address, an exit or the next round's variables."""
    steps: dict[str, Step] = {}
    inside, variables, ends = set(loop), [], []
    for label in loop:
        for line in blocks[label]:
            if not (match := _STEP.match(line)):
                continue
            step = Step(match[1], match[2], match[3], line)
            if step.operation in ("load", "store"):
                ends += _ADDRESS.findall(step.text)
            elif step.operation in ("br", "switch"):
                if not inside.issuperset(TARGET.findall(step.text)):
                    ends += LOCAL.findall(step.text)
            elif step.result and not _is_opaque(step):
                steps[step.result] = step
                if step.operation == "phi" and label == loop[0]:
                    variables.append(step.result)
    operands = {name: LOCAL.findall(step.text) for name, step in steps.items()}
    users: dict[str, list[str]] = {}
    for name, used in operands.items():
        for operand in used:
            users.setdefault(operand, []).append(name)
    between = spread(variables, users, set()) & spread([*ends, *variables], operands, set())
    return (steps[name] for name in between)


def _is_opaque(step: Step) -> bool:
    """Whether LLVM's scalar evolution takes the result for an unknown, whatever its operands."""
    if step.operation in ("and", "or", "xor") and (operands := _OPERANDS.match(step.text)):
        bits, left, right = operands.groups()
        return bits != "1" and left[0] == right[0] == "%" and "disjoint" not in step.text
    return step.operation.startswith(("fp", "fcmp"))


def _width(step: Step) -> int:
    """The width of the counter that the step may widen. One bit cannot count, and means none."""
    if step.operation == "getelementptr":
        return _ANY_WIDTH if _NARROW_INDEX.search(step.text) else 1
    if not (operands := _OPERANDS.match(step.text)) or operands[1] == "1":
        return 1
    bits, right = int(operands[1]), operands[3]
    if step.operation in ("zext", "sext"):
        return bits
    if step.operation not in ("and", "ashr", *_DIVISIONS):
        return 1
    if step.operation in _DIVISIONS or not right.lstrip("-").isdigit():
        return _ANY_WIDTH
    if step.operation == "ashr":
        return bits - int(right)
    return len(f"{int(right) % 2**bits:b}".strip("0"))


def _hidden(step: Step, names: Iterator[str]) -> list[str]:
    if step.operation == "getelementptr" or not (operands := _OPERANDS.match(step.text)):
        return [step.line]
    bits, name = int(operands[1]), next(names)
    cast = "trunc" if bits < 64 else "zext" if bits > 64 else "bitcast"
    text = step.text[: operands.start(2)] + name + step.text[operands.end(2) :]
    return [
        f"  {name}.zero = {cast} i64 %wb.zero to i{bits}",
        f"  {name} = xor i{bits} {operands[2]}, {name}.zero",
        f"  {step.result} = {step.operation} {text}",
    ]
