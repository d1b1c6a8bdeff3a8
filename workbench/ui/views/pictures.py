"""`wb.show`, and the pictures of a result that differs from its reference."""

import base64
import dataclasses
import textwrap
from collections.abc import Mapping
from functools import partial
from html import escape
from itertools import starmap
from typing import Any

import numpy as np
from IPython.core.getipython import get_ipython

from workbench.calls.texture import Texture
from workbench.tools.picture import GREYS, MARK, Picture, draw
from workbench.tools.reference import Difference, as_numpy, differing, paired
from workbench.ui.views.figures import COLORS, Figure, svg, svg_text
from workbench.ui.views.html import Html, tag, unless_sanitised

_FIGURE_WIDTH, _CAPTION_WIDTH = 660, 92
_CARD_SIDE, _CARD_BYTES = 200, 32_000


@dataclasses.dataclass(frozen=True, eq=False)
class Shown:
    """What `show` returns. It is on the page already, so the end of its cell does not repeat it."""

    picture: Picture
    _cell: int = 0

    def __repr__(self) -> str:
        return repr(self.picture)

    def _ipython_display_(self) -> None:
        if (shell := get_ipython()) and shell.execution_count != self._cell:
            _display(self.picture)


def show(array: Any, name: str = "") -> Shown:
    """Draw an array, `Buffer` or `Texture`, with its values on hovering and its NaNs marked.

    One axis is a line, and two are a heat map. With two to four channels last, it is an image.
    A large array is reduced first.
    """
    picture, shell = draw(array, name), get_ipython()
    if shell is None:
        print(picture)
        return Shown(picture)
    _display(picture)
    return Shown(picture, shell.execution_count)


def _display(picture: Picture) -> None:
    figure = _line(picture) if picture.kind == "line" else _pixels(picture)
    lines, (width, height) = textwrap.wrap(picture.caption, _CAPTION_WIDTH), picture.size
    parts = [svg_text(line, 0, 12 + 15 * row, "start") for row, line in enumerate(lines)]
    place = {"y": 4 + 15 * len(lines), "width": width, "height": height}
    parts.append(tag("image", cls="", href=picture.url, preserveAspectRatio="none", **place))
    figure.show(repr(picture), svg(parts, _FIGURE_WIDTH, place["y"] + height))


def _layout(picture: Picture, caption: str) -> dict[str, Any]:
    """With the plot at the picture's size, under its caption."""
    lines, (width, height) = textwrap.wrap(caption, _CAPTION_WIDTH), picture.size
    title = {"text": "<br>".join(map(escape, lines)), "font": {"size": 12}}
    margin = {"l": 56, "r": _FIGURE_WIDTH - 56 - width, "t": 20 + 16 * len(lines), "b": 28}
    return {
        "title": title | {"x": 0, "y": 1, "yanchor": "top", "pad": {"t": 16}},
        "width": _FIGURE_WIDTH,
        "height": height + margin["t"] + margin["b"],
        "margin": margin | {"autoexpand": False},
        "showlegend": False,
    }


def _packed(values: np.ndarray) -> dict[str, str]:
    """As a typed array of plotly's, which has no bool, half or 64-bit integer."""
    kind = next(k for k in ("u1", "i2", "i4", "f4", "f8") if np.can_cast(values.dtype, k))
    data = base64.b64encode(values.astype(f"<{kind}").tobytes()).decode()
    return {"dtype": kind, "bdata": data, "shape": ",".join(map(str, values.shape))}


def _format(values: np.ndarray, digits: int) -> str:
    """Integers keep all the digits that a browser's numbers have."""
    return f".{digits if values.dtype.kind == 'f' else 15}~g"


def _line(picture: Picture) -> Figure:
    (at,), finite = picture.places, np.isfinite(picture.values)
    line = {
        "type": "scatter",
        "mode": "lines+markers" if at.size <= 64 else "lines",
        "x": _packed(at),
        "y": _packed(picture.values),
        "line": {"color": COLORS[0], "width": 1.5},
        "hovertemplate": f"[%{{x:d}}] = %{{y:{_format(picture.values, 7)}}}<extra></extra>",
    }
    marks = {
        "type": "scatter",
        "mode": "markers",
        "x": at[~finite].tolist(),
        "y": [picture.span[0]] * int((~finite).sum()),
        "text": [*map(str, picture.values[~finite])],
        "marker": {"color": f"rgb{MARK}", "symbol": "x", "size": 9},
        "hovertemplate": "[%{x:d}] = %{text}<extra></extra>",
    }
    return Figure([line, marks], _layout(picture, picture.caption) | {"hovermode": "x"})


