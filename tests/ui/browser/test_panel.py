import re

import nbformat
import pytest

expect = pytest.importorskip("playwright.sync_api").expect

HOLD = "import mlx.core as mx; mx.eval(big := mx.ones({} << 20, mx.uint8))"


@pytest.fixture(scope="module")
def notebook(open_notebook):
    return open_notebook("import sys; print(sorted({'mlx', 'workbench.monitor'} & {*sys.modules}))")


@pytest.fixture
def side(notebook):
    return notebook.page.locator(".wb-side")


@pytest.fixture
def gauge(notebook):
    return notebook.page.locator(".wb-status")


def active(side):
    return side.locator("[data-figure=active]").last


def open_beside(notebook, name, kernel):
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel}}
    if not (path := notebook.folder / name).exists():
        nbformat.write(nbformat.v4.new_notebook(metadata=metadata), path)
    switch_to(notebook, name)


def switch_to(notebook, name):
    path = f"{notebook.folder.name}/{name}"
    notebook.js("await app.commands.execute('docmanager:open', {path: argument})", path)
    notebook.page.wait_for_function(
        "path => jupyterapp.shell.currentWidget.context?.path === path", arg=path
    )
    notebook.connected()


def test_nothing_runs_until_the_extension_is_loaded(notebook, gauge):
    expect(notebook.run(0)).to_have_text(re.compile(r"\[\]"))
    expect(gauge).to_be_hidden()


def test_the_gauge_and_the_panel_start_during_a_cell(notebook, side, gauge):
    with notebook.busy(f"%load_ext workbench\n{HOLD.format(100)}"):
        expect(gauge).to_contain_text("100 MiB")
        gauge.click()
        expect(active(side)).to_have_text("100 MiB")
        expect(side.get_by_role("img", name="Memory over time")).to_be_visible()
        side.get_by_role("tab", name="Holders").click()
        expect(side.get_by_text("Waiting for the running cell")).to_be_visible()
    expect(side.locator("[data-slot=holders]")).to_contain_text("big")


def test_it_comes_back_after_a_reload_even_during_a_cell(notebook, side, gauge):
    with notebook.busy(HOLD.format(110)):
        notebook.reload('"current":"metal-workbench-panel"')
        expect(active(side)).to_have_text("110 MiB")
        expect(gauge).to_contain_text("110 MiB")
    notebook.connected()


def test_it_comes_back_after_a_restart_and_leaves_no_trace(notebook, side):
    side.get_by_role("button", name="Start capture").click()
    expect(side).to_contain_text("Recording")
    notebook.js("await panel.sessionContext.restartKernel()")
    expect(active(side)).to_have_text("0 B")
    side.get_by_role("tab", name="Captures").click()
    expect(side.get_by_text("unfinished")).to_be_visible()
    output = notebook.run(
        "%load_ext workbench\nprint(len(In), Out, [n for n in dir() if n[0] > '_'])"
    )
    expect(output).to_have_text("2 {} ['exit', 'get_ipython', 'open', 'quit']")


def test_it_comes_back_after_a_crash(notebook, side):
    notebook.run(HOLD.format(120))
    expect(active(side)).to_have_text("120 MiB")
    notebook.run("import os; os._exit(1)", wait=False)
    expect(active(side)).to_have_text("0 B")
    notebook.page.locator(".jp-Dialog .jp-mod-accept").click()


@pytest.mark.parametrize(("scheme", "own", "other"), [("light", 130, 140), ("dark", 150, 160)])
def test_it_follows_the_notebook_and_the_theme(notebook, side, gauge, scheme, own, other):
    notebook.theme(scheme)
    notebook.run(HOLD.format(own))
    open_beside(notebook, "b.ipynb", "python3")
    notebook.run(HOLD.format(other))
    expect(active(side)).to_have_text(f"{other} MiB")
    switch_to(notebook, "a.ipynb")
    expect(active(side)).to_have_text(f"{own} MiB")
    expect(gauge).to_contain_text(f"{own} MiB")
    for text in (active(side), gauge):
        red = re.search(r"\d+", text.evaluate("e => getComputedStyle(e).color"))[0]
        assert (int(red) > 128) == (scheme == "dark")
    assert side.evaluate("e => e.scrollWidth <= e.clientWidth")


def test_it_says_why_it_has_nothing_to_show(notebook, side, gauge):
    open_beside(notebook, "c.ipynb", "bare")
    expect(side).to_contain_text("This kernel lacks the metal-workbench package")
    expect(gauge).to_be_hidden()
    expect(notebook.run("import sys; print(hasattr(sys, 'last_value'))")).to_have_text("False")
    switch_to(notebook, "a.ipynb")
    expect(gauge).to_be_visible()
    notebook.js("await panel.sessionContext.shutdown()")
    expect(side).to_have_text("This notebook has no kernel.")
    expect(gauge).to_be_hidden()
    notebook.js("for (const each of [...app.shell.widgets()]) each.dispose()")
    expect(side).to_contain_text("Open a notebook")
