"""Adds the calls of lanes.h, which follow the lanes that an Apple SIMD group would have active.

A warp's own active mask will not do: the card does not promise that lanes join again after a
branch, and was seen not to. Only code that may lead to a SIMD call, a barrier or a step
of `steps.py` is changed.
"""

import re
from collections.abc import Iterator

from workbench.core import flow
from workbench.engines.cuda import conditionals
from workbench.msl.lowering.syntax import Declaration, Syntax

Insertion = tuple[int, str]  # Text to put before a token, or "" to remove the token.

ASSIGNMENTS = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="}

_COLLECTIVE = re.compile(
    r"(__metal_)?(simd|quad)_(?!(u?(char|short|int|long)|half|float)\d)\w+"
    r"|simdgroup_(barrier|load|store|multiply\w*)|threadgroup_barrier|__wb_in_step"
)
_JUMPS = {"continue": 1, "break": 2, "return": 3}
_BELOW_OR = {"", ";", ",", "(", "[", "{", ")", "]", "}", "?", ":", "return", "else", "do"}
_BELOW_OR |= ASSIGNMENTS


def insertions(syntax: Syntax) -> Iterator[Insertion]:
    words = syntax.words
    functions = [found for found in syntax.declarations if found.body >= 0 and not found.is_class]
    calls = {word for i, word in enumerate(words) if words[i + 1 : i + 2] in (["("], ["<"])}
    callers = flow.reverse(_uses(syntax, functions))
    collective = flow.spread(filter(_COLLECTIVE.fullmatch, calls), callers, set())
    waiting = flow.spread(calls & {"threadgroup_barrier"}, callers, set())
    stepping = flow.spread(calls & {"__wb_in_step"}, callers, set())
    for function in functions:
        constexprs = [i for i in range(function.head, function.name) if words[i] == "constexpr"]
        names = collective - {"("} if constexprs else collective
        if names.intersection(words[function.body : function.end]):
            # The lanes are held in a register of the kernel's.
            yield from inlined(syntax, function)
            # What holds a `Scope` cannot be constexpr, and with a SIMD call never really was.
            yield from ((index, "") for index in constexprs)
            yield from _Writer(syntax, collective, waiting, stepping).function(function.body)


def inlined(syntax: Syntax, function: Declaration) -> Iterator[Insertion]:
    """Has it inlined, even if it asks not to be."""
    yield function.head, "__WB_COLLECTIVE "
    for index in range(function.head, function.body):
        if syntax.words[index] in ("noinline", "__noinline__"):
            yield from ((index, "always_inline"), (index, ""))


def _uses(syntax: Syntax, functions: list[Declaration]) -> dict[str, set[str]]:
    """The words in the functions of each name. "(" stands for those that any call may lead to."""
    words, uses = syntax.words, dict[str, set[str]]()
    for function in functions:
        name = words[function.name]
        name = "(" if name == "operator" or words[function.name - 1] == "~" else name
        uses.setdefault(name, set()).update(words[function.body : function.end])
    for brace in filter(lambda index: opens_lambda(syntax, index), syntax.partner):
        uses.setdefault("(", set()).update(words[brace : syntax.partner[brace]])
    return uses


def opens_lambda(syntax: Syntax, index: int) -> bool:
    words = syntax.words
    if words[index] != "{":
        return False
    for _ in range(16):  # Past `mutable` and a return type.
        if words[index - 1] in (")", "]", ";", "{", "}", "=", ",", "(", ""):
            break
        index -= 1
    index = syntax.partner[index - 1] if words[index - 1] == ")" else index
    if words[index - 1] != "]":
        return False
    before = syntax.partner[index - 1] - 1
    return words[before] == "return" or not (syntax.is_name(before) or words[before] in (")", "]"))


