"""Finds a file's kernels, and writes the C++ that binds one of them to a launch."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.errors import did_you_mean
from workbench.msl.expansion import evaluate
from workbench.msl.lowering.syntax import SPACES, Attribute, Declaration, Syntax
from workbench.msl.signature import ATTRIBUTES

_MEMORY_ATTRIBUTES = ("buffer", "threadgroup", "function_constant", "maybe_unused")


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
        if definition.body < 0 or not (_is_kernel(syntax, found) or _is_kernel(syntax, definition)):
            continue
        own = "".join(words[found.name : _name_end(found)])
        host_name = "::".join((*_namespace(syntax, definition), own))
        for attribute in _head_attributes(syntax, found):
            if attribute.name == "host_name":
                host_name = "".join(token.text.strip('"') for token in attribute.arguments)
        if host_name in kernels:
            raise syntax.error(found.name, f"there is already a kernel named {host_name!r}")
        kernels[host_name] = Kernel(found, definition)
    return kernels


def bind(syntax: Syntax, out: Sequence[str], kernel: Kernel) -> tuple[str, list[Declared]]:
    """The definition of ``__wb_entry``, and the parameters that refer to memory."""
    binders, memory, opener = [], list[Declared](), kernel.definition.parameters
    spans = syntax.split(opener + 1, syntax.partner[opener])
    for position, (start, end) in enumerate(spans):
        if syntax.words[start:end] == ["void"]:
            break
        attributes = {found.name: found for found in syntax.attributes_in(start, end)}
        _check_attributes(syntax, attributes, syntax.words[start:end])
        if known := next((name for name in attributes if name in ATTRIBUTES), None):
            binders.append(f"__wb::attribute::{known}")
            continue
        space = next((word for word in syntax.words[start:end] if word in SPACES), "device")
        condition, slot = attributes.get("function_constant"), -1
        if space == "threadgroup" or "threadgroup" in attributes:
            space, taken = "threadgroup", [item.slot for item in memory if item.slot >= 0]
            slot = min(set(range(len(taken) + 1)).difference(taken))
            if "threadgroup" in attributes:
                slot = _number(syntax, attributes["threadgroup"])
            binders.append(f"__wb::Threadgroup<{len(taken)}>")
        else:
            index = _argument(attributes["buffer"]) if "buffer" in attributes else "-1"
            present = _argument(condition) if condition else "true"
            binders.append(f"__wb::Buffer<int({index}), bool({present})>")
        at = syntax.parameter_name(start, end)
        name = syntax.words[at] if at >= 0 else f"parameter_{position + 1}"
        memory.append(Declared(name, space, slot, condition is not None, position))
    arguments = ", ".join([_address(syntax, out, kernel.declaration), *binders])
    namespace = "::".join(kernel.declaration.namespace)
    text = f"using __wb_entry = __wb::Entry<{arguments}>;"
    if namespace:
        text = f"namespace {namespace} {{ {text} }} using {namespace}::__wb_entry;"
    return text, memory


def _head_attributes(syntax: Syntax, found: Declaration) -> list[Attribute]:
    return syntax.attributes_in(found.start, _name_end(found))


def _is_kernel(syntax: Syntax, found: Declaration) -> bool:
    named = (attribute.name for attribute in _head_attributes(syntax, found))
    return "kernel" in (*syntax.words[found.head : found.name], *named)


def _name_end(found: Declaration) -> int:
    """Just past the name and its template arguments."""
    return found.parameters if found.parameters >= 0 else found.end - 1


def _namespace(syntax: Syntax, found: Declaration) -> tuple[str, ...]:
    """Of what it declares, whose name may be qualified."""
    qualifier = syntax.words[syntax.qualified(found.name) : found.name]
    around = () if qualifier[:1] == ["::"] else found.namespace
    return *around, *(word for word in qualifier if word != "::")


def _instantiated(syntax: Syntax, found: Declaration, templates: list[Declaration]) -> Declaration:
    """The template that fits best, and of those that fit equally, the last."""

    def spaces(function: Declaration) -> list[set[str]]:
        spans = syntax.split(function.parameters + 1, syntax.partner[function.parameters])
        return [set(syntax.words[start:end]) & SPACES for start, end in spans]

    def fit(template: Declaration) -> tuple[bool, ...]:
        namespace, theirs = _namespace(syntax, template), spaces(template)
        ours = spaces(found) if found.parameters >= 0 else theirs
        is_inside = set(wanted) <= set(namespace)  # An inline namespace need not be named.
        return len(ours) == len(theirs), namespace == wanted, is_inside, ours == theirs

    wanted = _namespace(syntax, found)
    return max(
        (each for each in reversed(templates) if each.parameters >= 0), key=fit, default=found
    )


def _address(syntax: Syntax, out: Sequence[str], found: Declaration) -> str:
    """The kernel's address, cast to its type to choose among overloads and deduce arguments."""
    first = syntax.qualified(found.name)
    name = " ".join(out[first : _name_end(found)])
    if found.parameters < 0:
        return f"static_cast<{' '.join(out[found.head + 1 : first])}*>(&{name})"
    parameters = " ".join(out[found.parameters : syntax.partner[found.parameters] + 1])
    return f"static_cast<void (*){parameters}>(&{name})"


