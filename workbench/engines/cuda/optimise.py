"""Improves a kernel's PTX in the ways that NVRTC cannot."""

from collections.abc import Sequence

from workbench.engines.cuda import conversions, matrices, pairs, transposes, uniform, widen
from workbench.engines.cuda.ptx import Editor, Kernel


def optimised(text: str, architecture: str, block: Sequence[int], is_renumbered: bool) -> str:
    """`block` is the size of every threadgroup, in whole warps, or else empty."""
    if "/* part " in text or "/* multiply " in text:
        kernel = Kernel(text)
        editor, lanes = Editor(kernel, "m"), uniform.analyse(kernel, block)
        for vote in lanes.needless:
            editor.replace(vote, vote, [])
        for each in lanes.whole if block else ():
            guard = f"@{each.guard} " * bool(each.guard)
            editor.replace(each, each, [f"{guard}mov.b32 {each.operands[0]}, -1"])
        together = lanes.together if block else set()
        matrices.expand(kernel, editor, int(architecture[3:]), is_renumbered, together)
        text = editor.text()
    text = transposes.loaded_turned(widen.widened(text, block), block)
    return pairs.kept_whole(conversions.by_subtracting(text))
