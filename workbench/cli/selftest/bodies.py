"""Launching a body: thread attributes, element types, strides, atomics and limits."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import Check, Checks, case, equal, metal
from workbench.core.dtypes import BY_NAME
from workbench.errors import CompileError, LaunchError

_INDEX = "uint i = thread_position_in_grid.x;\n"


def _attributes(grid: tuple[int, ...], threadgroup: tuple[int, ...]) -> dict[str, Any]:
    """By the specification, for each thread in row-major order."""
    position = np.indices(grid[::-1]).reshape(3, -1)[::-1].T
    group, inside = np.divmod(position, threadgroup)
    size = np.minimum(threadgroup, grid - group * threadgroup)
    index = (inside[:, 0] + size[:, 0] * (inside[:, 1] + size[:, 1] * inside[:, 2]))[:, None]
    count = size.prod(axis=1, keepdims=True)
    wants = {
        "thread_position_in_grid": position,
        "thread_position_in_threadgroup": inside,
        "threadgroup_position_in_grid": group,
        "threads_per_grid": grid,
        "threads_per_threadgroup": size,
        "dispatch_threads_per_threadgroup": threadgroup,
        "threadgroups_per_grid": -(-np.array(grid) // threadgroup),
        "thread_index_in_threadgroup": index,
        "threads_per_simdgroup": 32,
    }
    if grid[1] > 1:  # A kernel may have only one of the two names.
        wants["thread_execution_width"] = wants.pop("threads_per_simdgroup")
    for kind, width in (("simdgroup", 32), ("quadgroup", 4)):
        wants[f"thread_index_in_{kind}"] = index % width
        wants[f"{kind}_index_in_threadgroup"] = index // width
        wants[f"{kind}s_per_threadgroup"] = -(-count // width)
        wants[f"dispatch_{kind}s_per_threadgroup"] = -(-np.prod(threadgroup) // width)
    return {name: np.broadcast_to(want, position.shape) for name, want in wants.items()}


@case("launch/thread attributes")
def attributes(device: str) -> Checks:
    for grid, threadgroup in (
        ((1, 1, 1), (1, 1, 1)),
        ((301, 1, 1), (128, 1, 1)),
        ((37, 21, 1), (16, 8, 1)),
        ((11, 7, 9), (4, 5, 6)),
    ):
        wants = _attributes(grid, threadgroup)
        lines = ["uint3 p = thread_position_in_grid, n = threads_per_grid;"]
        lines += [f"auto to = (device uint3*)out + {len(wants)} * (p.x + n.x * (p.y + n.y * p.z));"]
        lines += [f"to[{at}] = uint3({name});" for at, name in enumerate(wants)]
        out = wb.kernel("\n".join(lines), ["unused"], ["out"])(
            mx.zeros(8, mx.uint32),
            shape=(int(np.prod(grid)), len(wants), 4),
            init=7777,
            grid=grid,
            threadgroup=threadgroup,
            device=device,
        )
        for at, (name, want) in enumerate(wants.items()):
            yield equal(f"{name} in {grid} by {threadgroup}", np.array(out)[:, at, :3], want)


@case("launch/past 65535 groups")
def tall(device: str) -> Checks:
    source = """uint3 p = thread_position_in_grid, g = threadgroup_position_in_grid;
                out[p.y + p.z] = g.y + g.z + threadgroups_per_grid.y * threadgroups_per_grid.z;"""
    kernel, n = wb.kernel(source, ["like"], ["out"]), 140_001
    for axis, grid, group in (("y", (1, n, 1), (1, 2, 1)), ("z", (1, 1, n), (1, 1, 2))):
        out = kernel(mx.zeros(n, mx.uint32), init=0, grid=grid, threadgroup=group, device=device)
        yield equal(f"in {axis}", out, np.arange(n) // 2 + 70_001)


@case("launch/element types")
def element_types(device: str) -> Checks:
    random, inputs = np.random.default_rng(8), {}
    for name, dtype in BY_NAME.items():
        if mx.issubdtype(dtype, mx.integer):
            inputs[name] = mx.array(np.frombuffer(random.bytes(33 * dtype.size), name))
        else:
            values = random.normal(size=33).round(1) * (1 + 2j if dtype == mx.complex64 else 1)
            inputs[name] = mx.array(values).astype(dtype)
    source = _INDEX + "\n".join(f"to_{name}[i] = from_{name}[32 - i];" for name in inputs)
    kernel = wb.kernel(
        source, [f"from_{name}" for name in inputs], [f"to_{name}" for name in inputs]
    )
    dtypes = {f"to_{name}": dtype for name, dtype in BY_NAME.items()}
    outputs = kernel(*inputs.values(), dtype=dtypes, device=device)
    for (name, given), out in zip(inputs.items(), outputs, strict=True):
        yield equal(name, out, given[::-1])


@case("launch/scalars, templates and defines")
def scalars(device: str) -> Checks:
    source = _INDEX + "if (i < N) out[i] = U(FLIP ? -scale : scale) * few[i] + OFFSET;"
    out = wb.kernel(source, ["few", "scale"], ["out"])(
        [1.0, 2.0, 3.0, 4.0],
        2.5,
        template={"U": mx.int32, "N": 3, "FLIP": True},
        defines={"OFFSET": 0.125},
        init=9,
        device=device,
    )
    yield equal("the result, and init where nothing is written", out, [-1.875, -3.875, -5.875, 9])


@case("launch/strides")
def strides(device: str) -> Checks:
    source = _INDEX + "out[i] = a[elem_to_loc(long(i), a_shape, a_strides, a_ndim)];"
    strided = wb.kernel(source, ["a"], ["out"], contiguous=False)
    plain = wb.kernel(_INDEX + "out[i] = a[i];", ["a"], ["out"])
    views: dict[str, Callable[[Any, Any], Any]] = {
        "transposed": lambda a, _: a.transpose(2, 0, 1),
        "sliced": lambda a, _: a[1:, ::2, 1:4],
        "reversed": lambda a, _: a[:, ::-1],
        "broadcast": lambda a, module: module.broadcast_to(a[:, :1], (4, 3, 6)),
    }
    base = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    for name, view in views.items():
        given, want = view(mx.array(base), mx), view(base, np)
        yield equal(f"{name}, by its strides", strided(given, device=device), want)
        yield equal(f"{name}, made contiguous", plain(given, device=device), want)


@case("launch/complex64_t")
def complex_numbers(device: str) -> Checks:
    parts = np.random.default_rng(9).uniform(0.5, 2, (2, 2, 40)) * [[1], [-1]]
    a, b = (parts[0] + 1j * parts[1]).astype(np.complex64)
    wants = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "a / b": a / b,
        "-a + 2.0f": 2 - a,
        "complex64_t(a.imag, b.real)": a.imag + 1j * b.real,
        "complex64_t(float(a))": a.real,
        "simd_shuffle(a, ushort(i % 32 ^ 1))": a[np.arange(40) ^ 1],
    }
    source = _INDEX + "complex64_t a = first[i], b = second[i];\n"
    source += "\n".join(f"out[{40 * at} + i] = {text};" for at, text in enumerate(wants))
    kernel = wb.kernel(source, ["first", "second"], ["out"])
    out = kernel(a, b, shape=(len(wants), 40), grid=40, threadgroup=40, device=device)
    for at, (text, want) in enumerate(wants.items()):
        yield equal(text, out[at], want, 1e-5)


@case("atomics", "int32", "uint32", "float32")
def atomics(device: str, dtype: str) -> Checks:
    n, start, whole = 4096, 0x5555, dtype != "float32"
    random = np.random.default_rng(10)
    x = (random.integers(0, 2**32, n) if whole else random.integers(-99, 99, n)).astype(dtype)
    kernel = wb.kernel(metal("atomics"), ["x"], ["bins", "old"], atomic=True)
    bins, old = map(
        np.array,
        kernel(
            x,
            shape={"bins": (10, 256), "old": (2, n)},
            defines={"WHOLE": whole},
            init=start,
            grid=n,
            device=device,
        ),
    )
    columns = np.vstack([np.full(256, start, dtype), x.reshape(-1, 256)])
    folds: dict[str, np.ufunc] = {
        "fetch_add": np.add,
        "fetch_sub": np.subtract,
        "compare_exchange_weak": np.add,
    }
    if whole:
        folds |= {"fetch_min": np.minimum, "fetch_max": np.maximum, "fetch_and": np.bitwise_and}
        folds |= {"fetch_or": np.bitwise_or, "fetch_xor": np.bitwise_xor}
    for at, (name, fold) in enumerate(folds.items()):
        yield equal(f"atomic_{name}_explicit", bins[at], fold.reduce(columns, dtype=dtype))
    yield equal("each fetch_add sees another count", np.sort(old[0]), start + np.arange(n))
    yield equal("no exchange is lost", np.sort([*old[1], bins[9, 0]]), np.sort([*x, start]))


@case("rules/limits")
def limits(device: str) -> Checks:
    source = _INDEX + (
        "threadgroup T tile[10048]; tile[i * 157] = a[i];\n"
        "threadgroup_barrier(mem_flags::mem_threadgroup); out[i] = tile[(63 - i) * 157];"
    )
    tiled = wb.kernel(source, ["a"], ["out"])
    copy = wb.kernel(_INDEX + "out[i] = a[i];", ["a"], ["out"])
    halves = mx.arange(64).astype(mx.float16)
    yield equal("20096 bytes of threadgroup memory", tiled(halves, device=device), halves[::-1])
    for name, limit, call in (
        ("40192 bytes of it", "32768", lambda: tiled(mx.zeros(64), device=device)),
        (
            "1025 threads a group",
            "1024",
            lambda: copy(mx.zeros(2050), threadgroup=1025, device=device),
        ),
    ):
        try:
            mx.eval(call())
        except (CompileError, LaunchError) as error:
            yield Check(name, "" if limit in str(error) else f"refused for another reason: {error}")
        else:
            yield Check(name, f"ran, but the limit is {limit}")
