"""Asks clang where a kernel's C++ would silently mean something else than its Metal.

Each question costs a run of the front end, so it is asked only of text that raises it.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import product

from workbench.errors import CompileError
from workbench.msl import diagnostics
from workbench.msl.diagnostics import Diagnostic
from workbench.msl.lowering.overloads import is_generic
from workbench.msl.lowering.rewrite import Rewritten
from workbench.msl.lowering.syntax import SPACES, Declaration, Syntax

Edits = dict[int, str]  # By token. In each, "\0" stands for what the token is written as.
Ask = Callable[[Edits, bool], list[Diagnostic]]  # Of the edited kernel. True keeps address spaces.

_ZERO = re.compile(r"0*\.?0*(?:u|l|ul|f|h|bf)?|false|nullptr", re.IGNORECASE)
_NUMBER = re.compile(r"probe::Number<(-?\d+)")
_HINT = (
    "Address spaces are not part of a type here, so give them different names, or choose by a"
    " template parameter of your own."
)


def corrections(rewritten: Rewritten, reached: Collection[int], ask: Ask) -> Edits:
    """What keeps the meaning of the ``reached`` tokens. Raises where nothing would."""
    syntax = rewritten.syntax
    files = {file for file in {t.file for t in syntax.tokens} if diagnostics.is_users(file)}
    own = {index for index in reached if syntax.tokens[index].file in files}
    _check_overloads(rewritten, own, ask)
    _check_specialisations(syntax, own, ask)
    return _first_lanes(syntax, own, ask) | _comparisons(syntax, own, ask)


def number_in(said: list[Diagnostic]) -> int | None:
    """The value that a `probe::Number` was given."""
    return next((int(found[1]) for each in said if (found := _NUMBER.search(each.message))), None)


def _site(index: int) -> str:
    return f"__wb::probe::Site<{index}>"


def _sites(said: list[Diagnostic], what: str) -> set[int]:
    """Of the probes that said this. A warning's first note on an instantiation is the probe's."""
    notes = (str(each.notes) for each in said if each.message == f"probe {what}")
    return {int(site[1]) for text in notes if (site := re.search(r"Site<(\d+)>", text))}


def _first_lanes(syntax: Syntax, own: set[int], ask: Ask) -> Edits:
    """One scalar in braces sets a vector's first lane. For a class, it would fill them all."""
    braces = [index for index in own if syntax.words[index] == "{" and _holds_one(syntax, index)]

    def wrapped(opened: dict[int, str]) -> Edits:
        closed = {syntax.partner[index]: ")\0" for index in opened}
        return {index: f"\0{function}(" for index, function in opened.items()} | closed

    probed = wrapped({index: f"__wb::probe::sole<{_site(index)}>" for index in braces})
    found = _sites(ask(probed, False), "vector") if braces else set()
    return wrapped(dict.fromkeys(found, "__wb::first_lane"))


def _holds_one(syntax: Syntax, brace: int) -> bool:
    """Whether the braces hold one expression, which may not be zero."""
    words, closer = syntax.words, syntax.partner[brace]
    if words[brace + 1] in ("}", "{", "[", ".") or words[closer - 1] in (";", "}", "..."):
        return False
    is_zero = closer == brace + 2 and _ZERO.fullmatch(words[brace + 1])
    is_enum = "enum" in words[max(brace - 5, 0) : brace]
    return not (is_zero or is_enum or any(words[i] == "," for i in syntax.outer(brace + 1, closer)))


def _comparisons(syntax: Syntax, own: set[int], ask: Ask) -> Edits:
    """An `is_same` that is true only once address spaces are erased must be false."""
    words, names = syntax.words, list(_compares_spaces(syntax, own))
    edits = {}
    for name in names:
        # Which of Apple's traits keep a value's own address space is not documented.
        is_spelled = "<" not in words[name + 2 : syntax.closing_angle(name + 1)]
        edits[name] = f"__probe_\0<{_site(name)}, {str(is_spelled).lower()},"
    said = ask(edits | {name + 1: "" for name in names}, True) if names else []
    is_whole = all(each.level != "error" for each in said)
    same, wrong = (_sites(said, what) for what in ("same", "wrong"))
    for name in sorted(wrong):
        # An error may hide an instance of a template.
        if name in same or (not is_whole and is_generic(syntax, name)):
            raise _refusal(syntax, name, f"this {words[name]} compares address spaces")
    return dict.fromkeys(wrong, "__never_\0")