def _pixels(picture: Picture) -> Figure:
    """The PNG, under a clear heat map that has the values."""
    (height, width), (rows, columns), values = picture.shape[:2], picture.places, picture.values
    values = np.atleast_3d(values)
    form = _format(values, 5 if values.shape[2] > 1 else 7)
    more = [f"%{{customdata[{i}]:{form}}}" for i in range(values.shape[2] - 1)]
    said = ", ".join([f"%{{z:{form}}}", *more])
    where, extra = "[%{y:d}, %{x:d}]", values[..., 1:]
    if picture.tile:
        (row, y), (column, x) = map(divmod, np.ix_(rows, columns), picture.tile)
        index = np.dstack(np.broadcast_arrays(row * (width // picture.tile[1]) + column, y, x))
        extra = np.dstack([extra, index.astype(np.min_scalar_type(index.max()))])
        numbers = (f"%{{customdata[{len(more) + i}]:d}}" for i in range(3))
        where = "slice {}, [{}, {}]".format(*numbers)
    stops = np.linspace(0, 1, len(picture.palette)).tolist()
    trace = {
        "type": "heatmap",
        "x": _packed(columns),
        "y": _packed(rows),
        "z": _packed(values[..., 0]),
        "opacity": 0,
        "zmin": picture.span[0],
        "zmax": picture.span[1],
        "colorscale": [[at, f"rgb{c}"] for at, c in zip(stops, picture.palette, strict=True)],
        "showscale": not more and picture.size[1] >= 64,  # Or its labels would overlap.
        "colorbar": {"thickness": 10, "outlinewidth": 0},
        "hovertemplate": f"{where} = {said}<extra></extra>",
        "hoverongaps": True,
        **({"customdata": _packed(extra)} if extra.size else {}),
    }
    sampled = picture.values.shape != picture.shape
    place = {"x": -0.5, "y": -0.5, "sizex": width, "sizey": height, "xref": "x", "yref": "y"}
    axis = {"showgrid": False, "automargin": False, "tickformat": "d"}
    axis |= {"visible": not picture.tile, "constrain": "domain"}
    # JupyterLab saves a snapshot as wide as the cell, which would stretch the picture.
    ratio = picture.size[1] * width / (picture.size[0] * height)
    across = axis | {"constraintoward": "left"}
    down = axis | {"scaleanchor": "x", "scaleratio": ratio}
    layout = _layout(picture, picture.caption + ". Hovering shows a sample of it" * sampled) | {
        "images": [{"source": picture.url, "sizing": "stretch", "layer": "below", **place}],
        "xaxis": {"range": [-0.5, width - 0.5], "dtick": 1 if width < 9 else None, **across},
        "yaxis": {"range": [height - 0.5, -0.5], "dtick": 1 if height < 9 else None, **down},
    }
    return Figure([trace], layout)


def mismatch(results: Mapping[str, Any], reference: Any, found: Difference) -> Html | None:
    """The first result that differs, its reference, and where they differ, unless it is a line."""
    name = found.places[0].output
    result, _ = pair = paired(results, reference)[name]
    got, want = (as_numpy(array)[0] for array in pair)
    if got.squeeze().ndim < 2:
        return None
    texture = result._layout if isinstance(result, Texture) else None
    small = partial(draw, side=_CARD_SIDE, budget=_CARD_BYTES, texture=texture)
    expected = small(want := np.broadcast_to(want, got.shape), keep=texture and small(got).span)
    wrong = differing(got, want, *found.tolerances[name])
    where = np.where(wrong, np.float32("nan"), 0)
    if expected.kind == "image":
        where[..., 3:] += 3  # Opaque.
    pictures = {
        name: small(got, span=expected.span, palette=expected.palette),
        "the reference": expected,
        "where they differ, in pink": small(where, span=(-1, 3), palette=GREYS),
    }

    def figure(label: str, picture: Picture) -> Html:
        width, height = picture.size
        look = f"width:{width}px;height:{height}px;image-rendering:pixelated"
        image = tag("img", src=picture.url, alt=label, style=look)
        return tag("div", tag("span", label, cls="wb-label"), image)

    figures = tag("div", *starmap(figure, pictures.items()), cls="wb-facts")
    return unless_sanitised(figures, style="display:block !important")
