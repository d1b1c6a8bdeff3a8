"""How fast a 512 × 512 picture follows a dragged slider, in JupyterLab in Chromium.

The peer is `ipywidgets.interact`, which runs the same kernel and draws with matplotlib. A slider
that only swaps two ready pictures shows what Jupyter and the browser cost here.
"""

from collections.abc import Iterator

from lab import open_notebook
from playwright.sync_api import Page

SECONDS, TARGET = 5, 20
SETUP = """%load_ext workbench
import ipywidgets, matplotlib.pyplot as plt, numpy as np, workbench as wb
y, x = np.mgrid[:512, :512] / 512
grain = np.random.default_rng(0).normal(0, 4, (512, 512, 3))  # As hard to compress as a photograph.
photo = 240 * np.dstack([0.5 + 0.4 * np.sin(9 * x + 4 * y * y), y, x * y]) + grain
photo = wb.Texture(photo.clip(0, 255).astype("u1"))
out = wb.Texture.zeros((512, 512, 4), "uint8")"""
CELLS = {
    "a fractal, as a heat map": """\
%%metal julia -i turn -o n --shape (512, 512) --grid (512, 512) --interact turn=(2.0, 4.0, 0.001)
uint2 p = thread_position_in_grid.xy;
float2 z = float2(p) / 170 - 1.5f, c = 0.7885f * float2(cos(turn), sin(turn));
int k = 0;
for (; k < 32 && dot(z, z) < 4; ++k) z = float2(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
n[p.y * 512 + p.x] = k;""",
    "a colour texture, sampled": """\
%%metal zoom -i photo=photo out=out --grid (512, 512) --interact by=(0.8, 1.2, 0.0002)
#include <metal_stdlib>
using namespace metal;
kernel void zoom(texture2d<float> photo, texture2d<float, access::write> out, constant float& by,
                 uint2 p [[thread_position_in_grid]]) {
  constexpr sampler smooth(filter::linear, address::mirrored_repeat);
  out.write(photo.sample(smooth, (float2(p) / 512 - 0.5f) * by + 0.5f), p);
}""",
    "no kernel, ready pictures": """\
import io, itertools, PIL.Image
def encoded(pixels):
    PIL.Image.fromarray(pixels[..., :3]).save(file := io.BytesIO(), "JPEG", quality=90)
    return file.getvalue()
ready = itertools.cycle([encoded(np.asarray(photo)), encoded(np.asarray(out))])
slider, image = ipywidgets.FloatSlider(step=0.01), ipywidgets.Image(value=next(ready))
slider.observe(lambda _: setattr(image, "value", next(ready)), "value")
ipywidgets.VBox([slider, image])""",
    "the texture, by the peer": """\
@ipywidgets.interact(by=(0.8, 1.2, 0.0002))
def peer(by):
    zoom(by, photo, out)
    plt.figure(figsize=(5.12, 5.12), dpi=100).add_axes((0, 0, 1, 1)).imshow(np.asarray(out))
    plt.show()""",
}
RUN = """async index => {
  jupyterapp.shell.currentWidget.content.activeCellIndex = index;
  await jupyterapp.commands.execute("notebook:run-cell");
}"""
# The slider moves at every frame of the screen, and each picture that loads is counted.
DRAG = """async (cell, seconds) => {
  const { noUiSlider: slider } = cell.querySelector(".noUi-target");
  const { min, max } = slider.options.range;
  const start = performance.now();
  let pictures = 0;
  cell.addEventListener("load", () => pictures++, true);
  for (let share = 0; share < 1; share = (performance.now() - start) / 1000 / seconds) {
    slider.set(min + share * (max - min));
    await new Promise(requestAnimationFrame);
  }
  return (1000 * pictures) / (performance.now() - start);
}"""


def rates(page: Page) -> Iterator[float]:
    page.evaluate(RUN, 0)
    for index in range(1, len(CELLS) + 1):
        page.evaluate(RUN, index)
        cell = page.locator(".jp-Notebook .jp-Cell").nth(index)
        cell.locator(".jupyter-widgets img").first.scroll_into_view_if_needed()
        cell.evaluate(DRAG, 1)
        yield cell.evaluate(DRAG, SECONDS)


def main() -> None:
    with open_notebook(SETUP, *CELLS.values()) as (page, _):
        *ours, _, peer = measured = list(rates(page))
    for name, rate in zip(CELLS, measured, strict=True):
        verdict = f"target {TARGET}: {'met' if rate >= TARGET else 'missed'}" * (rate in ours)
        print(f"{name:28}{rate:6.1f} frames a second   {verdict}")
    print(f"The texture follows {ours[-1] / peer:.1f} times as fast as by the peer.")


if __name__ == "__main__":
    main()
