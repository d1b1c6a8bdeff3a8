"""Finds what uses textures and samplers, and refuses by name the parts that only a Mac has."""

import re
from collections.abc import Iterator, Sequence

from workbench.errors import CompileError
from workbench.msl import hints
from workbench.msl.lowering import entries
from workbench.msl.lowering.syntax import Declaration, Syntax

_TEXTURE = re.compile(r"texture(1d|2d|3d)(_array)?")
_OPTION = re.compile(r"access|coord|component|([str]_)?address|(m(ag|in|ip)_)?filter|border_color")
_METHOD = re.compile(
    r"(?P<texture_atomics>atomic_\w+)|(?P<sparse_textures>sparse_\w+)|(?P<block_reads>block_read)"
    r"|(?P<mipmaps>calculate_(un)?clamped_lod)"
)
_LEVEL_OPTIONS = {"level", "bias", "gradient2d", "gradient3d", "min_lod_clamp"}
# How many arguments come before the level, not counting an array's layer.
_BEFORE_LEVEL = {"read": 1, "write": 2, "get_width": 0, "get_height": 0, "get_depth": 0}
_ZERO = re.compile(r"(?:u?int|u?short|float|half|metal|::|[()])*[0.]+[fhuFHU]?\)*")
_ONE_LEVEL = "A texture here has one level. Leave the level out, or write it as 0."


def header(formats: Sequence[int] = ()) -> str:
    """What comes before a kernel that uses them. With no formats, it only tells its parameters."""
    listed = ", ".join(map(str, formats)) or "~0u"
    return f'#define __WB_FORMATS {listed}\n#include "metal_texture.h"\n'


def users(syntax: Syntax, among: Sequence[Declaration], own: set[str]) -> list[Declaration]:
    """Those that name their types or options. ``own`` are the names that the file declares."""
    words = syntax.words
    if not any(word == "sampler" or _TEXTURE.fullmatch(word) for word in set(words)):
        return []

    def names_one(index: int) -> bool:
        is_option = words[index + 1] == "::" and _OPTION.fullmatch(words[index])
        return words[index] not in own if is_option else _is_type(syntax, index, own)

    return [found for found in among if any(map(names_one, range(found.start, found.end)))]


def unsupported(syntax: Syntax, found: Declaration, own: set[str]) -> Iterator[CompileError]:
    """Why only a Mac can compile this declaration, which uses textures or samplers."""
    words = syntax.words
    for attribute in syntax.attributes.get(found.end - 1, ()):
        if attribute.name in ("texture", "sampler") and not found.is_class:
            yield _refusal(syntax, found.name, "textures and samplers bound to globals")
    if found.parameters >= 0 and entries.is_kernel(syntax, found):
        yield from _indirect(syntax, found, own)
    for index in range(found.start, found.end):
        word, before = words[index], words[index - 1]
        if before == "::" and word == "bicubic":
            yield _refusal(syntax, index, "bicubic filters")
        elif before == "::" and words[index - 2] == "reduction" and word != "weighted_average":
            yield _refusal(syntax, index, "minimum and maximum filters")
        elif before == "::" and word == "pixel" and words[index - 2] == "coord":
            yield from _repeats_pixels(syntax, index)
        elif before in (".", "->") and words[index + 1] in ("(", "<"):
            yield from _method(syntax, index, own)


def _is_type(syntax: Syntax, index: int, own: set[str]) -> bool:
    word, before, after = syntax.words[index], syntax.words[index - 1], syntax.words[index + 1]
    if not (word == "sampler" or (after == "<" and _TEXTURE.fullmatch(word))):
        return False
    if before == "::":
        return syntax.words[index - 2] == "metal"
    is_declared = word == "sampler" and after in (";", "=", "[") and before != "="
    is_other = is_declared or before in (".", "->") or word in own
    return not is_other and syntax.scopes.declaration(index) < 0


