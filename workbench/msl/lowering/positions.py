"""Lowers thread attributes on global variables, as in `uint i [[thread_position_in_grid]];`.

Each function that reads one, or calls one that does, first takes the thread's `Place`.
"""

from workbench.msl.lowering.syntax import Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES


def rewrite(syntax: Syntax, out: list[str]) -> None:
    words, variables = syntax.words, _variables(syntax)
    for found in variables:
        for index in range(found.head, found.name):
            out[index] = "" if words[index] in ("static", "extern", "constexpr") else out[index]
        out[found.head] = f"typedef {out[found.head]}"
    for index, attribute in _uses(syntax, variables).items():
        first = syntax.qualified(index)
        out[first] = f"__wb::global<__wb::attribute::{attribute}, {out[first]}"
        out[index] += ">(__wb_place)"
    names = functions(syntax)
    declared = {found.name for found in syntax.declarations if found.parameters >= 0}
    for index, word in enumerate(words if names else ()):
        if word not in names:
            continue
        opener = 1 + (
            max(index, syntax.closing_angle(index + 1)) if words[index + 1] == "<" else index
        )
        if words[opener] == "(":
            is_void = words[opener + 1 : opener + 3] == ["void", ")"]
            out[opener + 1] = "" if is_void else out[opener + 1]
            comma = "" if is_void or words[opener + 1] == ")" else ","
            out[opener] += f"{'const __wb::Place& ' * (index in declared)}__wb_place{comma} "


def functions(syntax: Syntax) -> set[str]:
    """The names of those that take a `Place`."""
    words, names = syntax.words, set[str]()
    uses = set(_uses(syntax, _variables(syntax)))
    while uses:
        grown = set()
        for found in syntax.declarations:
            inside = [i for i in uses if found.name < i < found.end and not found.is_class]
            if not inside or words[found.head] == "template" or words[found.name] in names:
                continue
            is_special = found.owner and words[found.name] == words[found.owner.name]
            if found.body < 0 or is_special or words[found.name] == "operator":
                raise syntax.error(
                    inside[0],
                    "off a Mac, only functions and methods can use a global thread attribute",
                    "Pass it to the constructor or operator as an argument.",
                )
            grown.add(words[found.name])
        names |= grown
        uses = {i for i, word in enumerate(words) if word in grown and words[i + 1] in ("(", "<")}
    return names


def attribute_of(syntax: Syntax, found: Declaration) -> str | None:
    """The thread attribute of a variable or a member."""
    attributes = syntax.attributes_in(found.start, found.end - 1) if found.parameters < 0 else ()
    return next((each.name for each in attributes if each.name in ATTRIBUTES), None)


def _variables(syntax: Syntax) -> dict[Declaration, str]:
    outer = (found for found in syntax.declarations if not found.owner and not found.is_class)
    return {f: name for f in outer if f.name >= 0 and (name := attribute_of(syntax, f))}


def _uses(syntax: Syntax, variables: dict[Declaration, str]) -> dict[int, str]:
    words, by_index = syntax.words, {found.name: name for found, name in variables.items()}
    by_name = {words[index]: index for index in by_index}
    uses = {}
    for index, word in enumerate(words if variables else ()):
        if word in by_name and index not in by_index and words[index - 1] not in (".", "->"):
            meant = by_name[word] if words[index - 1] == "::" else syntax.scopes.declaration(index)
            if meant in by_index:
                uses[index] = by_index[meant]
    return uses
