"""What C++ leaves undefined behaves as it does on a GPU."""

import mlx.core as mx
import numpy as np
import pytest
from cpu_kernels import body, run

import workbench as wb
from workbench.engines.cpu.llvm.ir import Module


def test_integer_arithmetic_never_traps_and_shifts_wrap():
    source = """
    int zero = x[0], lowest = x[1], minus = x[2], far = x[3];
    out[0] = (7 / zero + 7 % zero + 7u / uint(zero) + 7l % long(zero) + 7 / 0) * zero + 1;
    out[1] = lowest / minus, out[2] = lowest % minus;
    out[3] = 1 << far, out[4] = lowest >> far, out[5] = far << 35, out[6] = (1l << 2 * far) >> 1;
    out[7] = lowest - 1 > lowest;
    """
    got = run(source, np.array([0, -(2**31), -1, 33, 0, 0, 0, 0], np.int32), grid=1)
    assert got.tolist() == [1, -(2**31), 0, 2, -(2**30), 33 * 8, 2, 1]


def test_floats_saturate_to_integers():
    x = np.array([1e20, -1e20, np.nan, -1.5, 2.5, np.inf, 0, 3e9], np.float32)
    got = run("out[i] = int(x[i]); out[8 + i] = uint(x[i]);", x, shape=16, dtype=mx.int64, grid=8)
    top, bottom, all_ones = 2**31 - 1, -(2**31), 2**32 - 1
    assert got[:8].tolist() == [top, bottom, 0, -1, 2, top, 0, top]
    assert got[8:].tolist() == [all_ones, 0, 0, 0, 2, all_ones, 0, 3_000_000_000]


def test_missing_values_do_not_delete_the_code_around_them():
    header = """
    float sometimes(float v) { if (v > 100) return v; }
    bool never(device float* p) { *p = 1; }
    """
    source = """
    float unset; bool undecided;
    out[0] = sometimes(x[0]) + unset > 1e9 ? 5 : 1;
    if (never(out + 1) || undecided) out[4] = 0;
    out[2] = 1;
    """
    assert run(source, np.zeros(8, np.float32), header, grid=1)[:3].tolist() == [1, 1, 1]


def test_a_misaligned_vector_is_read_and_written():
    source = "((device float4*)(out + 1))[i] = ((const device float4*)(x + 3))[i];"
    x = np.arange(12, dtype=np.float32)
    np.testing.assert_array_equal(run(source, x, grid=2)[1:9], x[3:11])


def test_narrowing_to_bfloat_rounds_as_mlx_does():
    bits = np.random.default_rng(0).integers(0, 2**32, 4096, np.uint32)
    bits[:4] = 0x3F808000, 0x3F818000, 0x7F7FFFFF, 0x00008001
    x = mx.array(bits.view(np.float32))
    got = body("out[i] = bfloat(x[i]);")(x, dtype=mx.bfloat16).astype(mx.float32)
    np.testing.assert_array_equal(got, x.astype(mx.bfloat16).astype(mx.float32))


def test_what_is_only_declared_is_refused():
    with pytest.raises(wb.CompileError, match="'missing' is declared and used, but never defined"):
        run("out[i] = missing(x[i]);", np.zeros(8, np.float32), "float missing(float);")


def test_recursion_runs_but_not_around_a_simd_call():
    header = "int f(int n) { return n < 2 ? STEP : f(n - 1) + f(n - 2); }"
    x = np.arange(8, dtype=np.int32)
    assert run("out[i] = f(x[i]);", x, header, defines={"STEP": 1})[-1] == 21
    with pytest.raises(wb.CompileError, match="SIMD function inside a recursive function"):
        run("out[i] = f(x[i]);", x, header.replace("STEP", "simd_sum(n)"))


def test_a_simd_call_through_a_function_pointer_is_refused():
    header = "int f(int n) { return simd_sum(n); } int g(int n) { return n; }"
    with pytest.raises(wb.CompileError, match="SIMD function through a function pointer"):
        run("out[i] = (x[i] ? f : g)(1);", np.arange(8, dtype=np.int32), header)


def test_names_and_strings_that_look_like_llvm_stay_the_users(each_way, capsys):
    header = """
    constant float table[] = {exp2(3.0f), 1};
    template <int n> constant float scaled = sqrt(float(n));
    struct Wide { float a[9]; };
    Wide each_thread(float poison) { Wide retval = {}; retval.a[8] = poison; return retval; }
    """
    source = """
    threadgroup float3 côté[8];
    côté[t] = each_thread(x[i]).a[8];
    BARRIER;
    int wb = 2, undef = 1, entry = 8;
    out[i] = côté[7 - t].z * table[0] + scaled<16> + entry / wb % 3 - undef;
    """
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(run(source, x, header), 8 * x[::-1] + 4)
    text = " = external thread_local global @x, comdat, align 16 }"
    run(f'printf("{text}");', x, grid=1)
    assert capsys.readouterr().out == f"[thread 0] {text}\n"


def test_reflection_with_a_long_tail_of_zeros():
    structs = ", ".join(f"constant S& s{n}" for n in range(12))
    text = f"struct S {{ int v; }}; kernel void k(device int* y, {structs}) {{ *y = s11.v; }}"
    y, values = np.zeros(1, np.int32), (np.int32(n).tobytes() for n in range(12))
    wb.compile(text).k(y, *values, grid=1, device="cpu")
    assert y[0] == 11


@pytest.mark.parametrize(
    ("type", "layout"),
    [
        ("i1", (1, 1)),
        ("[3 x [5 x half]]", (30, 2)),
        ("<3 x float>", (16, 16)),
        ("{ i8, i64, i16 }", (24, 8)),
        ("<{ i8, i32 }>", (5, 1)),
        ('[2 x %"struct.a<b, 2>"]', (16, 4)),
    ],
)
def test_sizes_of_types(type, layout):
    assert Module('%"struct.a<b, 2>" = type { float, [3 x i8] }').layout(type) == layout
