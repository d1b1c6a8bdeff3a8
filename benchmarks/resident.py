"""What a call costs around its kernel on an NVIDIA card: ``python benchmarks/resident.py``.

It needs torch. Each time is the median of its runs, and includes the wait for the card.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch

import workbench as wb
from workbench.engines import engine_for

SIZE, MANY = 1 << 26, 16
ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"


def seconds(call: Callable[[], object], runs: int, batch: int = 1) -> float:
    times = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        for _ in range(batch):
            call()
        engine_for("cuda").synchronize()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - started) / batch)
    return statistics.median(times[1:])


def many_buffers() -> float:
    parameters = ", ".join(f"device float* x{n}" for n in range(MANY))
    body = " ".join(f"x{n}[0] += 1;" for n in range(MANY))
    kernel = wb.compile(f"kernel void many({parameters}) {{ {body} }}", device="cuda").many
    buffers = [wb.Buffer.zeros(256, device="cuda") for _ in range(MANY)]
    each = seconds(lambda: kernel(*buffers, grid=1), 5, 500)
    assert np.asarray(buffers[-1])[0] == 6 * 500
    return each


def main() -> None:
    add = wb.kernel(ADD, "a b", "out").with_options(device="cuda")
    a, b = np.random.default_rng(0).random((2, SIZE), np.float32)
    x, y, z = (wb.Buffer(each, device="cuda") for each in (a, b, a))
    np.testing.assert_array_equal(np.asarray(add(x, y, into=z)), a + b)
    kernel = add.bench(x, y).median
    print(f"{x.device.name}; the kernel adds {SIZE:,} floats in {1e6 * kernel:.0f} µs")
    extra = seconds(lambda: add(x, y, into=z), 50) - kernel
    print(f"on Buffers, with into=: {1e6 * extra:.0f} µs more (target 100)")
    print(f"a launch with {MANY} Buffers: {1e6 * many_buffers():.0f} µs (target 50)")

    p, q, r = (torch.from_numpy(each).cuda() for each in (a, b, a))
    assert torch.equal(add(p, q, into=r), p + q)
    print(f"on torch's tensors, with into=: {1e3 * seconds(lambda: add(p, q, into=r), 5):.1f} ms")

    theirs = seconds(lambda: (torch.from_numpy(a).cuda() + torch.from_numpy(b).cuda()).cpu(), 3)
    for name, options in (("to an MLX array", {}), ("into NumPy", {"into": np.empty_like(a)})):
        ours = seconds(lambda options=options: add(a, b, **options), 3)
        ratio = f"{ours / theirs:.2f} of torch's time"
        print(f"from the host, {name}: {1e3 * ours:.0f} ms, {ratio} (target 1)")


if __name__ == "__main__":
    main()
