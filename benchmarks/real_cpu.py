"""Real work on the CPU engine, each beside its peer: ``python benchmarks/real_cpu.py [FILE]``.

The two take turns, and each time is the least of its runs. FILE is ggml's ``ggml-metal.metal``.
"""

import struct
import sys
import time
from collections.abc import Callable
from pathlib import Path

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.core import events

HEADERS = "utils", "steel/gemm/gemm", "steel/gemm/kernels/steel_gemm_fused"
SIDE, TILE, DEPTH = 1024, 64, 16
ROUNDS = 9


def seconds(call: Callable[[], object]) -> tuple[float, float]:
    """Of the whole call, and of the kernels in it."""
    heard: list[events.Event] = []
    with events.listen(heard.append):
        started = time.perf_counter()
        call()
        whole = time.perf_counter() - started
    return whole, sum(event.duration for event in heard if event.kind == "launch")


def steel_gemm() -> Callable[[wb.Buffer, wb.Buffer, wb.Buffer], None]:
    """MLX's own matrix product, from the headers of its wheel."""
    text = "".join(f'#include "mlx/backend/metal/kernels/{name}.h"\n' for name in HEADERS)
    sizes = f"{TILE}, {TILE}, {DEPTH}, 2, 2"
    text += f'instantiate_kernel("steel", gemm, float, {sizes}, false, false, float)'
    kernel, tiles = wb.compile(text, device="cpu").steel, (SIDE // TILE,) * 2
    shape = struct.pack("8i3q4i", *[SIDE] * 6, *tiles, 0, 0, 0, 0, SIDE // DEPTH, 1, 0)
    constants = dict.fromkeys(["has_batch", "use_out_source", "do_axpby"], False)
    constants |= dict.fromkeys(["align_M", "align_N", "align_K"], True)
    # With a timeout, a launch on Buffers is waited for.
    options = {"groups": tiles, "threadgroup": (32, 2, 2), "constants": constants, "timeout": 600}
    return lambda a, b, out: kernel(a, b, out, shape, **options)


def matmul() -> None:
    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    gemm, held = steel_gemm(), [wb.Buffer(x, device="cpu") for x in (a, b, a)]
    gemm(*held)
    assert wb.matches(held[2], a @ b)
    times = []
    for _ in range(ROUNDS):
        times.append((seconds(lambda: gemm(*held))[1], seconds(lambda: a @ b)[0]))
        time.sleep(0.2)  # NumPy's threads spin for a while.
    ours, numpy = 2 * SIDE**3 / np.min(times, axis=0) / 1e9
    share = f"{ours / numpy:.0%} of NumPy's {numpy:.0f}"
    print(f"steel GEMM, {SIDE}³ floats: {ours:.0f} GFLOP/s, {share} (target 30%)")


def large_call() -> None:
    add = wb.kernel("uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];", "a b", "out")
    a, b = (mx.random.normal((1 << 24,)) for _ in range(2))
    assert mx.array_equal(add(a, b, device="cpu"), a + b)
    calls = lambda: add(a, b, device="cpu"), lambda: mx.eval(a + b)
    for cache in "as it starts", "raised to 1 GiB":
        times = np.min([[*map(seconds, calls)] for _ in range(ROUNDS)], axis=0)
        (whole, kernel), (own, _) = 1e3 * times
        print(
            f"a call on two MLX arrays of 16M floats, with MLX's cache {cache}: {whole:.0f} ms,"
            f" {whole / kernel:.1f} times its kernel (target 4); MLX's own a + b: {own:.0f} ms"
        )
        mx.set_cache_limit(1 << 30)


def edit(path: Path) -> None:
    """The peer is the same edit, in a file that holds only that kernel."""
    whole, out = path.read_text(), np.zeros(64, np.float32)
    start = whole.index("kernel void kernel_arange_f32")
    alone = '#include "ggml-metal-impl.h"\n' + whole[start : whole.index("\n}", start) + 2]

    def edited(text: str) -> None:
        text = text.replace("args.step * i0;", f"args.step * i0 + 0 * {time.time_ns()};")
        library = wb.compile(text, include=path.parents[:2], device="cpu")
        library.kernel_arange_f32(struct.pack("qff", 64, 1, 2), out.view("u1"), grid=32)
        assert wb.matches(out, 1 + 2 * np.arange(64.0))

    times = [(seconds(lambda: edited(whole)), seconds(lambda: edited(alone))) for _ in range(4)]
    long, short = np.min(times, axis=0)[:, 0]
    print(f"an edit of {path.name}: {long:.1f} s (target 1), {long / short:.0f} times the peer's")


if __name__ == "__main__":
    matmul()
    large_call()
    for name in sys.argv[1:]:
        edit(Path(name).resolve())
