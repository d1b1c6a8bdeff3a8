"""Changes lowered text where NVRTC or the card would give it another meaning than Metal does."""

import re
from collections.abc import Collection, Iterable, Iterator

from workbench.core.launch import Source
from workbench.engines.cuda import lanes, steps
from workbench.msl.lowering import shifts
from workbench.msl.lowering.syntax import Syntax

_SHIFTS = {
    "<<": "__wb::Shift() << ",
    ">>": "__wb::Shift() >> ",
    "<<=": "__wb::Shift() = ",
    ">>=": "__wb::Shift() = ",
}
_MATRICES = re.compile(r"simdgroup_(multiply\w*|matrix|\w+8x8)")
_TO_LONG = re.compile(r"(cvt\.rzi\.[su]64\.f32)\s+(%\w+), (%\w+);")


def source(text: str, is_probe: bool = False) -> str:
    """A probe never runs, so it does not follow its lanes."""
    syntax = Syntax(text, Source(text, ()))
    edits = [] if is_probe else [*lanes.insertions(syntax)]
    edits += [*_shifts(syntax), *_braces(syntax), *_declarations(syntax)]
    return _edited(syntax, [*edits, *_globals(syntax)])


def has_matrices(text: str) -> bool:
    """Whether a function that the kernel may call has SIMD-group matrices, going by names."""
    if not _MATRICES.search(text):
        return False
    syntax = Syntax(text, Source(text, ()))
    words = (
        word for found in steps.reached(syntax) for word in syntax.words[found.head : found.end]
    )
    return any(map(_MATRICES.fullmatch, words))


def with_steps(text: str, kept: Collection[int] | None) -> str:
    """With the steps of these numbers, or with all of them as a probe. It comes before `source`."""
    syntax = Syntax(text, Source(text, ()))
    return _edited(syntax, steps.insertions(syntax, kept))


def _edited(syntax: Syntax, edits: Iterable[lanes.Insertion]) -> str:
    text, pieces, done = syntax.text, [], 0
    for index, insertion in sorted(edits, key=lambda edit: (edit[0], not edit[1])):
        # A pragma must stay next to its loop, and a line mark follows it.
        pragmas = syntax.pragmas.get(index)
        start = (pragmas[0] if pragmas else syntax.tokens[index]).start
        pieces += [text[done:start], f" {insertion}", "\n" * bool(pragmas)]
        done = start if insertion else syntax.tokens[index].end
    return "".join(pieces) + text[done:]


def ptx(text: str) -> str:
    """A NaN becomes 0 in Metal, and does on the card too, unless the integer has 64 bits."""
    return _TO_LONG.sub(
        r"{ .reg .pred nan; \1 \2, \3; testp.notanumber.f32 nan, \3; selp.b64 \2, 0, \2, nan; }",
        text,
    )


def _shifts(syntax: Syntax) -> Iterator[lanes.Insertion]:
    """Metal takes a count modulo the width, where the card clamps it."""
    return ((index + 1, _SHIFTS[syntax.words[index]]) for index in shifts.unbounded(syntax))


def _braces(syntax: Syntax) -> Iterator[lanes.Insertion]:
    """Two of clang's extensions: `(float4){...}`, and `a[n] = {[0 ... n - 1] = value}`."""
    words, partner = syntax.words, syntax.partner
    for index, word in enumerate(words):
        if word == "{" and words[index - 3] == "(" and words[index - 1] == ")":
            before = words[index - 4]
            if before == "return" or not (syntax.is_name(index - 4) or before in (")", "]", ">")):
                yield from ((index - 3, ""), (index - 1, ""))
        elif word == "{" and words[index - 2 : index + 2] == ["]", "=", "{", "["]:
            closer, name = partner[index + 1], words[partner[index - 2] - 1]
            if "..." in words[index:closer] and words[partner[index] + 1] == ";":
                dots = words.index("...", index)
                yield from (
                    (at, "") for at in (index + 1, dots, closer, closer + 1, partner[index])
                )
                yield from ((dots, ","), (closer, ","), (partner[index], ")"))
                yield index + 1, f"}}; __wb::fill({name}, "


def _declarations(syntax: Syntax) -> Iterator[lanes.Insertion]:
    words = syntax.words
    for found in syntax.declarations:
        said = words[found.head : found.name]
        if found.is_class and words[found.name] == "_numeric_limits_impl":
            if not found.namespace and words[found.name - 1] != "::":
                yield found.name, "metal::"
        elif found.body < 0 and not found.owner and "const" in said:
            # The card has nowhere to run an initialiser.
            has_value = found.parameters < 0 and not {"=", "{"}.isdisjoint(
                words[found.name : found.end]
            )
            if has_value and not {"constexpr", "typedef", "extern", "*", "&"}.intersection(said):
                yield found.head, "constexpr "


def _globals(syntax: Syntax) -> Iterator[lanes.Insertion]:
    """The user's global scope is the namespace of engine.h."""
    colons = (index for index, word in enumerate(syntax.words) if word == "::")
    return ((index, "::__msl") for index in colons if syntax.is_global(index))
