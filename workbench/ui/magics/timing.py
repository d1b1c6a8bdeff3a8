"""Times in a notebook: ``%%gpu_time``, the tuner's progress bar, and how the results show."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from IPython.core.magic import no_var_expand
from IPython.display import display
from IPython.utils.capture import capture_output

from workbench.errors import LaunchError, did_you_mean
from workbench.tools import progress
from workbench.tools.tune.space import describe
from workbench.ui.dashboard import captures
from workbench.ui.magics import flags
from workbench.ui.views import html, plots

if TYPE_CHECKING:
    from workbench.tools.bench.compare import Comparison
    from workbench.tools.bench.timing import Timing
    from workbench.tools.tune.result import Tuning

_FLAGS = ("--flops", "--nbytes", "--budget", "--once")
_ROWS = 8
_REDRAW_SECONDS = 0.1


def register(shell: Any) -> html.Undo:
    @no_var_expand
    def gpu_time(line: str, cell: str) -> "Timing":
        """Time a Python cell that uses MLX, with its lazy work forced.

        Usage: %%gpu_time [--flops EXPR] [--nbytes EXPR] [--budget SECONDS] [--once]

        The cell runs once as usual, and then again and again for the samples. Afterwards its
        variables, arrays and Buffers are as the first run left them. Other effects, such as
        appending to a list, add up: --once runs it only once.
        """
        __tracebackhide__ = True
        from workbench.tools.bench.cells import time_cell

        settings, code = _settings(line, shell.user_ns), shell.transform_cell(cell)
        run = captures.compiled(shell, code)
        return time_cell(run, shell.user_ns, code, capture_output, **settings)

    undo = ExitStack()
    shell.register_magic_function(gpu_time, "cell")
    undo.callback(shell.magics_manager.magics["cell"].pop, "gpu_time", None)
    shown: dict[str, Any] = {
        "workbench.tools.bench.timing.Timing": show_timing,
        "workbench.tools.bench.compare.Comparison": show_comparison,
        "workbench.tools.tune.result.Tuning": show_tuning,
    }
    undo.callback(html.formatters(shell, shown, "display"))
    if hasattr(shell, "kernel"):  # A terminal cannot redraw an output.
        progress.bars.append(progress_bar)
        undo.callback(progress.bars.remove, progress_bar)
    return undo.close


def _settings(line: str, namespace: dict[str, Any]) -> dict[str, Any]:
    stray, *words = re.split(r"(?:^|\s)(--[a-zA-Z][\w-]*)=?", line.partition("#")[0])
    settings: dict[str, Any] = {}
    for flag, text in zip(words[::2], map(str.strip, words[1::2]), strict=True):
        if flag not in _FLAGS:
            raise LaunchError(f"%%gpu_time has no flag {flag}.{did_you_mean(flag, _FLAGS)}")
        if flag == "--once":
            settings["once"], stray = True, stray + text
            continue
        with flags.blamed(flag, text, namespace):
            settings[flag[2:]] = eval(text, namespace)
    if stray.strip():
        raise LaunchError(
            f"%%gpu_time does not take {stray.strip()!r}. Its flags are {', '.join(_FLAGS)}, and"
            " the code goes on the lines below."
        )
    return settings


@contextmanager
def progress_bar(name: str) -> Iterator[progress.Report]:
    """It starts and ends empty, so that a saved notebook keeps nothing of it."""
    empty, drawn = {"text/plain": ""}, 0.0
    handle = display(empty, raw=True, display_id=True)

    def report(done: float, status: str) -> None:
        nonlocal drawn
        if time.monotonic() - drawn >= _REDRAW_SECONDS:
            drawn = time.monotonic()
            bar = html.tag("progress", value=f"{done:.3f}", style="width:100%")
            line = html.tag("div", status, style="white-space:nowrap;overflow:hidden")
            card = html.card(f"Tuning {name}", bar, line, subtitle="interrupt to keep the best yet")
            handle.update({"text/html": card, "text/plain": f"{done:.0%} {status}"}, raw=True)

    try:
        yield report
    finally:
        handle.update(empty, raw=True)


def show_timing(timing: "Timing") -> None:
    place = f"on {timing.device} ({timing.device.name})"
    body = html.facts(timing._facts()), html.tag("div", timing.verdict)
    _show(timing, timing.name, place, f"bound by {timing.bound}", body, timing.notes)
    if timing.nbytes and not timing._doubted:
        display(plots.roofline(timing).bundle(f"Roofline of {timing.name}"), raw=True)


def show_comparison(result: "Comparison") -> None:
    head, *rows = result._table()
    body = html.table(head, rows, (len(head) - 4, len(head) - 3)), html.tag("div", result.verdict)
    _show(result, "Comparison", None, "", body, result.notes)
    display(plots.comparison(result).bundle("Plot of the comparison"), raw=True)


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
            for reason, (first, *more) in list(reasons.items())[: 4 * _ROWS]
        ]
        summary = html.tag("summary", "Why trials were rejected")
        body.append(
            html.tag("details", summary, html.table((), listed), open="open" * (len(listed) <= 4))
        )
    _show(result, result.name, f"tuned on {result.device}", "", body, result._notes())
    display(plots.tuning(result).bundle(f"Plot of the trials of {result.name}"), raw=True)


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
        *(html.tag("div", note, cls="wb-muted") for note in notes),
        subtitle=subtitle,
        status="see the warning" if result.warnings else status,
        tone="warning" if result.warnings else "info",
    )
    display({"text/html": card, "text/plain": repr(result)}, raw=True)
