"""The engine on machines other than this one."""

import platform
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.engines.cpu.llvm import build
from workbench.engines.cpu.program import Program, Variant
from workbench.msl.toolchain import zig

X = np.random.default_rng(0).integers(0, 1 << 32, 1024, np.uint32)
WAYS = Variant(), Variant(True, (0, 1, 1))

# Floats live across a switch, and 16-bit floats need conversions that old processors lack.
FLOATS = """
uint i = thread_position_in_grid.x;
float v = as_type<float>(x[i] & 0x8fffffff | (i % 4 ? 0x30000000 : 0x40000000));
half h = half(v);
float product = simd_shuffle_xor(v, 1) * v;
bfloat b = bfloat(v) * bfloat(product);
out[i] = (as_type<ushort>(h) << 16 | as_type<ushort>(b)) ^ as_type<uint>(float(h));
"""

BARRIERS = """
threadgroup uint s[70];
uint i = thread_position_in_grid.x, t = thread_position_in_threadgroup.x;
s[t] = simd_prefix_inclusive_sum(x[i]);
threadgroup_barrier(mem_flags::mem_threadgroup);
out[i] = s[threads_per_threadgroup.x - 1 - t];
"""


def barrier_results():
    groups = (np.split(group, [32, 64]) for group in np.split(X[:150], [70, 140]))
    return np.hstack([np.hstack([v.cumsum(dtype=np.uint32) for v in g])[::-1] for g in groups])


def float_results():
    v = (X & 0x8FFFFFFF | np.where(np.arange(1024) % 4, 0x30000000, 0x40000000)).astype(np.uint32)
    v = v.view(np.float32)
    with np.errstate(over="ignore"):
        h = v.astype(np.float16)
    b = mx.array(v).astype(mx.bfloat16) * mx.array(v[np.arange(1024) ^ 1] * v).astype(mx.bfloat16)
    pair = h.view(np.uint16).astype(np.uint32) << 16 | np.array(b.view(mx.uint16))
    return pair ^ h.astype(np.float32).view(np.uint32)


def program_for(source, target, grid=1024):
    kernel = wb.kernel(source, inputs=["x"], outputs=["out"])
    _, launch = kernel._bind(X, grid=grid, threadgroup=70, device="cpu")
    return Program(launch.source, launch.entry, (), target), launch


def test_it_builds_for_a_mac():
    mac = build.Target("arm64-apple-macos13", "apple-m1")
    program, _ = program_for(f"{{ {FLOATS} }} {BARRIERS}", mac)
    assert '"probe-stack"="inline-asm"' in str(program.translate())
    libraries = {
        program.library(way): name for way, name in zip(WAYS, (b"thread", b"group"), strict=True)
    }
    for path, name in (libraries | {build.runtime(mac): b"launch"}).items():
        image = path.read_bytes()
        # A 64-bit Mach-O dynamic library for arm64, with the signature that it needs there.
        assert struct.unpack_from("IIII", image) == (0xFEEDFACF, 0x0100000C, 0, 6)
        assert b"\xfa\xde\x0c\xc0" in image and b"_wb_" + name in image
        assert b"tlv_bootstrap" not in image  # Threadgroup variables have all been moved.


@pytest.mark.skipif(sys.platform != "linux", reason="the host program makes Linux system calls")
@pytest.mark.parametrize(("machine", "cpu"), [("aarch64", "generic"), ("x86_64", "x86-64")])
def test_it_runs_on_a_baseline_processor(machine, cpu, tmp_path):
    target = build.Target(f"{machine}-linux-gnu", cpu)
    cases = (FLOATS, float_results()), (BARRIERS, barrier_results())
    for source, want in cases:
        for way in WAYS:
            np.testing.assert_array_equal(run_on(target, source, len(want), way, tmp_path), want)


@pytest.mark.skipif(sys.platform != "linux", reason="the host program makes Linux system calls")
@pytest.mark.parametrize(
    ("machine", "cpu", "needs"),
    [("aarch64", "apple-m1", ""), ("x86_64", "haswell", "avx2")],
)
def test_an_index_wraps_on_other_processors(machine, cpu, needs, tmp_path):
    if platform.machine() == machine and needs not in build.processor().get("flags", ""):
        pytest.skip(f"needs {needs}")
    target, i = build.Target(f"{machine}-linux-gnu", cpu), np.arange(1000)
    plain = "uint t = thread_position_in_threadgroup.x; out[thread_position_in_grid.x] = x[t % 4];"
    waits = f"threadgroup_barrier(mem_flags::mem_none); {plain}"
    own_loop = """
    uint first = thread_position_in_grid.x * 100, n = threads_per_grid.x * 10;
    threadgroup_barrier(mem_flags::mem_none);
    for (uint j = 0; j < n; ++j) out[first + j] = x[j & 15];
    """
    for source, way in ((plain, Variant(True)), (waits, WAYS[1])):
        np.testing.assert_array_equal(run_on(target, source, 1000, way, tmp_path), X[i % 70 % 4])
    got = run_on(target, own_loop, 10, Variant(), tmp_path, 1000)
    np.testing.assert_array_equal(got, X[i % 100 & 15])


def run_on(target, source, grid, way, folder, size=None):
    machine = target.triple.partition("-")[0]
    emulator = [] if platform.machine() == machine else [shutil.which(f"qemu-{machine}")]
    if None in emulator:
        pytest.skip(f"needs qemu-{machine}")
    sources = Path(__file__).with_name("bare_host.cpp"), build.FOLDER / "runtime/builtins.cpp"
    objects = [*(build.native(source, target) for source in sources), folder / "kernel.o"]
    program, launch = program_for(source, target, grid)
    (folder / "input").write_bytes(program.shape(launch).ljust(42 * 4, b"\0") + X.tobytes())
    build.assemble(program.module(way), objects[-1], target=target)
    unused = "--unresolved-symbols=ignore-all"  # Threads, signals and printf.
    zig("ld.lld", "-static", unused, *objects, "-o", folder / "host")
    with (folder / "input").open("rb") as given:
        output = subprocess.check_output([*emulator, folder / "host"], stdin=given)
    return np.frombuffer(output, np.uint32)[: size or grid]
