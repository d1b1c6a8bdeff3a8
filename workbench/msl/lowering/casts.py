"""Sends casts between half and bfloat through float. Metal allows them, and clang does not."""

import re

from workbench.msl.lowering.syntax import Syntax

_SCALARS = frozenset({"half", "float16_t", "bfloat", "bfloat16_t"})
_OF_HALVES = re.compile(r"(packed_|simdgroup_)?half[\dx]*|float16_t")
_OF_BFLOATS = re.compile(r"(packed_|simdgroup_)?bfloat[\dx]*|bfloat16_t")
_STATEMENT_STARTS = ("", ";", "{", "}", ":", "::", ".", "->", "~", "<", ">")


def rewrite(syntax: Syntax, out: list[str]) -> None:
    words = syntax.words
    if not (any(map(_OF_HALVES.fullmatch, {*words})) and any(map(_OF_BFLOATS.fullmatch, {*words}))):
        return
    types = _SCALARS | _aliases(syntax)
    for index, word in enumerate(words):
        if word == "static_cast" and (closer := syntax.closing_angle(index + 1)) > 0:
            target = words[index + 2 : closer]
            if words[closer : closer + 2] == [">", "("] and types.intersection(target[-1:]):
                _wrap(syntax, out, closer + 1, " ".join(out[index + 2 : closer]))
        elif word in types and words[index + 1] == "(" and _starts_value(syntax, index):
            _wrap(syntax, out, index + 1, word)
        elif word in types and words[index - 1] == "(" and words[index + 1] == ")":
            has_operand = syntax.is_name(index + 2) or words[index + 2] in ("(", "*", "-")
            if has_operand and _starts_value(syntax, index - 1):
                out[index + 1] += f"(__wb::Via<{word}>)"


def _aliases(syntax: Syntax) -> set[str]:
    """The names that could stand for either type."""
    words, found = syntax.words, set()
    for index, word in enumerate(words):
        if word in ("typename", "class", "using") and words[index + 2] in (",", ">", "="):
            found.add(words[index + 1])
        elif word == "typedef" and words[index + 3] == ";":
            found.add(words[index + 2])
    return found


def _starts_value(syntax: Syntax, index: int) -> bool:
    before = syntax.words[index - 1]
    return before == "return" or not (syntax.is_name(index - 1) or before in _STATEMENT_STARTS)


def _wrap(syntax: Syntax, out: list[str], opener: int, target: str) -> None:
    closer = syntax.partner[opener]
    is_single = len(syntax.split(opener + 1, closer)) == 1 and syntax.words[closer - 1] != "..."
    if is_single and syntax.words[closer + 1] not in ("(", "[", "{"):
        out[opener] += f"__wb::Via<{target}>("
        out[closer] = ")" + out[closer]
