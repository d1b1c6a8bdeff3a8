import re

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

HOSTILE = "<img src=x onerror=window.hit=1>"
LARGE = re.compile(r"^2\d\d MiB")


@pytest.fixture(scope="module")
def notebook(open_notebook):
    notebook = open_notebook(
        "import os, time, mlx.core as mx, workbench as wb\n"
        "os.environ.update(WORKBENCH_CAPTURES='captures', WORKBENCH_DEVICE='cpu')\n"
        "%load_ext workbench\n%gpu"
    )
    notebook.requests = []
    notebook.page.on("request", lambda request: notebook.requests.append(request.url))
    notebook.run(0)
    return notebook


@pytest.fixture
def board(notebook):
    return notebook.output(0).locator(".wb-dashboard")


def press(board, name, role="button"):
    board.get_by_role(role, name=name, exact=True).first.click()
    expect(board.locator("[aria-busy]")).to_have_count(0)


def figure(board, name):
    return board.locator(f"[data-figure={name}]")


def test_the_gauge_moves_during_an_eval_and_its_buttons_work(notebook, board):
    expect(board.get_by_role("radio", checked=True)).to_contain_text("default")
    press(board, "Limits", "tab")
    board.get_by_label("Memory limit").fill("half typed")
    board.get_by_label("Cache limit").fill("1 GiB")
    board.get_by_label("Cache limit").press("Enter")
    expect(board).to_contain_text("The cache limit is now 1.00 GiB.")
    expect(board.get_by_label("Memory limit")).to_have_value("half typed")
    notebook.run(
        "big, x = mx.ones(256 << 20, mx.uint8), mx.ones((256, 256))\n"
        "while not os.path.exists('seen'):\n    mx.eval(big, x @ x)",
        wait=False,
    )
    expect(figure(board, "active")).to_have_text(LARGE)
    (notebook.folder / "seen").touch()
    notebook.run("del big")
    expect(figure(board, "cache")).to_have_text(LARGE)
    press(board, "Clear cache")
    expect(figure(board, "cache")).to_have_text("0 B")
    expect(figure(board, "peak")).to_have_text(LARGE)
    press(board, "Reset peak")
    expect(figure(board, "peak")).not_to_have_text(LARGE)


def test_hidden_holders_are_named_and_released(notebook, board):
    press(board, "Holders", "tab")
    notebook.run(f"globals()[{HOSTILE!r}] = mx.ones(9); big = mx.ones(256 << 20, mx.uint8); big")
    notebook.run("def fail(x): raise ValueError\nfail(globals().pop('big'))")
    for name in ("Out[", "last traceback", HOSTILE):
        expect(board.locator("[data-slot=holders]")).to_contain_text(name)
    press(board, "Release hidden holders")
    expect(board).to_contain_text("which freed 256 MiB")


def test_tabs_and_the_history_work_during_a_cell(notebook, board):
    with notebook.busy("mx.eval(tall := mx.ones(400 << 20, mx.uint8))"):
        press(board, "History", "tab")
        expect(board.locator(".wb-history .wb-run").last).to_contain_text("mx.eval(tall")
        expect(board.locator(".wb-history svg")).to_contain_text("512 MiB")
        press(board, "Cells", "tab")
        expect(board.get_by_role("cell", name="def fail(x)")).to_be_visible()
    notebook.run("del tall")
    expect(board.get_by_role("tab", selected=True)).to_have_text("Cells")


def test_start_and_stop(notebook, board):
    expect(board.get_by_role("button", name="Stop")).to_be_disabled()
    board.get_by_label("Capture name").fill(HOSTILE)
    press(board, "Start capture")
    expect(board).to_contain_text(f"Recording {HOSTILE}")
    notebook.run("z = x @ x")
    board.get_by_role("button", name="Stop").dblclick()
    expect(board).to_contain_text("Saved the capture")
    expect(board.locator("[data-slot=captures]")).to_contain_text(HOSTILE)
    board.locator("[data-plot=timeline]").scroll_into_view_if_needed()
    expect(board.locator("[data-plot=timeline]")).to_contain_text(HOSTILE)
    expect(board).not_to_contain_text("none to stop")
    press(board, "Show")
    expect(board.locator("[data-plot=timeline]")).to_contain_text("mx.eval")
    assert len(list(notebook.folder.glob("captures/*/timeline.json"))) == 1


