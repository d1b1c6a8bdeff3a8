"""How long `verify` takes on small kernels: ``python benchmarks/verify.py``.

Each text is new, so the time includes its compiles: a run's and a check's, for each float type.
"""

import time

import mlx.core as mx

import workbench as wb

ADD = "uint i = thread_position_in_grid.x; out[i] = a[i] + b[i];"
SOFTMAX = """
uint t = thread_position_in_threadgroup.x, n = x_shape[1];
uint row = threadgroup_position_in_grid.x * n;
float top = -INFINITY, sum = 0;
for (uint j = t; j < n; j += 32) top = max(top, float(x[row + j]));
top = simd_max(top);
for (uint j = t; j < n; j += 32) sum += exp(x[row + j] - top);
sum = simd_sum(sum);
for (uint j = t; j < n; j += 32) out[row + j] = T(exp(x[row + j] - top) / sum);
"""
MATMUL = """
uint2 p = thread_position_in_grid.xy;
uint inner = b_shape[0], n = b_shape[1];
float sum = 0;
for (uint k = 0; k < inner; ++k) sum += a[p.y * inner + k] * b[k * n + p.x];
out[p.y * n + p.x] = T(sum);
"""
BY_ROW = {"groups": lambda x: len(x), "threadgroup": 32}
BY_ELEMENT = {"shape": lambda a, b: (len(a), b.shape[1]), "grid": lambda a, b: (b.shape[1], len(a))}


def measure(name, source, shapes, reference, options, right=True) -> None:
    source += f"if (thread_position_in_grid.x == {10**8 + time.time_ns() % 10**8}) return;"
    kernel = wb.kernel(source, inputs=list(shapes), outputs=["out"]).with_options(**options)
    example = [mx.random.normal(shape) for shape in shapes.values()]
    started = time.perf_counter()
    result = kernel.verify(*example, reference=reference)
    seconds = time.perf_counter() - started
    assert result.ok == right and not result.stopped, result
    verdict = "met" if seconds < 10 else "missed"
    print(f"{name:36}{result.trials:4} trials {seconds:6.1f} s   under 10 s   {verdict}")


def main() -> None:
    mx.random.seed(0)
    wb.kernel(ADD, inputs=["a", "b"], outputs=["out"]).check([1.0], [1.0])  # Starts the worker.
    rows, unstable = {"x": (4, 64)}, SOFTMAX.replace("simd_max(top)", "0")
    measure("add", ADD, {"a": (100,), "b": (100,)}, mx.add, {})
    measure("softmax, in three types", SOFTMAX, rows, lambda x: mx.softmax(x, -1), BY_ROW)
    measure("softmax that overflows", unstable, rows, lambda x: mx.softmax(x, -1), BY_ROW, False)
    measure("matmul, in three types", MATMUL, {"a": (8, 16), "b": (16, 12)}, mx.matmul, BY_ELEMENT)


if __name__ == "__main__":
    main()
