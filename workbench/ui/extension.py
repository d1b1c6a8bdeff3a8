"""``%load_ext workbench``."""

from contextlib import ExitStack
from importlib import import_module
from typing import Any

# Modules of this package. Each has ``register(shell)``, which returns a function that undoes it.
FEATURES = (
    "magics.metal",
    "magics.completion",
    "views.explain",
    "dashboard.monitoring",
    "views.findings",
    "views.heatmap",
    "magics.timing",
)

_ATTRIBUTE = "_workbench_undo"  # On the shell, which outlives this module under %reload_ext.


def load_ipython_extension(shell: Any) -> None:
    unload_ipython_extension(shell)
    with ExitStack() as undo:
        for name in FEATURES:
            undo.callback(import_module(f"workbench.ui.{name}").register(shell))
        setattr(shell, _ATTRIBUTE, undo.pop_all())


def unload_ipython_extension(shell: Any) -> None:
    if undo := vars(shell).pop(_ATTRIBUTE, None):
        undo.close()
