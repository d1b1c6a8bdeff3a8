"""Keeps a derived struct's members out of the padding at the end of a plain base.

C++ leaves that padding alone only if the base is plain old data. Metal's vectors are, and the
library's, being classes, are not. So a struct that would be plain gets a last, empty bit-field,
aligned as the struct is, which makes the padding its own.
"""

from collections.abc import Iterator

from workbench.msl.lowering.syntax import (
    ACCESS,
    CLASS_KEYS,
    OPAQUE,
    QUALIFIERS,
    Declaration,
    Syntax,
)

_SIZES = {"char", "short", "int", "long"}  # After `unsigned`.
_NOT_DATA = {"static", "using", "typedef", "friend", "template", "static_assert"}


def rewrite(syntax: Syntax, out: list[str]) -> None:
    classes = list(_classes(syntax))
    if not any(_may_overlap(syntax, found) for found in classes):
        return
    for found in classes:
        closer = syntax.partner[found.body]
        if _bases(syntax, found):
            out[closer] = " public: enum { __wb_plain = false }; }"
        elif _may_be_plain(syntax, found) and (names := _data(syntax, found)):
            types = ", ".join(f"decltype({name})" for name in names)
            alignment = f"__wb::tail_alignment<{_asked_alignment(syntax, found)}, {types}>"
            out[closer] = (
                f" public: enum {{ __wb_plain = __wb::plain<{types}> }};"
                f" char : 0 __attribute__((aligned({alignment}))); }}"
            )


def _classes(syntax: Syntax) -> Iterator[Declaration]:
    """Those in functions too, but no anonymous member."""
    words = syntax.words
    for index, word in enumerate(words):
        is_key = word in CLASS_KEYS and words[index - 1] not in ("enum", "<", ",", "(")
        if is_key and words[index + 2] not in (",", ">", "="):
            found = syntax.declaration_at(index)
            is_anonymous = found.body == index + 1 and found.end == syntax.partner[found.body] + 2
            if found.is_class and not is_anonymous:
                yield found


def _bases(syntax: Syntax, found: Declaration) -> list[tuple[int, int]]:
    colons = (i for i in syntax.outer(found.head, found.body) if syntax.words[i] == ":")
    return syntax.split(next(colons, found.body) + 1, found.body)


def _may_overlap(syntax: Syntax, found: Declaration) -> bool:
    bases = _bases(syntax, found)
    return len(bases) > 1 or bool(bases and _data(syntax, found))


def _is_data(syntax: Syntax, member: Declaration) -> bool:
    said = (syntax.words[i] for i in syntax.outer(member.start, member.end))
    return member.parameters < 0 and _NOT_DATA.isdisjoint(said)


def _data(syntax: Syntax, found: Declaration) -> list[str]:
    """The names of its data members, with those in anonymous unions."""
    words, names = syntax.words, list[str]()
    for member in (each for each in syntax.members(found) if _is_data(syntax, each)):
        start = member.head
        if words[start] in CLASS_KEYS or words[start] == "enum":
            # Go past the type that it names or defines.
            braces = (i for i in syntax.outer(start, member.end) if words[i] == "{")
            if (brace := next(braces, None)) is not None:
                start = syntax.partner[brace] + 1
            else:
                start += 3 if words[start + 1] in CLASS_KEYS else 2
            if member.body == member.head + 1 and words[start] == ";":
                names += _data(syntax, member)
        spans = syntax.split(start, member.end - 1)
        names += filter(None, (_declared(syntax, *span, span[0] == member.head) for span in spans))
    return names


def _declared(syntax: Syntax, start: int, end: int, has_type: bool) -> str | None:
    """The name in a declarator, if it has one."""
    names = []
    for index in syntax.outer(start, end):
        if syntax.words[index] in (":", "=", "["):
            break
        if syntax.is_name(index) and syntax.words[index] not in OPAQUE | QUALIFIERS:
            names.append(syntax.words[index])
    return names[-1] if len(names) > has_type and names[-1] not in _SIZES else None


def _may_be_plain(syntax: Syntax, found: Declaration) -> bool:
    """But for its members' types. One that is packed or has an open array has no padding."""
    words = syntax.words
    packs = any("pack" in pragma.text for each in syntax.pragmas.values() for pragma in each)
    if packs or "packed" in words[found.head : found.end]:
        return False
    public = words[found.head] != "class"
    own = words[found.head : found.body]
    for member in syntax.members(found):
        if words[member.start - 1] == ":" and words[member.start - 2] in ACCESS:
            public = words[member.start - 2] == "public"
        said = [words[i] for i in syntax.outer(member.head, member.end)]
        if _is_data(syntax, member):
            defines = member.is_class or said[0] == "enum"
            is_open = words[member.end - 3 : member.end - 1] == ["[", "]"]
            if not public or "=" in said or is_open or ("{" in said and not defines):
                return False
        elif member.parameters >= 0:
            name, taken = member.parameters - 1, words[member.parameters + 1 : member.end][:3]
            assigns = words[name - 1 : name + 1] == ["operator", "="] and {*taken} & {*own}
            if assigns or (words[name] in own and syntax.is_name(name)):
                return False
    return True


def _asked_alignment(syntax: Syntax, found: Declaration) -> int:
    """The most that an ``alignas`` on it or on a member asks for, as a number."""
    words, spans = syntax.words, [(found.head, found.end)]
    spans += ((each.head, each.end) for each in syntax.members(found) if _is_data(syntax, each))
    asked = (words[i + 2] for span in spans for i in syntax.outer(*span) if words[i] == "alignas")
    return max((int(number) for number in asked if number.isdecimal()), default=1)
