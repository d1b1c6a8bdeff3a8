"""A capture's timeline, as a plot."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any, NamedTuple

from workbench.tracing.timeline import Reading, Span, Timeline
from workbench.ui.views import html
from workbench.ui.views.figures import COLORS, LEGEND, Figure, svg, svg_text
from workbench.ui.views.html import tag

MAX_BARS = 500  # The longest are drawn. The file has them all.
MAX_POINTS = 600

_BLUE, _ORANGE, _GREEN, _RED, _PURPLE, _TEAL, _GREY = COLORS
_KINDS = {"cell": _GREY, "eval": _BLUE, "compile": _PURPLE, "launch": _GREEN, "copy": _TEAL}
_TOOLS = {"remove": ["sendChartToCloud", "select2d", "lasso2d"]}
_BAR = {"type": "bar", "orientation": "h", "hoverinfo": "text", "showlegend": False}
_LABELLED = {"textposition": "inside", "insidetextanchor": "start", "textangle": 0}
_WHOLE_LABELS = {"mode": "hide", "minsize": 11}


class Total(NamedTuple):
    """The spans of one name on one track."""

    name: str
    track: str
    calls: int
    seconds: float


def totals(timeline: Timeline) -> list[Total]:
    """Where the time went, longest first."""
    groups = defaultdict(list)
    for span in timeline.spans:
        if span.kind != "cell":
            groups[_label(span), span.track].append(span.duration)
    found = (Total(*key, len(times), sum(times)) for key, times in groups.items())
    return sorted(found, key=lambda total: -total.seconds)


def timeline_text(timeline: Timeline) -> str:
    rows = [
        f"{html.seconds(t.seconds):>10}  {t.name} ({t.track}) ×{t.calls}" for t in totals(timeline)
    ]
    _, unexplained = timeline.accounts()
    return "\n".join([*rows[:20], f"{html.seconds(unexplained):>10}  unexplained"])


def timeline_figure(timeline: Timeline, titled: bool = False) -> Figure:
    duration, tracks = timeline.header.duration, timeline.tracks()
    scale, unit = (1, "s") if duration >= 1 else (1e3, "ms")
    longest, data = _longest(timeline.spans, MAX_BARS), []
    for track in tracks:
        spans = sorted((s for s in longest if s.track == track), key=lambda span: span.start)
        color = _color(spans[0]) if spans else _GREY
        data.append(
            {
                **_BAR,
                **_LABELLED,
                "y": [_plain(track)] * len(spans),
                "base": [round(span.start * scale, 6) for span in spans],
                "x": [round(span.duration * scale, 6) for span in spans],
                "text": [_plain(_label(span)) for span in spans],
                "hovertext": [_hover(span) for span in spans],
                "marker": _marker(color, len(spans)),
                "textfont": {"color": "white", "size": 11},
            }
        )
    lines, size_unit = _memory_lines(timeline.memory, scale)
    rows, graph = 30 * max(len(tracks), 1), 100
    split = graph / (rows + graph + 14)
    order = [_plain(track) for track in reversed(tracks)]
    layout = {
        "height": rows + graph + 100,
        "margin": {"l": 10, "r": 10, "t": 30, "b": 30},
        "barmode": "overlay",
        "bargap": 0.3,
        "uniformtext": _WHOLE_LABELS,
        "legend": LEGEND,
        "modebar": _TOOLS,
        "xaxis": {"range": [0, duration * scale], "anchor": "y2", **_time_axis(unit)},
        "yaxis": {
            "domain": [1 - rows / (rows + graph + 14), 1],
            "type": "category",
            "categoryarray": order,
            "ticksuffix": " ",
            "fixedrange": True,
        },
        "yaxis2": {"domain": [0, split], **_size_axis(size_unit)},
    }
    if titled:
        layout["legend"] = {**LEGEND, "title": {"text": f"<b>{_plain(timeline.header.name)}</b> "}}
    return Figure(data + lines, layout)


def timeline_svg(timeline: Timeline) -> str:
    """The same, as a small picture for viewers that run no JavaScript."""
    tracks, duration = timeline.tracks(), timeline.header.duration or 1
    left, width, row = 110, 600, 24
    top, bottom = row * len(tracks) + 8, row * len(tracks) + 68

    def x(time: float) -> float:
        return round(left + width * min(time / duration, 1), 1)

    parts = [svg_text(track, left - 8, row * i + 15, "end") for i, track in enumerate(tracks)]
    for span in _longest(timeline.spans, 150):
        start, y = x(span.start), row * tracks.index(span.track) + 2
        length = max(1, round(x(span.start + span.duration) - start, 1))
        parts.append(tag("rect", x=start, y=y, width=length, height=18, fill=_color(span)))
        if length > 6.5 * len(name := _label(span)) + 8:
            parts.append(svg_text(name, start + 4, y + 13, "start", "white"))
    highest = max((reading.active for reading in timeline.memory), default=0)
    for readings in _by_pool(timeline.memory, 100).values():
        steps = (f"H{x(r.time)}V{bottom - 56 * r.active / (highest or 1):.0f}" for r in readings)
        path = f"M{left} {bottom}{''.join(steps)}V{bottom}Z"
        parts.append(tag("path", d=path, fill=_BLUE, fill_opacity=0.25))
    parts.append(svg_text(html.size(highest), left - 8, top + 12, "end"))
    parts.append(svg_text("active memory", left - 8, bottom, "end"))
    for tick, anchor in enumerate(("start", "middle", "middle", "middle", "end")):
        time = duration * tick / 4
        parts.append(svg_text(html.seconds(time), x(time), bottom + 16, anchor))
    return svg(parts, left + width + 4, bottom + 22)


def _memory_lines(readings: Sequence[Reading], scale: float) -> tuple[list[dict[str, Any]], str]:
    highest = max((max(reading.active, reading.cache) for reading in readings), default=0)
    power = 1 + (highest >= 1 << 20) + (highest >= 2 << 30)
    pools, lines = _by_pool(readings, MAX_POINTS), []
    for index, (where, own) in enumerate(pools.items()):
        color = (_BLUE, _ORANGE, _PURPLE, _TEAL, _RED)[index % 5]
        for part, look in (("active", {"width": 1.5}), ("cache", {"width": 1.5, "dash": "dot"})):
            lines.append(
                {
                    "type": "scatter",
                    "mode": "lines",
                    "name": f"{where} {part}" if len(pools) > 1 else f"{part} memory",
                    "x": [round(reading.time * scale, 3) for reading in own],
                    "y": [round(getattr(reading, part) / 1024**power, 3) for reading in own],
                    "line": {"shape": "hv", "color": color, **look},
                    "fill": "tozeroy" if part == "active" else "none",
                    "fillcolor": _faint(color, 0.15),
                    "yaxis": "y2",
                }
            )
    return lines, ("KiB", "MiB", "GiB")[power - 1]


def _time_axis(unit: str) -> dict[str, Any]:
    return {"ticksuffix": f" {unit}", "ticks": "outside", "tickcolor": _faint(_GREY, 0.3)}


def _size_axis(unit: str) -> dict[str, Any]:
    return {"ticksuffix": f" {unit} ", "rangemode": "tozero", "fixedrange": True, "nticks": 5}


def _by_pool(readings: Iterable[Reading], most: int) -> dict[str, list[Reading]]:
    """About ``most`` of each pool's readings: the highest and the last of each stretch."""
    pools: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        pools[reading.where].append(reading)
    for where, own in pools.items():
        step = 2 * len(own) // most + 1
        stretches = (own[index : index + step] for index in range(0, len(own), step))
        kept = {r for part in stretches for r in (max(part, key=lambda r: r.active), part[-1])}
        pools[where] = sorted(kept | {own[0]})
    return pools


