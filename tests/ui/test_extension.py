import subprocess
import sys
import threading

from workbench.core import events
from workbench.errors import WorkbenchError


def footprint(shell):
    return (
        {name: len(hooks) for name, hooks in shell.events.callbacks.items()},
        {kind: sorted(magics) for kind, magics in shell.magics_manager.magics.items()},
        shell.Completer.completions.__qualname__,
        len(shell.input_transformers_cleanup),
        len(shell.display_formatter.formatters["text/html"].deferred_printers),
        len(events.listeners),
        threading.active_count(),
        hasattr(WorkbenchError, "_render_traceback_"),
    )


def test_reloading_leaks_nothing_and_unloading_leaves_nothing(bare_shell):
    manager, before = bare_shell.extension_manager, footprint(bare_shell)
    manager.load_extension("workbench")
    loaded = footprint(bare_shell)
    for _ in range(5):
        manager.reload_extension("workbench")
    assert footprint(bare_shell) == loaded != before
    manager.unload_extension("workbench")
    assert footprint(bare_shell) == before


def test_loading_imports_nothing_heavy():
    code = (
        "import sys; from IPython.core.interactiveshell import InteractiveShell\n"
        "from traitlets.config import Config\n"
        "shell = InteractiveShell.instance(config=Config(HistoryManager={'enabled': False}))\n"
        "shell.extension_manager.load_extension('workbench')\n"
        "print({'plotly', 'ipywidgets', 'anywidget', 'matplotlib'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
