import json
import re

import pytest

SETUP = """%load_ext workbench
import numpy as np, workbench as wb
x = np.linspace(0, 1, 128 * 256, dtype="f4").reshape(128, 256)"""
SLIDERS = """%%metal scale -i x gain=1.0 -o out --interact gain=(0.0, 2.0) N=[1, 0]
static_assert(N, "<i>not zero</i>");
uint i = thread_position_in_grid.x;
out[i] = gain * x[i];"""


@pytest.fixture(scope="module")
def notebook(open_notebook):
    notebook = open_notebook(SETUP, SLIDERS)
    notebook.run(0)
    return notebook


@pytest.mark.parametrize(("scale", "said"), [(1.5, "10.5"), (123456789, "864197523")])
def test_hovering_gives_a_value(notebook, scale, said):
    from playwright.sync_api import expect

    output = notebook.run(f"wb.show(np.arange(12).reshape(3, 4) * {scale})")
    output.locator(".nsewdrag").hover(position={"x": 300, "y": 120})
    expect(output.locator(".hovertext")).to_have_text(f"[1, 3] = {said}")


def test_the_tab_stays_busy_for_a_moment_after_a_picture(notebook):
    output = notebook.run("wb.kernel('out[0] = a;', 'a', 'out').interact(a=(0, 9), shape=(8, 8))")
    is_busy = output.locator(".wb-interact img").evaluate(
        """async image => {
          while (jupyterapp.status.isBusy) await new Promise(requestAnimationFrame);
          image.dispatchEvent(new Event("load"));
          return jupyterapp.status.isBusy;
        }"""
    )
    assert is_busy
    notebook.page.wait_for_function("!jupyterapp.status.isBusy")


def test_the_picture_follows_its_controls_and_is_saved(notebook):
    from playwright.sync_api import expect

    page, output = notebook.page, notebook.run(1)
    live, still = output.locator(".wb-interact"), output.locator(".wb-still")
    expect(live).to_contain_text("gain=1, N=1: kernel time")
    expect(still).to_be_hidden()
    picture = live.locator("img")
    before = picture.screenshot()

    box = live.locator(".noUi-handle").bounding_box()
    page.mouse.move(box["x"] + 8, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 8, steps=40)
    page.mouse.up()
    expect(live).to_contain_text(re.compile("gain=2, N=1: kernel time.*0 to 2", re.DOTALL))
    assert picture.screenshot() != before

    live.locator("select").select_option(label="0")
    expect(live).to_contain_text("<i>not zero</i>")
    expect(picture).to_be_hidden()
    live.locator("select").select_option(label="1")
    expect(picture).to_be_visible()

    live.locator("button:has(.fa-play)").click()
    expect(live).to_contain_text(re.compile(r"gain=0\.[1-9]"))
    live.locator("button:has(.fa-stop)").click()
    expect(still).to_contain_text("gain=0, N=1")

    notebook.js("await panel.sessionContext.restartKernel()")
    expect(live).to_be_hidden()
    expect(still.locator("img")).to_be_visible()

    notebook.js("await panel.context.save(); await panel.sessionContext.shutdown()")
    saved = json.loads((notebook.folder / "a.ipynb").read_text())["cells"][1]["outputs"][-1]
    assert "gain=0, N=1" in "".join(saved["data"]["text/html"])
    page.reload()
    expect(still.locator("img")).to_be_visible()
    expect(output.get_by_text(re.compile("widget"))).to_be_hidden()
