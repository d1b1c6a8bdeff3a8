"""What can be seen with no card: NVRTC compiles for sm_90."""

import _thread
import threading
import uuid

import mlx.core as mx
import pytest
from conformance_launches import launches_of
from extension_samples import DERIVED, EITHER_BUFFER, EXTENSIONS

import workbench as wb
from workbench.cli import selftest
from workbench.core import deadline
from workbench.core.launch import Source
from workbench.msl import toolchain
from workbench.msl.lowering.lower import lower

pytest.importorskip("cuda.core")
if toolchain.zig_path() is None:
    pytest.skip("these plan their launches on the CPU engine", allow_module_level=True)

from workbench.engines.cuda import compiler, engine, nvrtc

INDEX = "uint i = thread_position_in_grid.x;\n"


def compiled(launch, **more):
    variant = compiler.variant(launch, engine.passing(launch), "sm_90")._replace(**more)
    return compiler.binary(lower(launch.source, launch.entry, launch.constants), variant)


def body(source, dtype=mx.float32, **more):
    kernel = wb.kernel(INDEX + source, inputs=["x"], outputs=["out"])
    return compiled(kernel._bind(mx.ones(64, dtype), device="cpu")[1], **more)


@pytest.mark.parametrize("case", selftest.cases(), ids=lambda case: case.name)
def test_each_kernel_of_the_conformance_suite_compiles(case):
    for launch in launches_of(case):
        assert compiled(launch).cubin.startswith(b"\x7fELF")


def test_reflection_agrees_with_the_declarations():
    text = (
        "struct P { float4 a; int b; };\n"
        "kernel void k(device half2* h [[buffer(3)]], constant P& p, const device long* n) {}"
    )
    found = compiler.parameters(Source(text, ()), "k", (), "sm_90")
    assert [parameter[:6] for parameter in found] == [
        ("p", 0, False, None, 32, False),
        ("n", 1, False, mx.int64, 8, True),
        ("h", 3, True, mx.float16, 4, True),
    ]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16])
def test_a_choice_between_a_narrow_float_and_a_number_compiles(dtype):
    source = "T v = i < 3 ? x[i]\n : i > 7 ? 1 : 0;\nout[i] = T(max(i ? v : 0.5f, i ? 2 : v));"
    assert body(source, dtype).cubin


def test_clangs_extensions_compile():
    kernel = wb.kernel(EXTENSIONS, ["x"], ["out"], header=DERIVED)
    assert compiled(kernel._bind(mx.arange(32, dtype=mx.uint32), device="cpu")[1]).cubin


def test_printf_is_refused_at_its_line():
    with pytest.raises(
        wb.CompileError, match=r"(?s)printf does not run on cuda.*--device cpu"
    ) as e:
        body('out[i] = 1;\nprintf("%u", i);')
    assert e.value.line == 3


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("out[i] = threadIdx.x;", "write thread_position_in_threadgroup"),
        ("constant float* p = x;", "constant"),
        ("thread float& r = out[0];", "keeps its address space"),
        ("threadgroup float s[2]; out[0] = *(device float*)s;", "keeps its address space"),
        ("bfloat b; b = 0.5f * x[i];", "does not narrow to bfloat"),
    ],
)
def test_what_nvrtc_would_take_and_apple_would_not_is_refused(statement, words):
    with pytest.raises(wb.CompileError, match=words):
        body(statement)


def test_shared_memory_and_spills_are_counted():
    barrier = "threadgroup_barrier(mem_flags::mem_threadgroup);"
    shared = body(f"threadgroup float s[100]; s[i] = x[i]; {barrier} out[i] = s[99 - i];")
    assert (shared.threadgroup_bytes, shared.spill_bytes) == (400, 0)
    hungry = """float v[120];
        #pragma unroll
        for (int k = 0; k < 120; ++k) v[k] = x[i * k];
        for (int n = 0; n < x[0]; ++n) {
            #pragma unroll
            for (int k = 0; k < 120; ++k) v[k] = v[k] * v[(k + 7) % 120] + 1;
        }
        #pragma unroll
        for (int k = 0; k < 120; ++k) out[i * k] = v[k];"""
    assert not body(hungry).fits(1024)
    bounded = body(hungry, threads=1024)
    assert bounded.fits(1024) and bounded.spill_bytes > 0


@pytest.mark.parametrize("by", ["timeout", "interrupt", "another thread"])
def test_a_compile_can_be_stopped(by, monkeypatch):
    endless = """
        template <int n, unsigned long id> void grow(int* p) {
            *p += id;
            if constexpr (n > 0) grow<n - 1, 2 * id>(p), grow<n - 1, 2 * id + 1>(p);
        }
        __global__ void k(int* p) { grow<40, 1>(p); }"""
    monkeypatch.setattr(deadline, "GRACE_SECONDS", 0.2)
    limit = deadline.Deadline("k", 0.1 if by == "timeout" else None)
    if by != "timeout":
        threading.Timer(1, _thread.interrupt_main if by == "interrupt" else limit.interrupt).start()
    with (
        limit.enforced(),
        pytest.raises(KeyboardInterrupt if by == "interrupt" else wb.KernelFault),
    ):
        nvrtc.translate("", endless, "sm_90")
    assert body(f"uint v{uuid.uuid4().hex}; out[i] = x[i];").cubin


@pytest.mark.parametrize(("written", "is_marked"), [("y[i]", False), ("x[i + 17]", True)])
def test_only_loads_of_inputs_are_marked_as_read_only(written, is_marked, monkeypatch):
    seen, translate = [], nvrtc.translate
    monkeypatch.setattr(nvrtc, "translate", lambda *a: seen.append(translate(*a)) or seen[-1])
    text = EITHER_BUFFER.replace("y[i]", written) + f"struct v{uuid.uuid4().hex};"
    x, out = (wb.Buffer.zeros(128, mx.uint32, device="cpu") for _ in range(2))
    compiled(wb.compile(text).k._bind(x, out, out, grid=64, device="cpu")[1])
    assert ("ld.global.nc" in seen[-1][1]) == is_marked
