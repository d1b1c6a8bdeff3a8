"""The engine that every machine has."""

import platform

from workbench.engines.base import Engine


def discover() -> list[Engine]:
    if why_absent():
        return []
    from workbench.engines.cpu.engine import CpuEngine

    return [CpuEngine()]


def why_absent() -> str:
    if platform.machine() in ("x86_64", "aarch64", "arm64"):
        return ""
    return f"it runs on x86-64 and 64-bit Arm, and this is {platform.machine()}."
