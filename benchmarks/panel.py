"""What the open side panel costs the kernel, the server and Chromium, in a real JupyterLab."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import nbformat
import psutil
from playwright.sync_api import Page, sync_playwright

import workbench

SECONDS = 30
TARGET = 0.5  # Per cent of a core.
# On a thread, so that the notebook is idle and only the memory changes.
CHURN = """
import itertools, threading, time, mlx.core as mx
changing = threading.Event()
def churn():
    for n in itertools.cycle(range(1, 64)):
        changing.wait()
        mx.eval(held := mx.zeros(n << 10))
        time.sleep(0.2)
threading.Thread(target=churn, daemon=True).start()
"""
KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"


@contextlib.contextmanager
def serve(home: Path) -> Iterator[tuple[psutil.Process, str]]:
    """The server, and the address of a blank notebook."""
    (home / "data/labextensions").mkdir(parents=True)
    extension = Path(workbench.__file__).parent / "ui/labextension"
    (home / "data/labextensions/metal-workbench").symlink_to(extension)
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(metadata=metadata), home / "a.ipynb")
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
        found = json.loads((home / f"runtime/jpserver-{server.pid}.json").read_text())
        yield server, f"{found['url']}lab/tree/a.ipynb?token={found['token']}"
    finally:
        server.terminate()
        server.wait()


def run(page: Page, code: str) -> None:
    request = f"async code => (await {KERNEL}.requestExecute({{code}}).done).content.status"
    assert page.evaluate(request, code) == "ok"


def shares(page: Page, server: psutil.Process) -> list[float]:
    """The per cent of a core that the kernel, the server and the browser take."""
    page.wait_for_timeout(5000)
    browser = [p for p in psutil.Process().children(recursive=True) if "chrom" in p.name().lower()]
    groups = server.children(recursive=True), [server], browser

    def spent() -> list[float]:
        return [sum(sum(process.cpu_times()[:2]) for process in group) for group in groups]

    before = spent()
    page.wait_for_timeout(SECONDS * 1000)
    return [100 * (end - start) / SECONDS for start, end in zip(before, spent(), strict=True)]


def measure(page: Page, server: psutil.Process) -> dict[str, list[float]]:
    """What the panel and the gauge add to a notebook that has not loaded the extension."""
    states = {"nothing changing": "changing.clear()", "memory changing": "changing.set()"}

    def in_each_state() -> Iterator[list[float]]:
        for code in states.values():
            run(page, code)
            yield shares(page, server)

    page.wait_for_function(f"{KERNEL}?.status === 'idle'")
    page.evaluate("jupyterapp.shell.collapseLeft()")
    run(page, CHURN)
    page.wait_for_timeout(20_000)  # JupyterLab goes on starting for a while.
    closed = list(in_each_state())
    page.evaluate("jupyterapp.commands.execute('metal-workbench:panel')")
    page.wait_for_selector(".wb-side .wb-history svg")
    return {
        state: [after - before for before, after in zip(without, with_panel, strict=True)]
        for state, without, with_panel in zip(states, closed, in_each_state(), strict=True)
    }


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as home,
        serve(Path(home)) as (server, address),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(address)
        added = measure(page, server)
        browser.close()
    print(f"% of a core that the open panel adds. The target is {TARGET}.")
    print(f"{'':18}" + "".join(f"{name:>15}" for name in ("kernel", "server", "Chromium", "all")))
    for state, values in added.items():
        cells = (f"{v:.2f} {'met' if v <= TARGET else 'missed'}" for v in (*values, sum(values)))
        print(f"{state:18}" + "".join(f"{cell:>15}" for cell in cells))


if __name__ == "__main__":
    main()
