"""Names apart the overloads that differ only in address space, which lowering would erase."""

import re

from workbench.msl import diagnostics, toolchain
from workbench.msl.lowering.rewrite import Rewritten
from workbench.msl.lowering.syntax import Declaration, Syntax
from workbench.msl.tokens import line_mark

_CALL = "<call>"
_CHOICE = re.compile(r"overload (\d+)")


def separate(syntax: Syntax, names: set[str], marked_preamble: str) -> None:
    """Rename in ``syntax`` each of ``names`` whose every call is certain to choose one overload."""
    words, marked = syntax.words, Rewritten(syntax, marked=True)
    out, numbers, signatures = list(marked.out), dict[int, int](), dict[object, int]()
    named = [found for found in syntax.declarations if words[found.name] in names]
    for found in named:
        if found.body >= 0 and _stands_alone(syntax, found):
            signatures.setdefault(marked.signature(found), len(signatures))
    for found in named:
        if _stands_alone(syntax, found) and marked.signature(found) in signatures:
            numbers[found.name] = number = signatures[marked.signature(found)]
            tell = f'__attribute__((diagnose_if(1, "overload {number}", "warning"))) '
            out[found.head] = tell + out[found.head]
    # Any other declaration counts as a call that chooses nothing, and so keeps the name.
    calls = {i: set[int]() for i, word in enumerate(words) if word in names and i not in numbers}
    for index in calls:
        out[index] = f"\n{line_mark(index, _CALL)}\n{out[index]}"
        if words[index + 1] == "(":  # clang speaks of a call at its closing bracket.
            closer = syntax.partner[index + 1]
            out[closer] = f"\n{line_mark(index, _CALL)}\n{out[closer]}\n{line_mark(1, 'rest')}\n"
    log = toolchain.opinion(f'#include "spaces.h"\n{marked_preamble}', marked.render(out))
    said = diagnostics.parse(log)
    for each in said:
        if each.file == _CALL and each.line in calls and (match := _CHOICE.match(each.message)):
            calls[each.line].add(int(match[1]))
    # Errors are common with address spaces kept, and one may hide an instance of a template.
    whole = all(each.level != "error" for each in said)
    for index, chosen in calls.items():
        if len(chosen) == 1 and (whole or not is_generic(syntax, index)):
            numbers[index] = chosen.pop()
        else:
            names = names - {words[index]}
    for index, number in numbers.items():
        if words[index] in names:
            words[index] += f"__overload{number}"
            syntax.tokens[index] = syntax.tokens[index]._replace(text=words[index])


def _stands_alone(syntax: Syntax, found: Declaration) -> bool:
    """Whether it is a function, and no instance of a template or part of another scope."""
    words = syntax.words
    is_instance = words[found.head] == "template" or found.head == found.start + 3
    return found.parameters == found.name + 1 and words[found.name - 1] != "::" and not is_instance


def is_generic(syntax: Syntax, index: int) -> bool:
    """Whether the code here may be compiled for several sets of types."""

    def varies(found: Declaration) -> bool:
        words = syntax.words
        is_body = syntax.tokens[found.start].file == "<generated>"  # It has one instance.
        lambdas = (i + 1 for i in range(found.start, index) if words[i : i + 2] == ["]", "("])
        return (words[found.start] == "template" and not is_body) or any(
            "auto" in words[opener : syntax.partner[opener]] for opener in lambdas
        )

    return any(varies(found) for found in syntax.declarations if found.start <= index < found.end)
