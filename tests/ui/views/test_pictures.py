import base64
import io
import json
import re
from unittest.mock import Mock

import ipywidgets
import numpy as np
import pytest
from PIL import Image

from workbench.tools.interact.widget import Interactive
from workbench.tools.picture import MARK
from workbench.ui.views.figures import MIME

COPY = "uint i = thread_position_in_grid.x;\nout[i] = "


def images(markup):
    found = re.findall(r"data:image/png;base64,([^\"]+)", markup)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(x))).convert("RGB")) for x in found]


def unpacked(array):
    values = np.frombuffer(base64.b64decode(array["bdata"]), array["dtype"])
    return values.reshape(*map(int, array["shape"].split(",")))


def widget_of(cell):
    (view,) = (v for b in cell.bundles if (v := b.get("application/vnd.jupyter.widget-view+json")))
    found = ipywidgets.widget_serialization["from_json"](f"IPY_MODEL_{view['model_id']}", None)
    assert isinstance(found, Interactive)
    found._stills.clear()  # A timer would redraw them during a later test.
    return found


def test_show_draws_at_once_and_only_once(run):
    cell = run("a = np.arange(6).reshape(2, 3) + 2**40\nwb.show(a[0]); wb.show(a, '<b>')")
    line, heat = (bundle[MIME] for bundle in cell.bundles)
    assert unpacked(line["data"][0]["y"]).tolist() == [2**40 + i for i in range(3)]
    assert unpacked(heat["data"][0]["z"])[1, 2] == 2**40 + 5
    assert heat["layout"]["title"]["text"].startswith("&lt;b&gt;: int64 (2, 3)")
    assert len(run("kept = wb.show(a)").bundles) == len(run("kept").bundles) == 1


def test_a_large_array_stays_small_in_the_notebook(run):
    cell = run("wb.show(mx.random.uniform(shape=(2048, 2048, 3)))")
    assert len(json.dumps(cell.bundles)) < 350_000


def test_the_flag_draws_each_output(run):
    run("x = mx.ones((4, 5))")
    cell = run(f"%%metal -i x -o out other --show\n{COPY}x[i]; other[i] = i;")
    assert cell.text.endswith(
        "<heat map of out: float32 (4, 5), all 1>\n<heat map of other: float32 (4, 5), 0 to 19>"
    )


@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_mismatch_is_drawn_where_it_is(run, channels):
    run(f"x = mx.random.uniform(1, 2, (200, 130, *{channels}))")
    edge = "i / (x_ndim > 2 ? 3 : 1) % 130 == 129"
    got, want, where = images(run(f"%%metal -i x -o out --ref x\n{COPY}{edge} ? 0 : x[i];").html)
    marked = (where == MARK).all(axis=2)
    assert marked[:, -1].all() and not marked[:, :-1].any()
    assert (got[:, -1] != want[:, -1]).any()
    assert not images(run(f"%%metal -i x -o out --ref x\n{COPY}x[i];").html)


def test_a_cell_starts_its_controls_at_its_own_values(run, shell):
    run("x = mx.arange(6.0)")
    flags = "-i x a b=3.0 -o out -D C=2 --interact a=(0, 2) b=(0, 9) C=[1, 2] D=(10, 30)"
    cell = run(f"%%metal k {flags} --ref x + 25\n{COPY}a * x[i] + b + C + D;")
    assert "matches the reference" in cell.text and "k with a=1, b=3, C=2, D=20" in cell.text
    (widget := widget_of(cell)).controls["a"].value = 2
    np.testing.assert_array_equal(widget.outputs, 2 * np.arange(6) + 25)
    np.testing.assert_array_equal(shell.ev("k(x, 0, 0.0)"), np.full(6, 22))


