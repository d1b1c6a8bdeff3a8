"""The markup of the dashboard's parts, and of the results that look like them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.errors import CaptureError
from workbench.monitor.history import Cell
from workbench.monitor.holders import CAVEAT, Holder
from workbench.monitor.memory import HOST, Memory
from workbench.tools import info
from workbench.tracing import store, timeline
from workbench.tracing.store import Capture, short
from workbench.ui.views import charts, html
from workbench.ui.views.html import Html, muted, size, tag

MAX_ROWS = 50
NEAR_LIMIT = 0.9


def button(label: str, action: str, value: str = "", title: str = "", **more: str) -> Html:
    return tag("button", label, type="button", data_action=action, value=value, title=title, **more)


def devices(report: Mapping[str, Any], selectable: bool = True) -> Html:
    rows = []
    for device in report["devices"]:
        label, default = device["device"], device["default"]
        badge = tag("span", "default", cls="wb-badge") if default else None
        name = html.join([tag("b", device["name"]), tag("code", label), badge], " ")
        if selectable:
            state = {"role": "radio", "aria_checked": str(default).lower()}
            name = button(name, "select", label, f"Run kernels on {label} by default", **state)
        rows.append(tag("div", name, html.facts(info.specifications(device)), cls="wb-device"))
    return tag("div", *rows, role="radiogroup" * selectable, aria_label="Devices")


def gauge(memory: Memory, working_set: int = 0, readings: Mapping[str, str] | None = None) -> Html:
    """``working_set`` is what the device recommends, and ``readings`` are its telemetry."""
    used, limit = memory.active + memory.workers, min(memory.limit, memory.total)
    parts = {
        "active": memory.active - memory.buffers,
        "buffers": memory.buffers,
        "workers": memory.workers,
        "cache": memory.cache,
    }

    def share(nbytes: int) -> str:
        return f"{min(100, 100 * nbytes / max(limit, 1)):.1f}%"

    def figure(key: str, label: str, value: str) -> Html:
        name = tag("small", tag("i", cls=f"wb-{key}") if key else None, label)
        return tag("div", name, " ", tag("span", value, data_figure=key))

    title = "Host memory" if memory.where == HOST else f"Memory of {memory.where}"
    extent = f"{size(used)} of {size(limit)}" + " limit" * (limit < memory.total)
    bar = tag(
        "div",
        *(tag("i", cls=f"wb-{key}", style=f"width:{share(n)}") for key, n in parts.items() if n),
        tag("i", cls="wb-peak", style=f"left:{share(memory.peak)}"),
        cls="wb-bar",
        role="meter",
        aria_label=title,
        aria_valuenow=share(used)[:-1],
        aria_valuetext=extent,
    )
    figures = [
        figure("active", "Active", size(memory.active)),
        figure("buffers", "of it in Buffers", size(memory.buffers)),
        figure("workers", "Workers", size(memory.workers)) if HOST in memory.where else None,
        figure("cache", "Cache, reclaimable", size(memory.cache)),
        figure("peak", "Peak", size(memory.peak)),
        *(figure("", label, value) for label, value in (readings or {}).items()),
    ]
    warning = None
    if used >= NEAR_LIMIT * limit:
        warning = "Over the limit" if used > limit else "Near the limit"
    elif 0 < working_set < used:
        warning = "Over the recommended working set"
    head = tag(
        "div",
        tag("b", title),
        " ",
        tag("span", extent, cls="wb-muted"),
        " ",
        warning and tag("span", f"⚠ {warning}", cls="wb-badge wb-warning", role="alert"),
        cls="wb-head",
    )
    return tag("div", head, bar, tag("div", *figures, cls="wb-figures"), cls="wb-gauge")


def cells(runs: Sequence[Cell]) -> Html:
    rows = [
        (
            f"[{cell.number or ' '}]{' ✗' * cell.failed}",
            html.seconds(cell.duration),
            ("+" * (cell.change > 0) + "−" * (cell.change < 0)) + size(abs(cell.change)),
            size(cell.peak),
            tag("code", cell.title, cls="wb-clip"),
        )
        for cell in reversed(runs)
        if cell.duration is not None
    ]
    if not rows:
        return muted("Run a cell to see its time and memory here.")
    head = ("Cell", "Time", "Memory change", "Peak (sampled)", "Code")
    return html.join(
        [
            html.table(head, rows[:MAX_ROWS], numbers=(1, 2, 3)),
            muted("A sampled peak can miss a short spike. mx.get_peak_memory() is left alone."),
        ]
    )


def holders(found: Sequence[Holder]) -> Html:
    if not found:
        return muted("Nothing holds an array.")

    def notes(holder: Holder) -> Iterable[object]:
        if holder.hidden:
            yield tag("span", "hidden", cls="wb-badge wb-warning")
        if holder.shared:
            yield "shared" if holder.shared == holder.nbytes else f"{size(holder.shared)} shared"
        if not holder.complete:
            yield "too large to search fully"

    rows = [
        (
            tag("code", holder.name, cls="wb-clip"),
            size(holder.nbytes),
            holder.description,
            tag("span", html.join(notes(holder), " "), cls="wb-muted"),
        )
        for holder in found[:MAX_ROWS]
    ]
    table = html.table(("Holder", "Logical size", "What", ""), rows, numbers=(1,))
    return html.join([table, _more(len(found), "smaller"), muted(CAVEAT)])


def capture_list(found: Sequence[Capture]) -> Html:
    if not found:
        return muted(f"There are no captures in {short(store.folder())} yet.")
    rows = []
    for capture in found[:MAX_ROWS]:
        folder, when = capture.timeline.parent.name, ""
        with contextlib.suppress(CaptureError):
            when = f"{timeline.read_header(capture.timeline).started:%Y-%m-%d %H:%M:%S}"
        actions = [
            button("Show", "show", folder),
            capture.gputrace and button("Open in Xcode", "xcode", folder),
        ]
        name, place = tag("span", capture.name, cls="wb-clip"), tag("code", folder, cls="wb-clip")
        rows.append((name, place, when, size(capture.nbytes), html.join(actions, " ")))
    head = ("Capture", f"Folder in {store.folder().name}/", "Started", "Size", "")
    return html.join([html.table(head, rows, numbers=(2, 3)), _more(len(found), "older")])


def limits(memory_limit: int, cache_limit: int) -> Html:
    def row(label: str, name: str, value: int, meaning: str) -> Html:
        box = tag("input", name=name, placeholder=size(value), aria_label=label, size=10)
        parts = tag("span", label), box, button("Set", name), tag("span", meaning, cls="wb-muted")
        return tag("div", *parts, cls="wb-row wb-limit")

    return html.join(
        [
            row("Memory limit", "memory_limit", memory_limit, "A guide for MLX, not a hard cap."),
            row("Cache limit", "cache_limit", cache_limit, "Freed memory that MLX may keep."),
        ]
    )


def memory_card(memory: Memory) -> Html:
    styles = tag("style", Html(html.css("base.css", "gauge.css")))
    return html.join([styles, tag("div", gauge(memory), cls="wb wb-card")])


def holders_card(found: Sequence[Holder]) -> Html:
    return html.card("Who holds the arrays", holders(found))


def capture_card(capture: Capture, recorded: timeline.Timeline) -> Html:
    header, spent = recorded.header, charts.totals(recorded)
    rows = [
        (tag("code", t.name), t.track, f"{t.calls:,}", html.seconds(t.seconds)) for t in spent[:8]
    ]
    body = [html.table(("Work", "Track", "Calls", "Time"), rows, numbers=(2, 3))] if rows else []
    if not rows and not header.error:
        body.append(html.note("No launch or mx.eval ran. MLX is lazy: evaluate inside a capture."))
    if any(span.details.get("enqueued") for span in recorded.spans):
        body.append(muted("Enqueued work shows the time to hand it over, not its GPU time."))
    if len(recorded.spans) > charts.MAX_BARS:
        body.append(muted(f"The plot shows the longest of {len(recorded.spans):,} events."))
    if header.dropped:
        text = f"The last {header.dropped:,} events did not fit. Capture less."
        body.append(html.note(text, tone="warning"))
    files = {"Timeline, for Perfetto": capture.timeline, "Trace, for Xcode": capture.gputrace}
    return html.card(
        f"Capture “{capture.name}”",
        *body,
        html.facts({label: tag("code", short(path)) for label, path in files.items() if path}),
        subtitle=html.seconds(header.duration),
        status=f"ended by {header.error}" if header.error else "",
        tone="warning" if header.error else "info",
    )


def _more(count: int, kind: str) -> Html | None:
    return muted(f"And {count - MAX_ROWS:,} {kind} ones.") if count > MAX_ROWS else None
