"""Changes lowered text where NVRTC or the card would give it another meaning than Metal does."""

import re
from collections.abc import Iterator
from operator import itemgetter

from workbench.engines.cuda import lanes
from workbench.launch import Source
from workbench.msl.syntax import Syntax

_SHIFTS = {
    "<<": "__wb::Shift() << ",
    ">>": "__wb::Shift() >> ",
    "<<=": "__wb::Shift() = ",
    ">>=": "__wb::Shift() = ",
}
_TO_LONG = re.compile(r"(cvt\.rzi\.[su]64\.f32)\s+(%\w+), (%\w+);")


def source(text: str) -> str:
    syntax = Syntax(text, Source(text, ()))
    pieces, done = [], 0
    for index, insertion in sorted(
        [*lanes.insertions(syntax), *_shifts(syntax)], key=itemgetter(0)
    ):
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


def _shifts(syntax: Syntax) -> Iterator[tuple[int, str]]:
    """Metal takes a count modulo the width, where the card clamps it."""
    words = syntax.words
    for index, word in enumerate(words):
        if word not in _SHIFTS or words[index - 1] == "operator" or words[index + 1] == "...":
            continue
        count, after = words[index + 1].rstrip("uU"), words[index + 2]
        if count.isdecimal() and int(count) < 32 and after not in ("+", "-", "*", "/", "%"):
            continue
        has_operand = syntax.is_name(index + 1) or count[:1].isdigit() or count in ("(", "-", "~")
        if word != ">>" or (has_operand and not _closes_template(syntax, index)):
            yield index + 1, _SHIFTS[word]


def _closes_template(syntax: Syntax, index: int) -> bool:
    """It errs towards yes, since a shift that is left alone still compiles."""
    depth = 0
    while (word := syntax.words[index := index - 1]) not in ("", ";", "(", "[", "{", "}"):
        if word in (")", "]"):
            index = syntax.partner[index]
        elif word == "<" and (depth := depth + 1) == 2:
            return True
    return False
