import json

import pytest

from workbench.core import units
from workbench.ui.views import html
from workbench.ui.views.figures import Figure

HOSTILE = '<img src=x onerror="alert(1)">'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (html.size(0), "0 B"),
        (html.size(1536), "1.50 KiB"),
        (html.size(-(256 << 20)), "-256 MiB"),
        (html.seconds(12.34e-6), "12.3 µs"),
        (html.seconds(0.99996), "1.00 s"),
        (html.seconds(4000), "4000 s"),
        (units.rate(1.2e9), "1.20 GB/s"),
        (units.rate(3e12, "FLOP"), "3.00 TFLOP/s"),
    ],
)
def test_units(text, expected):
    assert text == expected


def test_text_stays_text_everywhere():
    parts = [
        html.facts({HOSTILE: HOSTILE}),
        html.note(HOSTILE),
        html.table([HOSTILE], [[HOSTILE]]),
        html.listing(f"// {HOSTILE}", {1: html.Mark(cells=[HOSTILE])}, head=[HOSTILE]),
        html.tag("a", title=HOSTILE),
    ]
    page = html.card(HOSTILE, *parts, HOSTILE, subtitle=HOSTILE, status=HOSTILE)
    assert "<img" not in page
    assert page.count("&lt;img") == 13


def test_a_listing_keeps_line_numbers_and_skips_what_is_far_from_a_mark():
    source = "\r\n/* a\r\nb */\r\n" + "".join(f"int v{n};\r\n" for n in range(4, 20))
    page = html.listing(source, {5: html.Mark(), 15: html.Mark("warning")}, context=1)
    assert [n for n in range(4, 20) if f"v{n};" in page] == [4, 5, 6, 14, 15, 16]
    assert "✗ 5<" in page and "⚠ 15<" in page and page.count("⋮") == 1


def test_an_empty_card_is_small():
    assert len(html.card("")) < 3000


def test_a_plot_holds_only_its_data():
    themed = Figure([{"type": "bar", "y": [1, 2]}], {}).themed()
    assert themed["data"][0]["y"] == [1, 2] and len(json.dumps(themed)) < 1500
    assert themed["config"]["showSendToCloud"] is False
