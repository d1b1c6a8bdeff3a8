import pytest

expect = pytest.importorskip("playwright.sync_api").expect

SETUP = "import mlx.core as mx  # arrays\na = b = mx.arange(256.0)"
KERNEL = """%%metal add -i a b -o out --ref a + b
uint i = thread_position_in_grid.x;  // don't stop
out[i] = a[i] + b[i];"""


@pytest.fixture(scope="module")
def notebook(open_notebook):
    notebook = open_notebook(SETUP, KERNEL)
    notebook.run(0)
    return notebook


def editor(notebook, index):
    return notebook.cell(index).locator(".cm-content")


def type_in(notebook, text):
    typed = editor(notebook, notebook.add(text))
    typed.click()
    notebook.page.keyboard.press("ControlOrMeta+End")
    return typed


def color(element):
    return element.evaluate("element => getComputedStyle(element).color")


def test_a_metal_cell_is_highlighted_as_metal(notebook):
    def token(index, text):
        return editor(notebook, index).locator("span").get_by_text(text, exact=True)

    expect(editor(notebook, 0)).to_have_attribute("data-language", "python")
    expect(editor(notebook, 1)).to_have_attribute("data-language", "metal")
    assert color(token(1, "// don't stop")) == color(token(0, "# arrays"))
    assert color(token(1, "uint")) == color(token(0, "import")) != color(token(0, "# arrays"))
    assert color(token(1, "--ref")) == color(token(1, "-i")) != color(editor(notebook, 1))


def test_the_magic_needs_no_load_ext(notebook):
    expect(notebook.run(1)).to_contain_text("✓ The result matches the reference")


def test_the_language_follows_the_first_line_as_it_is_typed(notebook):
    typed, keyboard = editor(notebook, notebook.add("")), notebook.page.keyboard
    typed.click()
    keyboard.type("%%metal\nfloat x;")
    expect(typed).to_have_attribute("data-language", "metal")
    keyboard.press("ControlOrMeta+/")
    expect(typed).to_contain_text("// float x;")
    typed.fill("x = 1")
    expect(typed).to_have_attribute("data-language", "python")


def test_the_toolbar_button_captures_its_cell_and_no_other(notebook):
    index = notebook.add("z = a @ b")
    notebook.select(index).locator("[data-command='metal-workbench:capture-cell']").click()
    expect(notebook.output(index).locator(".js-plotly-plot")).to_be_visible()
    assert notebook.run("%load_ext workbench\nprint(z.item())").locator(".wb-card").count() == 0
    assert len(list(notebook.folder.glob("captures/*/*.json"))) == 1


@pytest.mark.parametrize(
    ("word", "offered"),
    [
        ("thread_pos", ["thread_position_in_grid", "thread_position_in_threadgroup"]),
        ("fo", ["for", "fourth"]),
    ],
)
def test_tab_offers_what_fits(notebook, word, offered):
    typed = type_in(
        notebook, f"%%metal k -i a -o out\nint fourth = 0;  // forty\nout[0] = 1-{word}"
    )
    notebook.page.keyboard.press("Tab")
    expect(notebook.page.locator(".jp-Completer-item .jp-Completer-match")).to_have_text(offered)
    notebook.page.keyboard.press("Enter")
    expect(typed.locator(".cm-line").last).to_have_text(f"out[0] = 1-{offered[0]}")


def test_shift_tab_explains_a_built_in(notebook):
    type_in(notebook, "%%metal k -o out\nout[0] = max(1")
    notebook.page.keyboard.press("Shift+Tab")
    expect(notebook.page.locator(".jp-Tooltip")).to_contain_text("T max(T x, T y)")
    notebook.page.keyboard.press("Escape")


def test_an_error_fails_the_cell_with_no_traceback(notebook):
    output = notebook.run(KERNEL.replace("b[i]", "c[i]"))
    count = notebook.js("return panel.content.activeCell.model.executionCount")
    error = output.locator("[data-mime-type='application/vnd.jupyter.stderr']")
    assert error.inner_text().startswith(f"CompileError: cell {count}, line 3: use of undeclared")
    assert "Traceback" not in output.inner_text()


def test_the_card_follows_the_theme_and_fits_a_narrow_window(notebook):
    card = notebook.run(1).locator(".wb-card")
    expect(card).to_contain_text("✓ The result matches the reference")
    light = color(card)
    notebook.theme("dark")
    assert color(card) != light
    notebook.page.set_viewport_size({"width": 420, "height": 800})
    notebook.page.wait_for_function(
        "card => card.getBoundingClientRect().right <= 420 && card.scrollWidth <= card.clientWidth",
        arg=card.element_handle(),
    )


def test_kernels_start_with_capture_enabled(notebook):
    expect(notebook.run("import os; os.environ['MTL_CAPTURE_ENABLED']")).to_contain_text("'1'")


def test_a_metal_file_is_highlighted(notebook):
    (notebook.folder / "k.metal").write_text("kernel void k() {}  // A note.")
    notebook.js(
        "await app.commands.execute('docmanager:open', {path: argument})",
        f"{notebook.folder.name}/k.metal",
    )
    text = notebook.page.locator(".jp-FileEditor .cm-content")
    expect(text).to_have_attribute("data-language", "metal")
    kernel, note = (text.locator("span", has_text=word) for word in ("kernel", "note"))
    assert len({color(kernel), color(note), color(text)}) == 3
