"""Loads the extension for whoever needs it, with no ``%load_ext``.

This is itself an extension, which the kernels of ``workbench lab`` start with. It imports nothing
until a magic is used, so a notebook may still set the variables that MLX and CUDA read just once.
"""

import re
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

LOADED = "_workbench_undo"  # An attribute of the shell, which outlives a module under %reload_ext.

_MAGIC = re.compile(r"(%|_magic\(['\"])(metal|gpu|gpu_capture|gpu_time)\b")


def load_extension() -> Any:
    """Returns the shell, or None outside IPython."""
    shell: Any = get_ipython()
    if shell and LOADED not in vars(shell):
        shell.extension_manager.load_extension("workbench")
        # Or the notebook's own %load_ext would print that it is already loaded.
        shell.extension_manager.loaded.discard("workbench")
    return shell


def load_ipython_extension(shell: Any) -> None:
    def load_for(code: str | None) -> bool:
        if wanted := LOADED not in vars(shell) and bool(_MAGIC.search(code or "")):
            load_extension()
        return wanted

    def loading(original: Callable[..., Any], latest: Callable[[], Any]) -> Callable[..., Any]:
        return lambda code, *rest, **named: (latest() if load_for(code) else original)(
            code, *rest, **named
        )

    completer, kernel = shell.Completer, shell.kernel
    shell.events.register("pre_run_cell", lambda info: load_for(info.raw_cell))
    completer.completions = loading(completer.completions, lambda: completer.completions)
    kernel.do_inspect = loading(kernel.do_inspect, lambda: kernel.do_inspect)
