"""Write, run, debug and tune Metal kernels, on a Mac or off one.

The names in ``__all__`` are the public interface. Every module of the package is private.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Buffer": "calls.buffer",
    "CaptureError": "errors",
    "CompileError": "errors",
    "Device": "engines.base",
    "KernelFault": "errors",
    "LaunchError": "errors",
    "WorkbenchError": "errors",
    "WorkbenchWarning": "errors",
    "capture": "tracing",
    "captures": "tracing",
    "compare": "tools.bench.compare",
    "compile": "kernels.file",
    "dashboard": "ui.dashboard.widget",
    "default_device": "engines",
    "devices": "engines",
    "emulate": "emulation.metal_kernel",
    "holders": "monitor.holders",
    "kernel": "kernels.body",
    "load_ipython_extension": "ui.extension",
    "load_tuning": "tools.tune.tuner",
    "memory": "monitor.memory",
    "unload_ipython_extension": "ui.extension",
}
__all__ = [name for name in _HOMES if "ipython" not in name]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"workbench.{_HOMES[name]}"), name)
    return value
