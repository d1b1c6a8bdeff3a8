"""Marks the places where the lanes of a SIMD group may have to wait for each other.

On a Mac they run each instruction together. So there is a step before each statement, and between
the two sides of an assignment. A kernel is first compiled as a probe, with every step numbered.
`sharing.py` reads from it which steps matter, and only those are in the code that runs.
"""

from collections.abc import Collection

from workbench.core.flow import spread
from workbench.engines.cuda import lanes
from workbench.engines.cuda.lanes import ASSIGNMENTS, Insertion
from workbench.msl.lowering.syntax import OPAQUE, Declaration, Syntax

_NO_ACCESS = {"", ";", "{", "break", "continue", "using", "typedef", "static_assert", "constexpr"}
_NO_ACCESS |= {"struct", "class", "union", "enum", "__WB_THREADGROUP"}
_AFTER_AN_OPERAND = ASSIGNMENTS | {"[", ".", "->", "++", "--", ",", "?"}
_CASTS = {"static_cast", "reinterpret_cast", "const_cast"}
_SCALING = {"*=", "/=", "<<=", ">>="}


def insertions(syntax: Syntax, kept: Collection[int] | None) -> list[Insertion]:
    """Those of a probe, or else the steps with these numbers."""
    marker, words = _Marker(syntax, kept), syntax.words
    for function in reached(syntax):
        head = words[function.head : function.name]
        if "constexpr" in head and "void" not in head:
            continue  # It may be needed as a constant. What it reads counts as its caller's.
        if kept is None:
            marker.found += lanes.inlined(syntax, function)
            if "constexpr" not in head:
                marker.found.append((function.body + 1, "const __wb::Frame __wb_frame; "))
        marker.statement(function.body, function.end)
    return marker.found


def reached(syntax: Syntax) -> list[Declaration]:
    """The functions that the kernel may call, going by names. A file may hold hundreds more."""
    words, uses, live = syntax.words, dict[str, set[str]](), set[Declaration]()
    for found in syntax.declarations:
        if not found.owner:
            uses.setdefault(words[found.name], set()).update(words[found.start : found.end])
    names = spread(["__wb_entry", "operator"], uses, set())
    for found in syntax.declarations:
        if found.owner in live if found.owner else words[found.name] in names:
            live.add(found)
    return [f for f in syntax.declarations if f in live and f.body >= 0 and not f.is_class]


