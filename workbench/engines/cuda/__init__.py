"""The engine for NVIDIA cards."""

import ctypes
import importlib.util
from functools import cache

from workbench.engines.base import Engine


def discover() -> list[Engine]:
    count = _look()[0]
    if not count:
        return []
    from workbench.engines.cuda.engine import CudaEngine

    return [CudaEngine(index) for index in range(count)]


def why_absent() -> str:
    return _look()[1]


@cache
def _look() -> tuple[int, str]:
    """How many cards can be used and, if none, why. It makes no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0, "no NVIDIA driver is installed (libcuda.so.1 was not found)."
    count, version = ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, 100):  # CUDA_ERROR_NO_DEVICE
        return (
            0,
            f"the NVIDIA driver did not start (CUDA error {status}). See what nvidia-smi says.",
        )
    if not count.value:
        return 0, "the NVIDIA driver sees no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")):
        return 0, 'the cuda extra is missing. In the checkout, run: pip install ".[cuda]"'
    driver.cuDriverGetVersion(ctypes.byref(version))
    needed = int(importlib.import_module("cuda.bindings").__version__.partition(".")[0])
    if (has := version.value // 1000) < needed:
        return 0, (
            f"the NVIDIA driver is for CUDA {has}, and cuda-core for CUDA {needed}."
            f' Update the driver, or run: pip install "cuda-core[cu{has}]"'
        )
    return count.value, ""