def _indirect(syntax: Syntax, kernel: Declaration, own: set[str]) -> Iterator[CompileError]:
    """A kernel's parameters that hold textures or samplers in an array or a struct."""
    words, aliases, holders = syntax.words, set[str](), set[str]()

    def holds(start: int, end: int) -> bool:
        return any(
            words[i] in aliases | holders or _is_type(syntax, i, own) for i in range(start, end)
        )

    for found in syntax.declarations:
        if found.is_class:
            members = (m for m in syntax.members(found) if m.parameters < 0)
            data = (
                m
                for m in members
                if not {"static", "using", "typedef"} & {*words[m.start : m.name]}
            )
            if any(holds(member.start, member.name) for member in data):
                holders.add(words[found.name])
        elif words[found.head] in ("using", "typedef") and holds(found.start, found.end):
            is_plain = not {"array", *holders} & {*words[found.start : found.end]}
            (aliases if is_plain else holders).add(words[found.name])
    for start, end in syntax.split(kernel.parameters + 1, syntax.partner[kernel.parameters]):
        name = syntax.parameter_name(start, end)
        spelled = {words[index] for index in range(start, end) if index != name}
        if spelled & {"array", "array_ref", "*", "&", "[", *holders} and holds(
            start, max(name, start + 1)
        ):
            yield _refusal(syntax, start, "textures and samplers in arrays or argument buffers")


def _repeats_pixels(syntax: Syntax, index: int) -> Iterator[CompileError]:
    words, start, end = syntax.words, index, index
    while words[start] not in ("(", "{", ";", ""):
        start = syntax.partner[start] - 1 if words[start] == ")" else start - 1
    end = syntax.partner.get(start, end)
    if {"repeat", "mirrored_repeat"}.intersection(words[start:end]):
        message = "a sampler with coord::pixel cannot repeat"
        yield syntax.error(index, message, "Use coord::normalized, or an address that clamps.")


def _method(syntax: Syntax, index: int, own: set[str]) -> Iterator[CompileError]:
    words, name = syntax.words, syntax.words[index]
    kind = _kind_of(syntax, index - 2)
    if (match := _METHOD.fullmatch(name)) and (kind or not _is_own_method(syntax, name)):
        yield _refusal(syntax, index, str(match.lastgroup).replace("_", " "))
    if words[index + 1] != "(":
        return
    arguments = syntax.split(index + 2, syntax.partner[index + 1])
    if name == "sample":
        for start, end in arguments[2:]:
            option = start + 2 * (words[start] == "metal")
            is_option = words[option] in _LEVEL_OPTIONS - own and words[option + 1] == "("
            if is_option and not (words[option] == "level" and _is_zero(words[option + 1 : end])):
                yield _refusal(syntax, option, "mipmaps", _ONE_LEVEL)
    elif name in _BEFORE_LEVEL and kind:
        before = _BEFORE_LEVEL[name]
        before += bool(before) and kind.endswith("_array")
        if name == "read" and arguments and _declared_as(syntax, arguments[0][0]) == "sampler":
            yield _refusal(syntax, index, "reads through a sampler")
        for start, end in arguments[before : before + 1]:
            if not _is_zero(words[start:end]):
                yield _refusal(syntax, start, "mipmaps", _ONE_LEVEL)


def _kind_of(syntax: Syntax, index: int) -> str:
    """The kind of texture that the name here was declared as, or "" if that is not plain."""
    spelled = _declared_as(syntax, index)
    return spelled if _TEXTURE.fullmatch(spelled) else ""


def _declared_as(syntax: Syntax, index: int) -> str:
    """The name of a variable's type or template."""
    words = syntax.words
    if not syntax.is_name(index) or words[index - 1] in (".", "->", "::"):
        return ""
    if (last := syntax.scopes.declaration(index) - 1) < 0:
        return ""
    last -= words[last] == "&"
    return words[syntax.opening_angle(last) - 1 if words[last] == ">" else last]


def _is_own_method(syntax: Syntax, name: str) -> bool:
    return any(found.owner and syntax.words[found.name] == name for found in syntax.declarations)


def _is_zero(words: Sequence[str]) -> bool:
    return _ZERO.fullmatch("".join(words)) is not None


def _refusal(
    syntax: Syntax, index: int, feature: str, hint: str = hints.ONLY_ON_A_MAC
) -> CompileError:
    return syntax.error(index, f"{feature} cannot run off a Mac", hint)