def test_capture_next_cell_shows_its_timeline(notebook, board):
    board.get_by_label("Capture name").fill("next" * 15)
    press(board, "Capture next cell")
    output = notebook.run("%%metal twice -i x -o out\nout[thread_position_in_grid.x] = 2;")
    expect(output).to_contain_text("Capture “next")
    output.locator(".jp-OutputArea-child").last.scroll_into_view_if_needed()
    expect(output.locator(".js-plotly-plot")).to_contain_text("cpu kernels")
    expect(board.get_by_role("button", name="Start capture")).to_be_enabled()


@pytest.mark.parametrize("width", [700, 480])
def test_it_fits_a_narrow_window(notebook, board, width):
    notebook.page.set_viewport_size({"width": width, "height": 900})
    fits = "([e, width]) => e.scrollWidth <= e.clientWidth && e.clientWidth < width"
    for tab in ("Cells", "Holders", "Limits", "Captures"):
        press(board, tab, "tab")
        notebook.page.wait_for_function(fits, arg=[board.element_handle(), width])
    show = board.get_by_role("button", name="Show").first.bounding_box()
    assert show["x"] + show["width"] < width
    notebook.page.set_viewport_size({"width": 1280, "height": 900})


def test_the_notebook_stays_small_and_nothing_came_from_elsewhere(notebook, server):
    notebook.js("await panel.context.save()")
    assert (notebook.folder / "a.ipynb").stat().st_size < 200_000
    assert [url for url in notebook.requests if server.url not in url and "//" in url[:8]] == []
    assert notebook.page.evaluate("window.hit") is None


def test_a_second_view_comes_back_after_a_reload(notebook):
    notebook.select(0)
    notebook.js("await app.commands.execute('notebook:create-output-view')")
    second = notebook.page.locator(".jp-LinkedOutputView")
    expect(second.locator(".wb-dashboard")).to_be_visible()
    notebook.js("app.shell.activateById(panel.context ? panel.id : [...app.shell.widgets()][0].id)")
    notebook.reload("cloned-outputs")
    expect(second.locator(".wb-dashboard [data-figure=active]")).to_be_visible()
    notebook.js("[...app.shell.widgets()].find(widget => !widget.context).close()")
    notebook.connected()


def test_after_a_restart_it_shows_no_figure_and_takes_no_click(notebook, board):
    press(board, "Start capture")
    notebook.js("await panel.sessionContext.restartKernel()")
    expect(board.get_by_role("alert")).to_contain_text("stopped or restarted")
    expect(board.locator("[data-figure], button:enabled, input:enabled")).to_have_count(0)
    expect(board).not_to_contain_text("Recording")
    notebook.run(0)
    press(board, "Captures", "tab")
    expect(board.locator("[data-slot=captures] tr").nth(1)).to_contain_text("unfinished")


def test_it_does_not_pass_for_that_of_another_kernel(notebook, board):
    notebook.js("await panel.sessionContext.changeKernel({name: 'python3'})")
    notebook.connected()
    expect(notebook.run("6 * 7")).to_contain_text("42")
    expect(board.get_by_role("alert")).to_contain_text("stopped or restarted")
    notebook.run(0)
    expect(board.get_by_role("button", name="Start capture")).to_be_enabled()


def test_a_snapshot_takes_its_place_when_the_kernel_is_gone(notebook):
    snapshot = notebook.output(0).locator(".wb-snapshot")
    expect(snapshot).to_be_hidden()
    notebook.js("await panel.context.save(); await panel.sessionContext.shutdown()")
    notebook.page.reload()
    expect(notebook.output(0)).to_contain_text("model not found")
    expect(snapshot.get_by_text("Cache, reclaimable")).to_be_visible()
    expect(notebook.output(0).get_by_text("model not found")).to_be_hidden()
