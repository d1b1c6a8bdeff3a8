"""Makes a shift use only the low bits of its count, also where the compiler works it out.

An engine sees to the shifts that run. In a constant, C++ would clamp the count or refuse it. So
``a << b`` is written ``a << __wb::shift + b``, which metal_shift.h answers.
"""

from collections.abc import Iterator

from workbench.msl.lowering.syntax import Syntax

_MARKS = {
    "<<": " __wb::shift + ",
    ">>": " __wb::shift + ",
    "<<=": " __wb::ShiftAssign() = ",
    ">>=": " __wb::ShiftAssign() = ",
}
_PREFIXES = {"(", "-", "+", "~", "!", "*", "++", "--", "::"}


def rewrite(syntax: Syntax, out: list[str]) -> None:
    words, tokens = syntax.words, syntax.tokens
    if not (found := list(unbounded(syntax))):
        return
    # An operator of the user's could tell the count's type, and a bit-field would not be promoted.
    overloaded = any(words[i - 1] == "operator" for i, word in enumerate(words) if word in _MARKS)
    fields = {words[i - 1] for i, word in enumerate(words) if word == ":" and _sizes(syntax, i)}
    constant = {
        index
        for function in syntax.declarations
        if function.body >= 0 and "constexpr" in words[function.head : function.name]
        for index in range(function.body, function.end)
    }
    for index in found:
        left = index - 1
        while words[left] == ")":
            left -= 1
        has_number = "number" in (tokens[left].kind, tokens[index + 1].kind)
        may_be_constant = index in constant or not words[index].endswith("=")
        if may_be_constant and words[left] not in fields and (has_number or not overloaded):
            out[index] += _MARKS[words[index]]


def unbounded(syntax: Syntax) -> Iterator[int]:
    """The shifts whose count is not plainly under 32."""
    words = syntax.words
    for index, word in enumerate(words):
        if word not in _MARKS or words[index - 1] in ("operator", "..."):
            continue
        count, after = words[index + 1].rstrip("uU"), words[index + 2]
        if count.isdecimal() and int(count) < 32 and after not in ("+", "-", "*", "/", "%"):
            continue
        has_operand = syntax.is_name(index + 1) or count[:1].isdigit() or count in _PREFIXES
        if has_operand and (word != ">>" or not _closes_template(syntax, index)):
            yield index


def _sizes(syntax: Syntax, colon: int) -> bool:
    """Whether it may give a bit-field's width."""
    words = syntax.words
    declares = syntax.is_name(colon - 1) and (syntax.is_name(colon - 2) or words[colon - 2] == ",")
    return declares and words[colon + 2] in (";", ",") and words[colon - 2] != "case"


def _closes_template(syntax: Syntax, index: int) -> bool:
    """It errs towards yes, since a shift that is left alone still compiles."""
    depth = 0
    while (word := syntax.words[index := index - 1]) not in ("", ";", "(", "[", "{"):
        if word in (")", "]", "}"):
            index = syntax.partner[index]
        depth += {"<": 1, ">": -1, ">>": -2}.get(word, 0)
        if depth == 2:
            return True
    return False
