"""How a trace shows: as the widget, and then as the source with its values, which that hides."""

import uuid
from typing import TYPE_CHECKING

from IPython.core.getipython import get_ipython
from IPython.display import display

from workbench.ui.views import html
from workbench.ui.views.html import Html, tag

if TYPE_CHECKING:
    from workbench.tools.debug.trace import Line, Trace


def show(trace: "Trace") -> None:
    """They are two outputs because, with no kernel, JupyterLab shows a widget as an error."""
    key = uuid.uuid4().hex
    if trace.steps and hasattr(get_ipython(), "kernel"):
        from workbench.ui.debugger.widget import Debugger

        view, _ = Debugger(trace, key)._repr_mimebundle_() or ({}, {})
        display(view | {"text/plain": "Run the cell to step through it."}, raw=True)
    html.show(tag("div", trace_card(trace), cls=f"wb-trace wb-trace-{key}"), repr(trace))


def trace_card(trace: "Trace") -> Html:
    parts, listings = [*map(html.note, trace.notes)], trace._listings()
    for file, lines in listings.items():
        parts += [html.muted(file)] * (len(listings) > 1)
        parts.append(_listing(lines, html.highlight(trace._texts[file])))
    key = html.muted("Beside each line is what its last run left. Lines with a dash never ran.")
    subtitle = f"{trace._summary()}, recorded on the CPU engine"
    return html.card(trace.name, *parts, key, subtitle=subtitle, styles=["trace.css"])


def _listing(lines: list["Line"], markup: list[Html]) -> Html:
    """One block of text, which keeps its columns where styles are stripped."""
    rows = []
    for line in lines:
        values = line.values and html.join(
            [line.padding, tag("b", tag("span", "// ", line.values))]
        )
        row = html.join([html.muted(line.margin, element="span"), markup[line.number - 1], values])
        rows.append(tag("span", row, style="opacity:0.45") if line.runs == 0 else row)
    return tag("pre", html.join(rows, "\n"), cls="wb-traced")
