"""Each control of the debugger, against values that are worked out by hand."""

import re

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

SETUP = '''
import os, time, numpy as np, workbench as wb
%load_ext workbench
k = wb.kernel("""threadgroup float s[64];
uint t = thread_position_in_threadgroup.x;
float mine;
mine = twice(x[t]);  // <img src=x onerror=window.hit=1>
s[t] = mine;
float early = s[63];
threadgroup_barrier(mem_flags::mem_threadgroup);
for (uint stride = 32; stride > 0; stride /= 2) {
  if (t < stride) s[t] += s[t + stride];
  threadgroup_barrier(mem_flags::mem_threadgroup);
}
if (t > 64)
  mine = 0;
Pair pair; pair.h = half2(0.1h, t); pair.at = x + t; pair.bits = -3;
simdgroup_float8x8 tile; simdgroup_load(tile, x);
bfloat b = bfloat(1.5f); long big = -(1l << 60); float tiny = 1e-7f * t; float4 v; v.y = NAN;
if (t == 0) out[0] = s[0];
""", ["x"], ["out"], name="total", header="""float twice(float a) {
  float doubled = 2 * a;
  return doubled;
}
struct Pair { half2 h; const device float* at; int bits : 4; };""")
trace = k.debug(np.arange(64, dtype=np.float32), shape=1, grid=64, threadgroup=64, thread=3)
trace
'''
ENDLESS = '''
wb.kernel("""threadgroup int s[2];
for (int n = 0; ; ++n) { s[0] = n; if (n == 30000) break; }
out[0] = 1;""", ["x"], ["out"]).debug(np.ones(64), thread=40)
'''
CELL = """%%metal rows -i image canvas --grid 4 --ref want --debug
#include <metal_stdlib>
using namespace metal;
kernel void rows(texture2d<float> image, texture2d<float, access::write> out,
                 uint y [[thread_position_in_grid]]) {
  float sum = 0;
  for (uint x = 0; x < 6; ++x) sum += image.read(uint2(x, y)).x;
  if (y == 2) sum -= 1 + image.read(uint2(6, y)).x;
  out.write(sum, uint2(0, y));
}"""


class Debugger:
    def __init__(self, output):
        self.root = output.locator(".wb-debugger")
        self.slider = self.root.get_by_role("slider")
        self.thread = self.root.get_by_label("Thread", exact=True)
        self.threads = self.group("Threads").locator(".wb-heat > i")
        self.accesses = self.group("Accesses")

    def group(self, name):
        return self.root.get_by_role("group", name=name, exact=True)

    def press(self, name, **how):
        self.root.get_by_role("button", name=name).first.click(**how)

    def row(self, line):
        return self.root.locator(f"[data-line='{line}']")

    def is_at(self, line, values=None):
        expect(self.root.locator("[aria-current]")).to_have_attribute("data-line", str(line))
        if values is not None:
            expect(self.row(line).locator(".wb-values")).to_have_text(values)

    def variable(self, name):
        return self.root.locator(f"[data-variable={name}]")

    def numbers(self, name):
        cells = self.group(name).locator(".wb-heat > i").all_text_contents()
        return [float(text) if text else None for text in cells]


@pytest.fixture(scope="module")
def notebook(open_notebook):
    notebook = open_notebook(SETUP)
    notebook.errors = []
    notebook.page.on("pageerror", lambda error: notebook.errors.append(error))
    notebook.run(0)
    # All browsing happens while the kernel is busy.
    notebook.run("while not os.path.exists('done'): time.sleep(0.05)", wait=False)
    yield notebook
    (notebook.folder / "done").touch()
    assert not notebook.errors


@pytest.fixture
def view(notebook):
    view = Debugger(notebook.output(0))
    view.thread.select_option("3")
    view.slider.fill("1")
    return view


def test_the_buttons(view):
    view.is_at(2, "t = 3")
    view.press("Next")
    view.is_at(3, "")
    expect(view.variable("mine")).to_contain_text("not set")
    view.press("Next")
    view.press("Into")
    view.is_at(1, "a = 3.0")
    expect(view.group("Variables")).to_contain_text("called by total")
    view.press("Into")
    view.is_at(2, "doubled = 6.0")
    view.press("Out")
    view.is_at(4, "mine = 6.0")
    view.press("Back")
    view.is_at(4, "")
    view.press("Barrier")
    view.is_at(7)
    view.press("Iteration")
    view.is_at(8, "stride = 32")
    view.press("Next")
    view.is_at(9, "s[3] = 76.0")
    view.press("Iteration")
    view.is_at(9, "s[3] = 216.0")
    view.press("Iteration", modifiers=["Shift"])
    view.is_at(9, "s[3] = 76.0")


def test_the_keys_the_slider_and_a_click_on_a_line(view):
    walk = {"ArrowRight": 3, "b": 7, "i": 8, "End": 17, "Shift+B": 10, "ArrowLeft": 9, "Home": 2}
    for key, line in walk.items():
        view.root.press(key)
        view.is_at(line)
    view.slider.fill("3")
    for key, line in ("ArrowDown", 1), ("ArrowUp", 4):
        view.root.press(key)
        view.is_at(line)
    expect(view.root.get_by_role("status").first).to_have_text("step 7 of 34")
    for stride in 32, 16:
        view.row(8).click()
        view.is_at(8, f"stride = {stride}")
    expect(view.variable("stride")).to_have_class(re.compile("wb-changed"))
    expect(view.variable("stride")).to_contain_text("16 was 32")
    expect(view.variable("t")).not_to_have_class(re.compile("wb-changed"))
    expect(view.root.locator(".wb-never")).to_have_count(1)
    view.row(13).click()
    view.is_at(8)
    expect(view.row(13)).to_have_class(re.compile("wb-never"))
    view.root.get_by_role("tab", name="header").click()
    view.row(2).click()
    view.is_at(2, "doubled = 6.0")


