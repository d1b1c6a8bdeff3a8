"""Expands macros in Python, and remembers where each word came from.

On a Mac only Apple's compiler runs, and it does not show its preprocessed text. This reads kernel
signatures that macros write, so that they can be changed where they stand.
"""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from workbench.errors import CompileError
from workbench.msl.tokens import tokenize

MAX_WORDS = 2_000_000

_LEVELS: tuple[dict[str, Callable[[int, int], int]], ...] = (
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << b % 64, ">>": lambda a, b: a >> b % 64},
    {"+": operator.add, "-": operator.sub},
    {
        "*": operator.mul,
        "/": lambda a, b: b and int(a / b),
        "%": lambda a, b: b and a - b * int(a / b),
    },
)
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}


class Word(NamedTuple):
    text: str
    start: int  # Of the token in the text, or of the whole macro call that gave it.
    end: int
    hidden: frozenset[str] = frozenset()  # The macros that gave it, which it cannot call again.


class _Macro(NamedTuple):
    parameters: list[str] | None
    body: list[str]


def expand(text: str) -> list[Word]:
    """The words that a compiler would see, leaving out what ``#include`` would bring."""
    try:
        return _Expander().file(text)
    except RecursionError:
        raise CompileError("the file's macros are nested too deeply") from None


def rewrite(text: str, words: Sequence[Word], edits: Mapping[int, str]) -> str:
    """Replace words by index, keeping lines. Only macro calls that hold an edit are written out."""
    pieces, done, first = [], 0, 0
    while first < len(words):
        start, end, last = words[first].start, words[first].end, first + 1
        while last < len(words) and words[last].start < end:
            end, last = max(end, words[last].end), last + 1
        if any(index in edits for index in range(first, last)):
            new = " ".join(edits.get(index, words[index].text) for index in range(first, last))
            pieces += [text[done:start], f" {new} ", "\n" * text.count("\n", start, end)]
            done = end
        first = last
    return "".join(pieces) + text[done:]


def evaluate(words: Iterable[str], unknown: int | None = None) -> int | None:
    """An integer expression's value, with ``unknown`` for each name. None if it has none."""
    rest = deque(words)

    def choice() -> int:
        value = binary(0)
        if rest and rest[0] == "?":
            _, yes, _, no = rest.popleft(), choice(), rest.popleft(), choice()
            return yes if value else no
        return value

    def binary(level: int) -> int:
        if level == len(_LEVELS):
            return unary()
        value = binary(level + 1)
        while rest and rest[0] in _LEVELS[level]:
            value = _LEVELS[level][rest.popleft()](value, binary(level + 1))
        return value

    def unary() -> int:
        word = rest.popleft()
        if word in _UNARY:
            return _UNARY[word](unary())
        if word == "(":
            value, _ = choice(), rest.popleft()
            return value
        if word in ("true", "false"):
            return word == "true"
        if word.isidentifier() and unknown is not None:
            if rest and rest[0] == "(":  # Such as `__has_include`.
                while rest.popleft() != ")":
                    pass
            return unknown
        digits = word.replace("'", "").rstrip("uUlL")
        return int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)

    try:
        return int(choice())
    except (IndexError, ValueError, OverflowError, RecursionError):
        return None


