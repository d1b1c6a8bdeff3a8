"""What ``kernel?`` shows."""

from collections.abc import Iterator, Mapping
from typing import Any

from workbench.calls import launch_rules as rules
from workbench.calls import rule_text
from workbench.calls.fitted import CellSize, Tuned
from workbench.calls.options import Options, is_function
from workbench.calls.values import shown


def page(interface: str, options: Options, general: str) -> str:
    sections: dict[str, list[str]] = {"Rules": [], "Fixed options": []}
    for name, value in _flat(options):
        section = "Rules" if is_function(value) else "Fixed options"
        sections[section].append(f"    {name} = {_text(value)}")
    parts = ["\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([interface, *parts, general])


def _flat(options: Options) -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
        elif value is not None:
            yield name, value


def _text(value: Any) -> str:
    if isinstance(value, Tuned | CellSize):
        shapes = ", ".join(f"{name} {shape}" for name, shape in value.shapes.items() if shape)
        plain = _text(value.value) if isinstance(value, CellSize) else repr(value)
        return plain + f", only for the shapes {shapes}" * bool(shapes)
    try:
        return repr(rule_text.written(value)) if is_function(value) else rule_text.literal(value)
    except rule_text.Unwritable:
        if is_function(value) and not isinstance(value, rules.Rule):
            return f"a function of {', '.join(rules.parameters(value))}"
        return shown(value)
