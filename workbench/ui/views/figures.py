"""A plot: plotly's JSON, built without importing plotly, and a plain picture to fall back on."""

from typing import Any, NamedTuple

from IPython.display import display

from workbench.ui.views.html import Html, tag

MIME = "application/vnd.plotly.v1+json"
# Plots cannot read CSS variables. Each of these shows on a light and on a dark page.
COLORS = ("#2f86d6", "#e8890c", "#3a9c4a", "#d9483f", "#9467bd", "#17a2b0", "#8a8a8a")
LEGEND = {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"}

_AXIS = {"gridcolor": "rgba(128,128,128,0.2)", "zeroline": False, "automargin": True}
_LOOK = {
    "colorway": COLORS,
    "font": {"color": "#888", "size": 12, "family": "system-ui, sans-serif"},
    "paper_bgcolor": "rgba(0,0,0,0)",
    "plot_bgcolor": "rgba(0,0,0,0)",
    "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": "#888", "activecolor": COLORS[0]},
    "xaxis": _AXIS,
    "yaxis": _AXIS,
}
# A responsive figure collapses when the theme changes. JupyterLab resizes it anyway.
_CONFIG = {"displaylogo": False, "responsive": False, "showSendToCloud": False}


class Figure(NamedTuple):
    data: list[dict[str, Any]]
    layout: dict[str, Any]

    def themed(self) -> dict[str, Any]:
        layout = {**self.layout, "template": {"layout": _LOOK}}
        return {"data": self.data, "layout": layout, "config": _CONFIG}

    def show(self, text: str, svg: str) -> None:
        """JupyterLab draws it with plotly's extension. Other viewers show ``svg``, or ``text``."""
        display({MIME: self.themed(), "image/svg+xml": svg, "text/plain": text}, raw=True)


def svg(parts: list[Html], width: int, height: int) -> Html:
    look = {"font_family": "sans-serif", "font_size": 11, "xmlns": "http://www.w3.org/2000/svg"}
    return tag("svg", *parts, cls="", width=width, height=height, **look)


def svg_text(text: object, x: float, y: float, anchor: str = "middle", fill: str = "#888") -> Html:
    printable = "".join(filter(str.isprintable, str(text)))  # XML has no control characters.
    return tag("text", printable, x=x, y=y, text_anchor=anchor, fill=fill)
