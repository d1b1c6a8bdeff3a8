"""The rules for a kernel's signature: where attributes stand, and which types they take."""

import re
from collections.abc import Iterator

from workbench.core.launch import MAX_BUFFERS
from workbench.msl import versions
from workbench.msl.expansion import evaluate
from workbench.msl.lint.dialect import Dialect, mark
from workbench.msl.lint.language import Broken
from workbench.msl.lowering import refusals
from workbench.msl.lowering.entries import is_kernel
from workbench.msl.lowering.syntax import Attribute, Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES

# For each kind of resource: how many indices it has, its role in checks.h, and that in words.
_RESOURCES = {
    "buffer": (MAX_BUFFERS, "d", "a pointer or reference to device or constant memory"),
    "threadgroup": (31, "t", "a pointer or reference to threadgroup memory"),
    "texture": (128, "x", "a texture"),
    "sampler": (16, "s", "a sampler"),
}
_OF_FUNCTIONS = {
    "kernel": 0,
    "host_name": 0,
    "max_total_threads_per_threadgroup": 0,
    "required_threads_per_threadgroup": 400,
    "user_annotation": 400,
}
_OF_PARAMETERS = {*ATTRIBUTES, *_RESOURCES}
_OF_GRAPHICS = {"vertex_id", "instance_id", "position", "color", "front_facing", "sample_id"}
# Of the stage's input and of tiles, whose types are not checked.
_OTHERS = {"stage_in", "imageblock_data", "render_target_array_index", "tile_index", "payload"}
_MATRIX = re.compile(r"(half|float)[234]x[234]")
_SAME = {"thread_execution_width": "threads_per_simdgroup"}
_TOO_MANY = f"a kernel cannot have more than {MAX_BUFFERS} buffers"
_NO_ATTRIBUTE = (
    "a kernel's parameter that is not a buffer, a texture or a sampler needs a thread attribute"
)


def problems(syntax: Syntax) -> Iterator[Broken]:
    """Those that show in the tokens."""
    words, constants, plain = syntax.words, set[int](), _plain_structs(syntax)
    classes = {words[found.name] for found in syntax.declarations if found.is_class}
    kernels = [found for found in syntax.declarations if is_kernel(syntax, found)]
    for found in kernels:
        if found.parameters >= 0 and words[found.head] != "template":
            yield from _of_kernel(syntax, found, classes, plain)
    for found in syntax.declarations:
        if found.parameters < 0 and not found.owner and not found.is_class:
            yield from _of_global(syntax, found, classes, constants)
    names = {words[found.name] for found in kernels if found.body >= 0 and not found.owner}
    names -= {words[f.name] for f in syntax.declarations if f.body >= 0 and f not in kernels}
    for found in kernels:
        for index in range(found.body, found.end) if found.body >= 0 else ():
            is_call = words[index + 1] == "(" and words[index - 1] in (";", "{", "}", ")")
            if is_call and words[index] in names and syntax.scopes.declaration(index) < 0:
                yield index, "a kernel cannot be called from Metal code"


def add_checks(dialect: Dialect, packs: bool) -> None:
    """Begin each kernel with assertions, for the rules that need types and constants.

    ``packs`` is for a launch, which on a Mac packs the buffers if there are too many.
    """
    syntax = dialect.syntax
    for found in syntax.declarations:
        if found.body >= 0 and found.parameters >= 0 and is_kernel(syntax, found):
            checks = (
                f'{mark(index)}static_assert({condition}, "{message}");\n'
                for index, condition, message in _assertions(dialect, found, packs)
            )
            dialect.out[found.body] += f"\n{''.join(checks)}{mark(found.body)}"


def _parameters(syntax: Syntax, found: Declaration) -> list[tuple[int, int]]:
    return syntax.split(found.parameters + 1, syntax.partner[found.parameters])


def _of_kernel(
    syntax: Syntax, found: Declaration, classes: set[str], plain: set[str]
) -> Iterator[Broken]:
    words, closer = syntax.words, syntax.partner[found.parameters]
    if found.owner:
        yield found.name, "a kernel cannot be a member of a class"
    said = words[found.head : found.name]
    if said and said[-1] != "void" and (said[-1] == "*" or refusals.is_type(said[-1], classes)):
        yield found.name, "a kernel must return void"
    for attribute in syntax.attributes_in(found.start, found.parameters):
        if _OF_FUNCTIONS.get(attribute.name, 0) > versions.number(syntax.source):
            yield found.name, f"[[{attribute.name}]] is not supported in this version of Metal"
    for index in range(found.head + 1, found.name + 1):
        for attribute in syntax.attributes.get(index, ()):
            if attribute.name in _OF_FUNCTIONS and words[index - 1] in ("kernel", "void"):
                yield attribute.token, f"[[{attribute.name}]] cannot follow '{words[index - 1]}'"
    for attribute in syntax.attributes.get(closer + 1, ()):
        if attribute.name in _OF_FUNCTIONS:
            yield attribute.token, f"[[{attribute.name}]] cannot follow a kernel's parameters"
    seen = dict[str, str]()
    for start, end in _parameters(syntax, found):
        name = syntax.parameter_name(start, end)
        for attribute in syntax.attributes_in(start + 1, name):
            if attribute.name in _OF_PARAMETERS:
                yield name, f"[[{attribute.name}]] cannot stand between a type and its name"
        at, given = max(name, start), {item.name for item in syntax.attributes_in(start, end)}
        if (
            not given
            and plain.intersection(words[start : max(name, start + 1)])
            and not {"*", "&", "["}.intersection(words[start:end])
        ):
            yield at, _NO_ATTRIBUTE
        if len(known := sorted(given & _OF_PARAMETERS)) > 1:
            yield at, f"a parameter cannot have both [[{known[0]}]] and [[{known[1]}]]"
        for each in given & _OF_GRAPHICS:
            yield at, f"a kernel's parameter cannot have [[{each}]], which is for graphics"
        for each in given & ATTRIBUTES.keys() if "function_constant" not in given else ():
            if earlier := seen.get(_SAME.get(each, each)):
                twice = "twice" if earlier == each else f"as well as [[{earlier}]]"
                yield at, f"a kernel cannot have [[{each}]] {twice}"
            seen[_SAME.get(each, each)] = each


