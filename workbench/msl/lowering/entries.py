"""Finds a file's kernels, and writes the C++ that binds one of them to a launch."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from workbench.errors import did_you_mean
from workbench.msl.lowering import positions
from workbench.msl.lowering.syntax import QUALIFIERS, SPACES, Attribute, Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES

_INDEXED = ("buffer", "texture", "sampler")  # C++ tells these apart by the parameter's type.
_MEMORY_ATTRIBUTES = (*_INDEXED, "threadgroup", "function_constant", "maybe_unused")


class Kernel(NamedTuple):
    declaration: Declaration  # Where it gets its host name.
    definition: Declaration  # The same, or the template that it instantiates.


class Declared(NamedTuple):
    """A kernel's parameter that refers to memory."""

    name: str
    space: str  # "device", "constant" or "threadgroup".
    slot: int  # Of threadgroup memory. The compiler works out those of buffers.
    optional: bool  # A function constant may leave it out.
    position: int  # Among all the kernel's parameters.


def is_instantiation(syntax: Syntax, found: Declaration) -> bool:
    return syntax.words[found.head] == "template" and found.name >= 0 and not found.is_class


def find_kernels(syntax: Syntax) -> dict[str, Kernel]:
    """By host name."""
    words, kernels = syntax.words, dict[str, Kernel]()
    templates: dict[str, list[Declaration]] = {}
    others = []
    for found in syntax.declarations:
        if found.owner or found.is_class or found.name < 0:
            continue
        if words[found.start] == "template" and found.head > found.start + 3:
            templates.setdefault(words[found.name], []).extend([found] * (found.body >= 0))
        else:
            others.append(found)
    for found in others:
        name, definition = words[found.name], found
        if is_instantiation(syntax, found) and templates.get(name):
            definition = _instantiated(syntax, found, templates[name])
        if definition.body < 0 or not (is_kernel(syntax, found) or is_kernel(syntax, definition)):
            continue
        own = "".join(words[found.name : _name_end(found)])
        host_name = "::".join((*namespace_of(syntax, definition), own))
        for attribute in _head_attributes(syntax, found):
            if attribute.name == "host_name":
                host_name = "".join(token.text.strip('"') for token in attribute.arguments)
        if host_name in kernels:
            raise syntax.error(found.name, f"there is already a kernel named {host_name!r}")
        kernels[host_name] = Kernel(found, definition)
    return kernels


def bind(
    syntax: Syntax,
    out: Sequence[str],
    kernel: Kernel,
    compute: Callable[[str], int | None],
    textured: bool,
) -> tuple[str, list[Declared]]:
    """The definition of ``__wb_entry``, and the parameters that refer to memory.

    ``compute`` gives the value of a constant expression that is not a plain number.
    """
    memory, opener = list[Declared](), kernel.definition.parameters
    argument = partial(_argument, syntax, out, kernel)
    binders = ["__wb::Whole"] * (
        syntax.words[kernel.definition.name] in positions.functions(syntax)
    )
    spans = syntax.split(opener + 1, syntax.partner[opener])
    for position, (start, end) in enumerate(spans, len(binders)):
        if syntax.words[start:end] == ["void"]:
            break
        attributes = {found.name: found for found in syntax.attributes_in(start, end)}
        _check_attributes(syntax, attributes, syntax.words[start:end])
        if known := next((name for name in attributes if name in ATTRIBUTES), None):
            binders.append(f"__wb::attribute::{known}")
            continue
        if not attributes and (members := _members(syntax, out, start, end)):
            binders.append(members)
            continue
        space = next((word for word in syntax.words[start:end] if word in SPACES), "device")
        condition, slot = attributes.get("function_constant"), -1
        if space == "threadgroup" or "threadgroup" in attributes:
            space, taken = "threadgroup", [item.slot for item in memory if item.slot >= 0]
            slot = min(set(range(len(taken) + 1)).difference(taken))
            if "threadgroup" in attributes:
                index = argument(attribute := attributes["threadgroup"])
                number = int(index) if index.isdecimal() else compute(index)
                if number is None or number < 0:
                    message = "the index in [[threadgroup(n)]] must be a constant, and not negative"
                    raise syntax.error(attribute.token, message)
                slot = number
            binders.append(f"__wb::Threadgroup<{len(taken)}>")
        else:
            index = next((argument(attributes[n]) for n in _INDEXED if n in attributes), "-1")
            present = argument(condition) if condition else "true"
            binders.append(f"__wb::Buffer<int({index}), bool({present})>")
        at = syntax.parameter_name(start, end)
        name = syntax.words[at] if at >= 0 else f"parameter_{position + 1}"
        memory.append(Declared(name, space, slot, condition is not None, position))
    arguments = ", ".join([_address(syntax, out, kernel.declaration), *binders])
    namespace = "::".join(kernel.declaration.namespace)
    text = f"using __wb_entry = __wb::{'Texture' * textured}Entry<{arguments}>;"
    if namespace:
        text = f"namespace {namespace} {{ {text} }} using {namespace}::__wb_entry;"
    return text, memory