def _longest(spans: Iterable[Span], most: int) -> list[Span]:
    """Each track has its share, so that short launches are not all lost to long evals."""
    tracks = defaultdict(list)
    for span in sorted(spans, key=lambda span: -span.duration):
        tracks[span.track].append(span)
    return [span for own in tracks.values() for span in own[: max(1, most // len(tracks))]]


def _label(span: Span) -> str:
    """An eval goes by the line that called it."""
    if span.kind == "eval":
        return str(span.details.get("code", span.name))
    return f"copy {span.name}" if span.kind == "copy" else span.name


def _marker(color: str, count: int) -> dict[str, Any]:
    """Neighbours differ in shade, and the outline keeps the shortest bar in sight."""
    opacity = [(1, 0.78)[index % 2] for index in range(count)]
    return {"color": color, "opacity": opacity, "line": {"color": color, "width": 1}}


def _color(span: Span) -> str:
    return _ORANGE if span.details.get("enqueued") else _KINDS.get(span.kind, _GREY)


def _faint(color: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(color[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def _hover(span: Span) -> str:
    took = html.seconds(span.duration)
    if span.details.get("enqueued"):
        took += " to enqueue, which is not GPU time"
    shown = {k: v for k, v in span.details.items() if k in ("grid", "threadgroup", "code")}
    lines = [span.name, took, *(f"{key}: {value}" for key, value in shown.items())]
    return "<br>".join(map(_plain, lines))


def _plain(text: str) -> str:
    """plotly reads tags in its labels, and TeX between dollar signs."""
    return escape(text, quote=False).replace("$", "&#36;")
