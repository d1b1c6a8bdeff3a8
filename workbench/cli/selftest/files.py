"""Whole files, on buffers that stay on the device. On a Mac these go to Metal's own API."""

from typing import Any

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import METAL, Checks, case, equal

_X = np.arange(100, dtype=np.float32)


def _library(device: str) -> Any:
    return wb.compile(METAL / "file.metal", defines={"LEVEL": 2.5}, device=device)


@case("files/buffers")
def buffers(device: str) -> Checks:
    library = _library(device)
    x, y = wb.Buffer(_X, device=device), wb.Buffer.zeros(100, mx.float32, device=device)
    for _ in range(50):
        library.saxpy(x, y, 2.0, grid=100, device=device)
    before = y.array()
    yield equal("50 launches in place", before, 100 * _X)
    library.saxpy(y, x, 1.0, grid=100, device=device)
    y.write(-_X)
    library.saxpy(x, y, 1.0, grid=60, device=device)
    yield equal("launches and writes keep their order", y.array(), np.where(_X < 60, 100, -1) * _X)
    yield equal("an earlier copy is unchanged", before, 100 * _X)
    host = np.ones(200, np.float32)
    library.saxpy(mx.array(_X), host[::2], 3, grid=100, device=device)
    yield equal("a NumPy view, in place", host, np.c_[1 + 3 * _X, np.ones(100)].ravel())
    out = wb.kernel("uint i = thread_position_in_grid.x; out[i] = -a[i];", ["a"], ["out"])
    yield equal("a Buffer as a body's input", out(x, device=device), -101 * _X)


@case("files/arguments")
def arguments(device: str) -> Checks:
    library, table = _library(device), np.zeros((5, 7), np.int32)
    library.unindexed(table, -3, 10 << 32, grid=(7, 5), device=device)
    yield equal("with no indices", table, 10 * np.arange(5)[:, None] - 3 * np.arange(7))
    difference = np.zeros_like(_X)
    library.out_of_order(_X * _X, _X, difference, grid=100, device=device)
    yield equal("in the order of their indices", difference, _X * _X - _X)
    data, counts = (np.arange(5000) ** 2 % 251).astype(np.uint8), np.zeros(256, np.uint32)
    library.histogram(data, counts, grid=5000, device=device)
    yield equal("atomic_uint", counts, np.bincount(data, minlength=256))


@case("files/structs")
def structs(device: str) -> Checks:
    fields = [("position", "f4", 4), ("velocity", "f4", 3), ("charge", "f2"), ("alive", "u1")]
    particles = np.zeros(20, np.dtype(fields, align=True))  # type: ignore[arg-type]
    particles["velocity"], particles["charge"] = _X[:60].reshape(20, 3), _X[:20] % 3 - 1
    layout = {"names": ["count", "scale", "seconds"], "formats": ["u4", "2f4", "f4"]}
    step = np.array((15, (2, 3), 0.5), {**layout, "offsets": [0, 8, 16], "itemsize": 24})  # type: ignore[call-overload]
    moved = np.arange(20) < 15
    for name, given in (("a NumPy value", step), ("bytes", step.tobytes())):
        state = particles.copy()
        _library(device).advance(state, given, grid=20, device=device)
        want = particles["velocity"] * [1, 1.5, 0.5] * moved[:, None]
        yield equal(f"float3 members, from {name}", state["position"][:, :3], want)
        yield equal(f"small members, from {name}", state["alive"], moved & (state["charge"] > 0))


@case("files/structs of pointers")
def pointers(device: str) -> Checks:
    library = wb.compile(METAL / "pointers.metal", device=device)
    out, count = wb.Buffer.zeros(100, mx.float32, device=device), np.zeros(1, np.uint32)
    layers = [{"values": mx.array(_X), "weight": 2}, {"values": _X * _X, "weight": -1}]
    given = {"out": out, "count": count, "layers": layers, "shifts": [_X, None]}
    for _ in range(2):
        library.blend(given | {"scale": (1, 2, 3), "limit": 60}, grid=100, device=device)
    yield equal("a Buffer, arrays, a list of structs and null", out.array(), 6 * (3 * _X - _X * _X))
    yield equal("an atomic in a NumPy array", count, [120])


@case("files/function constants")
def constants(device: str) -> Checks:
    plain, biased, amplify = _X.copy(), _X.copy(), _library(device).amplify
    amplify(plain, constants={"biased": False, "gain": 0.5}, grid=100, device=device)
    yield equal("one left undefined, and an argument left out", plain, _X / 2 + 100)
    amplify(biased, _X, constants={"biased": True, "gain": 3, "shift": -4}, grid=100, device=device)
    yield equal("all defined", biased, 4 * _X - 4)


@case("files/threadgroup arguments")
def threadgroup_arguments(device: str) -> Checks:
    x, sizes = _X.copy(), {0: 256, 1: 128}
    _library(device).reverse_groups(
        x, threadgroup_memory=sizes, grid=100, threadgroup=64, device=device
    )
    yield equal("two, beside a fixed array", x, np.r_[_X[63::-1], _X[:63:-1]])


@case("files/templates and macros")
def templates(device: str) -> Checks:
    for name, dtype, want in (
        ("triple_half", np.float16, 3 * _X),
        ("double_int", np.int32, 2 * _X),
        ("fill_level", np.float32, 2.5),
    ):
        x = _X.astype(dtype)
        _library(device)[name](x, grid=100, device=device)
        yield equal(name, x, want)


@case("files/55 arrays")
def many_buffers(device: str) -> Checks:
    names = [f"a{k}" for k in range(55)]
    parameters = "".join(f"device float* {name} [[buffer({k})]],\n" for k, name in enumerate(names))
    steps = "".join(f"a{k}[i] += a{k - 1}[i];\n" for k in range(1, 55))
    text = f"kernel void chain({parameters} uint i [[thread_position_in_grid]]) {{\n{steps}}}"
    start = np.arange(55, dtype=np.float32)[:, None] + _X
    library, arrays = (
        wb.compile(text, device=device),
        [wb.Buffer(row, device=device) for row in start],
    )
    for _ in range(2):
        library.chain(*arrays, grid=100, device=device)
    yield equal("Buffers", mx.stack([a.array() for a in arrays]), start.cumsum(0).cumsum(0))
    total = " + ".join(f"{k} * a{k}[i]" for k in range(55))
    body = wb.kernel(f"uint i = thread_position_in_grid.x; out[i] = {total};", names, ["out"])
    yield equal("a body's inputs", body(*start, device=device), np.arange(55) @ start)
