"""A small picture of a finding: which thread touched which element, or which threads arrived."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from workbench.core.launch import SIMD_WIDTH, Size, thread_name
from workbench.engines.listeners import Fault
from workbench.tools.check.findings import Finding
from workbench.tools.check.wording import expression, number
from workbench.ui.views import html
from workbench.ui.views.html import Html, tag, unless_sanitised

_LEFT, _WIDTH = 170, 600  # Of the labels, and of what is beside them.
_MAX_ELEMENTS, _MAX_THREADS = 8, 3
_PARTS = 128


def diagram(finding: Finding, grid: Size) -> Html | None:
    fault = finding._fault
    if fault is None:
        return None
    if finding.kind == "unwritten":
        return _coverage(fault, "filled: written; dashed: unwritten")
    if finding.kind in ("nan", "overflow"):
        return _chain(finding, fault, grid)
    if finding.kind == "divergence":
        return _arrivals(fault)
    return _touches(finding, fault, grid) if fault.object.shape or finding.kind == "race" else None


def _touches(finding: Finding, fault: Fault, grid: Size) -> Html:
    """Threads above the elements that they touch. The other side of a race is below them."""
    item, is_race = fault.object, finding.kind == "race"
    length = item.size // item.itemsize
    sides: dict[int, tuple[dict[str, None], dict[str, None]]] = {}
    for thread, other, offset in fault.examples:
        if finding.kind == "out-of-bounds" and 0 <= offset < item.size < offset + fault.size:
            offset = item.size
        if (index := offset // item.itemsize) in sides or len(sides) < _MAX_ELEMENTS:
            above, below = sides.setdefault(index, ({}, {}))
            above[thread_name(thread, grid)] = below[thread_name(other, grid)] = None
    edges = {0} if min(sides) < 0 else {length - 1} if max(sides) >= length > 0 else set()
    columns: list[int | None] = []
    for index in sorted(sides.keys() | edges):
        columns += [index] if not columns or columns[-1] == index - 1 else [None, index]

    def rows(side: int) -> int:
        return min(_MAX_THREADS, max(len(threads[side]) for threads in sides.values()))

    names = [name for threads in sides.values() for name in (*threads[0], *threads[1])]
    width = max(44, 12 + 7 * max(len(str(text)) for text in (*names, *sides)))
    top, x = 14 * rows(0) + 20, _LEFT
    parts = [_label(_doing(fault.site.action, finding.line), top - 22), _label(item.name, top + 15)]
    if fault.other_site and is_race:
        parts.append(_label(_doing(fault.other_site.action, finding.other_line), top + 52))
    for column in columns:
        if column is None:
            parts.append(_text("…", x + 10, top + 15))
            x += 20
            continue
        style = "wb-outside" if not 0 <= column < length else "wb-hit" * (column in sides)
        middle = x + width // 2
        parts += _box(x, top, width - 2, 22, style), _text(column, middle, top + 15)
        if column in sides:
            upper, lower = ([*threads] for threads in sides[column])
            parts += _stack(upper, middle, top - 22, -14)
            parts.append(tag("path", d=f"M{middle} {top - 18}v16m-3 -5l3 5l3 -5"))
            if is_race:
                parts += _stack(lower, middle, top + 52, 14)
                parts.append(tag("path", d=f"M{middle} {top + 40}v-16m-3 5l3 -5l3 5"))
        x += width
    if edges:
        parts.append(_text("dashed: outside it", x + 8, top + 15, "start"))
    return _picture(parts, x + 130 * len(edges), top + (44 + 14 * rows(1) if is_race else 24))


def _arrivals(fault: Fault) -> Html:
    """A square for each thread of the group, and a row for each SIMD group."""
    assert fault.flags is not None
    shuffle = fault.site.action == "shuffle"
    rows = [fault.flags[i : i + SIMD_WIDTH] for i in range(0, len(fault.flags), SIMD_WIDTH)]
    parts, first, y = [], 0, 0
    for _, alike in groupby(rows, np.ndarray.tobytes):
        same = [*alike]
        last = first + sum(map(len, same)) - 1
        parts.append(_label(f"{'lanes' if shuffle else 'threads'} {first}–{last}", y + 11))
        for lane, there in enumerate(same[0]):
            parts.append(
                _box(_LEFT + 15 * lane, y + 1, 12, 12, "wb-there" if there else "wb-outside")
            )
        first, y = last + 1, y + 16
    key = "filled: active; dashed: inactive" if shuffle else "filled: arrived; dashed: did not"
    return _picture([*parts, _text(key, _LEFT, y + 12, "start")], _LEFT + 15 * SIMD_WIDTH, y + 16)


def _chain(finding: Finding, fault: Fault, grid: Size) -> Html:
    """The operation, the value that it made and where that went. Then the results it spoilt."""
    assert finding.thread and finding.operation
    result = int(fault.numbers[0]) if finding.kind == "overflow" else fault.numbers[0]
    end = "an index" if finding.kind == "overflow" else "the results"
    steps = {
        expression(finding.operation, finding.operands): "",
        number(result) + " on a Mac" * (fault.name == "fast_tanh"): "wb-hit",
        f"{finding.buffer}[{finding.index}]" if finding.buffer else end: "",
    }
    parts, x = [_label(f"thread {thread_name(finding.thread, grid)}", 16)], _LEFT
    for text, style in steps.items():
        if x > _LEFT:
            parts.append(tag("path", d=f"M{x - 30} 12h26m-5 -3l5 3l-5 3"))
        width = 20 + 7 * len(text)
        parts += _box(x, 1, width, 22, style), _text(text, x + width // 2, 16)
        x += width + 34
    spoilt = _coverage(fault, "dashed: spoilt by it") if finding.buffer else None
    return html.join([_picture(parts, x - 34, 25), spoilt])


def _coverage(fault: Fault, key: str) -> Html:
    """The output from end to end. A part is dashed if any element in it is bad."""
    assert fault.flags is not None
    missing = [
        bool(part.any()) for part in np.array_split(fault.flags, min(_PARTS, len(fault.flags)))
    ]
    parts, x, step = [_label(fault.object.name, 15)], float(_LEFT), _WIDTH / len(missing)
    for is_bad, run in groupby(missing):
        width = step * len([*run])
        parts.append(_box(round(x), 1, round(width), 20, "wb-outside" if is_bad else "wb-there"))
        x += width
    whole = "" if len(fault.flags) <= _PARTS else ", in whole or part"
    parts += (
        _text(0, _LEFT, 35, "start"),
        _text(key + whole, _LEFT + _WIDTH // 2, 35),
        _text(len(fault.flags) - 1, _LEFT + _WIDTH, 35, "end"),
    )
    return _picture(parts, _LEFT + _WIDTH, 38)


def _doing(action: str, line: int | None) -> str:
    return f"threads that {action.removeprefix('atomic_')}" + (f", line {line}" if line else "")


def _stack(names: Sequence[str], x: int, y: int, step: int) -> list[Html]:
    shown = names if len(names) <= _MAX_THREADS else [*names[: _MAX_THREADS - 1], "…"]
    return [_text(name, x, y + step * row) for row, name in enumerate(shown)]


def _box(x: int, y: int, width: int, height: int, style: str) -> Html:
    return tag("rect", x=x, y=y, width=width, height=height, cls=style)


def _text(text: object, x: int, y: int, anchor: str = "") -> Html:
    return tag("text", text, x=x, y=y, cls=anchor and f"wb-{anchor}")


def _label(text: str, y: int) -> Html:
    return _text(text if len(text) <= 32 else f"{text[:31]}…", _LEFT - 8, y, "end")


def _picture(parts: Sequence[Html], width: int, height: int) -> Html:
    svg = tag(
        "svg", *parts, width=width + 2, height=height, role="img", aria_label="See the text above"
    )
    # Its style sheet shows it. A viewer that strips styles and SVG would leave a jumble of labels.
    return unless_sanitised(svg, cls="wb-scroll wb-picture", hidden="hidden")
