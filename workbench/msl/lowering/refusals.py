"""What can be refused from the tokens alone: by Apple's rules, or for want of a Mac."""

import re
from collections.abc import Iterator

from workbench.errors import CompileError
from workbench.msl import hints, versions
from workbench.msl.includes import MLX_INCLUDE
from workbench.msl.lowering.syntax import CLASS_KEYS, QUALIFIERS, SPACES, Declaration, Syntax

BUILT_IN = re.compile(
    r"(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)([234](x[234])?)?"
    r"|(u?int(8|16|32|64)|b?float16|complex64|size)_t|void|unsigned|atomic_(u?int|float|bool)"
)
_TEMPLATE_OF = re.compile(
    r"(?P<multisampled_textures>(texture|depth)2d_ms(_array)?)"
    r"|(?P<depth_textures>depth(2d|cube)(_array)?)|(?P<cube_textures>texturecube(_array)?)"
    r"|(?P<texture_buffers>texture_buffer)|(?P<imageblocks>imageblock)"
    r"|(?P<ray_tracing>intersector|intersection_query|\w*acceleration_structure)"
    r"|(?P<tensor_ops>(cooperative_)?tensor|d?extents|matmul2d|convolution2d|execution_simdgroups)"
    r"|(?P<function_tables>(visible|intersection)_function_table)"
)
_TYPE_OF = {
    "primitive_acceleration_structure": "ray tracing",
    "instance_acceleration_structure": "ray tracing",
    "command_buffer": "indirect command buffers",
}
_TENSOR_WORDS = {
    "matmul2d_descriptor",
    "convolution2d_descriptor",
    "tensor_inline",
    "tensor_handle",
    "tensor_offset",
    "dynamic_extent",
    "dynamic_length_v",
    "execution_thread",
    "execution_simdgroup",
    "reduction_operation",
}
_NAMESPACE_OF = {"raytracing": "ray tracing", "mpp": "tensor ops", "tensor_ops": "tensor ops"}
NO_SPACE = {
    "*": "pointer type must have explicit address space qualifier",
    "&": "reference type must have explicit address space qualifier",
}
_BEFORE_TYPES = QUALIFIERS | {"public", "private", "protected", "friend"}
_IN_TEMPLATE = ([">", "::"], [">>", "::"], [")", "::"])
_AFTER_NAMES = {",", ";", ":", ")", ">", "["}
STAGES = {"vertex", "fragment", "mesh", "object"}
_ALL_SPACES = SPACES | {"object_data", "ray_data", "threadgroup_imageblock"}


def check(syntax: Syntax) -> None:
    """Raise for the first thing that Apple's compiler would refuse."""
    for index, message in problems(syntax):
        raise syntax.error(index, message, hints.hint(message, syntax.source))


def problems(syntax: Syntax) -> Iterator[tuple[int, str]]:
    """The tokens at which no engine goes on, each with the reason."""
    words, trusted = syntax.words, MLX_INCLUDE
    types = {words[found.name] for found in syntax.declarations if found.is_class}
    types |= _body_types(syntax)
    types.discard("")
    types -= reused(syntax, types)
    variables = {
        found.name: found
        for found in syntax.declarations
        if not found.owner and not found.is_class and found.parameters < 0
    }
    is_generic = has_generic_pointers(syntax)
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
        elif word == "goto":
            message = "'goto' is not supported in Metal"
        elif index in variables and _is_misplaced(syntax, variables[index], types):
            message = "program scope variable must reside in constant address space"
        elif word == "static" and _is_mutable_static(syntax, index, types):
            message = "a variable in a function cannot be static"
        elif word in SPACES and after in ("=", ";") and is_type(before, types):
            message = f"'{word}' is a keyword in Metal, and cannot name a variable"
        elif after in ("*", "&") and not is_generic and lacks_space(syntax, index, types):
            message = NO_SPACE[after]
        if message:
            yield index, message


def has_generic_pointers(syntax: Syntax) -> bool:
    pragmas = (pragma.text for each in syntax.pragmas.values() for pragma in each)
    return versions.number(syntax.source) >= 410 or any("internals" in text for text in pragmas)