class _Marker:
    def __init__(self, syntax: Syntax, kept: Collection[int] | None) -> None:
        self.syntax, self.words, self.kept = syntax, syntax.words, kept
        self.count = 0
        self.found: list[Insertion] = []

    def statement(self, start: int, limit: int, alone: bool = False) -> int:
        """Returns where it ends. One that stands `alone` has no braces around it."""
        syntax, words, word = self.syntax, self.words, self.words[start]
        if word == "{":
            index = start + 1
            while index < syntax.partner[start]:
                index = self.statement(index, syntax.partner[start])
            return index + 1
        if word in ("case", "default"):
            return lanes.past(syntax, ":", start, limit)
        if word == "if" and words[start + 1] == "(" and self._is_plain(start + 1):
            # Braces would nest as deep as a chain of `else if` is long.
            self._step(start + 2, "{}; ")
            return self._control(start, limit)
        is_marked = word not in _NO_ACCESS and self._step(start, "{{ " * alone + "{}; ")
        if word in ("if", "switch", "for", "while", "do"):
            end = self._control(start, limit)
        else:
            end = lanes.past(syntax, ";", start, limit)
            if word not in _NO_ACCESS:
                self._expression(start, end - 1)
                self._lambdas(start, end)
        if is_marked and alone:
            self.found.append((end, "} "))
        return end

    def _step(self, index: int, form: str) -> bool:
        self.count += 1
        if self.kept is None:
            self.found.append((index, form.format(f"__WB_PROBE({self.count})")))
        elif self.count in self.kept:
            self.found.append((index, form.format("__wb_in_step()")))
        return self.kept is None or self.count in self.kept

    def _is_plain(self, opener: int) -> bool:
        """Whether a condition declares nothing."""
        return {";", "="}.isdisjoint(self.words[opener : self.syntax.partner[opener]])

    def _control(self, start: int, limit: int) -> int:
        partner, words, word = self.syntax.partner, self.words, self.words[start]
        if word == "do":
            opener = self.statement(start + 1, limit, alone=True) + 1
            self._repeated(opener + 1, partner[opener])
            return partner[opener] + 2
        opener = start + 1 + (words[start + 1] == "constexpr")
        cuts = lanes.clauses(self.syntax, opener)
        if word == "while":
            self._repeated(opener + 1, partner[opener])
        elif word == "for" and len(cuts) == 4:
            self._repeated(cuts[1] + 1, cuts[2])
            self._repeated(cuts[2] + 1, cuts[3])
            # A tree has few levels, and unrolled it shows which elements each one touches.
            is_tree = not _SCALING.isdisjoint(words[cuts[2] : cuts[3]])
            if self.kept is None and is_tree and start not in self.syntax.pragmas:
                self.found.append((start, '_Pragma("unroll") '))
        end = self.statement(partner[opener] + 1, limit, alone=True)
        if word == "if" and words[end] == "else":
            end = self.statement(end + 1, limit, alone=True)
        return end

    def _repeated(self, start: int, end: int) -> None:
        """A loop's condition or its last clause."""
        declares = "=" in self.words[start:end] and not self._is_expression(start)
        if start < end and not declares:
            self._step(start, "{}, ")
            self._expression(start, end)

    def _is_expression(self, start: int) -> bool:
        """It errs towards a declaration, as `T (x) = y` is."""
        words = self.words
        if not self.syntax.is_name(start) or words[start] in ("auto", "return"):
            return words[start] in ("*", "(", "++", "--")
        if words[start + 1] == "(":
            may_declare = words[start + 2] in ("*", "&") or words[start + 3] == ")"
            return not may_declare and words[start] not in OPAQUE
        return words[start] in _CASTS or words[start + 1] in _AFTER_AN_OPERAND

    def _expression(self, start: int, end: int) -> None:
        """The right side of an assignment is evaluated first, so its step goes on the left."""
        syntax, words, operand = self.syntax, self.words, start
        if not self._is_expression(start):
            return
        for index in syntax.outer(start, end):
            word = words[index]
            if word == "?":
                break
            if word == "(" and index == operand and words[syntax.partner[index] - 1] != "...":
                if words[syntax.partner[index] + 1] in (";", ",", ")"):
                    self._expression(index + 1, syntax.partner[index])
            elif word == "," and self._is_expression(index + 1):
                self._step(operand := index + 1, "{}, ")
            elif word in ASSIGNMENTS:
                if self._is_expression(operand) and self._step(operand, "({}, "):
                    self.found.append((index, ") "))
                    self._copy(index, end)
                operand = index + 1

    def _copy(self, assignment: int, end: int) -> None:
        words, start = self.words, assignment + 1
        stop = lanes.past(self.syntax, ",", start, end + 1) - 1
        may_be_cut = stop < end and "<" in words[start:stop]  # Inside template arguments.
        is_named = words[start] != "{" and any(map(self.syntax.is_name, range(start, stop)))
        if words[assignment] == "=" and is_named and not may_be_cut:
            self.found += [(start, "(__wb::Copy(), "), (stop, ") ")]

    def _lambdas(self, index: int, end: int) -> None:
        while index < end:
            if lanes.opens_lambda(self.syntax, index):
                self._inline(index)
                index = self.statement(index, end)
            else:
                index += 1

    def _inline(self, brace: int) -> None:
        """A lambda's attributes follow its parameters and specifiers."""
        index = next(i for i in range(brace, 0, -1) if self.words[i - 1] in (")", "]"))
        parameters = "()" * (self.words[index - 1] == "]")
        while self.words[index] in ("mutable", "constexpr"):
            index += 1
        self.found.append((index, f"{parameters} __WB_COLLECTIVE "))
