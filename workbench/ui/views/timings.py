"""How timings, comparisons and tunings show, and the tuner's progress bar."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from IPython.display import display

from workbench.tools import progress
from workbench.tools.tune.space import describe
from workbench.ui.views import html, plots

if TYPE_CHECKING:
    from workbench.tools.bench.compare import Comparison
    from workbench.tools.bench.timing import Timing
    from workbench.tools.tune.result import Tuning

_ROWS = 8
_REDRAW_SECONDS = 0.1


@contextmanager
def progress_bar(title: str) -> Iterator[progress.Report]:
    """It starts and ends empty, so that a saved notebook keeps nothing of it."""
    empty, drawn = {"text/plain": ""}, 0.0
    handle = display(empty, raw=True, display_id=True)

    def report(done: float, status: str) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            drawn = time.monotonic()
            bar = html.tag("progress", value=f"{done:.3f}", style="width:100%")
            line = html.tag("div", status, style="white-space:nowrap;overflow:hidden")
            card = html.card(title, bar, line, subtitle="interrupt to keep the results so far")
            handle.update({"text/html": card, "text/plain": f"{done:.0%} {status}"}, raw=True)

    try:
        yield report
    finally:
        handle.update(empty, raw=True)


def show_timing(timing: "Timing") -> None:
    place = f"on {timing.device} ({timing.device.name})"
    body = html.facts(timing._facts()), html.tag("div", timing.verdict)
    _show(timing, timing.name, place, timing._status(), body, timing.notes)
    if timing.nbytes and not timing._skips_work:
        plots.roofline(timing).show(f"Roofline of {timing.name}")


def show_comparison(result: "Comparison") -> None:
    head, *rows = result._table()
    body = html.table(head, rows, (len(head) - 4, len(head) - 3)), html.tag("div", result.verdict)
    _show(result, "Comparison", None, "", body, result.notes)
    plots.comparison(result).show("Plot of the comparison")


def show_tuning(result: "Tuning") -> None:
    head, *rows = result._table(_ROWS)
    body = [html.facts(result._facts()), html.table(head, rows, range(len(head) - 1))]
    reasons: dict[str, list[str]] = {}
    for trial in result.trials:
        if trial.rejected:
            reasons.setdefault(trial.rejected, []).append(describe(trial.config))
    if reasons:
        listed = [
            (first + f" and {len(more)} more" * bool(more), reason)
            for reason, (first, *more) in list(reasons.items())[:_ROWS]
        ]
        body.append(html.table(("rejected", "why"), listed))
        if rest := len(reasons) - len(listed):
            body.append(html.muted(f"{rest} more reasons are in .trials."))
    _show(result, result.name, f"tuned on {result.device}", "", body, result._notes())
    plots.tuning(result).show(f"Plot of the trials of {result.name}")


def _show(
    result: Any,
    title: str,
    subtitle: str | None,
    status: str,
    body: Sequence[html.Html],
    notes: Sequence[str],
) -> None:
    card = html.card(
        title,
        *(html.note(text, tone="warning") for text in result.warnings),
        *body,
        *(html.muted(note) for note in notes),
        subtitle=subtitle,
        status="see the warning" if result.warnings else status,
        tone="warning" if result.warnings else "info",
    )
    html.show(card, repr(result))
