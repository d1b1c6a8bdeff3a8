"""The dashboard's layout, live and as a snapshot. A ``key`` pairs the two."""

from collections.abc import Mapping
from typing import Any

from workbench.tools import info
from workbench.tracing import gputrace
from workbench.ui.dashboard import panels
from workbench.ui.dashboard.panels import button
from workbench.ui.views import html
from workbench.ui.views.html import Html, tag

TABS = ("history", "cells", "holders", "captures", "limits")


def live(report: Mapping[str, Any], key: str = "") -> Html:
    """What never changes, so that typing and focus survive each update."""

    def slot(name: str, *waiting: object, **attributes: Any) -> Html:
        return tag("div", *waiting, data_slot=name, **attributes)

    def panel(name: str, *children: Html) -> Html:
        return tag("div", *children, role="tabpanel", data_tab=name, hidden="hidden")

    def limit(label: str, name: str, meaning: str) -> Html:
        box = tag("input", name=name, placeholder="4 GiB", aria_label=label, size=7)
        parts = tag("span", label), box, button("Set", name), slot(name)
        return tag("div", *parts, html.muted(meaning), cls="wb-row wb-limit")

    trace = tag("input", type="checkbox", name="gputrace", checked="checked")
    capture = tag(
        "div",
        button("Start capture", "start", title="Record until Stop, across cells"),
        button("Stop", "stop"),
        button("Capture next cell", "arm"),
        tag("input", name="name", placeholder="name", aria_label="Capture name", size=10),
        tag("label", trace, ".gputrace") if gputrace.supported() else None,
        cls="wb-row",
    )
    upkeep = tag(
        "div",
        button("Clear cache", "clear_cache"),
        button("Reset peak", "reset_peak", title="Also resets mx.get_peak_memory()"),
        cls="wb-row",
    )
    tabs = (button(name.title(), "tab", name, role="tab") for name in TABS)
    release = button("Release hidden holders", "release", title="Out[n], _ and stored tracebacks")
    # JupyterLab has a finer rule, since there a view may fail while another lives.
    hiding = f".wb-snapshot-{key}:not(.jp-OutputArea-child *) {{display: none}}"
    about = tag("span", info.describe_mlx(report), cls="wb-muted")
    return tag(
        "div",
        tag(
            "div", tag("b", "Metal Workbench"), about, slot("status", role="status"), cls="wb-head"
        ),
        tag("div", role="alert", cls="wb-note wb-warning wb-offline", hidden="hidden"),
        slot("devices"),
        slot("gauges"),
        tag("div", capture, upkeep, cls="wb-row wb-toolbar"),
        tag("div", info.describe_capture(report), cls="wb-muted wb-aside"),
        tag("div", *tabs, role="tablist"),
        panel("history", tag("div", cls="wb-history")),
        panel("cells", slot("cells")),
        panel("holders", slot("holders"), tag("div", release, cls="wb-row")),
        panel("captures", slot("captures"), slot("summary"), tag("div", data_plot="timeline")),
        panel(
            "limits",
            limit("Memory limit", "memory_limit", "A guide for MLX, not a hard cap."),
            limit("Cache limit", "cache_limit", "Freed memory that may be kept for reuse."),
        ),
        slot("message", role="status"),
        tag("style", Html(hiding)) if key else None,
        cls="wb wb-card wb-dashboard",
    )


def snapshot(report: Mapping[str, Any], gauges: Html, key: str) -> Html:
    card = html.card(
        "Metal Workbench",
        panels.devices(report, selectable=False),
        gauges,
        tag("div", info.describe_capture(report), cls="wb-muted"),
        subtitle=info.describe_mlx(report),
        status="snapshot: run the cell for live gauges",
        styles=["gauge.css"],
    )
    return tag("div", card, cls=f"wb-snapshot wb-snapshot-{key}")
