"""What a call costs around its kernel, on the default device: ``python benchmarks/resident.py``.

On a card it needs torch. Each time is the median of its runs, and includes the wait for the device.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np

import workbench as wb
from workbench.engines import engine_for

ENGINE, MANY = engine_for(None), 16
ON_A_CARD = ENGINE.device.kind == "cuda"
SIZE = 1 << (26 if ON_A_CARD else 16)  # A long kernel's time on a CPU varies by over 100 µs.

add = wb.kernel("uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];", "a b", "out")


def seconds(call: Callable[[], object], runs: int, batch: int = 1) -> float:
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        for _ in range(batch):
            call()
        ENGINE.synchronize()
        times.append((time.perf_counter() - started) / batch)
    return statistics.median(times[1:])


def into_a_buffer(a: np.ndarray, b: np.ndarray) -> None:
    x, y, z = (wb.Buffer(each) for each in (a, b, a))
    np.testing.assert_array_equal(np.asarray(add(x, y, into=z)), a + b)
    kernel = add.bench(x, y).median
    print(f"{x.device.name}; the kernel adds {SIZE:,} floats in {1e6 * kernel:.0f} µs")
    extra = seconds(lambda: add(x, y, into=z), 200) - kernel
    print(f"on Buffers, with into=: {1e6 * extra:.0f} µs more (target 100)")


def many_buffers() -> None:
    parameters = ", ".join(f"device float* x{n}" for n in range(MANY))
    body = " ".join(f"x{n}[0] += 1;" for n in range(MANY))
    kernel = wb.compile(f"kernel void many({parameters}) {{ {body} }}").many
    buffers = [wb.Buffer.zeros(256) for _ in range(MANY)]
    each = seconds(lambda: kernel(*buffers, grid=1), 5, 500)
    assert np.asarray(buffers[-1])[0] == 6 * 500
    print(f"a launch with {MANY} Buffers: {1e6 * each:.0f} µs (target 50)")


def beside_torch(a: np.ndarray, b: np.ndarray) -> None:
    import torch

    p, q, r = (torch.from_numpy(each).cuda() for each in (a, b, a))
    assert torch.equal(add(p, q, into=r), p + q)
    ours = seconds(lambda: add(p, q, into=r), 9)
    theirs = seconds(lambda: (torch.add(p, q, out=r), torch.cuda.synchronize()), 9)
    print(f"on tensors, with into=: {1e3 * ours:.1f} ms, {ours / theirs:.1f} times torch's time")

    theirs = seconds(lambda: (torch.from_numpy(a).cuda() + torch.from_numpy(b).cuda()).cpu(), 3)
    for name, options in (("to an MLX array", {}), ("into NumPy", {"into": np.empty_like(a)})):
        np.testing.assert_array_equal(add(a, b, **options), a + b)
        ours = seconds(lambda options=options: add(a, b, **options), 3)
        ratio = f"{ours / theirs:.2f} of torch's time"
        print(f"from the host, {name}: {1e3 * ours:.0f} ms, {ratio} (target 1)")


if __name__ == "__main__":
    arrays = np.random.default_rng(0).random((2, SIZE), np.float32)
    into_a_buffer(*arrays)
    many_buffers()
    if ON_A_CARD:
        beside_torch(*arrays)
