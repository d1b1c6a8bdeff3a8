"""Tells which names are variables, so that a `<` after one is known to compare."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

Scope = tuple[int, int]  # The token that declares a name, and the first that no longer sees it.

_AFTER_VARIABLE = frozenset({"=", ";", ",", ")", "[", "{", ":", ">"})
# After these comes a type, or a use of a name.
_NOT_TYPES = frozenset(
    """
    case class const constant device do else enum friend namespace operator private protected public
    return sizeof struct template thread threadgroup typedef typename union using volatile
    """.split()  # noqa: SIM905
)
_IN_TYPES = frozenset({"::", "<", ">", ">>", ",", "*", "&"})
_BEFORE_POINTERS = frozenset({"auto", "const", "constant", "device", "thread", "threadgroup"})
_MEMBER_VALUES = frozenset(  # The library's own.
    {"value", "digits", "digits10", "radix", "max_exponent", "min_exponent", *"xyzwrgba"}
)


class Scopes:
    """The scopes of variables, parameters and enumerators. It may miss one, and invents none."""

    def __init__(self, words: Sequence[str], partner: Mapping[int, int]) -> None:
        self._words, self._partner = words, partner
        self._candidates: dict[str, list[tuple[int, int]]] = {}  # Each with its enclosing bracket.
        self._found: dict[str, list[Scope]] = {}
        opened = [-1]
        for index, word in enumerate(words):
            if index in partner:
                opened.append(index) if partner[index] > index else opened.pop()
            elif word.isidentifier() and (
                words[index + 1] in _AFTER_VARIABLE or words[index + 1] == "}"
            ):
                self._candidates.setdefault(word, []).append((index, opened[-1]))

    def is_variable(self, index: int) -> bool:
        """Whether the name here is certain to be no template."""
        words = self._words
        if words[index - 1] == "template" or words[index - 2 : index] == ["metal", "::"]:
            return False
        scopes = self._scopes(words[index])
        if words[index - 1] in (".", "->", "::"):
            return words[index] in _MEMBER_VALUES or bool(scopes)
        return any(index < end for _, end in _before(scopes, index))

    def declaration(self, index: int) -> int:
        """Where the variable that an unqualified name stands for is declared, or -1."""
        scopes = _before(self._scopes(self._words[index]), index)
        return next((start for start, end in scopes if index < end and self._declares(start)), -1)

    def _scopes(self, name: str) -> list[Scope]:
        """From each place that declares the name, or only seems to, as `a * b;` does."""
        if name not in self._found:
            scopes = ((at, self._end(at, opener)) for at, opener in self._candidates.get(name, ()))
            self._found[name] = [scope for scope in scopes if scope[1]]
        return self._found[name]

    def _declares(self, index: int) -> bool:
        words, before = self._words, self._words[index - 1]
        if before not in (">", ">>", "*", "&"):
            return before != "," or words[index + 1] not in (",", "[")
        start = index
        while (word := words[start - 1]).isalnum() or word.isidentifier() or word in _IN_TYPES:
            start -= 1
        said = words[start:index]
        if before in ("*", "&"):  # Metal's pointers say where they point.
            own = said[max((n + 1 for n, word in enumerate(said) if word == ","), default=0) :]
            return not _BEFORE_POINTERS.isdisjoint(said if ">" in own else own)
        return said.count("<") == said.count(">") + 2 * said.count(">>")

    def _end(self, index: int, opener: int) -> int:
        """Where the scope of a name that is declared here ends, or 0 if none is."""
        words = self._words
        before, after = words[index - 1], words[index + 1]
        head = words[self._statement(opener) : opener] if words[opener] == "{" else []
        if "enum" in head:
            return len(words) if before in ("{", ",") else 0
        is_typed = before in (">", ">>", "*", "&") or before.isidentifier()
        has_value = after == "=" and before in (",", "const", "constant")
        is_listed = before == "," and after in (";", ",", "[")
        if not (has_value or is_listed) and (not is_typed or before in _NOT_TYPES or after == "}"):
            return 0
        if words[opener] == "(":
            return self._statement_end(self._partner[opener])
        start = self._statement(index)
        if words[start] == "template":
            said = words[start:index]
            is_parameter = said.count("<") > said.count(">") + 2 * said.count(">>")
            return self._statement_end(index) if is_parameter else 0
        return len(words) if opener < 0 or "namespace" in head else self._partner[opener]

    def _statement(self, index: int) -> int:
        """Where the statement starts that this is in."""
        while self._words[index - 1] not in ("", ";", "{", "}"):
            index -= 1
        return index

    def _statement_end(self, index: int) -> int:
        while self._words[index] not in ("", ";", "{", "}"):
            index = max(index, self._partner.get(index, 0)) + 1
        return self._partner[index] if self._words[index] == "{" else index


def _before(scopes: list[Scope], index: int) -> Iterator[Scope]:
    """Those that have begun by here, the latest first."""
    return (scopes[n] for n in reversed(range(bisect_left(scopes, (index + 1, 0)))))
