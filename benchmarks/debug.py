"""From a cell's run to the debugger on screen: ``python benchmarks/debug.py``.

It needs Playwright and Chromium, and drives a real JupyterLab. Each run has a text that was never
compiled. The peer is the same cell without ``--debug``, until its card is on screen.
"""

import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import Page, sync_playwright

ROUNDS = 5
SETUP = """%load_ext workbench
import numpy as np
small, large = np.ones(256, np.float32), np.ones(1 << 20, np.float32)
wrong = large.copy()
wrong[777_777] = 0"""
BODY = """
threadgroup float s[256];
uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
s[t] = x[i];
for (uint stride = 128; stride > 0; stride /= 2) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (t < stride) s[t] += s[t + stride];
}
threadgroup_barrier(mem_flags::mem_threadgroup);
out[i] = x[i] > SALT ? 0 : s[0] / 256;
"""
# The flags, what --debug is given, and the target in seconds.
CASES = {
    "256 threads": ("-i x=small", "7", 1.5),
    "thread 777,777 of a million": ("-i x=large", "777_777", 3),
    "the writer of a wrong element, of a million": ("-i x=large --ref wrong", "", 3),
}
RUN = """async ([source, wanted]) => {
  const app = window.jupyterapp, panel = app.shell.currentWidget;
  const cell = panel.content.widgets[panel.content.activeCellIndex = 0];
  cell.model.sharedModel.setSource(source);
  cell.model.outputs.clear();
  const started = performance.now(), done = app.commands.execute("notebook:run-cell");
  while (wanted && !cell.node.querySelector(wanted)) {
    const error = cell.model.outputs.toJSON().find((output) => output.output_type === "error");
    if (error) throw new Error(error.evalue);
    await new Promise(requestAnimationFrame);
  }
  await new Promise(requestAnimationFrame);
  const seconds = (performance.now() - started) / 1000;
  await done;
  return seconds;
}"""


@contextmanager
def notebook_address() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
        nbformat.write(notebook, folder / "a.ipynb")
        command = [sys.executable, "-m", "workbench", "lab", "--no-browser", "--port=0"]
        command += "--expose-app-in-browser", "--LabApp.news_url=None"
        command += ("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",)
        command += ("--LabApp.extension_manager=readonly",)
        env = os.environ | {"JUPYTER_RUNTIME_DIR": name, "JUPYTER_CONFIG_DIR": name}
        with (folder / "log").open("w") as log:
            server = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        try:
            while "is running at" not in (said := (folder / "log").read_text()):
                assert server.poll() is None, said
                time.sleep(0.1)
            found = json.loads((folder / f"jpserver-{server.pid}.json").read_text())
            yield f"{found['url']}lab/tree/a.ipynb?token={found['token']}"
        finally:
            server.terminate()
            server.wait()


def seconds(page: Page, flags: str, wanted: str) -> float:
    body = BODY.replace("SALT", str(random.randrange(2, 1 << 24)))
    return page.evaluate(RUN, [f"%%metal mean -o out --threadgroup 256 {flags}{body}", wanted])


def main() -> None:
    with notebook_address() as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page()
        page.goto(address)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            "?.status === 'idle'",
            timeout=120_000,
        )
        page.evaluate(RUN, [SETUP, ""])
        drawn = ".wb-debugger [aria-current]"
        seconds(page, "-i x=small", ".wb-card")
        print(f"The first in this kernel: {seconds(page, '-i x=small --debug', drawn):.2f} s")
        for name, (flags, thread, target) in CASES.items():
            pairs = [
                (
                    seconds(page, flags, ".wb-card"),
                    seconds(page, f"{flags} --debug {thread}", drawn),
                )
                for _ in range(ROUNDS)
            ]
            plain, debugged = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{name}: {debugged:.2f} s, {debugged / plain:.1f} times the plain cell's"
                f" {plain:.2f} s. The target of {target} s is"
                f" {'met' if debugged <= target else 'MISSED'}."
            )


if __name__ == "__main__":
    main()
