"""``%load_ext workbench``."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from IPython.core.magic import no_var_expand

from workbench.tools import progress
from workbench.ui.dashboard import captures, hooks, lab_link, panels
from workbench.ui.debugger import listing
from workbench.ui.loading import LOADED
from workbench.ui.magics import completion, inspection, metal, python
from workbench.ui.views import explain, findings, heatmap, timings, verification

# Types go by name, so that loading imports no tool. These functions return markup...
_CARDS: dict[str, Callable[[Any], object]] = {
    "workbench.monitor.memory.Memory": panels.memory_card,
    "workbench.monitor.holders.Holders": panels.holders_card,
    "workbench.tools.check.report.Report": findings.report_card,
    "workbench.tools.verify.result.Verification": verification.verification_card,
}
# ...and these display any number of outputs themselves.
_DISPLAYS: dict[str, Callable[[Any], object]] = {
    "workbench.tracing.store.Capture": captures.show,
    "workbench.tools.profile.counts.Profile": heatmap.show,
    "workbench.tools.debug.trace.Trace": listing.show,
    "workbench.tools.bench.timing.Timing": timings.show_timing,
    "workbench.tools.bench.compare.Comparison": timings.show_comparison,
    "workbench.tools.tune.result.Tuning": timings.show_tuning,
}
_MAGICS: dict[str, list[Any]] = {
    "line": [python.gpu],
    "cell": [metal.metal, python.gpu_capture, python.gpu_time],
}


def load_ipython_extension(shell: Any) -> None:
    if LOADED in vars(shell):  # For the side panel, or a magic.
        return
    with ExitStack() as undo:
        for kind, magics in _MAGICS.items():
            for magic in magics:
                shell.register_magic_function(no_var_expand(magic), kind)
                undo.callback(shell.magics_manager.magics[kind].pop, magic.__name__, None)
        for formatter, functions in (
            (shell.display_formatter.formatters["text/html"], _CARDS),
            (shell.display_formatter.ipython_display_formatter, _DISPLAYS),
        ):
            for name, function in functions.items():
                formatter.for_type(name, function)
                undo.callback(formatter.pop, name, None)
        for feature in (metal, completion, inspection, explain, hooks, lab_link):
            feature.register(shell, undo)
        if hasattr(shell, "kernel"):  # A terminal cannot redraw an output.
            progress.bars.append(timings.progress_bar)
            undo.callback(progress.bars.remove, timings.progress_bar)
        setattr(shell, LOADED, undo.pop_all())


def unload_ipython_extension(shell: Any) -> None:
    if undo := vars(shell).pop(LOADED, None):
        undo.close()