class _Writer:
    def __init__(
        self, syntax: Syntax, collective: set[str], waiting: set[str], stepping: set[str]
    ) -> None:
        self.syntax, self.words = syntax, syntax.words
        self.collective, self.waiting, self.stepping = collective, waiting, stepping
        self.found: list[Insertion] = []

    def function(self, brace: int) -> list[Insertion]:
        end = self.syntax.partner[brace]
        scope = self._scope(brace, end, "return") if "return" in self.words[brace:end] else ""
        self.found.append((brace + 1, f"int __wb_leaving = 0; {scope}; "))
        self._statement(brace, end + 1)
        return self.found

    def _scope(self, start: int, end: int, ends: str = "") -> str:
        """The declaration of a `Scope` over these tokens, where jumps of one kind end."""
        inside = set(self.words[start:end])
        jumps = inside & _JUMPS.keys()
        waits, votes = bool(inside & self.waiting), ends != "return" and bool(jumps - {ends})
        flags = f"{waits}, {votes}, {_JUMPS.get(ends, 0)}".lower()
        return f"__wb::Scope<{flags}> __wb_scope{{__wb_leaving}}"

    def _prefix(self, index: int, statement: str, place: int | None = None) -> None:
        insertion = index, f"if ({statement}; false) {{}} else "
        self.found.insert(len(self.found) if place is None else place, insertion)

    def _statement(self, start: int, limit: int) -> int:
        """Returns where the statement ends."""
        syntax, words, word = self.syntax, self.words, self.words[start]
        if word == "{":
            index = start + 1
            while index < syntax.partner[start]:
                index = self._statement(index, syntax.partner[start])
            return index + 1
        if word in ("if", "switch", "for", "while", "do"):
            return self._control(start, limit)
        closer = ":" if word in ("case", "default") else ";"
        end = past(syntax, closer, start, limit)
        if word in _JUMPS:
            self._prefix(start, f"__wb_leaving = {_JUMPS[word]}")
        if closer == ":" and words[end] not in ("case", "default"):
            self.found.append((end, f"__wb_scope.arrive({end}); "))
        elif word not in ("struct", "class", "union", "constexpr", "static_assert"):
            self._expression(start, end)
        return end

    def _control(self, start: int, limit: int) -> int:
        syntax, words, word, first = self.syntax, self.words, self.words[start], len(self.found)
        opener = start + 1 + (words[start + 1] == "constexpr")
        body = start + 1 if word == "do" else syntax.partner[opener] + 1
        end = body_end = self._statement(body, limit)
        if word == "if" and words[end] == "else":
            end = self._statement(end + 1, limit)
        elif word == "do":
            opener, end = end + 1, syntax.partner[end + 1] + 2
        if words[start + 1] == "constexpr":
            return end
        leaves = {"if": set(_JUMPS), "switch": {"continue", "return"}}.get(word, {"return"})
        if not (leaves | self.collective).intersection(words[start:end]):
            del self.found[first:]  # No jump leaves it, and nothing inside asks.
            return end
        arms = words[body:body_end], words[body_end:end]
        share = word == "if" and all(self.stepping.intersection(arm) for arm in arms)
        if share and self.waiting.isdisjoint(words[start:end]):
            self._prefix(body_end + 1, "__wb_turns.wait()", first)
            self._prefix(start, "__wb::Turns __wb_turns", first)
        scope = self._scope(start, end, "" if word == "if" else "break")
        if word in ("for", "while", "do") and "continue" in words[body:body_end]:
            self._prefix(body, self._scope(body, body_end, "continue"), first)
        self._prefix(
            start, scope + (", *__wb_switch = __wb_scope.open()" * (word == "switch")), first
        )
        if word != "switch":
            self._condition(word, opener)
        self._expression(opener + 1, syntax.partner[opener])
        return end

    def _condition(self, word: str, opener: int) -> None:
        syntax, words, cuts = self.syntax, self.words, clauses(self.syntax, opener)
        if word == "for" and len(cuts) != 4:  # Over a range, which is as long for every lane.
            return
        before, end = cuts[1:3] if word == "for" else cuts[-2:]
        declared = syntax.parameter_name(before + 1, end)
        if word == "if" and declared >= 0 and words[declared + 1] == "=":
            self.found.append((end, f"; __wb::branch(bool({words[declared]}))"))
        elif before + 1 < end:
            self.found += [(before + 1, "__wb::branch(bool(("), (end, ")))")]

    def _expression(self, index: int, end: int) -> None:
        """Follow lanes through `?:`, `&&` and `||`, and into lambdas."""
        syntax, words = self.syntax, self.words
        while index < end:
            if opens_lambda(syntax, index):
                if self.collective.intersection(words[index : syntax.partner[index]]):
                    self.function(index)
                index = syntax.partner[index]
            elif (word := words[index]) in ("?", "&&", "||"):
                lower = _BELOW_OR | ({"||"} if word == "&&" else set())
                stops = (lower | {word}) - {"(", "[", "{"}
                last = next((i for i in _outer(syntax, index + 1, end) if words[i] in stops), end)
                last = conditionals.end_of(syntax, index + 1) if word == "?" else last
                if self.collective.intersection(words[index:last]):
                    start = _operand_start(syntax, index, lower)
                    self.found += [(start, "(__wb::Rejoin(), __wb::branch("), (index, ")")]
                    self.found.append((last, ")"))
            index += 1


def past(syntax: Syntax, word: str, start: int, limit: int) -> int:
    """Just past the next such word that is outside all brackets."""
    return next((i + 1 for i in syntax.outer(start, limit) if syntax.words[i] == word), limit)


def clauses(syntax: Syntax, opener: int) -> list[int]:
    """The brackets of an `if` or a loop, and the semicolons between them."""
    closer = syntax.partner[opener]
    inside = (i for i in _outer(syntax, opener + 1, closer) if syntax.words[i] == ";")
    return [opener, *inside, closer]


def _outer(syntax: Syntax, index: int, end: int) -> Iterator[int]:
    """Like `Syntax.outer`, for an expression, where a `<` is more likely to compare."""
    while index < end:
        yield index
        if syntax.words[index] == "<" and syntax.is_name(index - 1):
            closer = syntax.closing_angle(index)
            if (
                closer > 0
                and syntax.opening_angle(closer) == index
                and syntax.words[closer + 1] == "("
            ):
                index = closer
        index = max(index, syntax.partner.get(index, index)) + 1


def _operand_start(syntax: Syntax, index: int, lower: set[str]) -> int:
    words = syntax.words
    while True:
        word = words[index - 1]
        if word in (")", "]"):
            if words[syntax.partner[index - 1] - 1] in ("if", "for", "while", "constexpr"):
                return index
            index = syntax.partner[index - 1]
        elif word == ">" and words[index] in ("(", "::") and syntax.opening_angle(index - 1) > 0:
            index = syntax.opening_angle(index - 1)
        elif word in lower:
            return index
        else:
            index -= 1
