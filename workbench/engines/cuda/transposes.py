"""Loads the right factor of a product from threadgroup memory as the tensor cores want it.

They take it by columns. Turning it in registers costs several times as much as loading it, and
`ldmatrix` turns it for nothing, where its rows or its columns are known to be aligned runs.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from workbench.core.launch import SIMD_WIDTH
from workbench.engines.cuda.addresses import ANYWHERE, Registers
from workbench.engines.cuda.distances import Distances
from workbench.engines.cuda.ptx import (
    PURE,
    Block,
    Editor,
    Instruction,
    Kernel,
    aligned,
    bits_of,
    low_word,
)

_LANE = np.arange(SIMD_WIDTH)


class _Half(NamedTuple):
    """Where 16 bits of a register were loaded from."""

    load: Instruction
    offset: int
    epoch: int  # Memory and addresses are the same for loads of one epoch.


def loaded_turned(text: str, block: Sequence[int]) -> str:
    if "movmatrix" not in text:
        return text
    kernel = Kernel(_rebased(Kernel(aligned(text)), block))
    found = [(at, *each) for at in kernel.blocks for each in _turns(at)]
    bases = {half.load.address[0] for _, _, pair in found for half in pair}
    registers, editor = Registers(kernel, [block], bases), Editor(kernel, "t")
    distances = cache(partial(Distances, kernel, block, registers))
    for at, turn, pair in found:
        if not (strides := _strides(registers, distances, pair)):
            continue
        (row, column), load = strides, pair[0].load
        lane, part, address, word = (editor.register() for _ in range(4))
        # Each of eight lanes names the start of a run. They go from their own first element.
        lines = [f"mov.u32 {lane}, %laneid", f"mov.u32 {address}, 0"]
        for bits, times in (("0, 3", max(strides)), ("2, 3", -row), ("0, 2", -2 * column)):
            lines += [f"bfe.u32 {part}, {lane}, {bits}"]
            lines += [f"mad.lo.s32 {address}, {part}, {times}, {address}"]
        lines += [low_word(part, load.address[0]), f"add.s32 {address}, {part}, {address}"]
        name = f"ldmatrix.sync.aligned.m8n8.x1{'.trans' * (column == 2)}.shared.b16"
        # It reads what other lanes were to read, which they may just have written.
        waits = ["bar.warp.sync -1"] * any(map(_may_write, at.instructions))
        lines += [*waits, f"{name} {{{word}}}, [{address}+{pair[0].offset}]", *waits]
        editor.replace(load, load, [*lines, editor.original(load)])
        editor.replace(turn, turn, [f"mov.b32 {turn.operands[0]}, {word}"])
    return editor.text()


def _rebased(kernel: Kernel, block: Sequence[int]) -> str:
    """A tile's loads share one register. NVRTC may give each its own, and run short of them."""
    loads = [
        [each for each in at.instructions if each.name == "ld" and each.suffixes[0] == "shared"]
        for at in kernel.blocks
        if any(each.name == "movmatrix" for each in at.instructions)
    ]
    registers = Registers(kernel, [block], {each.address[0] for at in loads for each in at})
    editor = Editor(kernel, "b")
    for at in loads:
        firsts: dict[tuple[str, bytes], tuple[str, int]] = {}
        for each in at:
            (base, offset), value = each.address, registers[each.address[0]]
            if value.modulus or value.base in ("", ANYWHERE) or each.guard:
                continue
            start = int(np.ravel(value.residues)[0])
            key = value.base, np.ravel(value.residues - start).tobytes()
            base, origin = firsts.setdefault(key, (base, start))
            address = f"[{base}+{offset + start - origin}]"
            editor.replace(each, each, [f"{each.opcode} {each.operands[0]}, {address}"])
    return editor.text()


def _may_write(each: Instruction) -> bool:
    return each.name in ("st", "atom", "red") and each.space in ("shared", "")


def _turns(block: Block) -> Iterator[tuple[Instruction, tuple[_Half, ...]]]:
    """Each transpose of a matrix that this block has loaded."""
    held: dict[str, tuple[_Half, ...]] = {}
    epoch, bases = 0, set[str]()
    for each in block.instructions:
        halves: tuple[_Half, ...] = ()
        if each.name == "ld" and each.suffixes[0] == "shared" and each.size in (2, 4):
            if not each.suffixes[-1].endswith("8"):
                halves = tuple(
                    _Half(each, each.address[1] + i, epoch) for i in range(0, each.size, 2)
                )
        elif each.name == "mov" and all(source in held for source in each.sources):
            halves = tuple(half for source in each.sources for half in held[source])
        elif each.name == "movmatrix":
            pair = held.get(each.operands[1], ())
            if len(pair) == 2 and pair[0].epoch == pair[1].epoch:
                yield each, pair
        bases.update(half.load.address[0] for half in halves)
        epoch += each.name not in (*PURE, "ld") or not bases.isdisjoint(each.results)
        for register in each.results:
            held.pop(register, None)
        if not each.guard and halves and 16 * len(halves) == sum(map(bits_of, each.results)):
            parts = iter(halves)
            held |= {r: tuple(next(parts) for _ in range(bits_of(r) // 16)) for r in each.results}


def _strides(
    registers: Registers, distances: Callable[[], Distances], pair: tuple[_Half, ...]
) -> tuple[int, int] | None:
    """The bytes from row to row and from column to column, if `ldmatrix` can load it."""
    bases = [half.load.address[0] for half in pair]
    one, other = (registers[base] for base in bases)
    if one.base in ("", ANYWHERE) or one.base != other.base or one.modulus % 16:
        return None
    first = registers.by_warp(one.residues + pair[0].offset)
    gaps = registers.by_warp(other.residues + pair[1].offset) - first
    if one.modulus or other.modulus:  # A loop moves it.
        if bases[0] != bases[1] or (apart := distances()[bases[0]]) is None:
            return None
    else:
        apart = first - first[:, :1]
    row, column = int(apart[0, 4]), int(gaps[0, 0])
    regular = _LANE // 4 * row + _LANE % 4 * 2 * column
    is_regular = (apart == regular).all() and (gaps == column).all()
    is_aligned = not (first[:, 0] % 16).any() and max(row, column) % 16 == 0
    return (row, column) if is_regular and is_aligned and min(row, column) == 2 else None