def unsupported(syntax: Syntax, found: Declaration, own: set[str]) -> Iterator[CompileError]:
    """Why only a Mac can compile this declaration. ``own`` are the names that the file declares."""
    words = syntax.words
    head = [attribute.name for attribute in syntax.attributes_in(found.start, found.name)]
    if found.parameters >= 0 and STAGES.intersection([*head, words[found.head]]) - own:
        yield _refusal(syntax, found.head, "graphics functions")
    for index in range(found.start, found.end):
        word, after, feature = words[index], words[index + 1], None
        if after == "<" and (match := _TEMPLATE_OF.fullmatch(word)):
            is_type = syntax.closing_angle(index + 1) >= 0
            feature = str(match.lastgroup).replace("_", " ") if is_type else None
        elif word in _TYPE_OF and syntax.is_name(index + 1):
            feature = _TYPE_OF[word]
        elif word in _TENSOR_WORDS or (word == "tensor" and words[index - 2] == "metal"):
            feature = "tensor ops"
        elif word in _NAMESPACE_OF and (after == "::" or words[index - 1] in ("namespace", "::")):
            feature = _NAMESPACE_OF[word]
        if feature and word not in own and syntax.scopes.declaration(index) < 0:
            yield _refusal(syntax, index, feature)


def _refusal(syntax: Syntax, index: int, feature: str) -> CompileError:
    return syntax.error(index, f"{feature} cannot run off a Mac", hints.ONLY_ON_A_MAC)


def is_type(word: str, types: set[str]) -> bool:
    return word in types or BUILT_IN.fullmatch(word) is not None


def reused(syntax: Syntax, types: set[str]) -> set[str]:
    """The names of types that may also name a value, which `*` would multiply."""
    words = syntax.words
    return {
        word
        for i, word in enumerate(words)
        if word in types
        and words[i - 1] not in {"using", "typename", *CLASS_KEYS}
        and (words[i + 1] == "=" or _follows_type(syntax, i))
    }


def _follows_type(syntax: Syntax, index: int) -> bool:
    before = syntax.words[index - 1]
    is_typed = syntax.is_name(index - 1) and before not in _BEFORE_TYPES
    is_declared = (is_typed or before in ("&", "*")) and syntax.words[index + 1] in _AFTER_NAMES
    return is_declared or is_type(before, set())


def _is_misplaced(syntax: Syntax, found: Declaration, types: set[str]) -> bool:
    """Whether it is a variable outside `constant`. Newer compilers may put a constexpr there."""
    specifiers = set(syntax.words[found.head : found.name]) - {"static", "const", "inline"}
    return (
        len(specifiers) == 1
        and is_type(specifiers.pop(), types)
        and not syntax.attributes_in(found.start, found.end - 1)
    )


def _is_mutable_static(syntax: Syntax, index: int, types: set[str]) -> bool:
    """Whether a function declares a variable here that all its threads would share."""
    words = syntax.words
    return (
        words[index - 1] in (";", "{", "}")
        and is_type(words[index + 1], types)
        and words[index + 3] in ("=", ";", "[", ",")
        and any(0 <= f.body < index < f.end and not f.is_class for f in syntax.declarations)
    )


def _body_types(syntax: Syntax) -> set[str]:
    """The template parameters of a body, which are plain element types."""
    return {
        token.text
        for index, token in enumerate(syntax.tokens)
        if token.file == "<generated>" and syntax.words[index - 1] == "typename"
    }


def lacks_space(syntax: Syntax, index: int, types: set[str]) -> bool:
    """Whether a type ends here that has no address space before it."""
    words = syntax.words
    if words[index - 1] in (".", "->") or not is_type(words[index], types):
        return False
    while syntax.is_name(index - 1) or words[index - 1] in ("::", ")"):
        index -= 1
        if words[index] in _ALL_SPACES or words[index - 1 : index + 1] in _IN_TEMPLATE:
            return False
        if words[index] == ")":
            index = syntax.partner[index]
            if words[index - 1] not in ("coherent", "__attribute__", "alignas"):
                break
    return True
