"""A real JupyterLab in Chromium, for the benchmarks that need one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import Page, sync_playwright

import workbench

KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@contextmanager
def open_notebook(*sources: str) -> Iterator[tuple[Page, psutil.Process]]:
    """The page of a notebook of these cells, once its kernel is idle, and the server."""
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), home / "a.ipynb")
        with _served(home) as (server, found), sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            page = browser.new_page(viewport={"width": 1280, "height": 900})
            page.set_default_timeout(120_000)
            page.goto(f"{found['url']}lab/tree/a.ipynb?token={found['token']}")
            page.wait_for_function(f"{KERNEL}?.status === 'idle'")
            yield page, server
            browser.close()


@contextmanager
def _served(home: Path) -> Iterator[tuple[psutil.Process, dict[str, str]]]:
    """The server, and what its runtime file says of it."""
    (home / "data/labextensions").mkdir(parents=True)
    extension = Path(workbench.__file__).parent / "ui/labextension"
    (home / "data/labextensions/metal-workbench").symlink_to(extension)
    env = {f"JUPYTER_{n.upper()}_DIR": str(home / n) for n in ("config", "data", "runtime")}
    env |= {"JUPYTER_PATH": str(home / "data"), "IPYTHONDIR": str(home / "ipython")}
    command = [sys.executable, "-m", "workbench", "lab", "--no-course", "--no-browser", "--port=0"]
    command += ["--expose-app-in-browser", "--LabApp.news_url=None"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly"]
    log = home / "log"
    with log.open("w") as file:
        server = psutil.Popen(
            command, cwd=home, env=os.environ | env, stdin=subprocess.DEVNULL, stderr=file
        )
    try:
        while "is running at" not in log.read_text():
            assert server.poll() is None, log.read_text()
            time.sleep(0.1)
        yield server, json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())
    finally:
        server.terminate()
        server.wait()
