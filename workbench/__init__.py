"""Write, run, debug and tune Metal kernels, on a Mac or off one.

The names in ``__all__`` are the public interface. Every module of the package is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Editors and type checkers read these imports. At run time each name loads when it is first used.
if TYPE_CHECKING:
    from workbench.calls.buffer import Buffer as Buffer
    from workbench.emulation import emulate as emulate
    from workbench.engines import default_device as default_device
    from workbench.engines import devices as devices
    from workbench.engines.base import Device as Device
    from workbench.errors import CaptureError as CaptureError
    from workbench.errors import CompileError as CompileError
    from workbench.errors import KernelFault as KernelFault
    from workbench.errors import LaunchError as LaunchError
    from workbench.errors import WorkbenchError as WorkbenchError
    from workbench.errors import WorkbenchWarning as WorkbenchWarning
    from workbench.kernels.body import kernel as kernel
    from workbench.kernels.file import compile as compile
    from workbench.monitor.holders import holders as holders
    from workbench.monitor.memory import memory as memory
    from workbench.tools.bench.cells import bench as bench
    from workbench.tools.bench.compare import compare as compare
    from workbench.tools.reference import matches as matches
    from workbench.tools.tune.result import load_tuning as load_tuning
    from workbench.tracing import capture as capture
    from workbench.tracing import captures as captures
    from workbench.ui.dashboard.widget import dashboard as dashboard
else:
    _HOMES = {
        "Buffer": "calls.buffer",
        "CaptureError": "errors",
        "CompileError": "errors",
        "Device": "engines.base",
        "KernelFault": "errors",
        "LaunchError": "errors",
        "WorkbenchError": "errors",
        "WorkbenchWarning": "errors",
        "bench": "tools.bench.cells",
        "capture": "tracing",
        "captures": "tracing",
        "compare": "tools.bench.compare",
        "compile": "kernels.file",
        "dashboard": "ui.dashboard.widget",
        "default_device": "engines",
        "devices": "engines",
        "emulate": "emulation",
        "holders": "monitor.holders",
        "kernel": "kernels.body",
        "load_ipython_extension": "ui.extension",
        "load_tuning": "tools.tune.result",
        "matches": "tools.reference",
        "memory": "monitor.memory",
        "unload_ipython_extension": "ui.extension",
    }
    __all__ = [name for name in _HOMES if "ipython" not in name]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'workbench' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"workbench.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
