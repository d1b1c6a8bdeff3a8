"""What the open side panel costs the kernel, the server and Chromium, in a real JupyterLab."""

from collections.abc import Iterator

import psutil
from lab import KERNEL, open_notebook
from playwright.sync_api import Page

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
    with open_notebook() as (page, server):
        added = measure(page, server)
    print(f"% of a core that the open panel adds. The target is {TARGET}.")
    print(f"{'':18}" + "".join(f"{name:>15}" for name in ("kernel", "server", "Chromium", "all")))
    for state, values in added.items():
        cells = (f"{v:.2f} {'met' if v <= TARGET else 'missed'}" for v in (*values, sum(values)))
        print(f"{state:18}" + "".join(f"{cell:>15}" for cell in cells))


if __name__ == "__main__":
    main()
