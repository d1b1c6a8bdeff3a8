"""Metal on an NVIDIA card, beside CUDA C and torch: ``python benchmarks/nvidia.py``.

It needs torch. The two sides take turns, each result is checked against torch, and each time is the
median of batches timed with CUDA events.
"""

import statistics
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch

import workbench as wb

HERE = Path(__file__).parent
ROUNDS, BATCH = 9, 20

Timer = Callable[[], float]


def peer(call: Callable[[], object]) -> Timer:
    def timer() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(BATCH):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / BATCH

    return timer


def ours(name: str, inputs: list[Any], want: Any, scalars: list[Any], **options: Any) -> Timer:
    kernel = wb.compile(HERE / "cuda_kernels.metal")[name]
    check = partial(torch.testing.assert_close, rtol=1e-3, atol=1e-3)
    return staged(kernel, inputs, want, scalars, check, **options)


def staged(
    kernel: Any, inputs: list[Any], want: Any, scalars: list[Any], check: Any, **options: Any
) -> Timer:
    buffers = [wb.Buffer(x, device="cuda") for x in (*inputs, torch.zeros_like(want))]
    kernel(*buffers, *scalars, **options)
    check(torch.from_dlpack(buffers[-1]), want)
    engine, planned = kernel._bind(*buffers, *scalars, **options)
    job = engine.stage(planned)
    return lambda: job.run(BATCH) / BATCH


def race(*timers: Timer) -> list[float]:
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def report(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{name:26}{figure:44}{target:12}{'met' if met else 'MISSED'}")


def bandwidth(x: Any) -> None:
    out = torch.empty_like(x)
    memcpy, torch_softmax, copy, softmax = race(
        peer(lambda: out.copy_(x)),
        peer(lambda: torch.softmax(x, 1)),
        ours("copy", [x], x, [], grid=x.numel() // 4, threadgroup=256),
        ours("softmax", [x], torch.softmax(x, 1), [], groups=len(x), threadgroup=256),
    )
    print(f"The card copies at {2 * x.nbytes / memcpy / 1e9:,.0f} GB/s.")
    for name, seconds in (("copy", copy), ("softmax", softmax)):
        report(name, f"{memcpy / seconds:.1%} of that", ">= 90%", memcpy / seconds >= 0.9)
    ratio = torch_softmax / softmax
    report("softmax", f"{ratio:.2f}x the speed of torch.softmax", "> 1x", ratio > 1)


def against_cuda_c(x: Any) -> None:
    device = Device()
    device.set_current()
    options = ProgramOptions(arch=f"sm_{device.arch}")
    module = Program((HERE / "cuda_kernels.cu").read_text(), "c++", options).compile("cubin")
    flat, y = x.flatten()[: 1 << 26], x.flatten()[-(1 << 26) :]
    a, b = flat[: 2 << 22].reshape(2, 2048, 2048)
    u = x.flatten()[: 1 << 27].reshape(512, 512, 512)
    near = sum(u.roll(step, axis) for axis in range(3) for step in (-1, 1))
    inside = torch.nn.functional.pad((near - 6 * u)[1:-1, 1:-1, 1:-1], (1,) * 6)
    for name, inputs, want, scalars, grid, group in (
        ("saxpy", [flat, y], 2 * flat + y, [np.float32(2)], flat.shape, (256,)),
        ("reduction", [flat], flat.reshape(-1, 256).sum(1), [], flat.shape, (256,)),
        ("matmul", [a, b], a @ b, [np.uint32(2048)], a.shape, (16, 16)),
        ("stencil", [u], inside, [np.uint32(512)], u.shape, (64, 4, 1)),
    ):
        out = torch.zeros_like(want)
        blocks = tuple(size // part for size, part in zip(grid, group, strict=True))
        config = LaunchConfig(grid=blocks, block=group)
        arguments = [tensor.data_ptr() for tensor in (*inputs, out)] + scalars
        call = partial(launch, device.default_stream, config, module.get_kernel(name), *arguments)
        metal = ours(name, inputs, want, scalars, grid=tuple(grid), threadgroup=group)
        theirs, seconds = race(peer(call), metal)
        torch.testing.assert_close(out, want, rtol=1e-3, atol=1e-3)
        figure = f"{seconds / theirs:.3f}x CUDA C's {theirs * 1e3:.3f} ms"
        report(name, figure, "<= 1.10x", seconds / theirs <= 1.1)


def overhead() -> None:
    def edit() -> float:
        source = f"uint i = thread_position_in_grid.x; out[i] = x[i] + {uuid.uuid4().int % 10**6};"
        start = time.perf_counter()
        wb.kernel(source, inputs=["x"], outputs=["out"])(np.ones(64, np.float32), device="cuda")
        return time.perf_counter() - start

    seconds = statistics.median(edit() for _ in range(7))
    report("edit to result", f"{seconds:.2f} s", "<= 0.5 s", seconds <= 0.5)
    saxpy = wb.compile(HERE / "cuda_kernels.metal").saxpy
    x, y, out = (wb.Buffer.zeros(1024, device="cuda") for _ in range(3))

    def launches() -> float:
        start = time.perf_counter()
        for _ in range(2000):
            saxpy(x, y, out, 2.0, grid=1024)
        out.array()
        return (time.perf_counter() - start) / 2000

    seconds = statistics.median(launches() for _ in range(5))
    report("a launch on Buffers", f"{seconds * 1e6:.0f} µs", "<= 100 µs", seconds <= 100e-6)


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    data = torch.randn(32768, 4096, device="cuda")
    bandwidth(data)
    against_cuda_c(data)
    overhead()
