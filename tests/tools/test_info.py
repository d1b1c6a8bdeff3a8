import json

import mlx.core as mx
from fake_card import card  # noqa: F401

import workbench as wb
from workbench.tools import info


def test_the_report_is_json_and_has_every_device():
    report = json.loads(json.dumps(info.report()))
    assert [d["device"] for d in report["devices"]] == [str(d) for d in wb.devices()]
    assert [d["device"] for d in report["devices"] if d["default"]] == [str(wb.default_device())]
    assert report["mlx"]["version"] == mx.__version__
    text = info.render(report)
    for label in ("Architecture", "Memory", "Working set", "Largest buffer", "Captures write"):
        assert label in text
    assert "Threads per group   1024\n  Threadgroup memory  32 KiB" in text


def test_a_cards_telemetry_has_units(card):  # noqa: F811
    lines = [" ".join(line.split()) for line in info.render(info.report()).splitlines()]
    assert "cuda:0: Test <b>Card</b> (default)" in lines
    assert {"Memory 80 GiB", "Load 42%", "Power 310 W", "Temperature 61 °C"} <= set(lines)
