"""What to do about an error of the verdict, where that differs from an engine's error."""

import re
from collections.abc import Sequence

from workbench.core.launch import Source
from workbench.msl import hints

_MATRIX = r"'(?:const |device |constant |threadgroup )*(?:half|float)[234]x[234]'"
_VECTOR = r"'(?:\w+ )*(?:packed_)?(?:bool|u?char|u?short|u?int|u?long|half|b?float)[234]'"
_SCALAR = r"'(?:\w+ )*(?:u?char|u?short|u?int|u?long|half|float)'"
_OWN = [
    ("^redefinition of|already a kernel named", "Remove one, or give it another name."),
    (
        r"member function for call to '(sample|gather)|'(level|bias|gradient\w+|min_lod_clamp)'",
        "Give a sampler, a coordinate of floats and an array's layer. Then level(x), bias(x) or"
        " gradient2d(dx, dy) may follow, and then an offset of ints.",
    ),
    (
        r"constructor for .*\bsampler'|'(lod_clamp|max_anisotropy)'",
        "A sampler takes options such as coord::pixel, address::repeat and filter::linear.",
    ),
    ("has this method|this kind of texture", "Remove it, or use another kind of texture."),
    ("texture cannot be|texture_buffer cannot", "Give it access::read."),
    ("a (depth )?texture holds", "Name one component's type, as in texture2d<float>."),
    (r"\[\[(texture|sampler)\]\] takes", "Take it by value, and match the attribute to its type."),
    ("(texture|sampler|threadgroup)'s index must", "Count each kind of resource from 0."),
    (r"more than \d+ buffers", "Put several buffers into one, or into a struct of pointers."),
    (f"(constructor|conversion).* {_MATRIX}$", "Give one scalar, every column or every element."),
    (f"invalid operands.*{_MATRIX}", "Their shapes and element types must fit, as in float4x4."),
    (f"operands .*{_SCALAR} and {_SCALAR}", "% and bitwise operators take integers. See fmod."),
    (f"(conver|assign|initialize)(?!.*'bool).*{_VECTOR}.* to {_SCALAR}", "Take a part, as in v.x."),
    ("swizzle names a component", "A vector of two has x and y, and one of three has z too."),
]
# Only where nothing more exact is known.
_LAST = [
    (r"'(thread|device|constant|threadgroup) [^']*[*\[]", "Declare both in one address space."),
    ("no matching (member )?function", "Convert its arguments to the types that it takes."),
]


def cure(message: str, source: Source, line: str, notes: Sequence[str]) -> str:
    """Advice on ``message``, which is about the user's ``line``; or "" if there is none."""
    own, last = (
        next((advice for pattern, advice in table if re.search(pattern, message)), "")
        for table in (_OWN, _LAST)
    )
    return own or hints.hint(message, source, line, notes) or last
