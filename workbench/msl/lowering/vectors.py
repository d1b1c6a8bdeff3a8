"""Helps the library's vector classes where built-in vectors would need no help."""

from collections.abc import Iterator

from workbench.msl.lowering.swizzles import WRITES
from workbench.msl.lowering.syntax import Syntax

# The library's templates, which cannot deduce a type from braces.
_LIFTED = frozenset(
    """
    absdiff addsat atan2 clamp copysign cross distance distance_squared divide dot faceforward fdim
    fma fmax fmax3 fmedian3 fmin fmin3 fmod hadd ldexp madhi madsat max max3 median3 min min3 mix
    mulhi nextafter pow powr reflect refract rhadd rotate select smoothstep step subsat
    """.split()  # noqa: SIM905
)


def rewrite(syntax: Syntax, out: list[str]) -> None:
    words = syntax.words
    packed = _packed_names(syntax)
    lifted = _LIFTED - {words[found.name] for found in syntax.declarations if not found.owner}
    for index, word in enumerate(words):
        if word in lifted and words[index + 1] == "(" and words[index - 1] not in (".", "->"):
            _type_braces(syntax, out, index + 1)
        elif word == "?" and packed:
            _unpack_arm(syntax, out, index, packed)


def _type_braces(syntax: Syntax, out: list[str], opener: int) -> None:
    """In `max(v, {0, 1})`, the braces make a vector like the other arguments."""
    spans = syntax.split(opener + 1, syntax.partner[opener])
    braced = [start for start, _ in spans if syntax.words[start] == "{"]
    if 0 < len(braced) < len(spans):
        others = (" ".join(out[start:end]) for start, end in spans if start not in braced)
        like = f"decltype(__wb::widest({', '.join(others)}))"
        for start in braced:
            out[start] = like + out[start]


def _packed_names(syntax: Syntax) -> set[str]:
    """The packed types and their aliases, and all that is declared with one."""
    words = syntax.words
    types = {word for word in set(words) if word.startswith("packed_")}
    names = set(types)
    for index, word in enumerate(words if types else ()):
        if word not in types:
            continue
        before = syntax.qualified(index) - 1
        after = max(index, syntax.closing_angle(index + 1) if words[index + 1] == "<" else 0) + 1
        while words[after] in ("*", "&", "const", "device", "constant", "threadgroup", "thread"):
            after += 1
        if words[before] == "=" and words[before - 2] == "using":
            types.add(words[before - 1])
        elif syntax.is_name(after):
            (types if words[before] == "typedef" else names).add(words[after])
    return names | types


def _unpack_arm(syntax: Syntax, out: list[str], question: int, packed: set[str]) -> None:
    """A packed and a plain vector each convert to the other, so C++ cannot choose for a `?:`.

    The comma leaves any other type as it is.
    """
    arms = list(_arms(syntax, question))
    marked = [arm for arm in arms if packed.intersection(syntax.words[arm.start : arm.stop])]
    for arm in marked if len(arms) == 2 and not _is_place(syntax, arms[1].stop) else ():
        out[arm.start] = f"(__wb::Unpack(), {out[arm.start]}"
        out[arm.stop - 1] += ")"


def _is_place(syntax: Syntax, end: int) -> bool:
    """Whether the `?:` that ends here may be assigned to or referred to, and so must not copy."""
    words = syntax.words
    if words[end] == ")" and (words[end + 1] in WRITES or words[syntax.partner[end] - 1] == "&"):
        return True
    start = end - 1
    while words[start] not in ("", "=", ";", "{", "}"):
        start = min(start, syntax.partner.get(start, start)) - 1
    return words[start] == "=" and words[start - 2] == "&"


def _arms(syntax: Syntax, question: int) -> Iterator[range]:
    """Of a `?:` that is in no template's arguments."""
    start, nested = question + 1, 0
    for index in syntax.outer(start, len(syntax.tokens)):
        word = syntax.words[index]
        is_second = start > question + 1
        if word in (">", ">>") and syntax.opening_angle(index) in range(question):
            return
        if word in (";", ")", "]", "}") or (word in (",", ":") and is_second and not nested):
            yield range(start, index)
            return
        if word == ":" and not nested:
            yield range(start, index)
            start = index + 1
        else:
            nested += (word == "?") - (word == ":")
