"""Real JupyterLab, started by ``workbench lab``, in real Chromium."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import nbformat
import pytest

import workbench

PATIENCE = 40  # Seconds. Only a failing test waits this long.
OFFLINE = [
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
]
EXTENSION = Path(workbench.__file__).parent / "ui/labextension"
WITHOUT_PACKAGE = (
    "import sys; sys.modules['workbench'] = None; import ipykernel.kernelapp as app;"
    "app.launch_new_instance()"
)
BARE_KERNEL = {
    "argv": [sys.executable, "-c", WITHOUT_PACKAGE, "-f", "{connection_file}"],
    "display_name": "Bare",
    "language": "python",
}
SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "apputils-extension/themes": {"adaptive-theme": True},  # Follows the browser's colour scheme.
    "notebook-extension/tracker": {"windowingMode": "none"},  # Keeps every cell in the page.
}


def unavailable(reason):
    (pytest.fail if os.environ.get("WORKBENCH_REQUIRE_BROWSER") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def chromium():
    # Not for the session: Playwright keeps an event loop running, under which asyncio.run fails.
    try:
        from playwright.sync_api import expect, sync_playwright
    except ImportError:
        unavailable("playwright is not installed")
    names = ("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        found = map(shutil.which, (*names, playwright.chromium.executable_path))
        path = next(filter(None, found), None)
        if not path:
            unavailable("there is no Chromium: install it, or run `playwright install chromium`")
        expect.set_options(timeout=PATIENCE * 1000)
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


@dataclass
class Server:
    url: str  # Ends with a slash.
    token: str
    root: Path


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    home, root = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("served")
    for plugin, values in SETTINGS.items():
        path = home / f"config/lab/user-settings/@jupyterlab/{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(values))
    folders = {f"JUPYTER_{name.upper()}_DIR": home / name for name in ("config", "data", "runtime")}
    # The tree's own extension, and not the copy that pip made.
    (home / "tree/labextensions").mkdir(parents=True)
    (home / "tree/labextensions/metal-workbench").symlink_to(EXTENSION)
    (home / "tree/kernels/bare").mkdir(parents=True)
    (home / "tree/kernels/bare/kernel.json").write_text(json.dumps(BARE_KERNEL))
    folders["JUPYTER_PATH"] = home / "tree"
    command = [sys.executable, "-m", "workbench", "lab", "--no-browser", "--port=0", *OFFLINE]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [*command, "--expose-app-in-browser"],
            cwd=root,
            env={**os.environ, **folders, "IPYTHONDIR": home / "ipython", "WORKBENCH_CAPTURES": ""},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in (said := (home / "log").read_text()):
            assert process.poll() is None and time.monotonic() < deadline, said
            time.sleep(0.1)
        found = json.loads((home / f"runtime/jpserver-{process.pid}.json").read_text())
        yield Server(found["url"], found["token"], root)
    finally:
        process.terminate()
        process.wait(PATIENCE)


class Notebook:
    """An open notebook with a running kernel. ``page`` is Playwright's."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def js(self, body, argument=None):
        """Run JavaScript that can use ``app``, the notebook's ``panel`` and ``argument``."""
        start = "const app = window.jupyterapp, panel = app.shell.currentWidget;"
        return self.page.evaluate(f"async argument => {{ {start} {body} }}", argument)

    def cell(self, index):
        return self.page.locator(".jp-Notebook:visible .jp-Cell").nth(index)

    def output(self, index):
        return self.cell(index).locator(".jp-Cell-outputArea")

    def select(self, index):
        self.js("panel.content.activeCellIndex = argument; panel.content.deselectAll()", index)
        return self.cell(index)

    def add(self, source):
        """Append a code cell, and return its index."""
        return self.js(
            "const cells = panel.model.sharedModel;"
            "cells.addCell({cell_type: 'code', source: argument}); return cells.cells.length - 1",
            source,
        )

    def run(self, cell, wait=True):
        """Run the cell at an index, or a new one with this source. Returns its output area."""
        index = self.add(cell) if isinstance(cell, str) else cell
        self.select(index)
        self.js(f"{'await' if wait else ''} app.commands.execute('notebook:run-cell')")
        return self.output(index)

    def connected(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            "?.connectionStatus === 'connected'"
        )
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(50)

    def reload(self, layout):
        """Once the saved layout holds this text. JupyterLab puts saving it off for a moment."""
        fetch = (
            "const {data} = await app.serviceManager.workspaces.fetch(argument);"
            "return JSON.stringify(data['layout-restorer:data'] ?? {})"
        )
        self.js("await panel.context.save()")
        self.until(lambda: layout in self.js(fetch, self.folder.name))
        self.page.reload()

    @contextlib.contextmanager
    def busy(self, source="pass"):
        """Keeps a cell running, after ``source``, for the whole block."""
        flag = self.folder / "busy"
        wait = f"import os, time; open({str(flag)!r}, 'w').close()\n"
        self.run(f"{source}\n{wait}while os.path.exists({str(flag)!r}): time.sleep(0.05)", False)
        self.until(flag.exists)
        try:
            yield
        finally:
            flag.unlink()

    def theme(self, scheme):
        """Switch to ``"light"`` or ``"dark"``."""
        self.page.emulate_media(color_scheme=scheme)
        themed = f"body[data-jp-theme-name='JupyterLab {scheme.title()}']"
        self.page.wait_for_selector(themed, state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")


@pytest.fixture(scope="module")
def open_notebook(chromium, server):
    """Opens a new notebook of these cells, in a folder of its own, until the module's tests end.

    That takes seconds, so share one between tests where you can.
    """
    opened = []

    def open_notebook(*sources):
        folder = server.root / uuid.uuid4().hex[:8]
        folder.mkdir()
        cells = [nbformat.v4.new_code_cell(source) for source in sources or [""]]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "a.ipynb")
        page = chromium.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(PATIENCE * 1000)
        address = f"{server.url}lab/workspaces/{folder.name}/tree/{folder.name}/a.ipynb"
        page.goto(f"{address}?token={server.token}")
        opened.append(Notebook(page, folder))
        opened[-1].connected()
        opened[-1].js("await panel.sessionContext.session.kernel.info; app.shell.collapseLeft()")
        return opened[-1]

    yield open_notebook
    for notebook in opened:
        notebook.js("await app.serviceManager.sessions.shutdownAll()")
        notebook.page.close()
