"""Tab completion in ``%%metal`` cells."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from IPython.core.completer import SimpleCompletion, context_matcher

from workbench.calls.options import MATH_MODES
from workbench.core.dtypes import BY_NAME
from workbench.engines import KINDS
from workbench.errors import LaunchError
from workbench.msl.signature import ATTRIBUTES
from workbench.msl.tokens import identifiers
from workbench.msl.versions import VERSIONS
from workbench.ui.magics import flags

_SCALARS = "bool char uchar short ushort int uint long ulong half bfloat float"
_MATHS = """
    abs acos acosh asin asinh atan atan2 atanh ceil clamp copysign cos cosh cospi divide exp exp10
    exp2 fabs fdim floor fma fmax fmin fmod fract frexp ilogb ldexp log log10 log2 max max3 median3
    min min3 mix modf nextafter pow powr rint round rsqrt saturate sign sin sincos sinh sinpi
    smoothstep sqrt step tan tanh tanpi trunc
"""
_FUNCTIONS = """
    absdiff addsat all any as_type clz cross ctz determinant distance dot extract_bits insert_bits
    isfinite isinf isnan length length_squared mad24 madhi mul24 mulhi normalize popcount
    reverse_bits rotate select signbit subsat transpose elem_to_loc threadgroup_barrier
    simdgroup_barrier simdgroup_load simdgroup_store simdgroup_multiply
    simdgroup_multiply_accumulate make_filled_simdgroup_matrix
"""
_SIMD = """
    all and any ballot broadcast broadcast_first is_first max min or prefix_exclusive_product
    prefix_exclusive_sum prefix_inclusive_product prefix_inclusive_sum product shuffle shuffle_down
    shuffle_rotate_down shuffle_rotate_up shuffle_up shuffle_xor sum xor
"""
_ATOMICS = """
    load store exchange compare_exchange_weak fetch_add fetch_sub fetch_min fetch_max fetch_and
    fetch_or fetch_xor
"""
_TYPES = """
    atomic_int atomic_uint atomic_float complex64_t numeric_limits simdgroup_matrix
    simdgroup_float8x8 simdgroup_half8x8 simdgroup_bfloat8x8
"""
_KEYWORDS = """
    kernel device constant threadgroup thread constexpr const template typename static_cast
    reinterpret_cast return buffer function_constant host_name metal fast precise mem_flags
    memory_order_relaxed INFINITY NAN M_PI_F
"""
BUILT_INS = {
    **dict.fromkeys(_KEYWORDS.split(), "keyword"),
    **dict.fromkeys(ATTRIBUTES, "property"),
    **{scalar + n: "class" for scalar in _SCALARS.split() for n in ("", "2", "3", "4")},
    **dict.fromkeys(_TYPES.split(), "class"),
    **dict.fromkeys((_MATHS + _FUNCTIONS).split(), "function"),
    **{f"simd_{name}": "function" for name in _SIMD.split()},
    **{f"atomic_{name}_explicit": "function" for name in _ATOMICS.split()},
}
_MEMBERS = {
    "mem_flags": ["mem_none", "mem_device", "mem_threadgroup"],
    "fast": _MATHS.split(),
    "precise": _MATHS.split(),
}
_WORDS = {"--device": KINDS, "--dtype": tuple(BY_NAME), "--math": MATH_MODES, "--metal": VERSIONS}
_MAGIC = re.compile(r"\s*%%metal[ \t\r\n]((?<=[ \t])(?:\\\r?\n|.)*)?")


def register(shell: Any, undo: ExitStack) -> None:
    @context_matcher(priority=100, identifier="workbench.metal")
    def matcher(context: Any) -> Any:
        lines = context.full_text.split("\n")[: context.cursor_line]
        before = "\n".join([*lines, context.text_until_cursor])
        found = complete(before, context.full_text, shell.user_ns)
        if found is None:
            return {"completions": []}
        word, matches = found
        # With no match, IPython would go on to offer Python's names.
        matches = matches or {word: "text"}
        completions = [SimpleCompletion(text, type=kind) for text, kind in matches.items()]
        return {"completions": completions, "matched_fragment": word, "suppress": True}

    shell.Completer.custom_matchers.append(matcher)
    undo.callback(shell.Completer.custom_matchers.remove, matcher)


def complete(before: str, cell: str, variables: Iterable[str]) -> tuple[str, dict[str, str]] | None:
    """The word before the cursor, and the kind of each way to finish it. None in other cells."""
    if not (magic := _MAGIC.match(before)):
        return None
    lead, word = re.split(r"(\W+)", before[-200:].rjust(201))[-2:]
    owner = re.search(r"(\w+)::\w*$", before[-200:])
    if magic[1] is not None and magic.end() == len(before):
        flag, last = re.split(r"[\s=]+", before)[-2:]
        if last.startswith("-"):
            word, known = last, dict.fromkeys(flags.FLAGS, "param")
        elif flag in _WORDS:
            known = dict.fromkeys(_WORDS[flag], "keyword")
        elif lead.endswith("."):
            return None
        else:
            known = {name: "instance" for name in variables if not name.startswith("_")}
    elif owner and owner[1] in _MEMBERS:
        known = dict.fromkeys(_MEMBERS[owner[1]], "function")
    elif lead.endswith("."):
        known = dict.fromkeys("xyzw", "property")
    else:
        known = dict.fromkeys(_own_names(magic[1] or "", cell) - {word}, "instance") | BUILT_INS
    return word, {text: kind for text, kind in sorted(known.items()) if text.startswith(word)}


def _own_names(line: str, cell: str) -> set[str]:
    names = identifiers(cell.partition(line)[2] if line else cell)
    try:
        parsed = flags.parse(line.replace("\\\n", " "))
    except LaunchError:
        return names
    inputs = [name or text for name, text in parsed.inputs if (name or text).isidentifier()]
    parts = ("", "_shape", "_strides", "_ndim")
    names |= {name + part for name in inputs for part in parts}
    return names.union(parsed.outputs, *parsed.pairs.values())
