"""The GPU of a Mac."""

import platform
import sys

import mlx.core as mx

from workbench.engines.base import Engine


def discover() -> list[Engine]:
    if why_absent():
        return []
    from workbench.engines.metal.engine import MetalEngine

    return [MetalEngine()]


def why_absent() -> str:
    """Why there is no Metal device, or "" if there is one."""
    if sys.platform != "darwin":
        return f"Metal needs a Mac, and this is {platform.system()}."
    # Not `mx.metal.is_available`: `emulate` replaces that.
    if not mx.device_count(mx.DeviceType.gpu):
        return "MLX finds no GPU. It needs Apple silicon, and a build of MLX with Metal."
    return ""
