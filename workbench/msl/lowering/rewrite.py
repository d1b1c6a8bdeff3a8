"""Rewrites what C++ cannot say, token by token, keeping every line where it was."""

import re
from collections.abc import Iterable, Sequence

from workbench.msl import diagnostics
from workbench.msl.lowering import casts, padding, positions, shifts, swizzles, threadgroup, vectors
from workbench.msl.lowering.syntax import SPACES, Declaration, Syntax
from workbench.msl.tokens import line_mark

_FLOAT = re.compile(
    r"((?:[\d']*\.[\d']*|[\d']+(?=e))(?:e[+-]?\d+)?|0x[\da-f'.]+p[+-]?\d+)(f|h|bf|)", re.IGNORECASE
)
_LONG_LONG = re.compile("ll(?=u?$)", re.IGNORECASE)
_UNROLL = re.compile(
    r"#\s*pragma\s+(?:unroll|clang\s+loop\s+unroll(?:_count)?)\s*\(?\s*(\d+|full|enable|)\s*\)?\s*"
)
_PACK = re.compile(r"#\s*pragma\s+pack\b.*")


class Rewritten:
    """The C++ for some Metal: one piece of text in ``out`` for each token.

    Address spaces are erased or, if ``marked``, spelled as the macros of ``spaces.h``.
    """

    def __init__(self, syntax: Syntax, marked: bool = False) -> None:
        self.syntax, self.marked = syntax, marked
        self.out = [token.text for token in syntax.tokens]
        self._rewrite_words()
        for declaration in syntax.declarations:
            self._rewrite_head(declaration)
        casts.rewrite(syntax, self.out)
        shifts.rewrite(syntax, self.out)
        padding.rewrite(syntax, self.out)
        threadgroup.rewrite(syntax, self.out)
        positions.rewrite(syntax, self.out)
        self._definitions = sorted(swizzles.rewrite(syntax, self.out))
        vectors.rewrite(syntax, self.out)
        self._twins = self._marked_methods() if marked else self._find_twins()

    def render(self, out: Sequence[str], omitted: Iterable[Declaration] = ()) -> str:
        """The text of ``out``, which is this one's own or an edited copy."""
        syntax, parts = self.syntax, [f"{definition}\n" for definition in self._definitions]
        skips = {found.start: found.end for found in (*self._twins, *omitted)}
        file, line, index, end = "", 0, 0, 0
        while index < len(out):
            if index in skips:
                index = skips[index]
                continue
            token = syntax.tokens[index]
            for pragma in syntax.pragmas.get(index, ()):
                if (out[index] or token.text in SPACES) and (text := _portable(pragma.text)):
                    parts.append(f"\n{text}")
                    file = ""
            if token.file != file or not 0 <= token.line - line < 8:
                parts.append(f"\n{line_mark(token.line, token.file)}\n")
            elif token.line > line:
                parts.append("\n" * (token.line - line))
            elif token.start > end or out[index] != token.text:
                parts.append(" ")
            parts.append(out[index])
            file, line, end, index = token.file, token.line, token.end, index + 1
        return "".join(parts) + "\n"

    def signature(self, found: Declaration) -> object:
        """What a function's prototype and its definition have in common."""
        end = self.syntax.partner[found.parameters] + 1
        return found.namespace, found.owner, self._essence(found, end)

    def body(self, found: Declaration) -> object:
        """What two functions that do the same have in common."""
        head = self._essence(found, self._head_end(found))
        return self._essence(found, found.end)[len(head) - (not head[-1]) :]

    def this(self, method: Declaration) -> tuple[str, bool]:
        """The address space of the objects that it is for, and whether they are const."""
        said = self.syntax.words[self.syntax.partner[method.parameters] : self._head_end(method)][
            :4
        ]
        return next((word for word in said if word in SPACES), "thread"), "const" in said

    def confusable(self) -> set[str]:
        """The user's functions among which a call may choose wrongly with no address spaces."""
        syntax, by_name = self.syntax, dict[str, list[Declaration]]()
        for found in syntax.declarations:
            is_function = found.body >= 0 and found.parameters == found.name + 1
            if is_function and diagnostics.is_users(syntax.tokens[found.name].file):
                by_name.setdefault(syntax.words[found.name], []).append(found)
        return {
            name
            for name, overloads in by_name.items()
            if len({(found.owner, found.namespace) for found in overloads}) < len(overloads)
            and len({tuple(self.spaces(found)) for found in overloads}) > 1
            and not any(self._qualifiers(found) for found in overloads)
            and not any(
                found.owner and syntax.words[found.owner.name] == name for found in overloads
            )
        }

    def _rewrite_words(self) -> None:
        syntax, words, out = self.syntax, self.syntax.words, self.out
        for index, token in enumerate(syntax.tokens):
            word = token.text
            if token.kind == "number":
                out[index] = literal(word)
            elif word in SPACES and out[index] and words[index - 1] not in ("::", ".", "->"):
                is_const = "const" in (words[index - 1], words[index + 1], words[index + 2])
                out[index] = "const" if word == "constant" and not is_const else ""
                if self.marked and word != "thread":
                    out[index] += f" __WB_{word.upper()}_SPACE "
                    self._mark_cast(index)
            elif word == "coherent" and SPACES.intersection(words[index - 2 : index + 6]):
                scoped = words[index + 1] == "(" and words[index + 3] == ")"
                if scoped or syntax.is_name(index + 1):
                    out[index : index + 1 + 3 * scoped] = [""] * (1 + 3 * scoped)
            elif word == "restrict" and words[index - 1] == "*" and syntax.is_name(index + 1):
                out[index] = "__restrict"

    def _mark_cast(self, index: int) -> None:
        """A C-style cast may change an address space in C++, so send it through a check."""
        syntax, words = self.syntax, self.syntax.words
        opener = index - 1 - (words[index - 1] in ("const", "volatile"))
        if words[opener] != "(" or (syntax.is_name(opener - 1) and words[opener - 1] != "return"):
            return
        closer = syntax.partner[opener]
        is_cast = syntax.is_name(closer + 1) or words[closer + 1] in ("(", "&")
        if is_cast and words[closer - 1] == "*" and words[opener:closer].count("*") == 1:
            self.out[closer] = f")(__wb::{words[index]}_pointer)"

    def _rewrite_head(self, found: Declaration) -> None:
        syntax, words, out = self.syntax, self.syntax.words, self.out
        specifiers = range(found.head, found.name)
        said = {words[index] for index in specifiers}
        for index in specifiers:
            if words[index] == "kernel":
                out[index] = ""
        # What is inline is compiled only if the chosen kernel reaches it.
        if found.body >= 0 and not found.is_class and not found.owner and found.name >= 0:
            if not said & {"inline", "static", "constexpr", "extern", "alignas"}:
                out[found.head] = "inline " + out[found.head]
        elif found.owner and found.parameters < 0 and {"static", "constant"} <= said:
            has_value = "=" in words[found.name : found.end]
            if has_value and not said & {"constexpr", "inline"}:
                out[found.head] = "constexpr " + out[found.head]
        for index in self._qualifiers(found):
            owner = found.owner
            is_constructor = owner is not None and words[found.name] == words[owner.name]
            if is_constructor or syntax.words[index] != "constant" or self.marked:
                out[index] = ""

    def _qualifiers(self, found: Declaration) -> list[int]:
        """The address spaces after a method's parameters."""
        if found.parameters < 0:
            return []
        index, indices = self.syntax.partner[found.parameters] + 1, []
        while (word := self.syntax.words[index]) in SPACES or word in ("const", "volatile"):
            indices += [index] * (word in SPACES)
            index += 1
        return indices

    def _marked_methods(self) -> list[Declaration]:
        """clang has no address spaces for methods, so their bodies would seem to be wrong."""
        words = self.syntax.words
        return [
            found
            for found in self.syntax.declarations
            if any(words[index] != "thread" for index in self._qualifiers(found))
        ]

    def _find_twins(self) -> list[Declaration]:
        """Overloads that differ from an earlier one only in address spaces."""
        words, by_name, twins = self.syntax.words, dict[object, list[Declaration]](), []
        for found in self.syntax.declarations:
            if found.parameters >= 0 or found.is_class:
                by_name.setdefault((found.namespace, found.owner, words[found.name]), []).append(
                    found
                )
        for overloads in by_name.values():
            seen: dict[tuple[str, ...], Declaration] = {}
            clashes = set()
            for found in overloads if len(overloads) > 1 else ():
                head = self._essence(found, self._head_end(found))
                first = seen.setdefault((*head, str(found.body >= 0)), found)
                if self.spaces(first) != self.spaces(found):
                    if self._essence(first, first.end) == self._essence(found, found.end):
                        twins.append(found)
                    elif not found.is_class:
                        twins.append(found)
                        clashes.add(first)
            # Erased, a call cannot choose between them. The rest of the file is still good.
            for first in clashes:
                end = self._head_end(first)
                self.out[end : first.end] = [" = delete;"] + [""] * (first.end - end - 1)
        return twins

    def _head_end(self, found: Declaration) -> int:
        """Where a definition's initialisers or body start."""
        if found.body < 0 or found.is_class:
            return found.end if found.body < 0 else found.body
        outer = self.syntax.outer(found.parameters, found.body)
        return next((index for index in outer if self.syntax.words[index] == ":"), found.body)

    def spaces(self, found: Declaration) -> list[str]:
        head = self.syntax.words[found.start : self._head_end(found)]
        return [word for word in head if word in SPACES]

    def _essence(self, found: Declaration, limit: int) -> tuple[str, ...]:
        """A declaration's C++, whatever its parameters are called and wherever `const` stands."""
        syntax, names = self.syntax, dict[str, str]()
        if found.parameters >= 0:
            for start, end in syntax.split(found.parameters + 1, syntax.partner[found.parameters]):
                if (name := syntax.parameter_name(start, end)) >= 0:
                    names[syntax.words[name]] = f"#{len(names)}"
        essence, const = [], False
        for index in range(found.start, limit):
            text = self.out[index].strip().removeprefix("inline ").strip()
            if index < found.name and text in ("inline", "static"):
                continue
            if text == "const":
                const = True
            elif text:
                if const and not syntax.is_name(index) and text not in ("::", "<"):
                    essence.append("const")
                    const = False
                is_member = syntax.words[index - 1] in (".", "->", "::")
                essence.append(text if is_member else names.get(text, text))
        return (*essence, "const" * const)


def literal(number: str) -> str:
    if not (match := _FLOAT.fullmatch(number)):
        return _LONG_LONG.sub("l", number)
    return {"h": "half({}f)", "bf": "bfloat({}f)"}.get(match[2].lower(), "{}f").format(match[1])


def _portable(pragma: str) -> str:
    """The pragma as both clang and NVRTC take it, or "" for one that is only advice."""
    if match := _UNROLL.fullmatch(pragma):
        return f"#pragma unroll {match[1] if match[1].strip('0').isdigit() else ''}"
    return pragma if _PACK.fullmatch(pragma) else ""
