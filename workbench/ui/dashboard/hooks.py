"""What happens before and after each cell, for the dashboard and the capture buttons."""

from collections.abc import Callable
from contextlib import ExitStack

from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell

from workbench.monitor.history import history
from workbench.ui.dashboard import captures

# An open dashboard adds to these. Its module is too slow to import for a notebook that has none.
after_cell: list[Callable[[], None]] = []
at_unload: list[Callable[[], None]] = []


def register(shell: InteractiveShell, undo: ExitStack) -> None:
    hooks = _Hooks(shell)
    undo.callback(_shut_down)
    for event, hook in (("pre_run_cell", hooks.before), ("post_run_cell", hooks.after)):
        shell.events.register(event, hook)
        undo.callback(shell.events.unregister, event, hook)


class _Hooks:
    def __init__(self, shell: InteractiveShell) -> None:
        self._shell = shell
        self._running: ExecutionInfo | None = None  # The outermost cell: magics may run others.

    def before(self, info: ExecutionInfo) -> None:
        if self._running is None:
            self._running = info
            # Newer IPythons have already counted this cell. None has stored its text yet.
            count, inputs = self._shell.execution_count, self._shell.user_ns.get("_ih", ())
            number = count - (len(inputs) < count)
            code = info.raw_cell or ""
            captures.buttons.before_cell(self._shell, code, number)
            history.begin_cell(number if info.store_history else None, code)

    def after(self, result: ExecutionResult | None) -> None:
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
            for refresh in after_cell:
                refresh()


def _shut_down() -> None:
    history.end_cell()
    for close in at_unload.copy():
        close()
    captures.buttons.reset()
