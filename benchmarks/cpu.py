"""The CPU engine beside PoCL and Intel's OpenCL: ``python benchmarks/cpu.py [KERNEL ...]``.

It needs pyopencl, and conda-forge's ``pocl`` and ``intel-opencl-rt``. Point OCL_ICD_VENDORS at
their ``etc/OpenCL/vendors``, and put ``lib`` and ``lib/intel-ocl-cpu`` on LD_LIBRARY_PATH. They
take turns on the same cores, each result is checked against NumPy, and each time is the least of
its runs. A whole call also copies NumPy arrays in and out.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

import workbench as wb
from workbench.core import events

HERE = Path(__file__).parent
ROUNDS = 15
EACH, MEAN = 1.1, 0.55  # Targets, against the faster peer.
PEERS = {"PoCL": "Portable", "Intel": "Intel"}  # By a word of the platform's name.


class Case(NamedTuple):
    name: str
    inputs: list[np.ndarray]
    expected: np.ndarray
    scalars: list[Any]
    grid: tuple[int, ...]
    threadgroup: tuple[int, ...]


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 1 << 24), np.float32)
    flat = (x.size,), (256,)
    yield Case("saxpy", [x, y], 2 * x + y, [np.float32(2)], *flat)
    yield Case("maths", [x], np.exp(-x * x) * np.tanh(x), [], *flat)

    u = x.reshape(256, 256, 256)
    near = sum(np.roll(u, step, axis) for axis in range(3) for step in (-1, 1))
    inside = np.pad((near - 6 * u)[1:-1, 1:-1, 1:-1], 1)
    yield Case("stencil", [u], inside, [np.uint32(256)], u.shape, (64, 4, 1))

    keys = rng.integers(0, 1 << 32, 1 << 22, np.uint32)
    counts = np.bincount(keys % 256).astype(np.uint32)
    yield Case("histogram", [keys], counts, [], keys.shape, (256,))
    yield Case("reduction", [x], x.reshape(-1, 256).sum(1), [], *flat)

    m = x.reshape(4096, 4096)
    yield Case("transposition", [m], m.T.copy(), [np.uint32(4096)], m.shape, (16, 16))
    a, b = x[: 2 << 18].reshape(2, 512, 512)
    yield Case("matmul", [a, b], a @ b, [np.uint32(512)], a.shape, (16, 16))
    rows = np.exp(m[:1024] - m[:1024].max(1, keepdims=True))
    rows /= rows.sum(1, keepdims=True)
    yield Case("softmax", [m[:1024]], rows, [np.uint32(4096)], (1024 * 256,), (256,))


def kernel_seconds(call: Callable[[], object]) -> float:
    heard: list[events.Event] = []
    with events.listen(heard.append):
        call()
    return sum(event.duration for event in heard if event.kind == "launch")


def wall_seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def measure(case: Case, library: Any, context: Any, program: Any, queue: Any) -> list[float]:
    """Our kernel and the peer's, then our whole call and the peer's."""
    ours, theirs = library[case.name], cl.Kernel(program, case.name)
    arrays = [*case.inputs, np.zeros_like(case.expected)]
    buffers = [wb.Buffer(array, device="cpu") for array in arrays]
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    held = [cl.Buffer(context, flags, hostbuf=array) for array in arrays]
    scalars = [scalar.item() for scalar in case.scalars]

    def our_call(arguments: list[Any]) -> None:
        # With a timeout, a launch on Buffers is waited for.
        shape = {"grid": case.grid, "threadgroup": case.threadgroup}
        ours(*arguments, *scalars, **shape, device="cpu", timeout=60)

    def their_kernel() -> float:
        event = theirs(queue, case.grid, case.threadgroup, *held, *case.scalars)
        event.wait()
        return float(event.profile.end - event.profile.start) * 1e-9

    def their_call() -> None:
        for buffer, array in zip(held, arrays, strict=True):
            cl.enqueue_copy(queue, buffer, array)
        their_kernel()
        cl.enqueue_copy(queue, arrays[-1], held[-1])

    our_call(buffers)
    their_call()
    tolerance = 1e-4 * float(np.abs(case.expected).max())
    for result in (np.array(buffers[-1].array()), arrays[-1]):
        np.testing.assert_allclose(result, case.expected, rtol=1e-4, atol=tolerance)
    kernels = [(kernel_seconds(lambda: our_call(buffers)), their_kernel()) for _ in range(ROUNDS)]
    calls = [(wall_seconds(lambda: our_call(arrays)), wall_seconds(their_call)) for _ in range(4)]
    return [*np.min(kernels, axis=0), *np.min(calls, axis=0)]


def growth(library: Any) -> float:
    """How much longer a kernel with barriers takes on ten times the grid, neither in the cache."""
    x, out = (wb.Buffer.zeros(n, device="cpu") for n in (10 << 24, 10 << 16))

    def least(n: int) -> float:
        def call() -> None:
            library.reduction(x, out, grid=n, threadgroup=256, timeout=60)

        return min(kernel_seconds(call) for _ in range(ROUNDS))

    return least(10 << 24) / least(1 << 24)


def verdict(value: float, target: float) -> str:
    return f"{target:6.2f}x  {'met' if value <= target else 'MISSED':6}"


def peer(word: str) -> tuple[Any, Any, Any]:
    """Its context, which Intel's queue does not keep alive, its program and its queue."""
    platform = next(p for p in cl.get_platforms() if word in p.name)
    print(platform.name, platform.version)
    context = cl.Context(platform.get_devices(cl.device_type.CPU))
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    return context, cl.Program(context, (HERE / "cpu_kernels.cl").read_text()).build(), queue


def main(names: list[str]) -> None:
    peers, library = list(map(peer, PEERS.values())), wb.compile(HERE / "cpu_kernels.metal")
    device = next(device for device in wb.devices() if device.kind == "cpu")
    print(f"{device.name}, {device.info['cores']} cores")
    print("kernel, in ms     ours     PoCL    Intel   ratio  target     whole call: ours   theirs")
    ratios = []
    for case in cases():
        if case.name in names or not names:
            times = 1e3 * np.array([measure(case, library, *each) for each in peers])
            ours, theirs, whole, their_whole = times.min(axis=0)
            ratios.append(ours / theirs)
            print(
                f"{case.name:13} {ours:8.2f} {times[0, 1]:8.2f} {times[1, 1]:8.2f}"
                f" {ratios[-1]:6.2f}x {verdict(ratios[-1], EACH)} {whole:12.2f} {their_whole:8.2f}"
            )
    mean = statistics.geometric_mean(ratios)
    print(f"{'geometric mean':40} {mean:6.2f}x {verdict(mean, MEAN)}")
    if not names:
        ratio = growth(library)
        print(f"{'ten times the grid':40} {ratio:6.2f}x {verdict(ratio, 12.5)}")


if __name__ == "__main__":
    main(sys.argv[1:])
