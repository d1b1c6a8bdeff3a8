"""Finds the devices, and the engine of each.

An engine's package has ``discover() -> list[Engine]``, which is quick and quiet, and
``why_absent() -> str``, which tells of any device that cannot be used.
"""

import os
import threading

from workbench.engines import cpu, cuda, metal
from workbench.engines.base import Device, Engine
from workbench.errors import LaunchError, did_you_mean

KINDS = {"metal": metal, "cuda": cuda, "cpu": cpu}  # In order of preference.

_found: dict[str, list[Engine]] = {}
_finding = threading.RLock()


def _engines(kind: str) -> list[Engine]:
    if kind not in _found:
        with _finding:
            if kind not in _found:
                _found[kind] = KINDS[kind].discover()
    return _found[kind]


def active() -> list[Engine]:
    """The engines found so far. Only they can hold memory or queued launches."""
    return [engine for engines in tuple(_found.values()) for engine in engines]


def devices() -> list[Device]:
    """Every device that can run a kernel, best first."""
    return [engine.device for kind in KINDS for engine in _engines(kind)]


def default_device() -> Device:
    """The device that ``WORKBENCH_DEVICE`` names, or else the best one."""
    return engine_for(None).device


def select(device: Device | str) -> None:
    """Make ``device`` the default."""
    os.environ["WORKBENCH_DEVICE"] = str(engine_for(device).device)


def engine_for(device: Device | str | None) -> Engine:
    if device is None:
        device = os.environ.get("WORKBENCH_DEVICE", "").strip()
        for kind in () if device else KINDS:
            if found := _engines(kind):
                return found[0]
    label = str(device).strip().lower() if isinstance(device, Device | str) else repr(device)
    kind, colon, number = (part.strip() for part in label.partition(":"))
    if kind not in KINDS or (colon and not number.isdecimal()):
        raise _absent(f"unknown device {str(device)!r}.{did_you_mean(kind, KINDS)}")
    for engine in _engines(kind):
        if not colon or engine.device.index == int(number):
            return engine
    if _engines(kind):
        raise _absent(f"there is no device {label!r}. {why_absent(kind)}".rstrip())
    raise _absent(f"device {label!r} is not available: {why_absent(kind)}")


def why_absent(kind: str) -> str:
    return KINDS[kind].why_absent()


def _absent(message: str) -> LaunchError:
    present = ", ".join(map(str, devices()))
    return LaunchError(f"{message} This machine has: {present}.", wrong_call=True)
