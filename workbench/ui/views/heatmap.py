"""How a profile looks: the source as a heat map, the access pattern, and then the advice."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from workbench.ui.views import html
from workbench.ui.views.figures import COLORS, Figure, svg, svg_text
from workbench.ui.views.html import Html, Mark, tag

if TYPE_CHECKING:
    from workbench.tools.profile.counts import Line, Profile, Touch

_WHOLE_TEXT = 60  # Longer texts show only the lines around those that touch memory.
_MAX_BUFFERS, _MAX_SERIES, _MAX_POINTS = 6, 4, 128
_SYMBOLS = "circle", "x", "diamond", "cross"


def show(profile: "Profile") -> None:
    html.show(profile_card(profile), repr(profile))
    names = profile._buffers(constant=False)[:_MAX_BUFFERS]
    patterns = {name: _series(profile.pattern(name)) for name in names}
    if patterns := {name: series for name, series in patterns.items() if series}:
        name, series = next(iter(patterns.items()))
        _figure(patterns).show(f"<{_title(name)}>", _svg(name, series))


def profile_card(profile: "Profile") -> Html:
    total = profile.total
    facts = {
        "device reads": html.size(total.bytes_read),
        "device writes": html.size(total.bytes_written),
        "moved, in whole lines": html.size(total.bytes_moved),
        "coalescing": f"{total.coalescing:.0%}",
        "active lanes": f"{total.active_lanes:.0%}",
    }
    hottest = max((_cost(x) for lines in profile.files.values() for x in lines.values()), default=0)
    listings = []
    for file, lines in profile.files.items():
        if any(map(_cost, lines.values())) or lines is profile.lines:
            name = html.muted(file) if len(profile.files) > 1 else None
            advised = {line for other, line in profile._advised if other == file}
            listing = _listing(profile._texts[file], lines, hottest, advised)
            listings.append(tag("div", name, listing, cls="wb-counts"))
    advice = [html.note(_with_code(text), tone="warning") for text in profile.advice]
    return html.card(
        profile.name,
        html.facts(facts),
        *listings,
        html.muted(
            "Shading shows traffic, in orange where it can be cut. ", " ".join(profile._notes())
        ),
        *advice or [html.note("Nothing stands out.", tone="ok")],
        subtitle="profiled on the CPU engine",
        status="sampled" if profile.sampled else "exact counts",
        styles=("heatmap.css",),
    )


def _cost(line: "Line") -> float:
    """Threadgroup and constant memory weigh a quarter as much as device memory."""
    near = (
        sum(line.read.values()) + sum(line.written.values()) - line.bytes_read - line.bytes_written
    )
    return line.bytes_moved + (near + 128 * line.bank_conflicts) / 4


def _cells(line: "Line") -> dict[str, str]:
    cells = {}
    for space in ("device", "threadgroup", "constant"):
        sides = ("R", line.read[space]), ("W", line.written[space])
        cells[space] = "\n".join(f"{side} {html.size(count)}" for side, count in sides if count)
        if space == "device":
            cells["coalescing"] = f"{line.coalescing:.0%}" if line.bytes_moved else ""
        elif space == "threadgroup":
            cells["conflicts"] = f"{line.bank_conflicts:,}" if line.bank_conflicts else ""
    cells["barriers"] = f"{line.barriers:,}" if line.barriers else ""
    return {**cells, "lanes": f"{line.active_lanes:.0%}"}


def _listing(text: str, lines: Mapping[int, "Line"], hottest: float, advised: set[int]) -> Html:
    long = text.count("\n") > _WHOLE_TEXT
    rows = {
        n: _cells(line) for n, line in lines.items() if not long or _cost(line) or line.barriers
    }
    head = [
        name for name in next(iter(rows.values()), ()) if any(row[name] for row in rows.values())
    ]
    marks = {}
    for number, row in rows.items():
        cells, heat = [row[name] for name in head], _cost(lines[number]) / (hottest or 1)
        if number in advised:
            marks[number] = Mark("warning", cells, max(heat, 0.4))
        else:
            marks[number] = Mark("info", cells, heat / 2)
    return html.listing(text, marks, head, context=1 if long else None)


def _with_code(text: str) -> Html:
    return html.join(tag("code", part) if i % 2 else part for i, part in enumerate(text.split("`")))


def _series(touches: list["Touch"]) -> dict[str, list["Touch"]]:
    """By line and direction, the accesses of the first threads."""
    series: dict[str, list[Touch]] = {}
    for touch in touches:
        series.setdefault(f"line {touch.line} {touch.action}s", []).append(touch)
    return {name: found[:_MAX_POINTS] for name, found in [*series.items()][:_MAX_SERIES]}


def _title(name: str) -> str:
    return f"the first accesses to {name}, by thread"


def _figure(patterns: Mapping[str, Mapping[str, list["Touch"]]]) -> Figure:
    first = next(iter(patterns))
    owners = [buffer for buffer, series in patterns.items() for _ in series]
    traces = [
        {
            "type": "scatter",
            "x": [touch.order for touch in touches],
            "y": [touch.element for touch in touches],
            "name": name,
            "mode": "markers",
            "marker": {"size": 5, "color": COLORS[number], "symbol": _SYMBOLS[number]},
            "hovertemplate": f"thread %{{x}}: {buffer}[%{{y}}]",
            "visible": buffer == first,
        }
        for buffer, series in patterns.items()
        for number, (name, touches) in enumerate(series.items())
    ]
    buttons = [
        {
            "label": buffer,
            "method": "update",
            "args": [{"visible": [o == buffer for o in owners]}, {"title.text": _title(buffer)}],
        }
        for buffer in patterns
    ]
    menu = {"type": "buttons", "direction": "right", "buttons": buttons}
    layout = {
        "title": {"text": _title(first), "font": {"size": 13}, "x": 0, "y": 0.97},
        "updatemenus": [{**menu, "x": 0, "y": 1.02, "xanchor": "left", "yanchor": "bottom"}],
        "xaxis": {"title": {"text": "thread, counted group by group"}},
        "yaxis": {"title": {"text": "element"}},
        "showlegend": True,
        "height": 310,
        "margin": {"l": 10, "r": 10, "t": 66, "b": 10},
    }
    return Figure(traces, layout)


def _svg(buffer: str, series: Mapping[str, list["Touch"]]) -> str:
    """The same, as a small picture for viewers that run no JavaScript."""
    touches = [touch for found in series.values() for touch in found]
    first, last = min(t.order for t in touches), max(t.order for t in touches)
    low, high = min(t.element for t in touches), max(t.element for t in touches)
    parts = [svg_text(_title(buffer), 0, 12, "start")]
    parts += (svg_text(text, 60, y, "end") for text, y in (("element", 90), (high, 30), (low, 150)))
    parts += (svg_text(text, x, 166) for text, x in ((first, 70), (last, 570), ("thread", 320)))
    for number, (name, found) in enumerate(series.items()):
        dots = "".join(
            f"M{70 + 500 * (t.order - first) // (last - first or 1)}"
            f" {148 - 122 * (t.element - low) // (high - low or 1)}h0"
            for t in found
        )
        color = COLORS[number]
        parts.append(tag("path", d=dots, stroke=color, stroke_width=3, stroke_linecap="round"))
        parts.append(svg_text(name, 590, 30 + 16 * number, "start", color))
    return svg(parts, 700, 170)
