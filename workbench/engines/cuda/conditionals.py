"""Mends `c ? h : 0`, which is ambiguous where half is a class, on the lines that NVRTC names."""

from collections.abc import Collection

from workbench.core.launch import Source
from workbench.msl.lowering.syntax import Syntax
from workbench.msl.tokens import line_mark


def mend(text: str, places: Collection[tuple[str | None, int | None]]) -> str:
    """Send both arms of each `?:` that touches one of these lines through `arm` of halves.h."""
    syntax = Syntax(text, Source(text, ()))
    pieces, done = [], 0
    for index, token in enumerate(syntax.tokens):
        if token.text != "?" or token.start < done:
            continue
        end = end_of(syntax, index + 1)
        if any((each.file, each.line) in places for each in syntax.tokens[index - 1 : end]):
            pieces += [text[done : token.start], _mended(syntax, index, end)]
            last = syntax.tokens[end - 1]
            pieces.append(f"\n{line_mark(last.line, last.file)}\n" * (last.line != token.line))
            done = last.end
    return "".join(pieces) + text[done:]


def end_of(syntax: Syntax, index: int, stop_at_colon: bool = False) -> int:
    """Just past the first arm, or past both, of the `?:` whose first arm starts here."""
    open_colons = 1
    for at in syntax.outer(index, len(syntax.tokens)):
        word = syntax.words[at]
        open_colons += (word == "?") - (word == ":")
        if word in (";", ")", "]", "}") or open_colons < stop_at_colon:
            return at
        if word == "," and not open_colons:
            return at
    return len(syntax.tokens)


def _mended(syntax: Syntax, question: int, end: int) -> str:
    colon = end_of(syntax, question + 1, stop_at_colon=True)
    first, second = _expression(syntax, question + 1, colon), _expression(syntax, colon + 1, end)
    arm = "__wb::narrow::arm<decltype(__wb::narrow::copy({}))>({})"
    return f"? {arm.format(second, first)} : {arm.format(first, second)}"


def _expression(syntax: Syntax, index: int, end: int) -> str:
    parts = []
    while index < end:
        if syntax.words[index] == "?":
            stop = min(end, end_of(syntax, index + 1))
            parts.append(_mended(syntax, index, stop))
            index = stop
        else:
            parts.append(syntax.words[index])
            index += 1
    return " ".join(parts)
