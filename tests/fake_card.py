"""A default device with memory of its own, that only reports. It runs nothing."""

import pytest

from workbench import engines
from workbench.engines.base import Device, Usage
from workbench.monitor import memory


class Card:
    device = Device(
        "cuda",
        "Test <b>Card</b>",
        80 << 30,
        {"architecture": "sm_90", "max_buffer_length": 80 << 30, "unified_memory": False},
    )
    held = Usage()

    def usage(self):
        return self.held

    def telemetry(self):
        return {"load": 0.42, "watts": 310.2, "celsius": 61.0, "memory_used": 6 << 30}

    def clear_cache(self):
        self.held = self.held._replace(cache=0)

    def synchronize(self):
        pass


@pytest.fixture
def card(monkeypatch):
    card = Card()
    monkeypatch.setitem(engines._found, "cuda", [card])
    monkeypatch.setenv("WORKBENCH_DEVICE", "cuda")
    yield card
    memory.reset_peak()