def _plain_structs(syntax: Syntax) -> set[str]:
    """Those that hold only numbers, and so nothing that a kernel could be given."""
    names = set()
    for found in syntax.declarations:
        if found.is_class and not syntax.attributes_in(found.body, found.end - 1):
            types = [syntax.words[m.head : m.name] for m in syntax.members(found)]
            if types and all(
                len(each) == 1 and refusals.BUILT_IN.fullmatch(each[0]) for each in types
            ):
                names.add(syntax.words[found.name])
    return names


def _of_global(
    syntax: Syntax, found: Declaration, classes: set[str], taken: set[int]
) -> Iterator[Broken]:
    version = versions.number(syntax.source)
    for attribute in syntax.attributes_in(found.start, found.end - 1):
        name, words = attribute.name, syntax.words[found.head : found.end]
        if (name in ATTRIBUTES and version < 310) or (name in _RESOURCES and version < 320):
            yield found.name, f"[[{name}]] is only for a parameter in this version of Metal"
        if name != "function_constant":
            continue
        index = evaluate(token.text for token in attribute.arguments)
        if "=" in words:
            yield found.name, "a function constant cannot have an initialiser"
        elif "constant" not in words:
            yield found.name, "program scope variable must reside in constant address space"
        elif "[" in words or any(w in classes or _MATRIX.fullmatch(w) for w in words[:-2]):
            yield found.name, "a function constant must be a scalar or a vector"
        elif index is not None and not 0 <= index <= 65535:
            yield found.name, "the index of a function constant must be from 0 to 65535"
        elif index is not None and index in taken:
            yield found.name, f"there is already a [[function_constant({index})]]"
        taken.add(-1 if index is None else index)


def _assertions(
    dialect: Dialect, found: Declaration, packs: bool
) -> Iterator[tuple[int, str, str]]:
    """For each: the token that it is about, what must hold, and what to say if it does not."""
    syntax, first_width = dialect.syntax, ""
    slots: dict[str, list[tuple[str, str]]] = {name: [] for name in _RESOURCES}
    parameters, buffers = _parameters(syntax, found), ["0"]
    is_crowded = len(parameters) > MAX_BUFFERS
    for attribute in syntax.attributes_in(found.start, found.parameters):
        if attribute.name == "max_total_threads_per_threadgroup":
            yield found.name, f"{_slot(attribute)} > 0", f"[[{attribute.name}]] must be positive"
    for start, end in parameters:
        attributes = {item.name: item for item in syntax.attributes_in(start, end)}
        if (name := syntax.parameter_name(start, end)) < 0 or attributes.keys() & _OTHERS:
            continue
        kind = f"decltype({dialect.out[name]})"
        if is_crowded and not packs and "function_constant" not in attributes:
            buffers.append(f"({_has_role(kind, 'd')})")
            yield name, f"{' + '.join(buffers)} != {MAX_BUFFERS + 1} || !{buffers[-1]}", _TOO_MANY
        if resource := next((each for each in attributes if each in _RESOURCES), None):
            count, role, described = _RESOURCES[resource]
            yield name, _has_role(kind, role), f"[[{resource}]] takes {described}"
            slot, earlier = _slot(attributes[resource]), slots[resource]
            if packs and is_crowded and resource == "buffer":
                continue
            is_late, after = f"{slot} == __LATE", f"{slot} + __wb::indices_of<{kind}>"
            message = f"a {resource}'s index must be from 0 to {count - 1}"
            yield name, f"{is_late} || ({slot} >= 0 && {after} <= {count})", message
            if "function_constant" not in attributes:
                apart = (f"({after} <= {first} || {past} <= {slot})" for first, past in earlier)
                is_free = " && ".join(apart) or "true"
                yield name, f"{is_late} || ({is_free})", f"another {resource} has this index"
                earlier.append((slot, after))
        elif known := next((each for each in attributes if each in ATTRIBUTES), None):
            width = f"__wb::width<{kind}>"
            if ATTRIBUTES[known] == "uint":
                yield name, f"{width} == 1", f"[[{known}]] takes a uint or a ushort"
                continue
            yield name, width, f"[[{known}]] takes uint or ushort, with one to three components"
            first_width = first_width or width
            message = "a kernel's positions and sizes must all have the same number of components"
            yield found.name, f"!{width} || !{first_width} || {width} == {first_width}", message
        elif not attributes.keys() & _OF_GRAPHICS:
            yield name, f"!({_has_role(kind, 'n')})", _NO_ATTRIBUTE
            message = "a kernel's pointer must be to device, constant or threadgroup memory"
            yield name, f"!({_has_role(kind, 'p')})", message


def _has_role(kind: str, role: str) -> str:
    return f"__wb::role_of<{kind}> == '{role}'"


def _slot(attribute: Attribute) -> str:
    return f"__SLOT({' '.join(token.text for token in attribute.arguments) or -1})"
