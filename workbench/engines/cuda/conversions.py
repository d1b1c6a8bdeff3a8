"""Makes floats of 16-bit integers by subtracting, which a card does several times as fast.

The float 2**23 + n has n in its low bits, and 0x4b00 in its high ones.
"""

from workbench.engines.cuda.ptx import Editor, Instruction, Kernel, bits_of

_CONVERSION = "cvt.rn.f32.u16"


def by_subtracting(text: str) -> str:
    if _CONVERSION not in text:
        return text
    kernel = Kernel(text)
    editor = Editor(kernel, "c")
    for block in kernel.blocks:
        setters: dict[str, Instruction] = {}
        for each in block.instructions:
            if each.opcode == _CONVERSION and not each.guard and bits_of(each.operands[1]) == 16:
                _convert(editor, each, setters.get(each.operands[1]))
            setters |= dict.fromkeys(each.results, each)
    return editor.text()


def _convert(editor: Editor, each: Instruction, setter: Instruction | None) -> None:
    (result, source), word, lines = each.operands, editor.register(), []
    if setter and _is_mask(setter):
        # Masking comes last, so that the fields of one word share the rest.
        (_, whole, mask), biased = setter.operands, editor.register()
        early = f"mov.b32 {biased}, {{{whole}, 0x4b00}}"
        editor.replace(setter, setter, [early, editor.original(setter)])
        lines.append(f"and.b32 {word}, {biased}, {int(mask) | ~0xFFFF}")
    else:
        lines.append(f"mov.b32 {word}, {{{source}, 0x4b00}}")
    editor.replace(each, each, [*lines, f"sub.rn.f32 {result}, {word}, 0f4B000000"])


def _is_mask(each: Instruction) -> bool:
    return each.opcode == "and.b16" and not each.guard and each.operands[2].lstrip("-").isdigit()
