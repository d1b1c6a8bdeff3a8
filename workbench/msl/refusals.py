"""What can be refused from the tokens alone: by Apple's rules, or for want of a Mac."""

import re
from collections.abc import Iterator

from workbench.errors import CompileError
from workbench.msl import hints
from workbench.msl.entries import THREAD_ATTRIBUTES
from workbench.msl.preprocess import MLX_INCLUDE
from workbench.msl.syntax import SPACES, Declaration, Syntax

_BUILT_IN = re.compile(
    r"(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)([234](x[234])?)?"
    r"|(u?int(8|16|32|64)|b?float16|complex64|size)_t|void|unsigned|atomic_(u?int|float|bool)"
)
_TEMPLATE_OF = re.compile(
    r"(?P<textures>(texture|depth)(1d|2d|3d|cube|_buffer)\w*|imageblock)"
    r"|(?P<ray_tracing>intersector|intersection_query|\w*acceleration_structure)"
    r"|(?P<tensor_ops>(cooperative_)?tensor)"
    r"|(?P<function_tables>(visible|intersection)_function_table)"
)
_TYPE_OF = {
    "sampler": "textures",
    "primitive_acceleration_structure": "ray tracing",
    "instance_acceleration_structure": "ray tracing",
    "command_buffer": "indirect command buffers",
}
_NAMESPACE_OF = {"raytracing": "ray tracing", "mpp": "tensor ops", "tensor_ops": "tensor ops"}
_STAGES = {"vertex", "fragment", "mesh", "object"}


def check(syntax: Syntax) -> None:
    """Raise for the first thing that Apple's compiler would refuse."""
    words, trusted = syntax.words, str(MLX_INCLUDE)
    classes = {words[found.name] for found in syntax.declarations if found.is_class}
    types = (classes - _reused(syntax, classes)) | _body_types(syntax)
    internals = any("internals" in p.text for each in syntax.pragmas.values() for p in each)
    has_std = any(word == "std" and words[i + 1] in ("{", "=") for i, word in enumerate(words))
    for index, token in enumerate(syntax.tokens):
        if token.kind != "name" or token.file.startswith(trusted):
            continue
        word, before, after = token.text, words[index - 1], words[index + 1]
        message = ""
        if word == "double" or word == after == "long":
            message = f"'{'long long' if word == 'long' else word}' is not supported in Metal"
        elif word == "std" and not has_std and (after == "::" or before == "namespace"):
            message = "use of undeclared identifier 'std'"
        elif word in ("asm", "__asm", "__asm__"):
            message = "inline assembly is not supported in Metal"
        elif word in SPACES and after in ("=", ";") and _is_type(before, types):
            message = f"'{word}' is a keyword in Metal, and cannot name a variable"
        elif after in ("*", "&") and not internals and _lacks_space(syntax, index, types):
            kind = "pointer" if after == "*" else "reference"
            message = f"{kind} type must have explicit address space qualifier"
        if message:
            raise syntax.error(index, message, hints.hint(message, syntax.source))


def unsupported(syntax: Syntax, found: Declaration, own: set[str]) -> Iterator[CompileError]:
    """Why only a Mac can compile this declaration. ``own`` are the names that the file declares."""
    words = syntax.words
    head = [attribute.name for attribute in syntax.attributes_in(found.start, found.name)]
    if found.parameters >= 0 and _STAGES.intersection([*head, words[found.head]]) - own:
        yield _refusal(syntax, found.head, "graphics functions")
    if found.parameters < 0 and not found.owner:
        for attribute in syntax.attributes_in(found.start, found.end - 1):
            if attribute.name in THREAD_ATTRIBUTES and not _in_method(syntax, found):
                yield _refusal(
                    syntax, found.start, "thread attributes outside a kernel's parameters"
                )
    for index in range(found.start, found.end):
        word, after, feature = words[index], words[index + 1], None
        if after == "<" and (match := _TEMPLATE_OF.fullmatch(word)):
            is_type = syntax.closing_angle(index + 1) >= 0
            feature = str(match.lastgroup).replace("_", " ") if is_type else None
        elif word in _TYPE_OF and syntax.is_name(index + 1):
            feature = _TYPE_OF[word]
        elif word in _NAMESPACE_OF and (after == "::" or words[index - 1] in ("namespace", "::")):
            feature = _NAMESPACE_OF[word]
        if feature and word not in own:
            yield _refusal(syntax, index, feature)


def _in_method(syntax: Syntax, found: Declaration) -> bool:
    """Whether a class has methods, whose parameters may carry attributes that mean nothing."""
    return any(member.owner is found and member.parameters >= 0 for member in syntax.declarations)


def _refusal(syntax: Syntax, index: int, feature: str) -> CompileError:
    return syntax.error(index, f"{feature} cannot run off a Mac", hints.ONLY_ON_A_MAC)


def _is_type(word: str, types: set[str]) -> bool:
    return word in types or _BUILT_IN.fullmatch(word) is not None


def _reused(syntax: Syntax, classes: set[str]) -> set[str]:
    """The class names that also name a variable, which `*` would multiply."""
    words = syntax.words
    return {
        word for i, word in enumerate(words) if word in classes and _is_type(words[i - 1], classes)
    }


def _body_types(syntax: Syntax) -> set[str]:
    """The template parameters of a body, which are plain element types."""
    return {
        token.text
        for index, token in enumerate(syntax.tokens)
        if token.file == "<generated>" and syntax.words[index - 1] == "typename"
    }


def _lacks_space(syntax: Syntax, index: int, types: set[str]) -> bool:
    """Whether a type ends here that has no address space before it."""
    words = syntax.words
    if words[index - 1] in (".", "->") or not _is_type(words[index], types):
        return False
    while syntax.is_name(index - 1) or words[index - 1] in ("::", ")"):
        index -= 1
        if words[index] in SPACES:
            return False
        if words[index] == ")":
            index = syntax.partner[index]
            if words[index - 1] not in ("coherent", "__attribute__", "alignas"):
                break
    return True
