"""The roofline, a comparison and a tuning, each for plotly and as a plain picture."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from statistics import quantiles
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core import units
from workbench.tools.tune.space import describe, label
from workbench.ui.views.figures import COLORS, LEGEND, Figure, svg, svg_text
from workbench.ui.views.html import tag

if TYPE_CHECKING:
    from workbench.tools.bench.compare import Comparison
    from workbench.tools.bench.timing import Timing
    from workbench.tools.tune.result import Tuning

MAX_DOTS = 3000  # In a tuning's plot. The fastest trials are drawn.

_BLUE, _ORANGE, *_, _GREY = COLORS
_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 680, 270, 88, 28, 44
_LETTER, _ROW = 6.2, 16  # The width of a letter and the height of a line, in pixels.
_DASHES = ("solid", "dash", "dot")  # So that lines differ by more than colour.

Ticks = Sequence[tuple[float, str]]


class Dot(NamedTuple):
    x: float
    y: float
    hover: str = ""
    reach: tuple[float, float] | None = None  # The ends of its error bar.


class Series(NamedTuple):
    name: str
    color: str
    dots: Sequence[Dot]
    size: int = 8  # Of a dot. 0 draws none.
    line: str = ""  # One of `_DASHES`, or none.


@dataclass(frozen=True)
class Chart:
    """Times and rates span decades, so y is logarithmic. x is linear, with its own ticks."""

    series: Sequence[Series]
    ticks: Ticks
    titles: Ticks  # Under the ticks.
    span: tuple[float, float]
    unit: Callable[[float], str]

    def show(self, text: str) -> None:
        self._figure().show(text, self._svg())

    def _heights(self) -> tuple[float, float, Ticks]:
        """The logarithms at the bottom and top, and round values between them."""
        values = [y for s in self.series for dot in s.dots for y in (dot.y, *(dot.reach or ()))]
        low, high = math.log10(min(values)), math.log10(max(values))
        margin = max(0.06 * (high - low), 0.16 - (high - low) / 2)
        low, high = low - margin, high + margin
        for steps in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 2, 5), (1,)):
            marks = [s * 10.0**e for e in range(math.floor(low), math.ceil(high)) for s in steps]
            if len(marks := [mark for mark in marks if low <= math.log10(mark) <= high]) <= 8:
                break
        return low, high, [(mark, self.unit(mark)) for mark in marks]

    def _figure(self) -> Figure:
        def axis(ticks: Ticks) -> dict[str, Any]:
            return {"tickvals": [at for at, _ in ticks], "ticktext": [escape(t) for _, t in ticks]}

        low, high, marks = self._heights()
        under = {"yref": "paper", "y": 0, "yanchor": "top", "yshift": -24, "showarrow": False}
        layout = {
            "height": _HEIGHT + 20,
            "margin": {"l": 10, "r": 10, "t": 30, "b": 50},
            "xaxis": {"range": self.span, "tickangle": 0, **axis(self.ticks)},
            "yaxis": {"type": "log", "range": [low, high], "ticksuffix": " ", **axis(marks)},
            "annotations": [{"x": x, "text": escape(text), **under} for x, text in self.titles],
            "legend": LEGEND,
            "showlegend": True,
        }
        return Figure(list(map(_trace, self.series)), layout)

    def _svg(self) -> str:
        low, high, marks = self._heights()
        keys = self._keys()
        drop = keys[-1][1] - keys[0][1]
        top, floor, (start, end) = _TOP + drop, _HEIGHT - _BOTTOM + drop, self.span

        def x(value: float) -> int:
            return round(_LEFT + (_WIDTH - _LEFT - 16) * (value - start) / (end - start))

        def y(value: float) -> int:
            return round(floor - (floor - top) * (math.log10(value) - low) / (high - low))

        grid = [f"M{_LEFT} {y(at)}H{x(end)}" for at, _ in marks]
        grid += [f"M{x(at)} {top}V{floor}" for at, _ in self.ticks]
        parts = [tag("path", d="".join(grid), stroke="#888", stroke_opacity=0.2)]
        parts += [svg_text(words, _LEFT - 6, y(at) + 4, "end") for at, words in marks]
        parts += [svg_text(words, x(at), floor + 15) for at, words in self.ticks]
        parts += [svg_text(words, x(at), floor + 34) for at, words in self.titles]
        for (name, color, dots, size, line), (key, row) in zip(self.series, keys, strict=True):
            look = {"stroke": color, "fill": "none", "stroke_linecap": "round"}
            places = [f"{x(dot.x)} {y(dot.y)}" for dot in dots]
            if line:
                dashes = {"dash": "7 5", "dot": "1 5"}.get(line)
                path = f"M{key} {row}h18M{'L'.join(places)}"
                parts.append(tag("path", d=path, stroke_width=2, stroke_dasharray=dashes, **look))
            if size:  # A line of no length with round caps is the shortest way to write a dot.
                path = "".join(f"M{at}h0" for at in dict.fromkeys([f"{key + 9} {row}", *places]))
                parts.append(tag("path", d=path, stroke_width=size, **look))
            if bars := [f"M{x(d.x)} {y(d.reach[0])}V{y(d.reach[1])}" for d in dots if d.reach]:
                parts.append(tag("path", d="".join(bars), **look))
            parts.append(svg_text(name, key + 24, row + 4, "start"))
        return svg(parts, _WIDTH, _HEIGHT + drop)

    def _keys(self) -> list[tuple[int, int]]:
        """Where each series is named in the legend, which wraps."""
        places, x, y = [], _LEFT, 10
        for series in self.series:
            width = 32 + round(_LETTER * len(series.name))
            if x > _LEFT and x + width > _WIDTH:
                x, y = _LEFT, y + _ROW
            places.append((x, y))
            x += width
        return places


def _trace(series: Series) -> dict[str, Any]:
    dots = series.dots
    trace = {
        "type": "scatter",
        "name": escape(series.name),
        "mode": "+".join(["lines"] * bool(series.line) + ["markers"] * bool(series.size)),
        "x": [round(dot.x, 3) for dot in dots],
        "y": [float(f"{dot.y:.4g}") for dot in dots],
        "hovertext": [escape(dot.hover) for dot in dots],
        "hoverinfo": "text",
        "marker": {"color": series.color, "size": series.size},
        "line": {"color": series.color, "dash": series.line or "solid"},
    }
    if bars := [(dot.y - dot.reach[0], dot.reach[1] - dot.y) for dot in dots if dot.reach]:
        below, above = zip(*bars, strict=True)
        trace["error_y"] = {"array": above, "arrayminus": below, "thickness": 1, "width": 3}
    return trace


def roofline(timing: "Timing") -> Chart:
    """Without a count of its operations, a kernel lies somewhere along the line of its GB/s."""
    bandwidth, ceiling = timing.peaks.gb_per_s * 1e9, timing.peaks.gflop_per_s * 1e9
    ridge, speed = ceiling / bandwidth, timing.gb_per_s * 1e9
    own = timing.flops / timing.nbytes if timing.flops else ridge
    left, right = min(own / 3, ridge / 100), max(own * 3, ridge * 10)

    def flops(value: float) -> str:
        return units.rate(value, "FLOP")

    def dot(intensity: float, rate: float) -> Dot:
        return Dot(math.log10(intensity), rate, f"{intensity:.3g} FLOP/byte, {flops(rate)}")

    roof = [dot(left, left * bandwidth), dot(ridge, ceiling), dot(right, ceiling)]
    series = [Series(f"roof: {units.rate(bandwidth)}, {flops(ceiling)}", _GREY, roof, 0, "solid")]
    if timing.flops:
        series.append(Series(timing.name, _BLUE, [dot(own, own * speed)], 11))
    else:
        ends = [dot(at, at * speed) for at in (left, max(min(right, ceiling / speed), 2 * left))]
        series.append(Series(f"{timing.name}: somewhere on this line", _BLUE, ends, 0, "dash"))
    start, end = math.log10(left), math.log10(right)
    ticks = [(e, f"{10.0**e:g}") for e in range(math.ceil(start), math.floor(end) + 1)]
    return Chart(series, ticks, [((start + end) / 2, "FLOP for each byte")], (start, end), flops)


def comparison(result: "Comparison") -> Chart:
    """Medians, with bars over the middle half of the samples."""
    names = list(dict.fromkeys(entry.name for entry in result.entries))
    sizes = list(dict.fromkeys(entry.size for entry in result.entries))
    places: list[float] = list(range(len(sizes) if sizes[1:] else len(names)))
    if sizes[1:] and all(type(size) in (int, float) and size > 0 for size in sizes):
        places = list(map(math.log10, sizes))
    # Names that would overlap on the axis are numbered there, and spelt out in the legend.
    crowded = not sizes[1:] and _LETTER * max(map(len, names)) * len(names) > _WIDTH - 2 * _LEFT
    marks = [str(number) for number in range(1, len(names) + 1)] if crowded else names
    series = []
    for number, name in enumerate(names):
        dots = []
        for entry in (entry for entry in result.entries if entry.name == name):
            low, _, high = quantiles(entry.samples, n=4, method="inclusive")
            at = places[sizes.index(entry.size) if sizes[1:] else number]
            dots.append(Dot(at, entry.median, repr(entry).strip("<>"), (low, high)))
        line = _DASHES[number % len(_DASHES)] if sizes[1:] else ""
        legend = f"{marks[number]}. {name}" if crowded else name
        series.append(Series(legend, COLORS[number % len(COLORS)], sorted(dots), 8, line))
    margin = (max(places) - min(places)) / 20 if sizes[1:] else 0.5
    span = min(places) - margin, max(places) + margin
    ticks = list(zip(places, map(label, sizes) if sizes[1:] else marks, strict=True))
    titles = [(sum(span) / 2, "size")] if sizes[1:] else []
    return Chart(series, ticks[:: len(ticks) // 12 + 1], titles, span, units.seconds)


def tuning(result: "Tuning") -> Chart:
    """A column of dots for each value of each name. A name matters if its columns end unevenly."""
    varied = {name: values for name, values in result.space.items() if values[1:]} or result.space
    ranked = result._ranked()[: MAX_DOTS // len(varied)]
    columns: dict[tuple[str, str], float] = {}
    ticks, titles, start = list[tuple[float, str]](), list[tuple[float, str]](), 0.0
    for name, values in varied.items():
        used = {label(trial.config[name]) for trial in ranked}
        texts = [text for text in map(label, values) if text in used]
        every = len(texts) // 8 + 1  # Only so many get a tick.
        width = max(3, *map(len, texts)) / 3 / every
        columns |= {(name, text): start + (i + 0.5) * width for i, text in enumerate(texts)}
        ticks += [(columns[name, text], text) for text in texts[::every]]
        titles.append((start + len(texts) * width / 2, name))
        start += len(texts) * width + 0.8

    def dots(place: int) -> list[Dot]:
        config, median = ranked[place].config, ranked[place].median or 0
        hover, shift = f"{units.seconds(median)}: {describe(config)}", (place * 0.618 + 0.5) % 1
        return [
            Dot(columns[n, label(config[n])] + (shift - 0.5) / 3, median, hover) for n in varied
        ]

    others = [dot for place in range(1, len(ranked)) for dot in dots(place)]
    series = [Series("trials", _BLUE, others, 4), Series("the best", _ORANGE, dots(0), 10)]
    return Chart(series, ticks, titles, (-0.2, start - 0.6), units.seconds)
