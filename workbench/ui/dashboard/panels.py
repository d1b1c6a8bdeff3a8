"""The markup of the dashboard's parts, and of the results that look like them."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.errors import CaptureError
from workbench.monitor.history import Cell
from workbench.monitor.holders import CAVEAT, REMAINDER, Holder, Holders
from workbench.monitor.memory import HOST, Memory
from workbench.tools import info
from workbench.tracing import store, timeline
from workbench.tracing.store import Capture, short
from workbench.ui.views import charts, html
from workbench.ui.views.html import Html, muted, size, tag

MAX_ROWS = 50
NEAR_LIMIT = 0.9
UNFINISHED = "Its kernel restarted or crashed before it was stopped, so it has no timeline."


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
        name = tag("div", tag("i", cls=f"wb-{key}") if key else None, label, cls="wb-muted")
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


def small_gauge(pools: Sequence[Memory]) -> dict[str, Any]:
    """For the status bar: the card that is in use, or else the host."""
    memory = pools[-1]
    used, limit = memory.active + memory.workers, min(memory.limit, memory.total)
    near = used >= NEAR_LIMIT * limit
    return {
        "text": f"{'⚠ ' * near}{size(memory.active)}",
        "share": round(min(1, used / max(limit, 1)), 2),
        "near": near,
        "title": f"Active memory of {memory.where}, which has {size(limit)}",
    }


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


def holders(found: Holders) -> Html:
    if not found and not found.remainder:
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
    notices = [_more(len(found), "smaller"), muted(CAVEAT)]
    if found.remainder:
        rows.append((tag("i", "Remainder"), size(found.remainder), "", Html()))
        notices.append(muted("Remainder: ", REMAINDER[0].lower(), REMAINDER[1:]))
    table = html.table(("Holder", "Logical size", "What", ""), rows, numbers=(1,))
    return html.join([table, *notices])


def capture_list(found: Sequence[Capture]) -> Html:
    if not found:
        return muted(f"There are no captures in {short(store.folder())} yet.")
    rows = []
    for capture in found[:MAX_ROWS]:
        folder, when = capture.timeline.parent.name, ""
        with contextlib.suppress(CaptureError):
            when = f"{timeline.read_header(capture.timeline).started:%Y-%m-%d %H:%M:%S}"
        action = button("Show", "show", folder)
        if capture.unfinished:
            action = tag("span", "⚠ unfinished", cls="wb-badge wb-warning", title=UNFINISHED)
        xcode = capture.gputrace and button("Open in Xcode", "xcode", folder)
        name = tag("span", capture.name, cls="wb-clip", title=capture.name)
        place = tag("code", folder, cls="wb-clip", title=folder)
        rows.append((html.join([action, xcode], " "), name, when, size(capture.nbytes), place))
    head = ("", "Capture", "Started", "Size", f"Folder in {store.folder().name}/")
    return html.join([html.table(head, rows, numbers=(2, 3)), _more(len(found), "older")])


def memory_card(memory: Memory) -> Html:
    styles = html.style("base.css", "gauge.css")
    return html.join([styles, tag("div", gauge(memory), cls="wb wb-card")])


def holders_card(found: Holders) -> Html:
    return html.card("Who holds the arrays", holders(found))


def capture_summary(recorded: timeline.Timeline) -> Html:
    """Where the time went, with nothing left out."""
    header, spent = recorded.header, charts.totals(recorded)
    rows: list[Sequence[object]] = [
        (tag("code", t.name), t.track, f"{t.calls:,}", html.seconds(t.seconds)) for t in spent[:8]
    ]
    if rest := spent[8:]:
        calls, seconds = sum(t.calls for t in rest), sum(t.seconds for t in rest)
        rows.append((tag("i", f"{len(rest):,} more"), "", f"{calls:,}", html.seconds(seconds)))
    ran, unexplained = recorded.accounts()
    rows.append((tag("i", "Unexplained"), "", "", html.seconds(unexplained)))
    body = [html.table(("Work", "Track", "Calls", "Time"), rows, numbers=(2, 3))]
    if unexplained > max(ran / 2, 0.05):
        text = (
            f"{html.seconds(unexplained)} of {html.seconds(ran)} is unexplained. It went to Python"
            " itself, to other libraries, or to lazy work that NumPy forced: call mx.eval on an"
            " array before NumPy reads it."
        )
        body.append(html.note(text, tone="warning"))
    elif not spent and not header.error:
        body.append(html.note("No launch or mx.eval ran. MLX is lazy: evaluate inside a capture."))
    if any(span.details.get("enqueued") for span in recorded.spans):
        body.append(muted("Enqueued work shows the time to hand it over, not its GPU time."))
    if len(recorded.spans) > charts.MAX_BARS:
        body.append(muted(f"The plot shows the longest of {len(recorded.spans):,} events."))
    if header.dropped:
        text = f"The last {header.dropped:,} events did not fit. Capture less."
        body.append(html.note(text, tone="warning"))
    return html.join(body)


def capture_card(capture: Capture, recorded: timeline.Timeline) -> Html:
    header = recorded.header
    files = {"Timeline, for Perfetto": capture.timeline, "Trace, for Xcode": capture.gputrace}
    return html.card(
        f"Capture “{capture.name}”",
        capture_summary(recorded),
        html.facts({label: tag("code", short(path)) for label, path in files.items() if path}),
        subtitle=html.seconds(header.duration),
        status=f"ended by {header.error}" if header.error else "",
        tone="warning" if header.error else "info",
    )


def _more(count: int, kind: str) -> Html | None:
    return muted(f"And {count - MAX_ROWS:,} {kind} ones.") if count > MAX_ROWS else None
