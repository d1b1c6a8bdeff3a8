"""Splits Metal text into tokens, so that nothing is ever matched inside a comment or a string."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?P<blank>(?:[^\S\n]|\ufeff|\\\r?\n)++)
  | (?P<newline>\n)
  | (?P<comment>//(?:\\\r?\n|[^\n])*+|/\*.*?(?:\*/|\Z))
  | (?P<string>R"(?P<fence>[^\s()\\]{0,16})\(.*?(?:\)(?P=fence)"|\Z)|"(?:\\.|[^"\\\n])*+"?)
  | (?P<number>\.?\d(?:[eEpP][+-]|'\w|[\w.])*+)
  | (?P<character>'(?:\\.|[^'\\\n])*+'?)
  | (?P<name>[\w$]+)
  | (?P<symbol><<=|>>=|\.\.\.|::|->|\+\+|--|<<|>>|&&|\|\||\#\#|[-+*/%&|^<>=!]=|.)
    """,
    re.VERBOSE | re.DOTALL,
)
# First a stretch of code in which nothing can hide a directive, or be one.
_COARSE = re.compile(
    r"""(?P<code>[^\s\ufeff/"'\#\\][^\n/"'\#\\]{0,200}+(?!["']))|""" + _TOKEN.pattern, _TOKEN.flags
)
_REST_OF_DIRECTIVE = re.compile(
    r"""(?:\\\r?\n|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*+"?|[^\n])*+""", re.DOTALL
)
_LINE_MARK = re.compile(r'#\s*(?:line\s+)?([0-9]{1,10})(?:\s+"((?:\\.|[^"\\])*)")?')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")


class Token(NamedTuple):
    kind: str  # "name", "number", "string", "character", "symbol" or "directive".
    text: str
    start: int  # Its offset in the text.
    file: str  # These two follow `#line`.
    line: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def tokenize(text: str, file: str = "source", coarse: bool = False) -> list[Token]:
    """Every token but comments and line marks. Any other directive is one token. Never fails.

    ``coarse`` is quicker, for a reader of directives: it leaves stretches of other code whole.
    """
    tokens: list[Token] = []
    line, position, fresh = 1, 0, True
    next_token = (_COARSE if coarse else _TOKEN).match
    while match := next_token(text, position):
        kind, word, start = match.lastgroup or "", match.group(), position
        if word == "#" and fresh and (rest := _REST_OF_DIRECTIVE.match(text, start)):
            kind, word = "directive", rest.group()
        position += len(word)
        if kind == "newline":
            fresh = True
        elif kind == "directive" and (mark := _LINE_MARK.match(word)):
            line, file = int(mark[1]) - 1, file if mark[2] is None else _unescape(mark[2])
        elif kind != "blank" and kind != "comment":
            tokens.append(Token(kind, word, start, file, line))
            fresh = False
        if "\n" in word:
            line += word.count("\n")
    return tokens


def line_mark(line: int, file: str) -> str:
    """The directive that makes the next line ``line`` of ``file``."""
    name = file.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("\r", "\\r")
    return f'#line {line} "{name}"'


def identifiers(text: str) -> set[str]:
    """The names in the text and its macros."""
    return {token.text for token in _flat(text) if token.kind == "name"}


def functions(text: str, defined: bool = False) -> set[str]:
    """The names that brackets follow and, if ``defined``, then a body. Macros are not read."""
    words, opened, found = ["", *(token.text for token in tokenize(text)), ""], [], set()
    for index, word in enumerate(words):
        if word == "(":
            opened.append(words[index - 1])
        elif word == ")" and opened:
            name = opened.pop()
            if name.isidentifier() and (words[index + 1] == "{" or not defined):
                found.add(name)
    return found - {"if", "constexpr", "for", "while", "switch"}


def is_whole_file(text: str) -> bool:
    """Whether the text defines or instantiates kernels, rather than being the body of one."""
    words = ["", *(token.text for token in _flat(text)), ""]
    inside_attribute = False
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        if word == before and word in "[]":
            inside_attribute = word == "["
        elif word == "kernel":
            if after in ("void", "decltype") or before == "void":
                return True
            if inside_attribute and before in "[," and after in "],":
                return True
        elif word == "instantiate_kernel" or (word == "host_name" and inside_attribute):
            return True
    return False


def declares(text: str, name: str) -> bool:
    """Whether the text makes ``name`` a macro, a variable or a type that a body could see."""
    tokens = list(_flat(text))
    words = ["", "", *(token.text for token in tokens), ""]
    for index, token in enumerate(tokens):
        if token.text != name:
            continue
        earlier, before, _, after = words[index : index + 4]
        if before in ("typename", "class") and earlier in ("<", ","):
            continue  # The parameter of some other template.
        if before in ("define", "using", "struct", "class", "union", "enum"):
            return True
        is_type = before == ">" or (before.isidentifier() and before not in _NOT_TYPES)
        if (is_type and after in ("=", ";", "[")) or (before == "," and after == "="):
            return True
    return False


_NOT_TYPES = {"return", "else", "const", "volatile", "device", "constant", "thread", "threadgroup"}


def _flat(text: str) -> Iterator[Token]:
    """Tokens, with those of each directive in its place."""
    for token in tokenize(text):
        if token.kind == "directive":
            yield from tokenize(token.text.lstrip("# \t"))
        else:
            yield token


def _unescape(name: str) -> str:
    def plain(match: re.Match[bytes]) -> bytes:
        if len(match[1]) == 3:
            return bytes([int(match[1], 8)])
        return {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(match[1], match[1])

    return _ESCAPE.sub(plain, name.encode(errors="replace")).decode(errors="replace")
