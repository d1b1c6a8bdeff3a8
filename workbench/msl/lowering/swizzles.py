"""Rewrites swizzles, such as `v.zyx`, as calls that the library's vector classes answer."""

import re

from workbench.msl.lowering.syntax import CLASS_KEYS, Syntax

_SWIZZLE = re.compile("[xyzw]{2,4}|[rgba]{2,4}")
_LANES = dict(zip("xyzwrgba", (0, 1, 2, 3) * 2, strict=True))
WRITES = {"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}
_KEYWORDS = {"return", "if", "else", "while", "for", "do", "switch", "case"}


def rewrite(syntax: Syntax, out: list[str]) -> set[str]:
    """Edit ``out``, and return the definitions that must come before it."""
    words, needed = syntax.words, set()
    named = [i for i, word in enumerate(words) if 1 < len(word) < 5 and _SWIZZLE.fullmatch(word)]
    members = _members(syntax) if named else set()
    for index in named:
        name = words[index]
        if not out[index] or words[index - 1] not in (".", "->") or words[index + 1] == "(":
            continue
        lanes = chained = [_LANES[letter] for letter in name]
        start, last = _operand_start(syntax, index - 2), index
        picked: list[int] = []  # The tokens of the swizzles that follow this one.
        outer_start, last = _bracketed(syntax, start, last)
        while name not in members and words[last + 1] == "." and _picks(words[last + 2], chained):
            chained = [chained[_LANES[letter]] for letter in words[last + 2]]
            picked += last + 1, last + 2
            outer_start, last = _bracketed(syntax, outer_start, last + 2)
        if words[last + 1] == "[":
            outer_start, last = _bracketed(syntax, outer_start, syntax.partner[last + 1])
        if written := words[last + 1] in WRITES or words[outer_start - 1] in ("++", "--"):
            # A swizzle of a swizzle is a copy, so writing through one takes a single step.
            lanes = chained
            for at in picked:
                out[at] = ""
        if written and len(set(lanes)) < len(lanes):
            if name not in members:
                raise syntax.error(index, f"cannot assign to .{name}, which names a lane twice")
            written = False
        method, numbers = "__ref" if written else "__get", ", ".join(map(str, lanes))
        if name not in members:
            out[index] = "xyzw"[lanes[0]] if len(lanes) == 1 else f"template {method}<{numbers}>()"
        elif start >= 0:  # Not a designated initialiser.
            function = f"{method}_{name}"
            needed.add(f"__WB_MEMBER_OR_SWIZZLE({function}, {name}, {method}, {numbers});")
            out[start] = f"{function}({'*' * (words[index - 1] == '->')}{out[start]}"
            out[index - 1] = ")."
    return needed


def _picks(word: str, lanes: list[int]) -> bool:
    return 0 < len(word) < 5 and all(_LANES.get(letter, 4) < len(lanes) for letter in word)


def _members(syntax: Syntax) -> set[str]:
    """The names like swizzles that some class may declare, as a stress tensor does `xy`."""
    words, found = syntax.words, set()
    for index, word in enumerate(words):
        if word in CLASS_KEYS:
            # A comma ends a template's parameter, but not a list of bases.
            stops = ("{", ";") if words[index + 2] not in (",", ">", "=") else (",", ">")
            ends = (i for i in syntax.outer(index, index + 64) if words[i] in stops)
            if words[brace := next(ends, -1)] == "{":
                inside = syntax.outer(brace + 1, syntax.partner[brace])
                found |= {words[i] for i in inside if _SWIZZLE.fullmatch(words[i])}
    return found


def _operand_start(syntax: Syntax, index: int) -> int:
    """Where the postfix expression that ends here starts, or -1 if none ends here."""
    words = syntax.words
    while True:
        word = words[index]
        if word in (")", "]", "}"):
            index = syntax.partner[index]
            before = words[index - 1]
            if before in (">", ">>") and (angle := syntax.opening_angle(index - 1)) >= 0:
                index = angle - 1
            elif before == "]" or (before == ")" and word == "]") or _is_value(syntax, index - 1):
                index -= 1
            else:
                return index
        elif word in ("++", "--"):
            index -= 1
        elif not syntax.is_name(index):
            return -1
        elif words[index - 1] in (".", "->") or (
            words[index - 1] == "::" and _is_value(syntax, index - 2)
        ):
            index -= 2
        elif words[index - 1] == "template":
            index -= 3
        elif words[index - 1] == "::" and (angle := syntax.opening_angle(index - 2)) >= 0:
            index = angle - 1
        else:
            return index


def _is_value(syntax: Syntax, index: int) -> bool:
    return syntax.is_name(index) and syntax.words[index] not in _KEYWORDS


def _bracketed(syntax: Syntax, start: int, last: int) -> tuple[int, int]:
    """An expression with the brackets around it, as macros write, but not a call's or an `if`'s."""
    words = syntax.words
    while words[start - 1] == "(" and words[last + 1] == ")":
        before = words[start - 2]
        if syntax.is_name(start - 2) and before not in ("else", "do", "return"):
            break
        if before in (">", ">>") and syntax.opening_angle(start - 2) >= 0:
            break
        start, last = start - 1, last + 1
    return start, last
