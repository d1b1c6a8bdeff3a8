"""What the driver and NVML tell about a card."""

import contextlib
from functools import cached_property
from typing import Any

from cuda.bindings import driver as cu

from workbench.core.launch import DEVICE_LIMITS
from workbench.engines.base import Device
from workbench.errors import LaunchError


def must(result: tuple[Any, ...]) -> Any:
    """The value of a driver call made in this process."""
    if result[0]:
        raise LaunchError(f"the NVIDIA driver reports {result[0].name}.")
    return result[-1]


class Card:
    def __init__(self, index: int) -> None:
        must(cu.cuInit(0))
        self.handle = must(cu.cuDeviceGet(index))
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.architecture = f"sm_{major}{minor}"
        self.resident_threads = self._attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        memory = int(must(cu.cuDeviceTotalMem(self.handle)))
        info = {
            "architecture": self.architecture,
            "cores": self._attribute("MULTIPROCESSOR_COUNT"),
            "max_buffer_length": memory,
            "max_recommended_working_set_size": memory,
            **DEVICE_LIMITS,
            "unified_memory": False,
        }
        name = _text(must(cu.cuDeviceGetName(256, self.handle)))
        self.device = Device("cuda", name, memory, info, index)

    def telemetry(self) -> dict[str, float]:
        """Whatever NVML answers: not every card has every sensor."""
        if self._nvml is None:
            return {}
        nvml, card = self._nvml
        readers = {
            "load": lambda: nvml.nvmlDeviceGetUtilizationRates(card).gpu / 100,
            "watts": lambda: nvml.nvmlDeviceGetPowerUsage(card) / 1000,
            "celsius": lambda: nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU),
            "memory_used": lambda: nvml.nvmlDeviceGetMemoryInfo(card).used,
        }
        readings = {}
        for name, read in readers.items():
            with contextlib.suppress(nvml.NVMLError):
                readings[name] = read()
        return readings

    @cached_property
    def _nvml(self) -> tuple[Any, Any] | None:
        try:
            import pynvml
        except ImportError:
            return None
        try:
            pynvml.nvmlInit()
            # NVML numbers cards in its own way, and ignores CUDA_VISIBLE_DEVICES.
            bus = _text(must(cu.cuDeviceGetPCIBusId(32, self.handle)))
            return pynvml, pynvml.nvmlDeviceGetHandleByPciBusId(bus)
        except pynvml.NVMLError:
            return None

    def _attribute(self, name: str) -> int:
        attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(must(cu.cuDeviceGetAttribute(attribute, self.handle)))


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()