def _argument(attribute: Attribute) -> str:
    return " ".join(token.text for token in attribute.arguments)


def _number(syntax: Syntax, attribute: Attribute) -> int:
    number = _evaluate(syntax, [token.text for token in attribute.arguments], 8)
    if number is None or number < 0:
        raise syntax.error(
            attribute.token,
            f"off a Mac, the index in [[{attribute.name}(n)]] must be arithmetic on numbers,"
            " constants and enumerators",
        )
    return number


def _evaluate(syntax: Syntax, words: list[str], depth: int) -> int | None:
    """An integer expression's value, following names through ``depth`` definitions."""
    plain = []
    for word, after in zip(words, [*words[1:], ""], strict=False):
        if "::" in (word, after) or word in ("int", "uint"):
            continue
        if word.isidentifier() and (value := _named(syntax, word, depth - 1)) is not None:
            word = str(value)
        plain.append(word)
    return evaluate(plain)


def _named(syntax: Syntax, name: str, depth: int) -> int | None:
    """The value of a constant or an enumerator, if the file has only one of that name."""
    words, values = syntax.words, []
    for found in syntax.declarations if depth else ():
        if found.parameters >= 0 or name not in words[found.head : found.end]:
            continue
        start, end, listed = found.name, found.end - 1, False
        if "enum" in words[found.head : found.head + 2] and "{" in words[found.head : found.end]:
            brace = words.index("{", found.head)
            start, end, listed = brace + 1, syntax.partner[brace], True
        expression, steps = ["0"], -1
        for first, last in syntax.split(start, end) if start >= 0 else ():
            has_value = words[first + 1] == "="
            expression, steps = (
                (words[first + 2 : last], 0) if has_value else (expression, steps + 1)
            )
            if words[first] == name and (has_value or listed):
                values.append(["(", *expression, ")", "+", str(steps)])
    return _evaluate(syntax, values[0], depth) if len(values) == 1 else None


def _check_attributes(syntax: Syntax, attributes: dict[str, Attribute], words: list[str]) -> None:
    """Apple's compiler passes over an attribute that it does not know, if it can do without."""
    known = (*ATTRIBUTES, *_MEMORY_ATTRIBUTES)
    if {*SPACES, "*", "&"}.intersection(words) or attributes.keys() & {*ATTRIBUTES, "buffer"}:
        return
    for name, attribute in attributes.items():
        if name not in known:
            raise syntax.error(
                attribute.token,
                f"[[{name}]] is not an attribute that a kernel's parameter can have off a Mac",
                did_you_mean(name, known).strip(),
            )
