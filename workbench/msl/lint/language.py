"""Metal's restrictions on C++ that show in the tokens, and that do not stop a kernel here."""

import re
from collections import defaultdict
from collections.abc import Iterator

from workbench.msl import versions
from workbench.msl.lint.dialect import is_set_by_host, threadgroup_variables
from workbench.msl.lowering import refusals
from workbench.msl.lowering.entries import is_kernel
from workbench.msl.lowering.syntax import CLASS_KEYS, SPACES, Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES
from workbench.msl.tokens import Token

Broken = tuple[int | Token, str]  # A token or its index, and what is wrong there.

NOT_A_NAME = "is a keyword in Metal, and cannot name a variable"

_UNSUPPORTED = frozenset(
    {"noexcept", "virtual", "register", "thread_local", "dynamic_cast", "typeid", "try", "throw"}
)
_KEYWORDS = frozenset({"kernel", "vertex", "fragment", "half", *SPACES})
_AFTER_NAMES = frozenset({"=", ";", "[", ",", ")"})
_NOT_TYPES = frozenset({"const", "volatile", "typename", "return", "operator", "else", *SPACES})
_BEFORE_LAMBDAS = frozenset({"=", "(", ",", "{", ";", "?", ":", "return"})
_LIBRARY_CLASS = re.compile(
    r"(packed_)?vec|matrix|array|atomic(_ulong)?|sampler|simdgroup_(matrix|\w+8x8)"
    r"|(texture|depth)([123]d|cube|_buffer)(_ms)?(_array)?"
)
_DEFINERS = CLASS_KEYS | {"enum"}
_NOT_VARIABLES = frozenset({"using", "typedef", "friend", "namespace", "template", "enum"})


def problems(syntax: Syntax) -> Iterator[Broken]:
    version = versions.number(syntax.source)
    # This pragma lifts the restrictions, for Apple's own headers and those that copy them.
    free = {p.file for each in syntax.pragmas.values() for p in each if "internals" in p.text}
    for index, token in enumerate(syntax.tokens):
        if token.file not in free and (message := _of_word(syntax, index, version)):
            yield index, message
    if not refusals.has_generic_pointers(syntax):
        yield from _spaceless(syntax)
    yield from _of_statements(syntax)
    constant = {"constant", "sampler"}  # With the aliases of such types.
    for found in syntax.declarations:
        said = set(syntax.words[found.head : found.end if found.body < 0 else found.body])
        if said & {"using", "typedef"} and said & constant:
            constant.add(syntax.words[found.name])
        elif _is_global(syntax, found) and not constant.intersection(said):
            yield found.name, "program scope variable must reside in constant address space"
        elif found.body >= 0 and syntax.words[found.name] == "main" and not found.owner:
            yield found.name, "a function cannot be called 'main' in Metal"
    helpers = [f for f in syntax.declarations if f.body >= 0 and not f.is_class]
    for name, _ in threadgroup_variables(syntax):
        if any(f.body < name < f.end and not is_kernel(syntax, f) for f in helpers):
            yield name, "a threadgroup variable can be declared only in a kernel"
        elif syntax.words[name + 1 : name + 4] == ["[", "]", ";"]:
            yield name, "a threadgroup array needs a size"


def _of_word(syntax: Syntax, index: int, version: int) -> str:
    words = syntax.words
    word, before, after = words[index], words[index - 1], words[index + 1]
    is_placed = word == "new" and version >= 410 and after == "("
    if word in _UNSUPPORTED or (word == "new" and not is_placed):
        return f"'{word}' is not supported in Metal"
    if word == "delete" and before != "=":
        return "'delete' is not supported in Metal"
    if word == "restrict" and before in ("*", "&") and syntax.is_name(index + 1):
        return "'restrict' is not supported in Metal"
    if word in _KEYWORDS and _is_declared(syntax, index):
        return f"'{word}' {NOT_A_NAME}"
    if version < 400 and word == "auto" and before in ("<", ",") and _in_head(syntax, index):
        return "a template's parameter cannot be 'auto' in this version of Metal"
    is_capture = word == "[" and before in _BEFORE_LAMBDAS
    if version < 320 and is_capture and words[syntax.partner[index] + 1] in ("(", "{"):
        return "lambda expressions are not supported in this version of Metal"
    if version < 320 and word == "coherent" and SPACES.intersection(words[index - 2 : index + 6]):
        return "'coherent' is not supported in this version of Metal"
    if version < 310 and _is_bfloat(syntax, index):
        return "'bfloat' is not supported in this version of Metal"
    return ""


