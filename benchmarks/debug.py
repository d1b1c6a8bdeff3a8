"""From a cell's run to the debugger on screen: ``python benchmarks/debug.py``.

It needs Playwright and Chromium, and drives a real JupyterLab. Each run has a text that was never
compiled. The peer is the same cell without ``--debug``, until its card is on screen.
"""

import random
import statistics

from lab import open_notebook
from playwright.sync_api import Page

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


def seconds(page: Page, flags: str, wanted: str) -> float:
    body = BODY.replace("SALT", str(random.randrange(2, 1 << 24)))
    return page.evaluate(RUN, [f"%%metal mean -o out --threadgroup 256 {flags}{body}", wanted])


def main() -> None:
    with open_notebook("") as (page, _):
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
