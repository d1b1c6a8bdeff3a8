"""Metal's restrictions on C++ that show in the tokens, and that do not stop a kernel here."""

from collections.abc import Iterator

from workbench.msl import versions
from workbench.msl.lint.dialect import threadgroup_variables
from workbench.msl.lowering import refusals
from workbench.msl.lowering.entries import is_kernel
from workbench.msl.lowering.syntax import CLASS_KEYS, SPACES, Declaration, Syntax

Broken = tuple[int, str]  # A token, and what is wrong there.

NOT_A_NAME = "is a keyword in Metal, and cannot name a variable"

_UNSUPPORTED = frozenset(
    {"noexcept", "virtual", "register", "thread_local", "dynamic_cast", "typeid", "try", "throw"}
)
_KEYWORDS = frozenset({"kernel", "vertex", "fragment", "half", *SPACES})
_AFTER_NAMES = frozenset({"=", ";", "[", ",", ")"})
_NOT_TYPES = frozenset({"const", "volatile", "typename", "return", "operator", "else", *SPACES})
_BEFORE_LAMBDAS = frozenset({"=", "(", ",", "{", ";", "?", ":", "return"})
_NOT_VARIABLES = frozenset({"using", "typedef", "friend", "namespace", "template", "enum"})


def problems(syntax: Syntax) -> Iterator[Broken]:
    version = versions.number(syntax.source)
    # This pragma lifts the restrictions, for Apple's own headers and those that copy them.
    free = {p.file for each in syntax.pragmas.values() for p in each if "internals" in p.text}
    for index, token in enumerate(syntax.tokens):
        if token.file not in free and (message := _of_word(syntax, index, version)):
            yield index, message
    yield from _spaceless_aliases(syntax)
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
    if word in _KEYWORDS and after in _AFTER_NAMES and _follows_type(syntax, index):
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


def _spaceless_aliases(syntax: Syntax) -> Iterator[Broken]:
    """Pointers and references with no space, to a template's parameter or an alias of a number."""
    words, types = syntax.words, set[str]()
    for index, word in enumerate(words):
        if word in ("typename", "class") and words[index + 2] in (",", ">", "="):
            types.add(words[index + 1])
        elif (
            word == "typedef"
            and refusals.is_type(words[index + 1], set())
            and words[index + 3] == ";"
        ):
            types.add(words[index + 2])
        elif (
            word == "using"
            and words[index + 2] == "="
            and refusals.is_type(words[index + 3], set())
        ):
            types.update([words[index + 1]] * (words[index + 4] == ";"))
    types -= refusals.reused(syntax, types)
    for index, word in enumerate(words) if not refusals.has_generic_pointers(syntax) else ():
        if (
            word in types
            and words[index + 1] in refusals.NO_SPACE
            and refusals.lacks_space(syntax, index, types)
        ):
            yield index, refusals.NO_SPACE[words[index + 1]]


def _follows_type(syntax: Syntax, index: int) -> bool:
    """Whether the word is where a declaration has its name."""
    words = syntax.words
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
    if found.parameters >= 0 or found.is_class or found.name <= found.head:
        return False
    if said & _NOT_VARIABLES or words[found.name - 1] in CLASS_KEYS:
        return False
    return "static" in said if found.owner else not syntax.attributes.get(found.end - 1)
