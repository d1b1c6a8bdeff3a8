"""Tells which statement a place in the text belongs to, so that one of many lines is one step."""

from typing import NamedTuple

from workbench.msl.tokens import Token, tokenize

Position = tuple[str, int, int]  # A file, a line and a column, as in clang's debug information.

_HEADS = "if", "for", "while", "switch", "constexpr"


class Statement(NamedTuple):
    """The lines of a simple statement, or of the head of a compound one."""

    first: int
    last: int


def statements(text: str) -> dict[Position, tuple[str, Statement]]:
    """Each token's text, and its statement."""
    tokens = [token for token in tokenize(text) if token.kind != "directive"]
    found = {}
    for group in _grouped(tokens):
        lines = [token.line for token in group if token.file == group[0].file]
        for token in group:
            column = token.start - text.rfind("\n", 0, token.start)
            span = (lines[0], lines[-1]) if token.file == group[0].file else (token.line,) * 2
            found[token.file, token.line, column] = token.text, Statement(*span)
    return found


def _grouped(tokens: list[Token]) -> list[list[Token]]:
    blocks = _blocks(tokens)
    groups: list[list[Token]] = [[]]
    brackets: list[str] = []  # That are open: "block", "head" or "other".
    for number, token in enumerate(tokens):
        word, before = token.text, tokens[number - 1].text
        is_outermost = not brackets or brackets[-1] == "block"
        ends = is_outermost and word in (";", "else", "do")
        ends |= is_outermost and word == ":" and _is_label(groups[-1])
        if word in ("(", "[", "{"):
            is_head = word == "(" and before in _HEADS
            brackets.append("block" if number in blocks else "head" if is_head else "other")
            ends = number in blocks
        elif word in (")", "]", "}") and brackets:
            ends = brackets.pop() != "other"
        groups[-1].append(token)
        groups += [[]] * ends
    return groups


def _is_label(group: list[Token]) -> bool:
    return bool(group) and group[0].text in ("case", "default", "public", "private", "protected")


def _blocks(tokens: list[Token]) -> set[int]:
    """The braces that hold statements, and not the elements of a value."""
    blocks, opened = set[int](), []
    for number, token in enumerate(tokens):
        if token.text == "{":
            opened.append(number)
            if tokens[number - 1].text in (")", "else", "do"):
                blocks.add(number)
        elif token.text == "}" and opened:
            opened.pop()
        elif token.text == ";":
            blocks.update(opened)
    return blocks
