"""The parts that every output is built from.

Each function escapes the text that it is given, unless that is already `Html`.

A sanitised export keeps only div, span, b, i, code, pre, table, tr, td and lists, with their
classes, and prints any other tag as text. So those others go inside `unless_sanitised`.
"""

import html
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from IPython.display import display

from workbench.core.units import seconds as seconds
from workbench.core.units import size as size

Tone = Literal["info", "ok", "warning", "error"]

STATIC = Path(__file__).parents[1] / "static"
_SIGNS = {"info": "", "ok": "✓ ", "warning": "⚠ ", "error": "✗ "}  # Never colour alone.
_LEFT = "jp-RenderedText"  # JupyterLab's class, which aligns left where our style sheets are lost.
_METAL_WORDS = re.compile(
    r"kernel|device|constant|threadgroup|thread|"
    r"(packed_)?(bool|u?char|u?short|u?int|u?long|half|bfloat|float)([234](x[234])?)?"
)


class Html(str):
    """Markup, as against text. Adding or formatting it gives text again: use `join`."""


def escape(value: object) -> Html:
    return value if isinstance(value, Html) else Html(html.escape(str(value)))


def join(parts: Iterable[object], between: str = "") -> Html:
    return Html(escape(between).join(escape(part) for part in parts if part is not None))


def tag(name: str, /, *children: object, cls: str = "", **attributes: object) -> Html:
    """An element. ``aria_label=`` gives ``aria-label``; a child that is None is left out."""
    pairs = {"class": cls, **attributes}.items()
    text = "".join(
        f' {key.replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in pairs
        if value is not None and value != ""
    )
    return Html(f"<{name}{text}>{join(children)}</{name}>")


def unless_sanitised(*children: object, cls: str = "", **attributes: object) -> Html:
    """Hidden by the export's own style sheet, unless ``cls`` or a style overrules that."""
    return tag("div", *children, cls=f"lm-Widget lm-mod-hidden {cls}".rstrip(), **attributes)


def style(*names: str) -> Html:
    return unless_sanitised(tag("style", Html(css(*names))))


@cache
def css(*names: str) -> str:
    """The named files of ``static/``, without their comments and spacing."""
    text = " ".join((STATIC / name).read_text(encoding="utf-8") for name in names)
    text = re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))
    return re.sub(r" ?([{};,]) ?|(:) ", r"\1\2", text).strip()


def script(*names: str) -> str:
    """The named files of ``static/`` as one module, since a view can fetch no other.

    Each comes after those that it imports, and the imports are dropped.
    """
    text = "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)
    return re.sub(r"(?m)^import [^;]*;", "", text)


def card(
    title: object,
    *body: object,
    subtitle: object = None,
    status: str = "",
    tone: Tone = "info",
    styles: Sequence[str] = (),
) -> Html:
    """A whole output, with its CSS. ``styles`` names more files of ``static/``."""
    head = [
        tag("b", title),
        subtitle and muted(subtitle, element="span"),
        status and tag("span", _SIGNS[tone], status, cls="wb-badge"),
    ]
    frame = tag(
        "div",
        tag("div", join(filter(None, head), " "), cls="wb-head"),
        *body,
        cls=f"wb wb-card wb-{tone}",
    )
    return join([style("base.css", *styles), frame])


def facts(pairs: Mapping[str, object]) -> Html:
    """Labelled values in a row that wraps."""
    cells = (
        tag("div", tag("span", label, cls="wb-label"), " ", value) for label, value in pairs.items()
    )
    return tag("div", *cells, cls="wb-facts")


def note(*text: object, tone: Tone = "info") -> Html:
    return tag("div", _SIGNS[tone], *text, cls=f"wb-note wb-{tone}")


def muted(*text: object, element: str = "div") -> Html:
    return tag(element, *text, cls="wb-muted")


def table(
    head: Sequence[object], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()
) -> Html:
    """The columns whose indices are in ``numbers`` align to the right."""
    right = set(numbers)

    def row(cells: Sequence[object]) -> Html:
        return tag(
            "tr", *(tag("td", c, cls="wb-number" * (i in right)) for i, c in enumerate(cells))
        )

    top = _heading(head, right) if head else None
    return tag("div", tag("table", top, *map(row, rows)), cls="wb-scroll")


def _heading(names: Sequence[object], right: Container[int]) -> Html:
    cells = (
        tag("td", name, cls="wb-muted" + " wb-number" * (i in right), role="columnheader")
        for i, name in enumerate(names)
    )
    return tag("tr", *cells)


class Mark(NamedTuple):
    """What a `listing` shows at one line."""

    tone: Tone | None = "error"  # None leaves the line unshaded.
    cells: Sequence[object] = ()  # Shown to the right of the code.
    heat: float | None = None  # 0 to 1: shades the line by that much.


def listing(
    source: str, marks: Mapping[int, Mark], head: Sequence[object] = (), context: int | None = None
) -> Html:
    """Highlighted Metal, with ``marks`` by line number and ``head`` over their cells.

    With ``context``, only that many lines show on each side of a mark.
    """
    lines = highlight(source)
    first = next((number for number, line in enumerate(lines, 1) if line.strip()), 1)
    shown = list(range(first, len(lines) + 1))
    if context is not None:
        near = {number + d for number in marks for d in range(-context, context + 1)}
        shown = [number for number in shown if number in near]
    width = max([len(head), *(len(mark.cells) for mark in marks.values())])
    rows = [_heading(("", "", *head), range(2 + width))] if head else []
    for previous, number in zip([None, *shown], shown, strict=False):
        if previous and previous != number - 1:
            rows.append(tag("tr", tag("td", "⋮", cls="wb-number wb-muted")))
        tone, cells, heat = marks.get(number, Mark(None))
        sign = _SIGNS[tone] if tone else ""
        padded = [*cells, *[""] * (width - len(cells))]
        rows.append(
            tag(
                "tr",
                tag("td", sign, number, cls="wb-number wb-muted"),
                tag("td", tag("div", tag("code", lines[number - 1]), cls=_LEFT), cls="wb-code"),
                *(tag("td", cell, cls="wb-number") for cell in padded),
                cls=f"wb-marked wb-{tone}" if tone else "",
                style=None if heat is None else f"--wb-heat:{40 * heat:.0f}%",
            )
        )
    return tag("div", tag("table", *rows, cls="wb-listing"), cls="wb-scroll")


def highlight(source: str) -> list[Html]:
    """The markup of each line of Metal text."""
    from pygments.lexers.c_cpp import CppLexer
    from pygments.token import Comment, Keyword, Name, Number, String

    looks = [
        (Comment.Preproc, "macro"),
        (Comment.PreprocFile, "string"),
        (Comment, "comment"),
        (Keyword, "keyword"),
        (Number, "literal"),
        (String, "string"),
    ]
    lines: list[list[object]] = [[]]
    for kind, text in CppLexer(stripnl=False).get_tokens(source):
        if kind in Name and _METAL_WORDS.fullmatch(text):
            kind = Keyword
        look = next((look for parent, look in looks if kind in parent), None)
        for index, piece in enumerate(text.split("\n")):
            if index:
                lines.append([])
            lines[-1].append(tag("span", piece, cls=f"wb-{look}") if look and piece else piece)
    return [join(line) for line in lines[:-1]]


def show(markup: Html, text: str) -> None:
    display({"text/html": markup, "text/plain": text}, raw=True)
