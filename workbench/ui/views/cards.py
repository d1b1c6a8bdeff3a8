"""The result card of a ``%%metal`` cell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from workbench.core.dtypes import name_of
from workbench.core.launch import Launch
from workbench.engines.base import Device
from workbench.errors import CompileError
from workbench.tools.reference import Difference, number
from workbench.ui.views import html

_FIRST, _LAST = 6, 2  # Elements in a preview.
_REFUSALS = 5


class Preview(NamedTuple):
    name: str
    kind: str  # Its dtype and shape.
    values: str


class Refused(NamedTuple):
    """A line that Apple's compiler would refuse."""

    said: str
    text: str  # Of its file, if that is one that the user gave.
    line: int


@dataclass(frozen=True)
class Card:
    """Only text, so that it keeps no array alive."""

    title: str
    subtitle: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    outputs: Sequence[Preview] = ()
    warnings: Sequence[str] = ()
    difference: Difference | None = None
    remarks: Sequence[str] = ()
    usage: Sequence[str] = ()  # How to call what the cell bound.
    faulty: bool = False  # The checker found errors, so a match may be luck.
    disagreement: str = ""  # Between the launch and the checker.
    invalid: Sequence[Refused] = ()
    pictures: html.Html | None = None  # Of where the result differs.

    def __repr__(self) -> str:
        lines = [
            ": ".join(filter(None, (self.title, self.subtitle))),
            "; ".join(f"{label} {value}" for label, value in self.facts.items()),
            *(f"{output.name}: {output.kind} = {output.values}" for output in self.outputs),
            *(f"Warning: {warning}" for warning in self.warnings),
            *(f"Warning: {each.said}" for each in self.invalid),
            self.disagreement,
        ]
        if self.difference is not None:
            lines += [repr(self.difference)]
        calls = [f"From Python: {call}" for call in self.usage]
        return "\n".join(filter(None, [*lines, *self.remarks, *calls]))

    def _repr_html_(self) -> str:
        body: list[object] = [html.facts(self.facts)] if self.facts else []
        if self.outputs:
            rows = [
                (
                    html.tag("b", name),
                    html.tag("span", kind, cls="wb-muted wb-whole"),
                    html.tag("code", values),
                )
                for name, kind, values in self.outputs
            ]
            body.append(html.table((), rows))
        body += [html.note(warning, tone="warning") for warning in self.warnings]
        for said, text, line in self.invalid:
            marked = {line: html.Mark("warning", ["invalid"])}
            body += [html.note(said, tone="warning"), html.listing(text, marked, context=0)]
        tone: html.Tone = "warning" if self.warnings or self.invalid else "info"
        status = "invalid on a Mac" if self.invalid else "warning" if self.warnings else ""
        if (found := self.difference) is not None:
            body.append(html.note(found.verdict, tone="ok" if found.ok else "error"))
            if not found.ok:
                tone, status = "error", "mismatch"
            elif not status:
                tone = "ok"
            body.append(self.pictures)
            if places := [(p.label, number(p.got), number(p.want)) for p in found.places]:
                body.append(html.table(("first places", "kernel", "reference"), places, (1, 2)))
            if found.tolerance:
                body.append(html.muted(found.tolerance))
        if self.disagreement:
            body.append(html.note(self.disagreement, tone="error"))
            tone, status = "error", status or "disagreement"
        body += [html.tag("div", remark) for remark in self.remarks]
        if self.usage:
            lead = html.muted("From Python: ", element="span")
            calls = (html.tag("div", lead, html.tag("code", call)) for call in self.usage)
            body.append(html.tag("div", *calls))
        tone = "error" if self.faulty else tone
        return html.card(self.title, *body, subtitle=self.subtitle, status=status, tone=tone)


def refused(errors: Iterable[CompileError]) -> list[Refused]:
    """The first few, each once."""
    found = []
    for error in errors:
        where = f"line {error.line}" + f" of {error.file}" * (error.file != "source")
        said = f"Apple's compiler would refuse {where}: {error.message}. {error.hint}".rstrip()
        found.append(Refused(said, error.text or "", error.line or 0))
    return [*dict.fromkeys(found)][:_REFUSALS]


def place(device: Device) -> str:
    return f"on {device} ({device.name})"


def geometry(launch: Launch) -> dict[str, str]:
    return {
        "grid": _threads(launch.grid),
        "threadgroup": _threads(launch.threadgroup),
        "groups": f"{math.prod(launch.groups):,}",
    }


def _threads(size: tuple[int, ...]) -> str:
    while len(size) > 1 and size[-1] == 1:
        size = size[:-1]
    return " × ".join(f"{n:,}" for n in size) + (" thread" if size == (1,) else " threads")


def resources(told: Mapping[str, Any]) -> tuple[dict[str, str], list[str]]:
    """What `Engine.prepare` told, as facts and warnings."""
    formats = {
        "threadgroup_bytes": ("threadgroup memory", html.size),
        "registers": ("registers", "{} a thread".format),
        "spill_bytes": ("spills", html.size),
        "occupancy": ("occupancy", "{:.0%}".format),
        "max_threads": ("thread limit", "{:,} a group".format),
    }
    facts = {label: show(told[key]) for key, (label, show) in formats.items() if told.get(key)}
    if "spills" not in facts:
        return facts, []
    return facts, [
        f"each thread spills {facts['spills']} of registers to slow memory. Keep fewer values"
        " alive, shrink local arrays, or use a smaller threadgroup."
    ]


def preview(name: str, array: mx.array | np.ndarray) -> Preview:
    dtype = name_of(array.dtype) if isinstance(array, mx.array) else array.dtype.name
    flat: Any = array.reshape(-1) if isinstance(array, mx.array) else array.flat

    def listed(part: Any) -> str:
        return ", ".join(number(value, digits=6) for value in part.tolist())

    long = array.size > _FIRST + _LAST
    values = f"{listed(flat[:_FIRST])}, …, {listed(flat[-_LAST:])}" if long else listed(flat[:])
    return Preview(name, f"{dtype} {tuple(array.shape)}", f"[{values}]")