def test_a_variable_across_the_threads(view):
    view.row(5).click()
    assert view.numbers("Threads") == [2 * t for t in range(64)]
    view.variable("t").get_by_role("button", name="t", exact=True).click()
    view.row(9).click()
    view.row(9).click()
    assert view.numbers("Threads") == [*range(16), *[None] * 48]
    expect(view.group("Threads").locator(".wb-heat > .wb-inactive")).to_have_count(48)
    view.threads.nth(10).click()
    expect(view.thread).to_have_value("10")
    view.is_at(9, "s[10] = 272.0")
    view.threads.nth(40).click()
    view.is_at(9, "")
    expect(view.variable("stride")).to_contain_text("16")
    view.row(14).click()
    view.variable("pair").get_by_role("button", name="pair", exact=True).click()
    view.root.get_by_label("Part").select_option(".h.y")
    assert view.numbers("Threads") == [*range(64)]


def test_threadgroup_memory_and_who_wrote_it(view):
    assert view.numbers("Threadgroup s") == [None] * 64
    view.row(9).click()
    s = [2 * t for t in range(64)]
    assert view.numbers("Threadgroup s") == [s[t] + s[t + 32] for t in range(32)] + s[32:]
    expect(view.group("Threadgroup s").locator(".wb-heat > .wb-read")).to_have_text(["76", "70"])
    expect(view.group("Threadgroup s").locator(".wb-heat > .wb-written")).to_have_text(["76"])
    expect(view.accesses).to_contain_text("read s[35] = 70.0 written by thread 35, line 5")
    view.press("thread 35, line 5")
    expect(view.thread).to_have_value("35")
    view.is_at(5, "s[35] = 70.0")
    view.group("Threadgroup s").locator(".wb-heat > i").nth(7).click()
    view.is_at(5, "s[7] = 14.0")
    view.press("Next")
    late = "read s[63] is not set. The write of thread 63, line 5 had not happened yet"
    expect(view.accesses).to_contain_text(late)
    assert view.numbers("Threadgroup s") == [*s[:63], None]


def test_values_of_each_kind_stay_text(notebook, view):
    view.root.press("End")
    texts = {
        "pair": "{h: (0.099976, 3.0), at: &x[3], bits: -3}",
        "b": "1.5",
        "big": str(-(2**60)),
        "tiny": "3e-07",
        "v": "(?, nan, ?, ?)",
        "x": "&x[0]",
    }
    for name, text in texts.items():
        expect(view.variable(name).locator("output")).to_have_text(text)
    expect(view.root.get_by_role("table", name="tile").locator("td")).to_have_text(
        [f"{n}.0" for n in range(64)]
    )
    view.press("Open pair")
    expect(view.root.get_by_role("table", name="pair")).to_contain_text(".at&x[3]")
    expect(view.row(4)).to_contain_text("<img src=x onerror=window.hit=1>")
    assert notebook.page.evaluate("window.hit") is None
    # The listing that stands in for the widget has the same values.
    listing = notebook.output(0).locator(".wb-traced").first
    expect(listing).to_be_hidden()
    shown = [text for text in view.root.locator(".wb-values").all_text_contents() if text]
    assert [f"// {text}" for text in shown] == listing.locator("b").all_text_contents()


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_it_fits_a_narrow_window_in_each_theme(notebook, view, scheme):
    notebook.theme(scheme)
    notebook.page.set_viewport_size({"width": 700, "height": 900})
    view.row(9).click()
    assert view.root.evaluate("e => e.scrollWidth <= e.clientWidth")
    red = view.root.evaluate("e => +getComputedStyle(e).color.match(/\\d+/)[0]")
    assert (red > 128) == (scheme == "dark")
    notebook.page.set_viewport_size({"width": 1280, "height": 900})


def test_a_cell_opens_at_the_first_wrong_write(notebook):
    (notebook.folder / "done").touch()
    notebook.run(
        "image, want = np.ones((4, 6), 'f'), np.full((4, 1), 6, 'f')\n"
        "canvas = wb.Texture.zeros((4, 1))"
    )
    view = Debugger(notebook.run(CELL))
    expect(view.thread).to_have_value("2")
    view.is_at(9, "out[2] = 5.0")
    view.press("Back")
    view.is_at(8, "sum = 5.0, bad read of image at (6, 2)")
    assert view.numbers("Threads") == [None, None, 5, None]
    view.press("Back")
    view.is_at(7, "x = 6, sum = 6.0")


def test_a_long_loop_says_what_was_kept_and_a_closed_widget_leaves_the_listing(notebook):
    (notebook.folder / "done").touch()
    view = Debugger(output := notebook.run(ENDLESS))
    expect(view.root).to_contain_text("Only its first 20,000 steps were kept.")
    view.root.press("End")
    view.is_at(2, "n = 19999, s[0] = 19999")
    expect(view.root.locator(".wb-never")).to_have_count(0)
    expect(view.group("Threads").locator(".wb-heat > .wb-cut")).to_have_count(63)
    notebook.run("import ipywidgets; ipywidgets.Widget.close_all()")
    expect(output.locator(".wb-traced")).to_be_visible()
