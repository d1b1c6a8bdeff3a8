"""What a kernel costs besides its own time, on the CPU: ``python benchmarks/overhead.py``."""

import gc
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
import psutil

import workbench as wb

ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + {}.0f;"
SUM = """
uint t = thread_position_in_threadgroup.x;
threadgroup float parts[8];
float sum = simd_sum(a[thread_position_in_grid.x] + {}.0f);
if (t % 32 == 0) parts[t / 32] = sum;
threadgroup_barrier(mem_flags::mem_threadgroup);
out[thread_position_in_grid.x] = simd_sum(t % 32 < 8 ? parts[t % 32] : 0);
"""
STEP = """
kernel void step(device float* y, constant float& dt, uint i [[thread_position_in_grid]]) {
  y[i] += dt;
}"""
PROGRAM = "__global__ void add(float* a) { a[threadIdx.x] += 1; } int main() { add<<<1, 1>>>(0); }"


def median_seconds(call: Callable[[], object], count: int) -> float:
    call()
    times = []
    for _ in range(count):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def edit(body: str, array: mx.array) -> Callable[[], object]:
    """Each call compiles a text that no cache has seen."""

    def call() -> None:
        kernel = wb.kernel(body.format(time.time_ns()), inputs=["a"], outputs=["out"])
        mx.eval(kernel(array, device="cpu"))

    return call


def nvcc_seconds() -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "add.cu").write_text(PROGRAM)
        return median_seconds(lambda: subprocess.run(["nvcc", "add.cu"], cwd=folder, check=True), 3)


def footprint() -> tuple[int, int]:
    """The bytes and file descriptors of this process and its worker."""
    gc.collect()
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(p.memory_info().rss for p in family), sum(p.num_fds() for p in family)


def row(what: str, value: float, target: float, unit: str) -> None:
    verdict = "met" if value <= target else "MISSED"
    print(f"{what:52} {value:8.2f} {unit:3} at most {target:4g}  {verdict}")


def flat(what: str, call: Callable[[], object], count: int) -> None:
    """Caches are bounded, not empty: they get as many calls to fill first."""
    marks = []
    for _ in range(2):
        for _ in range(count):
            call()
        wb.engines.engine_for("cpu").synchronize()
        marks.append(footprint())
    (memory, files), (more_memory, more_files) = marks
    row(f"{count:,} {what}: growth in memory", (more_memory - memory) / 2**20, 4, "MB")
    row(f"{count:,} {what}: growth in descriptors", more_files - files, 0, "")


def main() -> None:
    tiny = mx.arange(256.0)
    quickest = median_seconds(edit(ADD, tiny), 9)
    row("edit to result", quickest, 0.5, "s")
    row("edit to result, with barriers", median_seconds(edit(SUM, tiny), 9), 0.5, "s")
    large = median_seconds(edit(SUM, mx.zeros(1 << 20)), 9)
    row("edit to result, with barriers, 1M threads", large, 0.5, "s")
    if shutil.which("nvcc"):
        row("edit to result, over nvcc's time", quickest / nvcc_seconds(), 0.5, "x")

    add = wb.kernel(ADD.format(1), inputs=["a"], outputs=["out"]).with_options(device="cpu")
    row("warm call", 1e6 * median_seconds(lambda: mx.eval(add(tiny)), 2000), 300, "us")

    step = wb.compile(STEP).step
    for size, name in ((256, "1 KB"), (1 << 26, "256 MB")):
        with wb.Buffer.zeros(size, device="cpu") as y:

            def steps() -> None:
                for _ in range(999):
                    step(y, 0.5, grid=256)
                step(y, 0.5, grid=256, timeout=60)  # Waits for them all.

            row(f"launch on a Buffer of {name}", 1e3 * median_seconds(steps, 7), 100, "us")

    kept = wb.Buffer.zeros(256, device="cpu")
    flat("calls", lambda: add(tiny), 10_000)
    flat("steps", lambda: step(kept, 0.5, grid=256), 10_000)
    flat("Buffers", lambda: step(wb.Buffer(tiny, device="cpu"), 0.5, grid=256), 10_000)
    flat("recompiles", edit(ADD, tiny), 200)


if __name__ == "__main__":
    main()
