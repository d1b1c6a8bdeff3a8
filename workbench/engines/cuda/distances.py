"""Finds registers in which lanes stay a fixed distance apart, as in a pointer that a loop moves."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.engines.cuda import uniform
from workbench.engines.cuda.addresses import ANYWHERE, Registers
from workbench.engines.cuda.ptx import Instruction, Kernel

# The low 32 bits of their results follow from those of their operands.
_LINEAR = re.compile(r"(mov|cvt|add|sub|shl|mul|mad)(\.lo|\.wide)?(\.[bsu](32|64))+")


class Distances:
    """For each warp, how much more each lane holds than the first, modulo 2**32."""

    def __init__(self, kernel: Kernel, block: Sequence[int], registers: Registers) -> None:
        self._registers, self._lanes = registers, uniform.analyse(kernel, block)
        self._found: dict[str, Any] = {}
        setters = [
            (each, at in self._lanes.divergent or bool(each.guard))
            for at in kernel.blocks
            for each in at.instructions
            if each.results
        ]
        # A loop's first value is a guess at the rest. It stands only if every setter agrees.
        size = None
        while size != (size := len(self._found)):
            for each, _ in setters:
                if self[each.results[0]] is None and (found := self._of(each)) is not None:
                    self._found[each.results[0]] = found
        size = None
        while size != (size := len(self._found)):
            for each, is_partial in setters:
                for register in self._found.keys() & each.results:
                    if is_partial or not np.array_equal(self._of(each), self._found[register]):
                        del self._found[register]

    def __getitem__(self, operand: str) -> Any:
        """None if they may change."""
        value = self._registers[operand]
        if value.modulus or value.base == ANYWHERE:
            if operand not in self._lanes.alike:
                return self._found.get(operand)
            return self._registers.by_warp(np.int32(0))
        warps = self._registers.by_warp(value.residues)
        return (warps - warps[:, :1]).astype(np.int32)

    def _of(self, each: Instruction) -> Any:
        if not _LINEAR.fullmatch(each.opcode) or len(each.results) != 1:
            return None
        name, given = each.name, [self[operand] for operand in each.operands[1:]]
        if any(distance is None for distance in given):
            return None
        if name in ("mov", "cvt", "add", "sub"):
            return given[0] - given[1] if name == "sub" else sum(given)
        if not each.operands[2].isdigit():
            return None
        factor = np.int64(each.operands[2])
        product = given[0] * (1 << factor if name == "shl" else factor)
        return (product + sum(given[2:])).astype(np.int32)
