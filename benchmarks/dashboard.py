"""What the dashboard costs, measured in a real Jupyter kernel."""

import json
import os
import subprocess
import sys
import tempfile
import time
from queue import Empty

import psutil
from jupyter_client.manager import start_new_kernel

SECONDS = 10
ROUNDS = 30
WORK = """
def work():
    x, start = mx.ones((64, 64)), time.perf_counter()
    for _ in range(5000):
        mx.eval(x + 1)
    return time.perf_counter() - start
"""
CHURN = """
def churn(stop):
    for n in itertools.cycle(range(1, 64)):
        if stop.wait(0.1):
            return
        mx.eval(held := mx.zeros(n << 14))
stop = threading.Event()
threading.Thread(target=churn, args=[stop]).start()
"""
LOAD = """
import time, mlx.core
from IPython import InteractiveShell
shell, start = InteractiveShell.instance(), time.perf_counter()
shell.run_line_magic("load_ext", "workbench")
print(time.perf_counter() - start)
"""


class Kernel:
    def __init__(self) -> None:
        self.manager, self.client = start_new_kernel()
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.run("import itertools, threading, time, mlx.core as mx, workbench as wb" + WORK)

    def run(self, code: str) -> list[dict]:
        messages: list[dict] = []
        reply = self.client.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", reply["content"]
        return messages

    def number(self, code: str) -> float:
        (result,) = (m for m in self.run(code) if m["msg_type"] == "execute_result")
        return float(result["content"]["data"]["text/plain"])

    def watch(self) -> tuple[float, int]:
        """The share of a core that the kernel takes between cells, and the messages it sends."""
        self._drain(2)
        before = sum(self.process.cpu_times()[:2])
        messages = self._drain(SECONDS)
        return (sum(self.process.cpu_times()[:2]) - before) / SECONDS, messages

    def _drain(self, seconds: float) -> int:
        end, count = time.monotonic() + seconds, 0
        try:
            while self.client.get_iopub_msg(timeout=max(0, end - time.monotonic())):
                count += 1
        except Empty:
            pass
        return count


def measure(kernel: Kernel) -> list[tuple[str, float, float, str]]:
    kernel.run(CHURN)
    churning, _ = kernel.watch()
    kernel.run("stop.set()")

    plain, watched = [], []
    for _ in range(ROUNDS):
        kernel.run("%unload_ext workbench")
        plain.append(kernel.number("work()"))
        shown = kernel.run("%load_ext workbench\n%gpu")
        watched.append(kernel.number("work()"))
    outputs = [m["content"] for m in shown if m["msg_type"] == "display_data"]
    state = kernel.number("import json; len(json.dumps(wb.dashboard().get_state()))")

    idle, messages = kernel.watch()
    kernel.run(CHURN)
    busy, _ = kernel.watch()
    kernel.run("stop.set()")
    return [
        ("kernel CPU, nothing changing", 100 * idle, 2, "% of a core"),
        ("added CPU, memory changing", 100 * (busy - churning), 2, "% of a core"),
        ("slowdown of 5,000 small evals", 100 * (min(watched) / min(plain) - 1), 2, "%"),
        (f"messages in {SECONDS} s, nothing changing", messages, 0, ""),
        ("saved outputs and widget state", (len(json.dumps(outputs)) + state) / 1000, 200, "KB"),
    ]


def load_time() -> float:
    with tempfile.TemporaryDirectory() as folder:  # With bytecode, as after pip's install.
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        command = [sys.executable, "-c", LOAD]
        return min(float(subprocess.check_output(command, env=env)) for _ in range(6))


def main() -> None:
    load = load_time()
    kernel = Kernel()
    try:
        rows = [("%load_ext workbench, after MLX", load, 0.3, "s"), *measure(kernel)]
    finally:
        kernel.manager.shutdown_kernel(now=True)
    print(f"{'':44}{'measured':>10}{'target':>8}")
    for name, value, target, unit in rows:
        verdict = "met" if value <= target else "missed"
        print(f"{name:44}{value:10.2f}{target:8g} {unit:13}{verdict}")


if __name__ == "__main__":
    main()
