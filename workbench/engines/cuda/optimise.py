"""Improves a kernel's PTX in the ways that NVRTC cannot."""

import re
from collections.abc import Sequence

from workbench.engines.cuda import matrices, transposes, uniform, widen
from workbench.engines.cuda.ptx import Editor, Kernel

_FROM_SHORT = re.compile(r"cvt\.rn\.f32\.u16\s+(%\w+), (%\w+);")
# A card adds several times as fast as it converts 16 bits, and 2**23 + n has n in its low bits.
_BY_ADDING = (
    r"{ .reg .b32 sum; cvt.u32.u16 sum, \2; or.b32 sum, sum, 0x4b000000;"
    r" sub.rn.f32 \1, sum, 0f4B000000; }"
)


def optimised(text: str, architecture: str, block: Sequence[int], is_renumbered: bool) -> str:
    """`block` is the size of every threadgroup, in whole warps, or else empty."""
    if "/* part " in text or "/* multiply " in text:
        kernel = Kernel(text)
        editor, lanes = Editor(kernel, "m"), uniform.analyse(kernel, block)
        for vote in lanes.needless:
            editor.replace(vote, vote, [])
        together = lanes.together if block else set()
        matrices.expand(kernel, editor, int(architecture[3:]), is_renumbered, together)
        text = editor.text()
    text = transposes.loaded_turned(widen.widened(text, block), block)
    return _FROM_SHORT.sub(_BY_ADDING, text)
