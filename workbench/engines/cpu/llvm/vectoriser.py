"""Keeps clang's loop vectoriser from miscompiling an index that wraps.

To load ``x[j % 4]`` as one vector, it takes the index for a 2-bit counter, assumes that the counter
does not wrap, and checks that before the loop. It leaves out a check that another implies, and
LLVM 20 to 22 wrongly take a wider counter's check to imply a narrower one's (llvm/llvm-project
pull request 191498). So a loop is safe if all the counters that are widened in it have one width.

Any other step that may cut a counter short has its operand mixed with a zero that the optimiser
cannot see through. The loop still vectorises, with a gather or a scatter for that access.
"""

from collections.abc import Iterator
from functools import partial

from workbench.core import flow
from workbench.engines.cpu.llvm.ir import Code, Function, Instruction, Module

_DIVISIONS = "udiv", "sdiv", "urem", "srem", "lshr"
_ANY_WIDTH = 0


def hide_wrapping(module: Module) -> None:
    """Rewrite simplified code, so that `wrapping_steps` finds none."""
    for function in module.functions.values():
        if steps := wrapping_steps(function):
            function.rewrite(partial(_hidden, {step: n for n, step in enumerate(steps)}))
            function.prepend(['%wb.zero = call i64 asm "", "=r,0"(i64 0) memory(none)'])


def wrapping_steps(function: Function) -> list[Instruction]:
    """The steps that the vectoriser must not see through."""
    found = []
    for header, body in flow.innermost_loops(function.successors()).items():
        if any(function.blocks[label][-1].op == "callbr" for label in body):
            continue  # It has been cut, and cannot be vectorised.
        steps = _counting(function, header, body)
        widths = {step: width for step in steps if (width := _width(step)) != 1}
        known = set(widths.values()) - {_ANY_WIDTH}
        allowed = 32 if 32 in known else max(known, default=None)
        found += [step for step, width in widths.items() if width != allowed]
    return found


def _counting(function: Function, header: str, body: set[str]) -> Iterator[Instruction]:
    """The steps from the loop's variables to an address, an exit or the next round's variables."""
    steps, ends = {}, []
    for each in (each for label in sorted(body) for each in function.blocks[label]):
        if each.op in ("load", "store"):
            ends.append(each.operands[1])
        elif each.op in ("br", "switch") and not body.issuperset(each.targets):
            ends += each.uses
        elif each.result and not _is_opaque(each):
            steps[each.result] = each
    variables = [each.result for each in function.blocks[header] if each.op == "phi"]
    operands = {name: step.uses for name, step in steps.items()}
    between = flow.spread(variables, flow.reverse(operands), set())
    between &= flow.spread([*ends, *variables], operands, set[str]())
    return (step for name, step in steps.items() if name in between)


def _is_opaque(step: Instruction) -> bool:
    """Whether LLVM's scalar evolution takes the result for an unknown, whatever its operands."""
    if step.op in ("and", "or", "xor"):
        return step.bits > 1 and len(step.uses) == 2 and "disjoint" not in step.flags
    return step.op.startswith(("fp", "fcmp"))


def _width(step: Instruction) -> int:
    """The width of the counter that the step may widen. One bit cannot count, and means none."""
    if step.op == "getelementptr":
        is_narrow = any("%" in part and not part.startswith("i64 ") for part in step.parts[2:])
        return _ANY_WIDTH if is_narrow else 1
    if step.op not in ("zext", "sext", "and", "ashr", *_DIVISIONS) or (bits := step.bits) <= 1:
        return 1
    if step.op in ("zext", "sext"):
        return bits
    if step.op in _DIVISIONS or not (right := step.operands[1]).lstrip("-").isdigit():
        return _ANY_WIDTH
    return bits - int(right) if step.op == "ashr" else len(f"{int(right) % 2**bits:b}".strip("0"))


def _hidden(numbers: dict[Instruction, int], step: Instruction) -> Code:
    if step not in numbers or not (bits := step.bits):
        return [step]
    name = f"%wb.hidden{numbers[step]}"
    cast = "trunc" if bits < 64 else "zext" if bits > 64 else "bitcast"
    return (
        f"{name}.zero = {cast} i64 %wb.zero to i{bits}",
        f"{name} = xor {step.parts[0]}, {name}.zero",
        step.with_operand(0, name),
    )
