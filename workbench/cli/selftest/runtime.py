"""What the workbench takes for granted of a device's compiler settings, clock and memory."""

import ctypes
import time

import mlx.core as mx
import numpy as np

import workbench as wb
from workbench.cli.selftest.checks import METAL, Check, Checks, case, equal
from workbench.engines import engine_for

_INDEX = "uint i = thread_position_in_grid.x;\n"


@case("runtime/safe maths is precise in a file")
def precise(device: str) -> Checks:
    x = np.array([0.5, 50, 100, -100], np.float32)
    wb.compile(METAL / "runtime.metal", device=device).squash(y := x.copy(), grid=4)
    yield equal("tanh of large numbers", y, np.tanh(x), 1e-6)


@case("runtime/timing a body")
def timing(device: str) -> Checks:
    source = _INDEX + "out[i] = x[elem_to_loc(int(i), x_shape, x_strides, x_ndim)] * x_strides[0];"
    kernel, x = wb.kernel(source, ["x"], ["out"], contiguous=False), mx.arange(4096.0)[::-2]
    staged, start = kernel._bind(x, device=device).stage(), time.perf_counter()
    seconds, waited = staged.run(3), time.perf_counter() - start
    yield Check("the device's clock", "" if 0 < seconds < waited else f"{seconds} s of {waited} s")
    yield equal(
        "MLX's preamble, and the strides as given", staged.results()["out"], -2 * np.array(x)
    )
    staged.close()


@case("runtime/a body writes in place")
def in_place(device: str) -> Checks:
    kernel = wb.kernel(_INDEX + "out[i] = by * x[x_shape[0] - 1 - i];", ["x", "by"], ["out"])
    x = np.arange(100, dtype=np.float32)
    with wb.Buffer(x, device=device) as one, wb.Buffer(x, device=device) as other:
        for by in (2.0, 3.0, 2.0):
            yield equal(f"a Buffer, times {by}", kernel(one, by, into=other).array(), by * x[::-1])
        kernel(one, 1.0, into=other, init=-1.5, grid=10)
        yield equal("with init", other.array(), np.where(x < 10, x[::-1], -1.5))
        yield equal("its own input", kernel(one, 2.0, into=one).array(), 2 * x[::-1])
    yield equal("a NumPy array", kernel(x, 2.0, into=x.copy(), device=device), 2 * x[::-1])


@case("runtime/memory")
def memory(device: str) -> Checks:
    engine, count = engine_for(device), 1 << 24
    squash, sizes = wb.compile(METAL / "runtime.metal", device=device).squash, []
    for threads in (1024, count):
        with wb.Buffer.zeros(threads, device=device) as buffer:
            squash(buffer, grid=threads)
            engine.synchronize()
            time.sleep(0.6)  # A worker's size is kept for half a second.
            sizes.append(engine.usage().workers)
    grown = sizes[1] - sizes[0]
    yield Check("a Buffer is not counted in a worker", f"it grew {grown:,} B" * (grown > 2 * count))
    if engine.device.info.get("unified_memory", True):
        buffer = wb.Buffer(mx.ones(4, mx.bfloat16), device=device)
        pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )(_capsule := buffer.__dlpack__(), b"dltensor")
        kind = ctypes.c_int.from_address(pointer + 8).value  # Its `device.device_type`.
        yield equal("a bfloat16 export is where it says", kind, buffer.__dlpack_device__()[0])
