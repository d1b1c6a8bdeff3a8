"""The checker beside Oclgrind, and how it scales: ``python benchmarks/check.py``.

It needs ``oclgrind-kernel`` (Debian's ``oclgrind``). Both tools look for races in the same tiled
matmul. Compile time is left out: ours is cached, and Oclgrind's time for one tile is subtracted.
"""

import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import workbench as wb

HERE = Path(__file__).parent
REVERSE = """
threadgroup float s[256];
uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
s[t] = x[i];
threadgroup_barrier(mem_flags::mem_threadgroup);
out[i] = s[255 - t];
"""


def least(call: Callable[[], object], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return min(times)


def oclgrind(n: int) -> float:
    matrix = f"<size={4 * n * n} float fill=1>"
    lines = HERE / "cpu_kernels.cl", "matmul", f"{n} {n} 1", "16 16 1", *[matrix] * 3
    with tempfile.NamedTemporaryFile("w", suffix=".sim") as file:
        print(*lines, f"<size=4 uint> {n}", sep="\n", file=file, flush=True)

        def run(*options: str) -> None:
            command = "oclgrind-kernel", "--data-races", *options, file.name
            assert not subprocess.run(command, check=True, capture_output=True).stderr

        # Its threads contend for locks, so one is often quicker.
        return min(least(run, 1), least(lambda: run("--num-threads", "1"), 2))


def matmul(n: int) -> float:
    kernel = wb.compile(HERE / "cpu_kernels.metal", device="cpu").matmul
    a, b, c = np.random.default_rng(0).standard_normal((3, n, n), np.float32)
    kernel = kernel.with_options(grid=(n, n), threadgroup=(16, 16))
    report = kernel.check(a, b, c, n)
    assert not report.findings
    np.testing.assert_allclose(*report.results.values(), a @ b, atol=1e-3)
    return least(lambda: kernel.check(a, b, c, n), 15)


def scaled(threads: int) -> tuple[float, int]:
    """The seconds of a check, and the most memory that the worker took for it."""
    kernel = wb.kernel(REVERSE, inputs=["x"], outputs=["out"]).with_options(threadgroup=256)
    x = np.ones(threads, np.float32)
    assert not kernel.check(x[:256]).findings
    workers = psutil.Process().children()
    sizes, done = [], threading.Event()

    def watch() -> None:
        while not sizes or not done.wait(0.005):
            sizes.append(sum(worker.memory_info().rss for worker in workers))

    (watcher := threading.Thread(target=watch)).start()
    kernel.check(x)
    done.set()
    watcher.join()
    return least(lambda: kernel.check(x), 3), max(sizes) - sizes[0]


def row(name: str, figure: str, target: str = "", met: bool | None = None) -> None:
    verdict = "" if met is None else "met" if met else "missed"
    print(f"{name:44}{figure:>12}   {target:24}{verdict}")


def main() -> None:
    row("tiled 128² matmul: check", f"{(ours := matmul(128)) * 1e3:.1f} ms")
    if shutil.which("oclgrind-kernel"):
        row(
            "tiled 128² matmul: oclgrind --data-races",
            f"{(peer := oclgrind(128) - oclgrind(16)):.2f} s",
        )
        row("  ratio", f"{peer / ours:.0f}×", "at least 50×", peer >= 50 * ours)
        row("", "", "aim: 100×", peer >= 100 * ours)
    else:
        print("oclgrind-kernel is not installed, so there is no ratio.")

    (seconds, memory), (more_seconds, more_memory) = scaled(1 << 20), scaled(10 << 20)
    row("a million threads with a barrier", f"{seconds:.2f} s", "under 10 s", seconds < 10)
    row("  memory in the worker", f"{memory / 2**20:.0f} MiB")
    for name, ratio in (("time", more_seconds / seconds), ("memory", more_memory / memory)):
        row(f"ten times the threads: {name}", f"{ratio:.1f}×", "in step: at most 13×", ratio <= 13)

    # A new text each time, so that only the headers and the listeners come from the cache.
    for tool in ("check", "profile"):

        def first(tool: str = tool) -> None:
            source = f"{REVERSE} out[i] += {time.time_ns() % 10**7};"
            kernel = wb.kernel(source, inputs=["x"], outputs=["out"])
            getattr(kernel, tool)(np.ones(4096, np.float32), threadgroup=256)

        seconds = least(first, 3)
        row(f"first {tool} of a new kernel", f"{seconds:.2f} s", "about a second", seconds < 1.5)


if __name__ == "__main__":
    main()