def test_a_whole_file_writes_in_place_once(run, shell):
    run("y = np.ones(4, np.float32)")
    cell = run(
        "%%metal -i y --grid y.size --interact by=(1.0, 5.0) --ref lambda y, by: y * by\n"
        "kernel void k(device float* y, constant float& by, uint i [[thread_position_in_grid]])"
        " { y[i] *= by; }"
    )
    assert "matches the reference" in cell.text and shell.ev("y").tolist() == [3] * 4
    widget_of(cell).controls["by"].value = 5
    assert shell.ev("y").tolist() == [5] * 4
    assert "k(y" not in cell.text  # That call would lack `by`.


def test_show_passes_over_an_array_of_structs(run, shell):
    run("p, y = np.zeros(4, [('a', 'f4'), ('b', 'f4')]), np.zeros(4, 'f4')")
    cell = run(
        "%%metal -i p y --grid 4 --show\nstruct P { float a, b; };\n"
        "kernel void k(device P* p, device float* y, uint i [[thread_position_in_grid]])"
        " { y[i] = p[i].b = i; }"
    )
    assert "line of y" in cell.text and shell.ev("p['b']").tolist() == [0, 1, 2, 3]


FILL = """
kernel void fill(texture3d<float, access::write> t, constant float& level,
                 uint3 p [[thread_position_in_grid]]) { t.write(p.z == 3 ? level : 0, p); }"""
FILL = f"#include <metal_stdlib>\nusing namespace metal;{FILL}"


def test_a_written_texture_is_drawn_unasked_with_its_mismatch(run):
    run("t = wb.Texture.zeros((4, 5, 3), kind='3d')")
    cell = run(f"%%metal -i 0.5 t --grid t.shape[::-1] --ref 0\n{FILL}")
    assert cell.text.endswith("<heat map of t: float32 (4, 5, 3), 4 slices in rows of 2, 0 to 0.5>")
    marked = (images(cell.html)[2] == MARK).all(axis=2)
    assert marked.shape == (200, 120) and marked[100:, 60:].all() and marked.mean() == 0.25
    hover = cell.bundles[-1][MIME]["data"][0]
    assert unpacked(hover["customdata"])[6, 5].tolist() == [3, 1, 2]


def test_a_texture_follows_a_slider(run, shell):
    run("t = wb.Texture.zeros((4, 5, 3), 'uint8', kind='3d')")
    cell = run(f"%%metal -i t=t level=0.4 --grid (3, 5, 4) --interact level=(0.0, 1.0)\n{FILL}")
    assert "fill with level=0.4" in cell.text
    (widget := widget_of(cell)).controls["level"].value = 0.2
    assert np.asarray(shell.ev("t"))[:, 0, 0].tolist() == [0, 0, 0, 51]
    (picture,) = images(widget._still()["text/html"])
    assert picture[0, 0].tolist() == [0] * 3 and picture[-1, -1].tolist() == [51] * 3


def test_a_drag_sends_drafts_and_ends_on_the_exact_picture(run, shell, monkeypatch):
    monkeypatch.setattr("workbench.tools.interact.widget._SETTLE_SECONDS", 60)
    run("x = np.random.default_rng(0).integers(0, 200, (300, 300, 3), np.uint8)")
    cell = run(f"%%metal k -i x add -o out --interact add=(0, 50)\n{COPY}x[i] + add;")
    (widget := widget_of(cell))._stills.append(Mock())
    image, formats = widget._pictures.children[0].children[0], []
    for add in (1, 2):
        widget.controls["add"].value = add
        formats.append(Image.open(io.BytesIO(image.value)).format)
    widget._settling.cancel()
    widget._settling.function()
    assert formats == ["PNG", "JPEG"]
    np.testing.assert_array_equal(Image.open(io.BytesIO(image.value)), shell.ev("x") + 2)


@pytest.mark.parametrize(("shape", "ratio"), [((30, 40), 1), ((2, 320), 16)])
def test_a_picture_keeps_its_proportions_at_any_width(run, shape, ratio):
    axis = run(f"wb.show(np.ones({shape}))").bundles[0][MIME]["layout"]["yaxis"]
    assert (axis["scaleanchor"], axis["scaleratio"]) == ("x", ratio)
