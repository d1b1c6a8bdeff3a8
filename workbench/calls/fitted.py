"""Sizes that were chosen for inputs of certain shapes, and that remember those shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.calls.values import to_ints

Shapes = Mapping[str, tuple[int, ...]]  # By input, in the kernel's order.


@dataclass(frozen=True)
class CellSize:
    """A cell's fixed size. It holds on the cell's own shapes, and is dropped on others."""

    value: Any  # It may be a rule of defines.
    shapes: Shapes
    outputs: tuple[tuple[int, ...], ...]  # The shapes that a grid was chosen to fill.
    flag: str  # As it was written.
    advice: str


class Tuned:
    """A tuned grid. It equals the plain value, and it warns on other shapes."""

    shapes: Shapes


class _TunedInt(Tuned, int):
    pass


class _TunedTuple(Tuned, tuple):
    pass


class _TunedList(Tuned, list):
    pass


def tuned(value: Any, shapes: Shapes) -> Tuned:
    sizes = to_ints(value, "the grid")
    marked: Tuned
    if isinstance(value, list):
        marked = _TunedList(sizes)
    elif isinstance(value, tuple) or len(sizes) > 1:
        marked = _TunedTuple(sizes)
    else:
        marked = _TunedInt(sizes[0])
    marked.shapes = shapes
    return marked


def misfit(chosen: Shapes, given: Shapes) -> str:
    """How the shapes differ, to follow "is for". Empty if they do not."""
    for was, (name, now) in zip(chosen.values(), given.items(), strict=False):
        if was != now:
            return f"{name} of shape {was}, but this {name} has shape {now}"
    return ""
