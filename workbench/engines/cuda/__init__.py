"""The engine for NVIDIA cards."""

import ctypes
import importlib.util
from functools import cache

from workbench.engines.base import Engine

OLDEST = 7, 5  # The compute capability below which NVRTC 13 compiles nothing.


def discover() -> list[Engine]:
    usable = _look()[0]
    if not usable:
        return []
    from workbench.engines.cuda.engine import CudaEngine

    return [CudaEngine(index) for index in usable]


def why_absent() -> str:
    return _look()[1]


@cache
def _look() -> tuple[tuple[int, ...], str]:
    """The cards that can be used, and why any others cannot. It makes no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return (), "no NVIDIA driver is installed (libcuda.so.1 was not found)."
    count, version = ctypes.c_int(), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status not in (0, 100):  # CUDA_ERROR_NO_DEVICE
        return (
            (),
            f"the NVIDIA driver did not start (CUDA error {status}). See what nvidia-smi says.",
        )
    if not count.value:
        return (), "the NVIDIA driver sees no card. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    capabilities = [_capability(driver, index) for index in range(count.value)]
    usable = tuple(index for index, found in enumerate(capabilities) if found >= OLDEST)
    too_old = " ".join(
        f"cuda:{index} has compute capability {major}.{minor}, and kernels need"
        f" {OLDEST[0]}.{OLDEST[1]} (an RTX 20 or a T4) or later."
        for index, (major, minor) in enumerate(capabilities)
        if index not in usable
    )
    if not usable:
        return (), too_old
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.core")):
        return (), 'the cuda extra is missing. In the checkout, run: pip install ".[cuda]"'
    from cuda import bindings

    driver.cuDriverGetVersion(ctypes.byref(version))
    needed = int(bindings.__version__.partition(".")[0])
    if (has := version.value // 1000) < needed:
        return (), (
            f"the NVIDIA driver is for CUDA {has}, and cuda-core for CUDA {needed}."
            f' Update the driver, or run: pip install "cuda-core[cu{has}]"'
        )
    return usable, too_old


def _capability(driver: ctypes.CDLL, index: int) -> tuple[int, int]:
    card, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGet(ctypes.byref(card), index)
    driver.cuDeviceGetAttribute(ctypes.byref(major), 75, card)  # COMPUTE_CAPABILITY_MAJOR
    driver.cuDeviceGetAttribute(ctypes.byref(minor), 76, card)
    return major.value, minor.value
