"""What this machine has: the device card, as plain data and as text."""

import platform
from collections.abc import Mapping
from typing import Any

import mlx.core as mx

from workbench import __version__, engines
from workbench.tracing import gputrace, store

VERSION = 1

_LABELS = {
    "architecture": "Architecture",
    "cores": "Cores",
    "memory_size": "Memory",
    "max_recommended_working_set_size": "Working set",
    "max_buffer_length": "Largest buffer",
    "max_threads_per_threadgroup": "Threads per group",
    "max_threadgroup_memory": "Threadgroup memory",
    "simd_width": "SIMD width",
}
_SIZES = {key for key in _LABELS if key.endswith(("_size", "_length", "_memory"))}


def report() -> dict[str, Any]:
    """Every device, MLX, and what a capture would write. It is fit for JSON."""
    default, obstacle = engines.default_device(), gputrace.obstacle()
    return {
        "version": VERSION,
        "workbench": __version__,
        "python": platform.python_version(),
        "platform": f"{_system()} {platform.machine()}",
        "mlx": {"version": getattr(mx, "__version__", "unknown"), "backend": _backend()},
        "default": str(default),
        "devices": [
            {
                **device.info,
                "device": str(device),
                "kind": device.kind,
                "name": device.name,
                "memory_size": device.memory_size,
                "default": device == default,
                "telemetry": dict(engines.engine_for(device).telemetry()),
            }
            for device in engines.devices()
        ],
        "capture": {
            "timeline": True,
            "gputrace": obstacle is None,
            "obstacle": obstacle,
            "folder": str(store.folder()),
        },
    }


def render(report: Mapping[str, Any]) -> str:
    lines = [
        f"Metal Workbench {report['workbench']}, Python {report['python']}, {report['platform']}",
        describe_mlx(report),
    ]
    for device in report["devices"]:
        lines += ["", f"{device['device']}: {device['name']}{' (default)' * device['default']}"]
        facts = {**specifications(device), **readings(device["telemetry"])}
        lines += [f"  {label:<20}{value}" for label, value in facts.items()]
    return "\n".join([*lines, "", describe_capture(report)])


def describe_mlx(report: Mapping[str, Any]) -> str:
    return "MLX {version}, {backend} back end".format(**report["mlx"])


def describe_capture(report: Mapping[str, Any]) -> str:
    if obstacle := report["capture"]["obstacle"]:
        return f"Captures write a timeline. {obstacle}"
    return "Captures write a timeline, and a .gputrace for Xcode."


def specifications(device: Mapping[str, Any]) -> dict[str, str]:
    """One of a report's devices, by label and with units."""
    return {
        label: _size(device[key]) if key in _SIZES else str(device[key])
        for key, label in _LABELS.items()
        if device.get(key) is not None
    }


def readings(telemetry: Mapping[str, float]) -> dict[str, str]:
    """An engine's telemetry, by label and with units."""
    forms: dict[str, tuple[str, Any]] = {
        "load": ("Load", "{:.0%}".format),
        "watts": ("Power", "{:.0f} W".format),
        "celsius": ("Temperature", "{:.0f} °C".format),
        "memory_used": ("All programs use", _size),
    }
    return {label: form(telemetry[key]) for key, (label, form) in forms.items() if key in telemetry}


def _size(nbytes: float) -> str:
    power = sum(nbytes >= 1024**power for power in (1, 2, 3))
    return f"{round(nbytes / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _system() -> str:
    version = platform.mac_ver()[0]
    return f"macOS {version}" if version else platform.system()


def _backend() -> str:
    if gputrace.supported():
        return "Metal"
    return "CUDA" if mx.cuda.is_available() else "CPU"