class _Expander:
    def __init__(self) -> None:
        # True of every compiler that MLX supports.
        self.macros = {
            "__METAL_VERSION__": _Macro(None, ["310"]),
            "__METAL__": _Macro(None, ["1"]),
            "__METAL_MACOS__": _Macro(None, ["1"]),
            "__HAVE_BFLOAT__": _Macro(None, ["1"]),
            "__cplusplus": _Macro(None, ["201402L"]),
        }
        self.budget = MAX_WORDS

    def file(self, text: str) -> list[Word]:
        done: list[Word] = []
        waiting: list[Word] = []
        branches: list[str] = []  # For each open `#if`: "taken", "seeking" or "past".
        for token in tokenize(text):
            live = all(branch == "taken" for branch in branches)
            if token.kind != "directive":
                if live:
                    waiting.append(Word(token.text, token.start, token.end))
                continue
            line = [Word(t.text, t.start, t.end) for t in tokenize("; " + token.text[1:])][1:]
            verb = line[0].text if line else ""
            if verb in ("if", "ifdef", "ifndef"):
                branches.append("past" if not live else "taken" if self.holds(line) else "seeking")
            elif verb in ("elif", "else") and branches:
                if branches[-1] != "seeking":
                    branches[-1] = "past"
                elif verb == "else" or self.holds(line):
                    branches[-1] = "taken"
            elif verb == "endif":
                del branches[-1:]
            elif verb in ("define", "undef") and live and line[1:]:
                done += self.scan(waiting)
                waiting = []
                self.macros.pop(line[1].text, None)
                if verb == "define":
                    self.define(line[1], line[2:])
        return done + self.scan(waiting)

    def define(self, name: Word, rest: list[Word]) -> None:
        body, parameters = [word.text for word in rest], None
        if body[:1] == ["("] and rest[0].start == name.end and ")" in body:
            close = body.index(")")
            parameters = "".join(body[1:close]).split(",") if close > 1 else []
            body = body[close + 1 :]
        self.macros[name.text] = _Macro(parameters, body)

    def holds(self, line: list[Word]) -> bool:
        verb, rest, words = line[0].text, deque(line[1:]), []
        if verb in ("ifdef", "ifndef"):
            return bool(rest and rest[0].text in self.macros) == (verb == "ifdef")
        while rest:
            word = rest.popleft()
            if word.text == "defined":
                while rest and rest[0].text == "(":
                    words.append(rest.popleft())
                word = word._replace(
                    text="1" if rest and rest.popleft().text in self.macros else "0"
                )
            words.append(word)
        return bool(evaluate((word.text for word in self.scan(words)), unknown=0))

    def scan(self, words: list[Word]) -> list[Word]:
        rest, done = deque(words), []
        while rest:
            word = rest.popleft()
            macro = None if word.text in word.hidden else self.macros.get(word.text)
            called = bool(rest) and rest[0].text == "("
            if macro is None or (macro.parameters is not None and not called):
                done.append(word)
                continue
            arguments: dict[str, list[Word]] = {}
            last = word
            if macro.parameters is not None:
                arguments, last = _take_arguments(rest, macro.parameters)
            hidden = word.hidden & last.hidden | {word.text}
            made = self.substitute(macro.body, arguments)
            self.budget -= len(made) + 1
            if self.budget < 0:
                raise CompileError(f"the file's macros expand to more than {MAX_WORDS:,} tokens")
            rest.extendleft(
                Word(w.text, word.start, last.end, w.hidden | hidden) for w in made[::-1]
            )
        return done

    def substitute(self, body: list[str], arguments: dict[str, list[Word]]) -> list[Word]:
        made: list[Word] = []
        for before, text, after in zip(["", *body], body, [*body[1:], ""], strict=False):
            if text in ("#", "##"):
                continue
            words = arguments.get(text, [Word(text, 0, 0)])
            if before == "#":
                words = [Word(f'"{"".join(word.text for word in words)}"', 0, 0)]
            elif "##" in (before, after):
                words = words or [Word("", 0, 0)]
            elif text in arguments:
                words = self.scan(words)
            if before == "##" and made and made[-1].text == ",":
                del made[len(made) - (not words[0].text) :]  # `, ##__VA_ARGS__` drops its comma.
            elif before == "##" and made:
                words = [Word(made.pop().text + words[0].text, 0, 0), *words[1:]]
            made += words
        return [word for word in made if word.text]


def _take_arguments(rest: deque[Word], parameters: list[str]) -> tuple[dict[str, list[Word]], Word]:
    """Pop a macro call's bracket, and return its arguments by name and its last word."""
    variadic = bool(parameters) and parameters[-1].endswith("...")
    names = [name.removesuffix("...") or "__VA_ARGS__" for name in parameters]
    given: list[list[Word]] = [[]]
    word, depth = rest.popleft(), 1
    while rest:
        word = rest.popleft()
        depth += (word.text == "(") - (word.text == ")")
        if not depth:
            break
        if word.text == "," and depth == 1 and not (variadic and len(given) == len(names)):
            given.append([])
        else:
            given[-1].append(word)
    return {name: given[i] if i < len(given) else [] for i, name in enumerate(names)}, word
