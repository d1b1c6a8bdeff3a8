"""Keeps two halves in one register from block to block, as the tensor cores take and give them.

The assembler would take them apart at the end of each turn of a loop, and join them again.
"""

import re
from collections.abc import Iterator

from workbench.engines.cuda.ptx import Block, Editor, Instruction, Kernel, bits_of

_PAIR = re.compile(r"\{(%\w+), (%\w+)\}")


def kept_whole(text: str) -> str:
    if "mma.sync" not in text:
        return text
    kernel = Kernel(text)
    editor, words = Editor(kernel, "p"), dict[tuple[str, str], str]()
    updates: dict[str, list[str]] = {}  # What follows each change of a register.
    for block in kernel.blocks:
        for join, pair in _joins(block):
            if pair not in words:
                words[pair] = editor.register()
                for half in pair:
                    line = f"mov.b32 {words[pair]}, {{{', '.join(pair)}}}"
                    updates.setdefault(half, []).append(line)
            editor.replace(join, join, [f"mov.b32 {join.operands[0]}, {words[pair]}"])
    for each in kernel.instructions:
        if lines := [line for register in each.results for line in updates.get(register, ())]:
            editor.replace(each, each, [editor.original(each), *lines])
    return editor.text()


def _joins(block: Block) -> Iterator[tuple[Instruction, tuple[str, str]]]:
    """Each joining of two halves that are as they were when the block began."""
    origins: dict[str, str] = {}  # For what the block has set, the register that it copies, or "".
    for each in block.instructions:
        is_move = each.name == "mov" and not each.guard
        if is_move and each.opcode == "mov.b32" and (found := _PAIR.fullmatch(each.operands[1])):
            low, high = (origins.get(half, half) for half in found.groups())
            if all(bits_of(half) == 16 and half not in origins for half in (low, high)):
                yield each, (low, high)
        source = each.operands[1] if is_move and each.suffixes[0][1:] == "16" else ""
        origins |= dict.fromkeys(each.results, origins.get(source, source))