def most_threads(syntax: Syntax, out: Sequence[str], kernel: Kernel) -> int | None:
    """Its [[max_total_threads_per_threadgroup]], if that is a product of plain numbers."""
    for attribute in (each for found in kernel for each in _head_attributes(syntax, found)):
        if attribute.name == "max_total_threads_per_threadgroup":
            factors = re.sub(r"[()\s]", "", _argument(syntax, out, kernel, attribute)).split("*")
            if all(re.fullmatch(r"[1-9]\d{0,8}[uU]?", factor) for factor in factors):
                return math.prod(int(factor.rstrip("uU")) for factor in factors)
    return None


def _head_attributes(syntax: Syntax, found: Declaration) -> list[Attribute]:
    return syntax.attributes_in(found.start, _name_end(found))


def is_kernel(syntax: Syntax, found: Declaration) -> bool:
    named = (attribute.name for attribute in _head_attributes(syntax, found))
    return "kernel" in (*syntax.words[found.head : found.name], *named)


def _name_end(found: Declaration) -> int:
    """Just past the name and its template arguments."""
    return found.parameters if found.parameters >= 0 else found.end - 1


def namespace_of(syntax: Syntax, found: Declaration) -> tuple[str, ...]:
    """Of what it declares, whose name may be qualified."""
    qualifier = syntax.words[syntax.qualified(found.name) : found.name]
    around = () if qualifier[:1] == ["::"] else found.namespace
    return *around, *(word for word in qualifier if word != "::")


def _instantiated(syntax: Syntax, found: Declaration, templates: list[Declaration]) -> Declaration:
    """The template that fits best. Only its attributes matter, since clang chooses the code."""
    words, wanted = syntax.words, namespace_of(syntax, found)

    def spans(function: Declaration) -> list[tuple[int, int]]:
        return syntax.split(function.parameters + 1, syntax.partner[function.parameters])

    def fit(template: Declaration) -> tuple[int, ...]:
        theirs = [set(words[start:end]) for start, end in spans(template)]
        ours = [set(words[a:b]) for a, b in spans(found)] if found.parameters >= 0 else theirs
        pairs, namespace = list(zip(ours, theirs, strict=False)), namespace_of(syntax, template)
        unstated = len(syntax.split(template.start + 2, template.head - 1)) - given
        return (
            len(ours) == len(theirs) and unstated >= 0,
            namespace == wanted,
            set(wanted) <= set(namespace),  # An inline namespace need not be named.
            all(one & SPACES == other & SPACES for one, other in pairs),
            unstated == 0,
            sum(len(one & other) for one, other in pairs) * (found.parameters >= 0),
        )

    def attributes(template: Declaration) -> list[tuple[str, ...]]:
        said = syntax.attributes_in(template.parameters, syntax.partner[template.parameters])
        return [(each.name, *(token.text for token in each.arguments)) for each in said]

    if len(functions := [each for each in templates if each.parameters >= 0]) < 2:
        return functions[0] if functions else found
    closer = syntax.closing_angle(found.name + 1) if words[found.name + 1] == "<" else 0
    given = len(syntax.split(found.name + 2, closer))
    best = max(reversed(functions), key=fit)
    if any(fit(each) == fit(best) and attributes(each) != attributes(best) for each in functions):
        message = "off a Mac, kernel templates that are this alike need different names"
        raise syntax.error(found.name, message)
    return best


