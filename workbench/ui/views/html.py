"""The parts that every output is built from.

Each function escapes the text that it is given, unless that is already `Html`.
"""

import html
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from workbench.core.units import seconds as seconds
from workbench.core.units import size as size

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Tone = Literal["info", "ok", "warning", "error"]
Undo = Callable[[], None]

STATIC = Path(__file__).parents[1] / "static"
# For plots, which cannot read CSS variables. Each shows on a light and on a dark page.
COLORS = ("#2f86d6", "#e8890c", "#3a9c4a", "#d9483f", "#9467bd", "#17a2b0", "#8a8a8a")
_SIGNS = {"info": "", "ok": "✓ ", "warning": "⚠ ", "error": "✗ "}  # Never colour alone.
_CODE = "text-align:left"  # An untrusted notebook loses its style sheets, but keeps this.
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


@cache
def css(*names: str) -> str:
    """The named files of ``static/``, without their comments and spacing."""
    text = " ".join((STATIC / name).read_text(encoding="utf-8") for name in names)
    text = re.sub(r"\s+", " ", re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL))
    return re.sub(r" ?([{};,]) ?|(:) ", r"\1\2", text).strip()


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
        subtitle and tag("span", subtitle, cls="wb-muted"),
        status and tag("span", _SIGNS[tone], status, cls="wb-badge"),
    ]
    frame = tag(
        "div",
        tag("div", join(filter(None, head), " "), cls="wb-head"),
        *body,
        cls=f"wb wb-card wb-{tone}",
    )
    return join([tag("style", Html(css("base.css", *styles))), frame])


def facts(pairs: Mapping[str, object]) -> Html:
    """Labelled values in a row that wraps."""
    cells = (tag("div", tag("small", label), " ", value) for label, value in pairs.items())
    return tag("div", *cells, cls="wb-facts")


def note(*text: object, tone: Tone = "info") -> Html:
    return tag("div", _SIGNS[tone], *text, cls=f"wb-note wb-{tone}")


def table(
    head: Sequence[object], rows: Iterable[Sequence[object]], numbers: Iterable[int] = ()
) -> Html:
    """The columns whose indices are in ``numbers`` align to the right."""
    right = set(numbers)

    def row(name: str, cells: Sequence[object]) -> Html:
        return tag(
            "tr", *(tag(name, c, cls="wb-number" * (i in right)) for i, c in enumerate(cells))
        )

    body = tag("tbody", *(row("td", cells) for cells in rows))
    top = tag("thead", row("th", head)) if head else None
    return tag("div", tag("table", top, body), cls="wb-scroll")


class Mark(NamedTuple):
    """What a `listing` shows at one line."""

    tone: Tone | None = "error"  # None leaves the line unshaded.
    cells: Sequence[object] = ()  # Shown to the right of the code.
    heat: float | None = None  # 0 to 1: shades the line by that much, and gives it no sign.


def listing(
    source: str, marks: Mapping[int, Mark], head: Sequence[object] = (), context: int | None = None
) -> Html:
    """Highlighted Metal, with ``marks`` by line number and ``head`` over their cells.

    With ``context``, only that many lines show on each side of a mark.
    """
    lines = highlight(source)
    shown = [number for number, line in enumerate(lines, 1) if number > 1 or line.strip()]
    if context is not None:
        near = {number + d for number in marks for d in range(-context, context + 1)}
        shown = [number for number in shown if number in near]
    width = max([len(head), *(len(mark.cells) for mark in marks.values())])
    rows = [tag("tr", *(tag("th", c, cls="wb-number") for c in ("", "", *head)))] if head else []
    for previous, number in zip([None, *shown], shown, strict=False):
        if previous and previous != number - 1:
            rows.append(tag("tr", tag("td", "⋮", cls="wb-number wb-muted")))
        tone, cells, heat = marks.get(number, Mark(None))
        sign = _SIGNS[tone] if tone and heat is None else ""
        padded = [*cells, *[""] * (width - len(cells))]
        rows.append(
            tag(
                "tr",
                tag("td", sign, number, cls="wb-number wb-muted"),
                tag("td", lines[number - 1], cls="wb-code", style=_CODE),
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

    styles = [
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
        style = next((style for parent, style in styles if kind in parent), None)
        for index, piece in enumerate(text.split("\n")):
            if index:
                lines.append([])
            lines[-1].append(tag("span", piece, cls=f"wb-{style}") if style and piece else piece)
    return [join(line) for line in lines[:-1]]


def plot(figure: Any, text: str, svg: str | None = None) -> dict[str, Any]:
    """A plotly figure as a MIME bundle, for ``display(..., raw=True)`` or `formatters`.

    JupyterLab draws it with the extension that plotly installs, so it holds only the data.
    Other viewers show ``svg``, or ``text``.
    """
    drawn = json.loads(figure.to_json())
    axis = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True}
    look = {
        "colorway": COLORS,
        "font": {"color": "#888", "size": 12, "family": "system-ui, sans-serif"},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": "#888", "activecolor": COLORS[0]},
        "xaxis": axis,
        "yaxis": axis,
    }
    layout = {"height": 320, "margin": {"l": 10, "r": 10, "t": 36, "b": 10}, **drawn["layout"]}
    layout["template"] = {"layout": look}
    # A responsive figure collapses when the theme changes. JupyterLab resizes it anyway.
    config = {"displaylogo": False, "responsive": False, "showSendToCloud": False}
    return {
        "application/vnd.plotly.v1+json": {**drawn, "layout": layout, "config": config},
        **({"image/svg+xml": svg} if svg else {}),
        "text/plain": text,
    }


def show_plot(figure: Any, text: str, svg: str | None = None) -> None:
    from IPython.display import display

    display(plot(figure, text, svg), raw=True)


def formatters(
    shell: "InteractiveShell", by_name: Mapping[str, Callable[[Any], Any]], kind: str = "html"
) -> Undo:
    """Say how types such as ``"workbench.tools.bench.timing.Timing"`` show, without importing them.

    By ``kind``, each function returns markup (``"html"``), returns a MIME bundle (``"bundle"``),
    or displays any number of outputs itself (``"display"``).
    """
    owner: Any = shell.display_formatter
    formatter = {
        "html": owner.formatters["text/html"],
        "bundle": owner.mimebundle_formatter,
        "display": owner.ipython_display_formatter,
    }[kind]
    for name, function in by_name.items():
        formatter.for_type(name, function)

    def undo() -> None:
        for name in by_name:
            formatter.pop(name, None)

    return undo
