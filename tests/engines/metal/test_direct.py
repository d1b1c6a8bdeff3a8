"""Whole files and Buffers, through the calls that go to Metal's API."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import fake_mac
import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.cli import selftest
from workbench.core import events

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
THREAD = "uint i [[thread_position_in_grid]]"
SAXPY = f"""{HEAD}
kernel void saxpy(constant float& a [[buffer(5)]], device float* y [[buffer(2)]],
                  const device float* x [[buffer(0)]], {THREAD}) {{
#ifdef __FAST_MATH__
  y[i] = -1;
#else
  y[i] += a * x[i];
#endif
}}"""
X = np.arange(100, dtype=np.float32)


def alive(mac):
    return sum(buffer.length for buffer in mac.buffers if buffer.data is not None)


def test_launches_queue_in_order_and_a_read_waits(mac):
    lib, x, y, heard = wb.compile(SAXPY), wb.Buffer(X), wb.Buffer.zeros(100), []
    with events.listen(heard.append):
        lib.saxpy(x, y, 2.0, grid=100)
        lib.saxpy(y, x, 1.0, grid=100)
        assert [commands.status() for commands in mac.committed] == [2, 2]
        np.testing.assert_array_equal(x.array(), 3 * X)
    launches = [event for event in heard if event.kind == "launch"]
    assert [event.duration for event in launches] == [c.end - c.start for c in mac.committed]
    assert launches[0].details["max_threads"] == 1024 and "enqueued" not in launches[0].details
    assert len(mac.buffers) == 2


def test_defines_cannot_reach_into_metals_own_headers(mac):
    text, y = f"{HEAD}kernel void fill(device T* y, {THREAD}) {{ y[i] = N; }}", np.zeros(4, "i4")
    wb.compile(text, {"T": mx.int32, "N": 7}).fill(y, grid=4)
    assert y.tolist() == [7] * 4
    assert mac.texts[-1].index("<metal_stdlib>") < mac.texts[-1].index("#define")


def test_numpy_and_mlx_arguments(mac):
    saxpy, y = wb.compile(SAXPY).saxpy, np.ones((100, 2), np.float32)
    saxpy(mx.array(X)[::-1], y[:, 1], 2, grid=100)
    np.testing.assert_array_equal(y, np.stack([np.ones(100), 1 + 2 * X[::-1]], 1))
    assert alive(mac) == 0
    with pytest.raises(wb.LaunchError, match="parameter 'y' holds float32, but it was given int32"):
        saxpy(X, np.zeros(100, np.int32), 2, grid=100)
    with pytest.raises(wb.LaunchError, match="parameter 'a' takes 1 number, but got 2"):
        saxpy(X, X, [1, 2], grid=100)


def test_a_buffer_is_freed_but_not_under_a_queued_launch(mac):
    x, y = wb.Buffer(X), wb.Buffer.zeros(100)
    assert mac.engine.usage().buffers == 800
    wb.compile(SAXPY).saxpy(x, y, 2.0, grid=100)
    x.close()
    assert (mac.engine.usage().buffers, alive(mac)) == (400, 1024)
    np.testing.assert_array_equal(y.array(), 2 * X)
    del y
    assert (mac.engine.usage().buffers, alive(mac)) == (0, 0)
    assert wb.Buffer.zeros(0).array().size == 0


def test_a_fault_is_raised_once_by_the_read_that_waits(mac):
    saxpy, y = wb.compile(SAXPY).saxpy, wb.Buffer(X)
    mac.fail_next = "Caused GPU Timeout Error (00000002:kIOGPUCommandBufferCallbackErrorTimeout)"
    saxpy(X, y, 1, grid=100)
    with pytest.raises(wb.KernelFault, match="saxpy was stopped by macOS for holding the GPU"):
        y.array()
    asyncio.run(saxpy.run_async(X, y, 1, grid=100))
    np.testing.assert_array_equal(y.array(), 2 * X)


def test_launches_after_repeated_faults_run_and_keep_their_order(mac):
    saxpy, y, spoiled = wb.compile(SAXPY).saxpy, wb.Buffer(X), wb.Buffer(X)
    for _ in range(3):
        mac.fail_next = "Caused GPU Address Fault Error"
        saxpy(X, spoiled, 1, grid=100)
        saxpy(X, y, 1, grid=100)
        mac.committed[-2].waitUntilCompleted()
        mac.engine.usage()  # The dashboard sees the fault, while the other launch is still queued.
        saxpy(y, y, 1, grid=100)
        with pytest.raises(wb.KernelFault, match="Address Fault"):
            y.array()
    np.testing.assert_array_equal(y.array(), 22 * X)


def test_static_threadgroup_memory_counts_towards_the_limit(mac):
    text = """kernel void k(device float* y, threadgroup float* t [[threadgroup(0)]]) {
        threadgroup float s[SIZE]; s[int(*y)] = t[0] = 1; *y = s[int(y[1])] + t[int(y[1])]; }"""
    k, y = wb.compile(text, {"SIZE": 8000}).k, np.zeros(2, np.float32)
    with pytest.raises(wb.LaunchError, match="k uses 33024 bytes of threadgroup memory"):
        k(y, grid=1, threadgroup_memory={0: 1024})
    with pytest.raises(wb.CompileError, match="k uses 36000 bytes of threadgroup memory"):
        k(y, grid=1, threadgroup_memory={0: 16}, defines={"SIZE": 9000})


@pytest.mark.parametrize(
    "name", ["safe maths is precise in a file", "timing a body", "a body writes in place"]
)
def test_the_selftest_of_the_runtime(mac, name):
    (case,) = (case for case in selftest.cases() if case.name == f"runtime/{name}")
    assert not any(check.problem for check in case.run("metal"))


@pytest.mark.parametrize(("macos", "version"), [(14, 310), (27, 410)])
def test_the_language_is_the_systems(macos, version):
    statement, seen = "out[0] = __METAL_VERSION__;", np.zeros(1, np.float32)
    with fake_mac.pretend(macos=macos):
        wb.compile(f"kernel void k(device float* out) {{ {statement} }}").k(seen, grid=1)
        assert seen[0] == wb.kernel(statement, ["x"], ["out"])(X, grid=1)[0] == version


@pytest.mark.parametrize("macos", [14, 15, 26])
def test_math_modes_on_each_macos(macos):
    with fake_mac.pretend(macos=macos):
        for mode, expected in (("safe", 2), ("fast", -1)):
            y = np.ones(1, np.float32)
            wb.compile(SAXPY, math=mode).saxpy([1], y, 1, grid=1)
            assert y[0] == expected
        if macos < 15:
            with pytest.raises(wb.LaunchError, match='math="relaxed" needs macOS 15'):
                wb.compile(SAXPY, math="relaxed")


def test_includes_defines_constants_structs_and_threadgroup_memory(mac, tmp_path):
    (tmp_path / "step.h").write_text("#pragma once\nstruct Step { int by; float table[2000]; };\n")
    (tmp_path / "main.metal").write_text(f"""{HEAD}#include "step.h"
        constant bool biased [[function_constant(3)]];
        constant half scale [[function_constant(1)]];
        constant short3 shift [[function_constant(7)]];
        kernel void turn(device float* y, const device float* bias [[function_constant(biased)]],
                         constant Step& step, threadgroup float* t [[threadgroup(1)]], {THREAD}) {{
          t[i] = y[i];
          threadgroup_barrier(mem_flags::mem_threadgroup);
          y[i] = t[(i + step.by) % N] * scale + shift.z + step.table[1999] + (biased ? bias[i] : 0);
        }}""")
    turn = wb.compile(tmp_path / "main.metal", {"N": 5}).turn.with_options(grid=5)
    step = np.array((2, np.arange(2000)), [("by", "i4"), ("table", "f4", 2000)])
    constants = {"scale": 0.5, "shift": (1, 2, -1999)}
    for bias in ([], [X]):
        y = X[:5].copy()
        given = constants | {"biased": bool(bias)}
        turn(y, *bias, step, constants=given, threadgroup_memory={1: 20})
        np.testing.assert_array_equal(y, np.roll(X[:5], -2) / 2 + X[:5] * len(bias))
    for options, message in [
        ({"constants": constants}, "turn needs the function constant 'biased'"),
        ({"constants": given | {"scael": 1}}, "no function constant 'scael'. Did you mean 'scale'"),
        ({"constants": given | {"shift": (1, 2, 70000)}}, "3 × int16, which cannot hold"),
        ({"constants": given}, r"'t' of turn needs a size. Pass threadgroup_memory=\{1: bytes\}"),
    ]:
        with pytest.raises(wb.LaunchError, match=message):
            turn(y, X, step, **options)


def test_limits_are_refused_before_metal_sees_them(mac):
    mac.max_threads = 384
    saxpy, y = wb.compile(SAXPY).saxpy, wb.Buffer.zeros(512)
    assert mac.engine.prepare(saxpy._bind(y, y, 1, grid=512)[1])["max_threads"] == 384
    with pytest.raises(wb.LaunchError, match=r"512 threads is too large for saxpy: .* 384"):
        saxpy(y, y, 1, grid=512, threadgroup=512)
    mac.info["max_buffer_length"] = 256
    with pytest.raises(wb.LaunchError, match="Metal cannot allocate 400 bytes"):
        wb.Buffer(X)
    assert mac.committed == []


def test_a_compile_error_is_at_the_users_line(mac):
    with pytest.raises(wb.CompileError, match="undeclared identifier 'b'") as caught:
        wb.compile(SAXPY.replace("a * x", "b * x"))
    assert (caught.value.file, caught.value.line) == ("source", 9)


def test_a_body_takes_buffers(mac):
    kernel = wb.kernel(
        "uint i = thread_position_in_grid.x; out[i] = T(x[i] + y[i] + x_shape[1] * y_strides[0]);",
        ["x", "y"],
        ["out"],
    )
    x = mx.arange(12).reshape(3, 4).astype(mx.bfloat16)
    assert mx.array_equal(kernel(wb.Buffer(x), x), 2 * x + 16) and mac.calls == []


def test_staging_uses_copies_and_the_gpus_clock(mac):
    y = wb.Buffer(X)
    staged = mac.engine.stage(wb.compile(SAXPY).saxpy._bind(X, y, 1, grid=100)[1])
    seconds = staged.run(3)
    (commands,) = mac.committed
    assert seconds == commands.end - commands.start and not staged.wall_time
    np.testing.assert_array_equal(staged.results()["y"], 4 * X)
    np.testing.assert_array_equal(y.array(), X)
    staged.close()
    assert alive(mac) == 512


MANY = f"""{HEAD}
#define FIELDS {"".join(f"device float* f{n}, " for n in range(54))}
kernel void step(FIELDS const device short* mask, constant float& dt, {THREAD}) {{
  {"".join(f"f{n}[i] += dt * mask[i] * f{n + 1}[i];" for n in range(53))}
}}
kernel void clear(device float* f, {THREAD}) {{ f[i] = 0; }}"""


@pytest.mark.parametrize("largest", [1 << 30, 8192])
def test_55_buffers_move_once_into_slabs(largest):
    with fake_mac.pretend(info=fake_mac.M2 | {"max_buffer_length": largest}) as mac:
        lib, chance = wb.compile(MANY), np.random.default_rng(0)
        expected = chance.integers(-4, 4, (54, 100)).astype(np.float32)
        mask = chance.integers(0, 2, 100).astype(np.int16)
        fields, held = [wb.Buffer(row) for row in expected], wb.Buffer(mask)
        lib.clear(fields[7], grid=100)  # Still queued when the Buffers move.
        expected[7] = 0
        for _ in range(3):
            lib.step(*fields, held, 0.5, grid=100)
            expected[:-1] += 0.5 * mask * expected[1:]
        slabs = mac.buffers[55:]
        assert len(slabs) == -(-55 * 512 // largest) and alive(mac) == sum(s.length for s in slabs)
        lib.clear(fields[3], grid=100)
        expected[3] = 0
        np.testing.assert_array_equal([field.array() for field in fields], expected)
        with pytest.raises(wb.LaunchError, match="'mask' holds int16, but it was given float32"):
            lib.step(*fields, fields[0], 0.5, grid=100)

        del fields[1:], held
        assert mac.engine.usage().cache > 0
        mac.engine.clear_cache()
        assert (mac.engine.usage()[:2], alive(mac)) == ((400, 0), 512)
        np.testing.assert_array_equal(fields[0].array(), expected[0])


def test_55_numpy_arrays(mac):
    fields = np.ones((54, 16), np.float32)
    wb.compile(MANY).step(*fields, np.full(16, 2, np.int16), 3, grid=16)
    np.testing.assert_array_equal(fields[:, 5], [7] * 53 + [1])
    assert len(mac.buffers) == 1


def test_a_body_with_40_buffers(mac):
    names = [f"x{n}" for n in range(40)]
    terms = " + ".join(f"{name}[i]" for name in names)
    kernel = wb.kernel(f"uint i = thread_position_in_grid.x; out[i] = {terms};", names, ["out"])
    np.testing.assert_array_equal(kernel(*(wb.Buffer(X * n) for n in range(40))), X * 780)


def test_a_packed_kernel_with_a_buffer_that_a_constant_leaves_out(mac):
    scalars = "".join(f"constant int& s{n}, " for n in range(33))
    total = wb.compile(f"""constant bool extra [[function_constant(0)]];
        kernel void total({scalars} device int* out,
                          device int* more [[function_constant(extra)]]) {{
          out[0] = {" + ".join(f"s{n}" for n in range(33))};
          if (extra) more[0] = s32;
        }}""").total
    out, more = wb.Buffer.zeros(1, mx.int32), np.zeros(1, np.int32)
    total(*range(33), out, grid=1, constants={"extra": False})
    assert out.array().item() == sum(range(33))
    total(*range(1, 34), out, more, grid=1, constants={"extra": True})
    assert (out.array().item(), more[0]) == (sum(range(34)), 33)


def test_threads_share_the_queue(mac):
    saxpy, x, y = wb.compile(SAXPY).saxpy, wb.Buffer(X), wb.Buffer.zeros(100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (saxpy(x, y, 1, grid=100), mac.engine.usage()), range(100)))
    np.testing.assert_array_equal(y.array(), 100 * X)
