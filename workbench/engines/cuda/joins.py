"""Makes a warp's lanes join again where Apple's SIMD groups do, with the guards of joins.h.

The card joins them by itself after a plain branch or loop. It may not after one that some lanes
jump out of, and it lets lanes run on past a statement whose barrier they skipped.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.msl.syntax import Declaration, Syntax

_JUMPS = frozenset({"break", "continue", "return"})
_LOOPS = ("for", "while", "do")


class _Statement(NamedTuple):
    start: int
    end: int
    is_loop_body: bool


def insertions(syntax: Syntax) -> Iterator[tuple[int, str]]:
    """Text to put before tokens."""
    words = syntax.words
    functions = [found for found in syntax.declarations if found.body >= 0 and not found.is_class]
    waiting = _callers(syntax, functions, "threadgroup_barrier")
    has_simd = any(word.startswith(("simd_", "simdgroup_", "quad_")) for word in words)

    def guard(start: int, end: int, jumps: frozenset[str], always: bool) -> str:
        inside = set(words[start:end])
        if inside & waiting and (always or inside & jumps):
            return "__wb::Join<true> __wb_join"
        return "__wb::Join<false> __wb_join" if has_simd and inside & jumps else ""

    for function in functions:
        if "constexpr" in words[function.head : function.name]:
            continue
        statements: list[_Statement] = []
        _read_block(syntax, function.body, statements)
        last = max((statement.end for statement in statements), default=function.body)
        if "return" in words[function.body : last] and (
            text := guard(function.body, function.end, _JUMPS, True)
        ):
            yield function.body + 1, f"{text}; "
        for start, end, is_loop_body in statements:
            jumps = frozenset({"continue"}) if is_loop_body else _JUMPS
            if text := guard(start, end, jumps, not is_loop_body):
                yield start, f"if ({text}; false) {{}} else "


def _callers(syntax: Syntax, functions: list[Declaration], name: str) -> set[str]:
    """The name, and those of the functions that may lead to it."""
    uses = [(syntax.words[f.name], set(syntax.words[f.body : f.end])) for f in functions]
    found = {name}
    while more := {caller for caller, used in uses if caller not in found and used & found}:
        found |= more
    return found


def _read_block(syntax: Syntax, brace: int, found: list[_Statement]) -> int:
    index, end = brace + 1, syntax.partner[brace]
    while index < end:
        index = _read(syntax, index, end, found)
    return end + 1


def _read(syntax: Syntax, start: int, limit: int, found: list[_Statement]) -> int:
    """Note the branches and loops of the statement that starts here, and return its end."""
    words, word = syntax.words, syntax.words[start]
    if word == "{":
        return _read_block(syntax, start, found)
    if word in ("if", "switch", *_LOOPS):
        return _read_control(syntax, start, limit, found)
    closer = ":" if word in ("case", "default") else ";"
    for index in syntax.outer(start, limit):
        if words[index] == closer:
            return index + 1
        if words[index] == "{" and words[index - 1] in (")", "]"):  # A lambda.
            _read_block(syntax, index, found)
    return limit


def _read_control(syntax: Syntax, start: int, limit: int, found: list[_Statement]) -> int:
    words, word, index = syntax.words, syntax.words[start], start
    is_static, jumps_at_once = words[start + 1] == "constexpr", False
    while True:  # Along a chain of `else if`.
        opener = index + 1 + (words[index + 1] == "constexpr")
        body = syntax.partner.get(opener, index) + 1 if word != "do" else index + 1
        end = _read(syntax, body, limit, found)
        if word == "if" and words[end : end + 2] == ["else", "if"]:
            index = end + 1
            continue
        if word == "if" and words[end] == "else":
            end = _read(syntax, end + 1, limit, found)
        elif word == "if":
            jumps_at_once = index == start and words[body + (words[body] == "{")] in _JUMPS
        break
    if word in _LOOPS:
        found.append(_Statement(body, end, True))
    if word == "do":
        end = syntax.partner.get(end + 1, end) + 2
    # The lanes that stay after `if (c) return;` never parted, but a function's guard must see it.
    is_plain = is_static or jumps_at_once
    found.append(_Statement(end, end, False) if is_plain else _Statement(start, end, False))
    return end
