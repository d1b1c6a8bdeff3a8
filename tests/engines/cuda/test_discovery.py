"""Which cards are offered. A stand-in answers for the driver."""

import ctypes
from types import SimpleNamespace

import pytest

import workbench as wb
from workbench import engines
from workbench.cli import doctor
from workbench.engines import cuda
from workbench.engines.base import Device


@pytest.fixture
def cards(monkeypatch):
    def answer(reference, value):
        reference._obj.value = value
        return 0

    capabilities, load = [], ctypes.CDLL
    driver = SimpleNamespace(
        cuInit=lambda _: 0,
        cuDeviceGetCount=lambda count: answer(count, len(capabilities)),
        cuDeviceGet=answer,
        cuDeviceGetAttribute=lambda to, which, card: answer(
            to, capabilities[card.value][which - 75]
        ),
        cuDriverGetVersion=lambda version: answer(version, 99000),
    )
    monkeypatch.setattr(
        ctypes, "CDLL", lambda n, **k: driver if n == "libcuda.so.1" else load(n, **k)
    )
    monkeypatch.setattr(engines, "_found", {"metal": [], "cpu": engines._engines("cpu")})
    monkeypatch.setattr(doctor, "_probe", lambda device: None)
    monkeypatch.delenv("WORKBENCH_DEVICE", raising=False)
    cuda._look.cache_clear()
    yield capabilities
    cuda._look.cache_clear()


def test_an_old_card_is_not_the_default_and_doctor_says_why(cards):
    cards.append((6, 1))
    reason = "cuda:0 has compute capability 6.1, and kernels need 7.5"
    assert str(wb.default_device()) == "cpu"
    assert any(reason in finding.detail for finding in doctor._devices())
    with pytest.raises(wb.LaunchError, match=reason):
        wb.Buffer.zeros(1, device="cuda")


def test_a_newer_card_beside_it_keeps_its_number(cards, monkeypatch):
    pytest.importorskip("cuda.core")
    from workbench.engines.cuda import engine

    def made(index):
        return SimpleNamespace(device=Device("cuda", "card", 1, {}, index))

    monkeypatch.setattr(engine, "CudaEngine", made)
    cards += [(7, 0), (7, 5)]
    assert str(wb.default_device()) == str(engines.engine_for("cuda").device) == "cuda:1"
    assert engines.engine_for("cuda:1").device.index == 1
    assert any("cuda:0 has compute capability 7.0" in each.detail for each in doctor._devices())
    with pytest.raises(wb.LaunchError, match=r"no device 'cuda:0'\. cuda:0 has compute capability"):
        engines.engine_for("cuda:0")