def _spaceless(syntax: Syntax) -> Iterator[Broken]:
    """The pointers and references with no space that an engine runs, whose types are less plain."""
    words = syntax.words
    classes = {words[found.name] for found in syntax.declarations if found.is_class}
    classes |= set(filter(_LIBRARY_CLASS.fullmatch, set(words)))
    classes |= {
        words[index + 1]
        for index, word in enumerate(words)
        if word in _DEFINERS and words[index + 2] == "{"
    }
    classes.discard("")  # Of a class with no name.
    classes -= refusals.reused(syntax, classes)
    aliases = defaultdict[str, list[range]](list)
    for name, end in _aliases(syntax, classes):
        aliases[words[name]].append(range(name, end))
    for index, word in enumerate(words):
        if word not in refusals.NO_SPACE:
            continue
        to_array = word == "&" and words[index - 1] + words[index + 2] + words[index + 3] == "()["
        last = index - 1 - (to_array or words[index - 1] in ("const", "volatile"))
        if words[last] in (">", ">>"):
            last = syntax.opening_angle(last) - 1
            is_type = last >= 0 and words[last] in classes
        else:
            is_alias = any(last in scope for scope in aliases.get(words[last], ()))
            is_type = is_alias or refusals.is_type(words[last], classes)
        is_type = is_type and not syntax.scopes.is_variable(last)
        if is_type and refusals.lacks_space(syntax, last, {words[last]}):
            yield last, refusals.NO_SPACE[word]


def _aliases(syntax: Syntax, classes: set[str]) -> Iterator[tuple[int, int]]:
    """The names of templates' parameters and of plain aliases, and where each is last seen."""
    words = syntax.words

    def is_plain(first: str, *rest: str) -> bool:
        is_whole = not rest or (rest[0] == "<" and rest[-1] in (">", ">>") and "::" not in rest)
        return is_whole and refusals.is_type(first, classes)

    for found in syntax.declarations:
        for index in range(found.start, found.head):
            if words[index] in ("typename", "class") and words[index + 2] in (",", ">", "="):
                yield index + 1, found.end
        end = found.owner.end if found.owner else len(words)
        match words[found.head : found.end]:
            case ["typedef", first, *rest, _, ";"] if is_plain(first, *rest):
                yield found.end - 2, end
            case ["using", _, "=", first, *rest, ";"] if is_plain(first, *rest):
                yield found.head + 1, end


def _of_statements(syntax: Syntax) -> Iterator[Broken]:
    words = syntax.words
    for index in _in_functions(syntax):
        is_first = words[index - 1] in (";", "{", "}")
        if is_first and words[index] == "static" and "constant" not in words[index : index + 4]:
            yield index, "a variable in a function cannot be static"
        elif is_first and words[index + 1] == ":" and words[index] != "default":
            yield index, "labels are not supported in Metal"
        for attribute in syntax.attributes.get(index, ()) if words[index] in (";", "=") else ():
            if attribute.name in ATTRIBUTES:
                yield attribute.token, f"a local variable cannot be a [[{attribute.name}]]"


def _in_functions(syntax: Syntax) -> Iterator[int]:
    """The tokens of every function's body, but for those of its classes."""
    for found in syntax.declarations:
        index = found.end if found.is_class or found.body < 0 else found.body
        while (index := index + 1) < found.end:
            if syntax.words[index] in CLASS_KEYS:
                index = min(found.end, syntax.declaration_at(index).end - 1)
            else:
                yield index


def _is_declared(syntax: Syntax, index: int) -> bool:
    """Whether the word is where a declaration has its name."""
    words = syntax.words
    if words[index + 1] == "(":
        return words[index] not in SPACES and bool(refusals.BUILT_IN.fullmatch(words[index - 1]))
    if words[index + 1] not in _AFTER_NAMES:
        return False
    if words[index - 1] == ",":  # `half` may also be the type of a parameter that has no name.
        return words[index + 1] in ("=", ";") and index in _in_functions(syntax)
    if words[index] in SPACES and words[index + 1] != "=" and words[index + 1] != "[":
        # A space may follow its type, as in `(float device)`.
        return words[index + 1] == ";" and syntax.is_name(index - 1) and words[index - 1] != "const"
    if words[index - 1] in ("*", "&"):
        return words[index + 1] == "="
    return syntax.is_name(index - 1) and words[index - 1] not in _NOT_TYPES


def _in_head(syntax: Syntax, index: int) -> bool:
    return any(found.start < index < found.head for found in syntax.declarations)


def _is_bfloat(syntax: Syntax, index: int) -> bool:
    token = syntax.tokens[index]
    if token.kind == "number":
        return token.text.lower().endswith("bf") and "x" not in token.text.lower()
    if token.text == "bfloat16_t":
        return syntax.source.preamble
    name = token.text.removeprefix("packed_").removeprefix("simdgroup_")
    return name in ("bfloat", "bfloat2", "bfloat3", "bfloat4", "bfloat8x8")


def _is_global(syntax: Syntax, found: Declaration) -> bool:
    """Whether it declares a variable that outlives a function, and that the host does not set."""
    words = syntax.words
    said = set(words[found.head : found.name])
    is_function = found.parameters >= 0 and not words[found.parameters + 1][:1].isdecimal()
    if is_function or found.is_class or found.name <= found.head:
        return False
    if said & _NOT_VARIABLES or words[found.name - 1] in CLASS_KEYS:
        return False
    return "static" in said if found.owner else not is_set_by_host(syntax, found)