def _compares_spaces(syntax: Syntax, own: set[int]) -> Iterator[int]:
    """Each `is_same` that names an address space, or whose two sides could both be pointers."""
    words, spaced, unknown = syntax.words, set(SPACES), {"decltype"}
    names = [i for i in own if words[i] in ("is_same", "is_same_v") and words[i + 1] == "<"]
    if not names or any(words[found.name] == "is_same" for found in syntax.declarations):
        return
    for index, word in enumerate(words):
        if word in ("typename", "class"):
            unknown.add(words[index + 1])
        elif word in ("using", "typedef") and ";" in words[index : index + 32]:
            said = words[index : words.index(";", index)]
            (spaced if spaced.intersection(said) else unknown).add(
                said[1 if word == "using" else -1]
            )
    # What stands in `device T*` is an element's type.
    unknown -= {words[i + 1 + (words[i + 1] == "const")] for i in own if words[i] in SPACES}
    for index in names:
        closer = syntax.closing_angle(index + 1)
        sides = [set(words[start:end]) for start, end in syntax.split(index + 2, closer)]
        if any(side & spaced for side in sides) or (
            sides and all(side & unknown for side in sides)
        ):
            yield index


def _check_specialisations(syntax: Syntax, own: set[int], ask: Ask) -> None:
    """A class's specialisation for one address space would be taken for every other too."""
    words = syntax.words
    classes = [found for found in syntax.declarations if found.is_class and found.body in own]
    names = {words[f.name] for f in classes if SPACES.intersection(words[f.name : f.body])}
    edits = {
        found.body: f"\0 static_assert(__wb::probe::instantiated<{_site(found.name)}, {name}>);"
        for found in classes
        if (name := words[found.name]) in names and words[found.start] == "template"
    }
    if len(edits) > 1:
        meant, got = (_sites(ask(edits, marked), "instance") for marked in (True, False))
        for at in sorted(meant - got):
            raise _refusal(syntax, at, f"{words[at]} is specialised by address space")


def _check_overloads(rewritten: Rewritten, own: set[int], ask: Ask) -> None:
    """Where overloads could not be named apart, a call may go by a lesser difference."""
    syntax, groups = rewritten.syntax, dict[object, list[Declaration]]()
    for found in syntax.declarations:
        if found.parameters >= 0 and found.body in own:
            spelled = tuple(syntax.words[found.name : max(found.parameters, found.name + 1)])
            groups.setdefault((found.namespace, found.owner, spelled), []).append(found)
    edits, bodies, unsure = {}, dict[object, Declaration](), set[int]()
    for key, group in groups.items():
        if len({tuple(rewritten.spaces(found)) for found in group}) > 1:
            # Which of two equal bodies runs makes no difference.
            firsts = {each: bodies.setdefault((key, rewritten.body(each)), each) for each in group}
            for found, first in firsts.items() if len(set(firsts.values())) > 1 else ():
                edits[found.head] = f'__WB_SAY(true, "probe overload {first.name}") \0'
            unsure.update(firsts[found].name for found in _capturing(rewritten, firsts))
    if not edits:
        return
    meant, got = (_calls(ask(edits, marked)) for marked in (True, False))
    for file, line, name in sorted(meant - got | {call for call in got if call[2] in unsure}):
        at = next(
            (i for i, t in enumerate(syntax.tokens) if (t.file, t.line) == (file, line)), name
        )
        called = " ".join(syntax.words[name : name + 1 + (syntax.words[name] == "operator")])
        raise _refusal(syntax, at, f"this call chooses an overload of {called} by address space")


def _capturing(
    rewritten: Rewritten, bodies: dict[Declaration, Declaration]
) -> Iterator[Declaration]:
    """The methods that are not const, and so take the calls meant for another space's const one."""
    this, syntax = {found: rewritten.this(found) for found in bodies}, rewritten.syntax
    arity = {f: len(syntax.split(f.parameters + 1, syntax.partner[f.parameters])) for f in bodies}
    for plain, const in product(bodies, repeat=2):
        (space, is_const), (other, other_is_const) = this[plain], this[const]
        is_hidden = other_is_const and other != "constant" and (other, False) not in this.values()
        is_rival = arity[plain] == arity[const] and bodies[plain] is not bodies[const]
        if is_hidden and is_rival and not is_const and space != other:
            yield plain


def _calls(said: list[Diagnostic]) -> set[tuple[str, int, int]]:
    """The file and line of each, and the name of the overload that it chose."""
    chosen = (each for each in said if each.message.startswith("probe overload "))
    return {(each.file or "", each.line or 0, int(each.message.split()[-1])) for each in chosen}


def _refusal(syntax: Syntax, index: int, message: str) -> CompileError:
    return syntax.error(index, f"{message}, which cannot be done off a Mac", _HINT)
