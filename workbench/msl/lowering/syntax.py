"""Finds the declarations in Metal text, as far as lowering needs. clang parses the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from workbench.core.launch import Source
from workbench.errors import CompileError
from workbench.msl import diagnostics
from workbench.msl.lowering.scopes import Scopes
from workbench.msl.tokens import Token, tokenize

MAX_NESTING = 256

SPACES = frozenset({"device", "constant", "thread", "threadgroup"})
QUALIFIERS = SPACES | {"const", "volatile"}
CLASS_KEYS = frozenset({"struct", "class", "union"})
ACCESS = frozenset({"public", "private", "protected"})
# Words whose brackets are not a function's parameters.
OPAQUE = frozenset({"__attribute__", "alignas", "decltype", "noexcept", "sizeof", "coherent"})

# Words that a `::` after them cannot qualify.
_NOT_SCOPES = frozenset(
    """
    __WB_THREADGROUP auto case class const constant constexpr device do else enum explicit extern
    friend inline kernel namespace operator private protected public return sizeof static struct
    template thread threadgroup typedef typename union using volatile
    void bool char short int long unsigned float half bfloat
    """.split()  # noqa: SIM905
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_INTEGERS = frozenset({"bool", "short", "ushort", "int", "uint", "unsigned", "long", "size_t"})
_LONGEST_TEMPLATE = 4096  # Tokens between a `<` and its `>`.


class Attribute(NamedTuple):
    name: str
    arguments: tuple[Token, ...]
    token: Token


@dataclass(eq=False)
class Declaration:
    """One declaration in a namespace or a class. Its numbers are token indices, or -1 for none."""

    start: int
    namespace: tuple[str, ...]
    owner: "Declaration | None"  # The class that it is a member of.
    head: int = -1  # Just past `template <...>`.
    name: int = -1
    parameters: int = -1  # The `(` of a function.
    body: int = -1  # The `{` of a function or a class.
    end: int = -1  # Just past it.
    is_class: bool = False


@dataclass
class Syntax:
    """Preprocessed text as tokens, with its attributes and pragmas set aside."""

    text: str
    source: Source
    tokens: list[Token] = field(default_factory=list)
    # These two are by the index of the token that follows.
    attributes: dict[int, list[Attribute]] = field(default_factory=dict)
    pragmas: dict[int, list[Token]] = field(default_factory=dict)
    declarations: list[Declaration] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._set_aside(tokenize(self.text))
        # The empty words let a look past either end find nothing.
        self.words = [token.text for token in self.tokens] + [""] * 4
        self.partner = self._match(self.tokens)
        self._read_scope(0, len(self.tokens), (), None)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.words, self.partner)

    def error(self, at: int | Token, message: str, hint: str = "") -> CompileError:
        token = at if isinstance(at, Token) else self.tokens[min(at, len(self.tokens) - 1)]
        begin = self.text.rfind("\n", 0, token.start) + 1
        seen = self.text[begin : token.end + 500].partition("\n")[0]
        span = token.start - begin, token.end - begin
        excerpt = diagnostics.excerpt(self.source, token.file, token.line, seen, span)
        text = dict(self.source.texts).get(token.file)
        column = diagnostics.column(self.source, token.file, token.line, seen, span)
        return CompileError(message, token.file, token.line, excerpt, hint, "", text, column)

    def is_name(self, index: int) -> bool:
        return 0 <= index < len(self.tokens) and self.tokens[index].kind == "name"

    def attributes_in(self, start: int, last: int) -> list[Attribute]:
        return [found for i in range(start, last + 1) for found in self.attributes.get(i, ())]

    def outer(self, start: int, end: int) -> Iterator[int]:
        """The indices outside all brackets and template arguments, with those of their openers."""
        index, angles = start, True
        while index < end:
            yield index
            word = self.words[index]
            if word in _CLOSERS:
                index = self.partner[index]
            elif word == "<" and angles and self._may_take_arguments(index - 1):
                closer = self.closing_angle(index)
                angles = 0 <= closer < end
                index = closer if angles else index
            index += 1

    def split(self, start: int, end: int) -> list[tuple[int, int]]:
        """The spans between outer commas."""
        cuts = [start - 1, *(i for i in self.outer(start, end) if self.words[i] == ","), end]
        return [(a + 1, b) for a, b in pairwise(cuts) if a + 1 < b]

    def closing_angle(self, index: int) -> int:
        """Where the template arguments that open here end, or -1 if they are none."""
        words, depth = self.words, 0
        for _ in range(_LONGEST_TEMPLATE if self._may_take_arguments(index - 1) else 0):
            word = words[index]
            if word in _CLOSERS:
                index = self.partner[index]
            elif word in ("", ";", ")", "]", "}"):
                break
            elif word == "<" and self._may_take_arguments(index - 1):
                depth += 1
            elif word in (">", ">>") and (depth := depth - len(word)) <= 0:
                return index
            index += 1
        return -1

    def opening_angle(self, index: int) -> int:
        """Where the template arguments that end here open, or -1 if they are none."""
        # `a < b && c > (d)` is much more often two comparisons than a call.
        depth, stops = 0, ("=", "?", "&&", "||") if self.words[index + 1] == "(" else ()
        for _ in range(_LONGEST_TEMPLATE):
            word = self.words[index]
            if word in (")", "]"):
                index = self.partner[index]
            elif word in ("", ";", "(", "[", "{", "}") or word in stops:
                break
            elif word in (">", ">>"):
                depth += len(word)
            elif word == "<" and self._may_take_arguments(index - 1) and (depth := depth - 1) == 0:
                return index
            index -= 1
        return -1

    def is_global(self, colons: int) -> bool:
        """Whether a name starts with this `::`."""
        words, before = self.words, colons - 1
        if words[before] in (">", ">>"):
            angle = self.opening_angle(before)
            return angle < 0 or words[angle - 1] == "template"
        if words[before] == ")":
            return words[self.partner[before] - 1] != "decltype"
        return not self.is_name(before) or words[before] in _NOT_SCOPES

    def qualified(self, name: int) -> int:
        """Where the name that ends here starts, with its namespaces and any leading `::`."""
        while self.words[name - 1] == "::":
            if self.is_global(name - 1) or not self.is_name(name - 2):
                return name - 1
            name -= 2
        return name

    def parameter_name(self, start: int, end: int) -> int:
        """The index of the name that a parameter declares, or -1 if it has none."""
        found, typed = -1, False
        for index in self.outer(start, end):
            word = self.words[index]
            if word == "=":
                break
            if word == "(" and self.words[index + 1] in ("*", "&"):
                return self.partner[index] - 1
            if self.is_name(index) and word not in QUALIFIERS | OPAQUE | {"typename", "__restrict"}:
                if typed and self.words[index - 1] != "::" and word not in _INTEGERS:
                    found = index
                typed = True
            elif word in ("*", "&", "&&", "("):
                found, typed = -1 if word != "(" else found, True
        return found

    def declaration_at(self, index: int, owner: Declaration | None = None) -> Declaration:
        """The one that starts here, even in a function."""
        found = Declaration(index, owner.namespace if owner else (), owner)
        self._read_declaration(found, self.partner[owner.body] if owner else len(self.tokens))
        return found

    def members(self, owner: Declaration) -> Iterator[Declaration]:
        index = owner.body + 1
        while index < self.partner[owner.body]:
            if self.words[index] == ";":
                index += 1
            elif self.words[index] in ACCESS and self.words[index + 1] == ":":
                index += 2
            else:
                yield (member := self.declaration_at(index, owner))
                index = member.end

    def _may_take_arguments(self, index: int) -> bool:
        is_name = self.is_name(index) and self.words[index] != "operator"
        return is_name and not self.scopes.is_variable(index)

    def _set_aside(self, tokens: list[Token]) -> None:
        partner, index = self._match(tokens), 0
        while index < len(tokens):
            token = tokens[index]
            if token.kind == "directive":
                self.pragmas.setdefault(len(self.tokens), []).append(token)
            elif (
                token.text == "["
                and tokens[index + 1].text == "["
                and tokens[index + 2].text != "gnu"  # These may change a layout.
            ):
                found = self.attributes.setdefault(len(self.tokens), [])
                found += _attributes(tokens, partner, index + 1)
                index = partner[index]
            else:
                self.tokens.append(token)
            index += 1

    def _match(self, tokens: list[Token]) -> dict[int, int]:
        partner: dict[int, int] = {}
        opened: list[int] = []
        for index, token in enumerate(tokens):
            if token.text in _CLOSERS:
                opened.append(index)
                if len(opened) > MAX_NESTING:
                    raise self.error(token, f"brackets are nested more than {MAX_NESTING} deep")
            elif token.text in (")", "]", "}"):
                if not opened or _CLOSERS[tokens[opened[-1]].text] != token.text:
                    raise self._unbalanced(tokens, opened, partner, index)
                partner[index] = opened.pop()
                partner[partner[index]] = index
        if opened:
            raise self._unbalanced(tokens, opened, partner, -1)
        return partner

    def _unbalanced(
        self, tokens: list[Token], opened: list[int], partner: dict[int, int], closer: int
    ) -> CompileError:
        # A body's braces pair up with those of the function that was written around it.
        for index in sorted(partner, reverse=True):
            first, last = tokens[partner[index]], tokens[index]
            if last.text == "}" and (first.file == "<generated>") != (last.file == "<generated>"):
                if first.file == "<generated>":
                    return self.error(last, "this '}' closes nothing")
                return self.error(first, "this '{' is never closed")
        if closer < 0 or (opened and tokens[opened[-1]].text != "{"):
            first = tokens[opened[-1]]
            return self.error(first, f"this '{first.text}' is never closed")
        return self.error(tokens[closer], f"this '{tokens[closer].text}' closes nothing")

    def _read_scope(
        self, index: int, end: int, namespace: tuple[str, ...], owner: Declaration | None
    ) -> None:
        words = self.words
        while index < end:
            word = words[index]
            if word in (";", "inline") and (word == ";" or words[index + 1] == "namespace"):
                index += 1
            elif word in ACCESS and words[index + 1] == ":":
                index += 2
            elif (brace := self._namespace_brace(index)) >= 0:
                names = tuple(words[i] for i in range(index + 1, brace) if self.is_name(i))
                self._read_scope(brace + 1, self.partner[brace], namespace + names, None)
                index = self.partner[brace] + 1
            else:
                declaration = Declaration(index, namespace, owner)
                self._read_declaration(declaration, end)
                self.declarations.append(declaration)
                if declaration.is_class:
                    body = declaration.body
                    self._read_scope(body + 1, self.partner[body], namespace, declaration)
                index = declaration.end

    def _namespace_brace(self, index: int) -> int:
        if self.words[index] == "extern" and self.words[index + 1].startswith('"'):
            index += 2
        elif self.words[index] == "namespace":
            while self.is_name(index) or self.words[index] == "::":
                index += 1
        else:
            return -1
        return index if self.words[index] == "{" else -1

    def _read_declaration(self, found: Declaration, limit: int) -> None:
        words, index = self.words, found.start
        while words[index] == "template" and words[index + 1] == "<":
            index = max(index + 1, self.closing_angle(index + 1)) + 1
        found.head, found.end = min(index, limit - 1), limit
        keyed = initialized = bases = fixed = False
        for index in self.outer(found.head, limit):
            word, before = words[index], words[index - 1]
            if word == ";":
                found.end = index + 1
                return
            if initialized or (before == "operator" and word != ";"):
                continue
            if word == "=" and words[index - 2] != "operator":
                initialized = True
            elif word == ":":
                bases = fixed = True
            elif word == "(" and before not in OPAQUE and found.parameters < 0:
                found.parameters, fixed = index, True
            elif word == "{" and found.parameters >= 0:
                if not (bases and (self.is_name(index - 1) or before in (">", ">>"))):
                    found.body, found.end = index, self.partner[index] + 1
                    return
            elif word == "{" and keyed and found.body < 0:
                found.body, found.is_class = index, True
                fixed = words[found.head] != "typedef"
            elif word in CLASS_KEYS:
                keyed = before != "enum"
            elif self.is_name(index) and not fixed and word not in OPAQUE | {"final"}:
                found.name, fixed = index, word == "operator"


def _attributes(tokens: list[Token], partner: dict[int, int], opener: int) -> Iterator[Attribute]:
    index = opener + 1
    while index < partner[opener]:
        token, arguments = tokens[index], tokens[:0]
        if token.text in _CLOSERS:
            index = partner[index]
        elif tokens[index + 1].text == "(":
            arguments, index = tokens[index + 2 : partner[index + 1]], partner[index + 1]
        if token.kind == "name":
            yield Attribute(token.text, tuple(arguments), token)
        index += 1
