"""Spares a vector loop its masked loads and stores while all its lanes are on.

A guard such as ``if (i >= n) return;`` makes every access a masked one. AMD's cores before Zen 4
run those many times slower than plain ones, so each gets a branch to a plain twin.
"""

import re
from itertools import count

from workbench.core.flow import innermost_loops
from workbench.engines.cpu.llvm.ir import Function, Instruction, Module, leading_type, parse

_SLOW_CORES = re.compile(r'"target-cpu"="znver[123]"')
_MASKED = "llvm.masked.load.", "llvm.masked.store."
_LIKELY = '!prof !{!"branch_weights", i32 64, i32 1}'


def may_be_slow(module: Module) -> bool:
    """Whether vectorising this simplified code may give it masks that are worth avoiding."""
    loops = (innermost_loops(each.successors()).values() for each in module.functions.values())
    branches = (len(body) > 1 for bodies in loops for body in bodies)
    return any(map(_SLOW_CORES.search, module.rest)) and any(branches)


def bypass(function: Function) -> None:
    """Rewrite vectorised code."""
    blocks: dict[str, list[Instruction]] = {}
    last_piece, names = {}, (f"%wb.mask{number}" for number in count())
    for label, block in function.blocks.items():
        piece = blocks[label] = []
        tests: dict[str, str] = {}  # By mask, whether it is all on.
        for each in block:
            if not each.callee.startswith(_MASKED):
                piece.append(each)
                continue
            name, mask = next(names), each.parts[1 if each.result else 2]
            if mask not in tests:
                lanes, tests[mask] = mask[1:].partition(" ")[0], f"{name}.all"
                bits = f"{name}.bits = bitcast {mask} to i{lanes}"
                piece += parse([bits, f"{name}.all = icmp eq i{lanes} {name}.bits, -1"])
            branch = f"br i1 {tests[mask]}, label {name}.plain, label {name}.masked, {_LIKELY}"
            piece += parse([branch])
            blocks |= _both_ways(each, name)
            piece, last_piece[label] = blocks[name], name
    function.blocks = blocks
    function.rewrite(lambda each: [each.renamed(last_piece) if each.op == "phi" else each])


def _both_ways(access: Instruction, name: str) -> dict[str, list[Instruction]]:
    """A block for each way to make the access, and the one called ``name`` in which they meet."""
    if access.result:
        type, pointer = leading_type(access.parts[2]), access.operands[0]
        plain = f"{name}.a = load {type}, ptr {pointer}, align 1"
        masked = f"{name}.b = {access.text}"
        ways = f"[ {name}.a, {name}.plain ], [ {name}.b, {name}.masked ]"
        joined = [f"{access.result} = phi {type} {ways}"]
    else:
        plain = f"store {access.parts[0]}, ptr {access.operands[1]}, align 1"
        masked, joined = access.text, []
    onward = f"br label {name}"
    ways_on = {f"{name}.plain": [plain, onward], f"{name}.masked": [masked, onward], name: joined}
    return {label: parse(code) for label, code in ways_on.items()}
