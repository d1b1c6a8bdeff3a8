"""What a call costs on the Metal engine, beside the same call in plain MLX.

Both only add a node to MLX's graph. Off a Mac, MLX does that while it traces an export.
"""

import sys
import timeit
from contextlib import ExitStack
from pathlib import Path

import mlx.core as mx

import workbench as wb

BODY = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"
CALLS = 2000


def main() -> None:
    metal_kernel, x = mx.fast.metal_kernel, mx.ones(1024)
    plain = metal_kernel("add", ["a", "b"], ["out"], BODY)
    add = wb.kernel(BODY, ["a", "b"], ["out"], name="add")
    calls = {
        "plain MLX": lambda: plain(
            inputs=[x, x],
            output_shapes=[x.shape],
            output_dtypes=[x.dtype],
            grid=(x.size, 1, 1),
            threadgroup=(256, 1, 1),
        ),
        "wb.kernel": lambda: add(x, x),
    }
    best = dict.fromkeys(calls, float("inf"))

    def measure(unused: mx.array) -> mx.array:
        for _ in range(15):
            for name, call in calls.items():
                best[name] = min(best[name], timeit.timeit(call, number=CALLS) / CALLS)
        return unused

    with ExitStack() as stack:
        if wb.default_device().kind == "metal":
            measure(x)
        else:
            sys.path.append(str(Path(__file__).parents[1] / "tests"))
            import fake_mac

            mac = stack.enter_context(fake_mac.pretend())
            add(x, x)  # The first call evaluates, so it needs the stand-in. The rest go to MLX.
            add._shortcuts.clear()
            fake_mac.lazy._kernel.cache_clear()
            mx.fast.metal_kernel = metal_kernel
            mx.export_function(lambda _: None, measure, x)
            assert len(mac.calls) == 1, "the stand-in was timed"

    for name, seconds in best.items():
        print(f"{name:<12}{seconds * 1e6:6.1f} µs a call")
    ratio = best["wb.kernel"] / best["plain MLX"]
    print(f"ratio       {ratio:6.1f}    target: at most 2    {'met' if ratio <= 2 else 'missed'}")


if __name__ == "__main__":
    main()
