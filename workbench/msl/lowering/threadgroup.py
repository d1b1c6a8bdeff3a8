"""Rewrites `threadgroup` variables, which all the threads of a group share."""

from collections.abc import Iterator

from workbench.msl.lowering.syntax import CLASS_KEYS, OPAQUE, Syntax

_INDIRECT = ("*", "&", "&&")


def rewrite(syntax: Syntax, out: list[str]) -> None:
    words, spellings, done = syntax.words, {"threadgroup"}, -1
    in_function = bytearray(len(words))
    for found in syntax.declarations:
        if found.body >= 0 and not found.is_class:
            in_function[found.body : found.end] = b"\1" * (found.end - found.body)
    for index, word in enumerate(words):
        if word not in spellings or index < done or (start := _statement_start(syntax, index)) < 0:
            continue
        ends = (i for i in syntax.outer(start, len(syntax.tokens)) if words[i] in (";", "}", ")"))
        if words[end := next(ends, -1)] != ";":
            continue
        pieces = syntax.split(start, end)
        if words[start] in ("typedef", "using"):
            if not any(_is_indirect(syntax, i) for i in syntax.outer(start, end)):
                name = start + 1 if words[start] == "using" else syntax.parameter_name(index, end)
                spellings.add(words[name] if name >= 0 else "threadgroup")
        elif in_function[index] and words[index + 1] != "{":
            _share(syntax, out, pieces, spellings)
            done = end


def _statement_start(syntax: Syntax, index: int) -> int:
    """Where the declaration that this specifier belongs to starts, or -1 if it is in none."""
    words = syntax.words
    for _ in range(64):
        word = words[index - 1]
        if word == ")" and words[syntax.partner[index - 1] - 1] in OPAQUE:
            index = syntax.partner[index - 1]
        elif word in ("", ";", "{", "}", ":", ")"):
            return index
        elif word in (">", ">>") and (angle := syntax.opening_angle(index - 1)) >= 0:
            index = angle
        elif syntax.is_name(index - 1) or word in ("::", "*"):
            index -= 1
        elif word == "=" and words[index - 3] == "using":
            return index - 3
        else:
            break
    return -1


def _is_indirect(syntax: Syntax, index: int) -> bool:
    words = syntax.words
    return words[index] in _INDIRECT or (
        words[index] == "(" and words[index + 1] in _INDIRECT and words[index - 1] not in OPAQUE
    )


def _declared(syntax: Syntax, start: int, end: int) -> Iterator[int]:
    """The outer indices of a declarator, up to its initialiser."""
    words = syntax.words
    for index in syntax.outer(start, end):
        word, before = words[index], words[index - 1]
        if (
            word == "="
            or (word == "{" and not CLASS_KEYS & {before, words[index - 2]})
            or (word == "(" and before not in OPAQUE and not _is_indirect(syntax, index))
        ):
            return
        yield index


def _share(
    syntax: Syntax, out: list[str], pieces: list[tuple[int, int]], spellings: set[str]
) -> None:
    """Declare each declarator apart if need be: pointers stay private, and initialisers run."""
    words, specifiers, shared_before = syntax.words, "", False
    for number, (start, end) in enumerate(pieces):
        indices = list(_declared(syntax, start, end))
        stars = [i for i in indices if _is_indirect(syntax, i)]
        names = [i for i in indices if syntax.is_name(i) and words[i] not in OPAQUE]
        if not indices or not (names or stars):
            return
        shared = not stars or any(words[i] in spellings for i in indices if i > stars[-1])
        if number == 0:
            first = stars[0] if stars else names[-1]
            for index in range(start, first):
                if shared and words[index] == "static":
                    out[index] = ""
            specifiers = " ".join(out[start:first])
            if shared:
                # C++ wants `alignas` before every other specifier.
                place = (
                    syntax.partner.get(start + 1, start) + 1 if words[start] == "alignas" else start
                )
                out[place] = "__WB_THREADGROUP " + out[place]
        elif shared or shared_before:
            out[start - 1] = out[start - 1].removesuffix(",")
            out[start - 1] += f"; {'__WB_THREADGROUP ' * shared}{specifiers} "
        shared_before = shared
        value = next((i for i in syntax.outer(start, end) if i > indices[-1]), -1)
        if shared and value >= 0 and names:
            name = words[names[-1]]
            rest = "" if words[value] == "=" else out[value]
            out[value] = f"; __wb::initialize<decltype({name})>({name}, {rest}"
            out[end] = ")" + out[end]
