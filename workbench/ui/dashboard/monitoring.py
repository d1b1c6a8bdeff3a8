"""Joins the dashboard and captures to a shell: cell hooks, two magics, and how results show."""

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from workbench.monitor.history import history
from workbench.ui.dashboard import captures, panels
from workbench.ui.views import html

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell


def register(shell: "InteractiveShell") -> html.Undo:
    undo, hooks = ExitStack(), _Hooks(shell)
    undo.callback(_shut_down)
    for event, hook in (("pre_run_cell", hooks.before), ("post_run_cell", hooks.after)):
        shell.events.register(event, hook)
        undo.callback(shell.events.unregister, event, hook)

    def gpu_capture(line: str, cell: str) -> Any:
        """Run a Python cell inside a capture, and show its timeline.

        Usage: %%gpu_capture [NAME] [--no-gputrace]

        The lazy arrays that the cell makes are evaluated inside the capture, and the earlier ones
        that it reads before it. The files go to captures/NAME, and nothing is overwritten. On a
        Mac there is also a .gputrace for Xcode, unless you pass --no-gputrace.
        """
        __tracebackhide__ = True
        return captures.run_captured(shell, line, cell)

    gpu_capture._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]
    magics: Any = shell.magics_manager
    for kind, magic in (("line", gpu), ("cell", gpu_capture)):
        magics.register_function(magic, kind)
        undo.callback(magics.magics[kind].pop, magic.__name__, None)

    cards: dict[str, Any] = {
        "workbench.monitor.memory.Memory": panels.memory_card,
        "workbench.monitor.holders.Holders": panels.holders_card,
    }
    undo.callback(html.formatters(shell, cards))
    shown = {"workbench.tracing.store.Capture": captures.show}
    undo.callback(html.formatters(shell, shown, "display"))
    return undo.close


def gpu(line: str) -> None:
    """Show the dashboard: the devices, live memory gauges, and the capture buttons.

    Its tabs hold the memory history, each cell's time and memory, who holds the arrays, past
    captures, and the memory limits. wb.dashboard() returns the same widget.
    """
    from IPython.core.error import UsageError
    from IPython.display import display

    from workbench.ui.dashboard.widget import dashboard

    if extra := line.partition("#")[0].strip():
        raise UsageError(f"%gpu takes no arguments, but got {extra!r}.")
    display(dashboard())


class _Hooks:
    def __init__(self, shell: "InteractiveShell") -> None:
        self._shell = shell
        self._running: ExecutionInfo | None = None  # The outermost cell: magics may run others.

    def before(self, info: "ExecutionInfo") -> None:
        if self._running is None:
            self._running = info
            # Newer IPythons have already counted this cell. None has stored its text yet.
            count, inputs = self._shell.execution_count, self._shell.user_ns.get("_ih", ())
            number = count - (len(inputs) < count)
            code = info.raw_cell or ""
            captures.buttons.before_cell(self._shell, code, number)
            history.begin_cell(number if info.store_history else None, code)

    def after(self, result: "ExecutionResult | None") -> None:
        # A blank cell has no `before`, and a cancelled one no result.
        if self._running is None or (result is not None and result.info is not self._running):
            return
        self._running = None
        error = (result.error_before_exec or result.error_in_exec) if result else None
        try:
            captures.buttons.finish_work(error)
        finally:
            history.end_cell(failed=error is not None)
            captures.buttons.after_cell(error)
            if board := _open_dashboard():
                board._after_cell()


def _open_dashboard() -> Any:
    return getattr(sys.modules.get("workbench.ui.dashboard.widget"), "_open", None)


def _shut_down() -> None:
    history.end_cell()
    if board := _open_dashboard():
        board.close()
    captures.buttons.reset()