def _address(syntax: Syntax, out: Sequence[str], found: Declaration) -> str:
    """The kernel's address, cast to its type to choose among overloads and deduce arguments."""
    first = syntax.qualified(found.name)
    name = " ".join(out[first : _name_end(found)])
    if found.parameters < 0:
        return f"static_cast<{' '.join(out[found.head + 1 : first])}*>(&{name})"
    parameters = " ".join(out[found.parameters : syntax.partner[found.parameters] + 1])
    return f"static_cast<void (*){parameters}>(&{name})"


def _argument(syntax: Syntax, out: Sequence[str], kernel: Kernel, attribute: Attribute) -> str:
    """An attribute's expression, with the instance's values for its template's parameters."""
    instance, template = kernel
    values = {}
    if instance is not template and syntax.words[instance.name + 1] == "<":
        closer = syntax.closing_angle(instance.name + 1)
        given = syntax.split(instance.name + 2, closer)
        declared = syntax.split(template.start + 2, template.head - 1)
        for (start, end), (first, last) in zip(declared, given, strict=False):
            at = syntax.parameter_name(start, end)
            value = " ".join(out[first:last])
            is_type = syntax.words[start] in ("class", "typename")
            values[syntax.words[start + 1 if is_type else at]] = value if is_type else f"({value})"
    return " ".join(values.get(token.text, token.text) for token in attribute.arguments)


def _members(syntax: Syntax, out: Sequence[str], start: int, end: int) -> str | None:
    """The binder of a parameter that is a struct of thread attributes."""
    words, name = syntax.words, syntax.parameter_name(start, end)
    spelled = [i for i in range(start, end if name < 0 else name) if words[i] not in QUALIFIERS]
    if not spelled or not syntax.is_name(spelled[-1]):
        return None
    structs = (f for f in syntax.declarations if f.is_class and words[f.name] == words[spelled[-1]])
    if (struct := next(structs, None)) is None:
        return None
    binders, kind = [], " ".join(out[index] for index in spelled if words[index] != "struct")
    for member in syntax.members(struct):
        if attribute := positions.attribute_of(syntax, member):
            binders.append(
                f"__wb::Member<__wb::attribute::{attribute}, &{kind}::{words[member.name]}>"
            )
        elif member.parameters < 0 and not {"static", "using", "typedef"} & {
            *words[member.start : member.name]
        }:
            raise syntax.error(
                member.start,
                "off a Mac, a struct that a kernel takes by value can hold only thread attributes",
                "Take it by reference, as `constant T&`, and pass a dict by member.",
            )
    return f"__wb::Members<{', '.join(binders)}>"


def _check_attributes(syntax: Syntax, attributes: dict[str, Attribute], words: list[str]) -> None:
    """Apple's compiler passes over an attribute that it does not know, if it can do without."""
    known = (*ATTRIBUTES, *_MEMORY_ATTRIBUTES)
    if {*SPACES, "*", "&"}.intersection(words) or attributes.keys() & {*ATTRIBUTES, *_INDEXED}:
        return
    for name, attribute in attributes.items():
        if name not in known:
            raise syntax.error(
                attribute.token,
                f"[[{name}]] is not an attribute that a kernel's parameter can have off a Mac",
                did_you_mean(name, known).strip(),
            )
