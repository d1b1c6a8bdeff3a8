"""Tab completion in ``%%metal`` cells."""

import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from IPython.core.completer import Completion

from workbench.calls.options import MATH_MODES
from workbench.core.dtypes import BY_NAME
from workbench.engines import KINDS
from workbench.errors import LaunchError
from workbench.msl.signature import ATTRIBUTES
from workbench.msl.tokens import is_whole_file
from workbench.msl.versions import VERSIONS
from workbench.ui.magics import flags
from workbench.ui.magics.built_ins import built_ins

MAGIC = re.compile(r"\s*%%metal[ \t\r\n]((?<=[ \t])(?:\\\r?\n|.)*)?")

_SCALARS = "bool char uchar short ushort int uint long ulong half bfloat float"
_TYPES = """
    void auto size_t atomic_int atomic_uint atomic_float complex64_t numeric_limits simdgroup_matrix
    simdgroup_float8x8 simdgroup_half8x8 simdgroup_bfloat8x8 sampler texture1d texture2d texture3d
    texture2d_array
"""
_KEYWORDS = """
    break case const constexpr continue default do else false for if inline metal namespace
    reinterpret_cast return sizeof static_cast struct switch template true typename using while
"""
_LANGUAGE = {
    **dict.fromkeys(_KEYWORDS.split(), "keyword"),
    **{scalar + n: "class" for scalar in _SCALARS.split() for n in ("", "2", "3", "4")},
    **dict.fromkeys(_TYPES.split(), "class"),
}
_BINDINGS = ("buffer", "threadgroup", "texture", "sampler", "function_constant")
_IN_BRACKETS = [*ATTRIBUTES, *_BINDINGS, "host_name", "kernel"]
_TWO_PRECISIONS = """
    acos acosh asin asinh atan atan2 atanh clamp cos cosh cospi divide exp exp10 exp2 fmax fmin log
    log10 log2 pow powr rsqrt saturate sin sincos sinh sinpi sqrt tan tanh tanpi
"""
_WORDS = {"--device": KINDS, "--dtype": tuple(BY_NAME), "--math": MATH_MODES, "--metal": VERSIONS}
_PROSE = re.compile(r'//.*|/\*[\s\S]*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"?')
_NAME = re.compile(r"\b[^\W\d]\w*")


def register(shell: Any, undo: ExitStack) -> None:
    """Not as a matcher: IPython 7's see only one line, and later ones cannot offer nothing."""
    completer, original = shell.Completer, shell.Completer.completions

    def completions(text: str, offset: int) -> Iterator[Completion]:
        found = complete(text[:offset], text, shell.user_ns)
        if found is None:
            yield from original(text, offset)
            return
        word, matches = found
        rest = re.split(r"\W", text[offset:], maxsplit=1)[0]
        for match, kind in matches.items():
            end = offset + len(rest) * match[len(word) :].endswith(rest)  # Not written twice.
            yield Completion(offset - len(word), end, match, type=kind, signature="")

    completer.completions = completions
    undo.callback(setattr, completer, "completions", original)


def complete(before: str, cell: str, variables: Iterable[str]) -> tuple[str, dict[str, str]] | None:
    """The word before the cursor, and the kind of each way to finish it. None is for Python."""
    if not (magic := MAGIC.match(before)):
        return None
    lead, word = re.split(r"(\W+)", before[-200:].rjust(201))[-2:]
    if magic[1] is not None and magic.end() == len(before):
        flag, last = re.split(r"[\s=]+", before)[-2:]
        if last.startswith("-"):
            word, known = last, dict.fromkeys(flags.FLAGS, "param")
        elif flag in _WORDS:
            word, known = last, dict.fromkeys(_WORDS[flag], "keyword")
        elif lead.endswith("."):
            return None
        else:
            known = {name: "instance" for name in variables if not name.startswith("_")}
    else:
        after = re.sub(r"^\w*", "", cell[len(before) :])
        known = _in_metal(magic[1] or "", before[magic.end() : len(before) - len(word)], after)
    return word, {text: kind for text, kind in sorted(known.items()) if text.startswith(word)}


def _in_metal(line: str, before: str, after: str) -> dict[str, str]:
    """What may stand between ``before`` and ``after``."""
    before = _PROSE.sub(" ", before + "\0")
    if not before.endswith("\0"):  # A comment or a string has swallowed the cursor.
        return {}
    code = before[:-1] + " " + _PROSE.sub(" ", after)
    near, table = before[-200:-1], built_ins()
    if re.search(r"\[\[[^\]]*$", near) and near.rstrip()[-1] in "[,":
        return dict.fromkeys(_IN_BRACKETS, "property")
    if owner := re.search(r"(\w*)(\[[^\[]*\]|\))?(\.|->)$", near):
        return dict.fromkeys(_members(owner[1] or "", code), "property")
    if near.endswith("access::"):
        return dict.fromkeys(("read", "read_write", "sample", "write"), "keyword")
    if scope := re.search(r"\b(mem_flags|fast|precise|metal)::$", near):
        if scope[1] in ("fast", "precise"):
            return dict.fromkeys(_TWO_PRECISIONS.split(), "function")
        kind = "flag" if scope[1] == "mem_flags" else "function"
        spaces = dict.fromkeys(["fast", "precise", "mem_flags"] * (kind != "flag"), "keyword")
        return spaces | {name: kind for name, each in table.items() if each.kind == kind}
    # Only a body gets the threads' attributes as variables.
    unfit = ("flag", "method", "property") if is_whole_file(code) else ("flag", "method")
    offered = {name: each.kind for name, each in table.items() if each.kind not in unfit}
    own = set(_NAME.findall(re.sub(r"\[\[.*?\]\]|(\.|::)\w+", " ", code))) | _from_flags(line)
    return dict.fromkeys(own, "instance") | _LANGUAGE | offered


def _members(owner: str, code: str) -> Iterable[str]:
    """By the declaration of ``owner``, if one is in sight."""
    if owner[:1].isdigit():
        return ()
    if owner and re.search(rf"\btexture\w+\s*<[^;()<>]*>[\s&]*{owner}\b", code):
        return [name for name, each in built_ins().items() if each.kind == "method"]
    structs = dict(re.findall(r"\bstruct\s+(\w+)[^{;]*\{([^}]*)", code))
    types = re.findall(rf"\b(\w+)[\s*&]+{owner}\b", code) if owner else []
    for kind in [*types, ATTRIBUTES.get(owner, "")]:
        if kind in structs:
            return re.findall(r"(\w+)\s*[;,\[(=]", structs[kind])
        if vector := re.fullmatch(rf"(?:packed_)?(?:{_SCALARS.replace(' ', '|')})([234]?)", kind):
            return "xyzw"[: int(vector[1] or 0)]
    return "xyzw"


def _from_flags(line: str) -> set[str]:
    try:
        parsed = flags.parse(line.replace("\\\n", " "))
    except LaunchError:
        return set()
    inputs = [name or text for name, text in parsed.inputs if (name or text).isidentifier()]
    parts = ("", "_shape", "_strides", "_ndim")
    names = {name + part for name in inputs for part in parts}
    return names.union(parsed.outputs, *parsed.pairs.values())
