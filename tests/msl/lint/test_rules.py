"""What Apple's compiler refuses is refused here, at the user's line and with advice."""

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

FIRST = "float first(const device float* p) { return p[0]; }"


def run(statement, header="", x=None, **options):
    source = f"uint i = thread_position_in_grid.x;\n{statement}"
    x = mx.ones(8) if x is None else x
    return wb.kernel(source, ["x"], ["out"], header=header)(x, **options)


def refusal(*arguments, **options):
    with pytest.raises(wb.CompileError) as error:
        run(*arguments, **options)
    return error.value


def test_the_cure_for_narrowing_quotes_no_other_statement():
    error = refusal("uint j = i; out[j] = 0.5f * x[j];", x=mx.ones(8, mx.bfloat16))
    assert error.hint.endswith("Write T(...).")


def test_narrowing_to_bfloat_reads_well_and_half_needs_no_cast():
    statement = "out[i] = 0.5f * x[i];"
    assert str(refusal(statement, x=mx.ones(8, mx.bfloat16))) == (
        "source, line 2: cannot assign a float to a bfloat\n"
        "  2 | out[i] = 0.5f * x[i];\n"
        "    |          ^~~~~~~~~~~\n"
        "Metal does not narrow to bfloat by itself. Write T(0.5f * x[i])."
    )
    assert run(statement, x=mx.ones(8, mx.float16)).tolist() == [0.5] * 8


@pytest.mark.parametrize(
    ("statement", "header"),
    [
        ("out[i] = first(x);", FIRST),
        ("out[i] = at(x);", "template <class U> U at(const device U* p) { return *p; }"),
        ("const device float* p = x;", ""),
        ("out[i] = ((const device float2*)x)[0].x;", ""),
    ],
)
def test_a_small_input_is_constant(statement, header):
    assert run(statement, header).shape == (8,)
    error = refusal(statement, header, x=mx.ones(7))
    assert error.line == 2
    assert "fewer than 8 elements as `constant`" in str(error)


def test_threadgroup_memory_is_limited_to_32_kb():
    statement = """threadgroup U tile[10048]; tile[i] = x[i];
        threadgroup_barrier(mem_flags::mem_threadgroup); out[i] = tile[7 - i];"""
    assert "40192 bytes of threadgroup memory, and Metal allows 32768" in str(
        refusal(statement, defines={"U": mx.float32})
    )
    assert run(statement, defines={"U": mx.float16}).tolist() == [1] * 8


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("double d = x[i];", "no 64-bit floats. Use float"),
        ("unsigned long long n;", "Use long"),
        ("out[i] = std::max(x[i], 0.f);", "metal::max"),
        ("const float* p = x;", "pointer type must have explicit address space"),
        ("T& r = out[i];", "reference type must have explicit address space"),
        ("out[i] = ((float4*)out)[0].x;", "Say where it points"),
        ("threadgroup float s[4]; device float* p = s;", "keeps its address space"),
        ("thread float* p; p = out;", "keeps its address space"),
        ("thread float& r = out[0];", "keeps its address space"),
        ("auto p = reinterpret_cast<threadgroup int*>(out);", "keeps its address space"),
        ("int4 n = float4(1);", "does not convert between vector types"),
        ("uint thread = i;", "'thread' is a keyword"),
        ("goto end; end: out[i] = 1;", "'goto' is not supported"),
        ("int twice(int n) { return 2 * n; }", "helpers go in --header"),
        ("static float calls = 0;", "cannot be static"),
        ("const int n = x_shape[0]; float row[n];", "size must be known when it is compiled"),
        ("x[i] = 0;", "Inputs are read-only"),
        ("out[i] = out.size();", "plain pointer"),
        ("out[threadIdx.x] = 1;", "write thread_position_in_threadgroup"),
        ("out[i] = sqrtf(x[i]);", "Write sqrt."),
        ("out[i] = y[i];", "list it with -i"),
        ("out[thread_position_in_grid] = 1;", "take a vector's .x"),
        ("out[i] = x[i].xy;", "is not a vector"),
        ("float2 v; v.xx = 1;", "names a lane twice"),
        ("out[i] = float2(1).xz.x;", "source, line 2"),
        ("out[i] = (x[i];", "this '(' is never closed"),
        ("if (i) { out[i] = 1;", "this '{' is never closed"),
        ("out[i] = 1; }", "this '}' closes nothing"),
        ("out[i] = 1", "expected ';'"),
        ("#error no such type", "no such type"),
    ],
)
def test_slips(statement, words):
    error = refusal(statement)
    assert (error.file, error.line) == ("source", 2)
    assert words in str(error)
    assert f"  2 | {statement}\n" in str(error)
    assert "__wb" not in str(error) and "__WB" not in str(error)


def test_an_error_in_the_header_or_a_library_template_is_at_the_users_line():
    error = refusal("out[i] = f();", "\nfloat f() {\n\treturn  missing;\n}")
    assert (error.file, error.line) == ("header", 3)
    assert error.excerpt == "  3 |     return  missing;\n    |             ^~~~~~~"
    error = refusal("out[i] = as_type<float>(half(1));")
    assert (error.file, error.line) == ("source", 2)


@pytest.mark.parametrize("header", ["float total;", "static const float2 steps[1] = {1};"])
def test_a_variable_outside_functions_must_be_constant(header):
    error = refusal("out[i] = 1;", header)
    assert (error.file, error.line) == ("header", 1)
    assert "must reside in constant address space" in str(error)


def test_a_value_may_have_the_name_of_a_type():
    header = """
        struct S {}; struct Q {}; struct R {};
        template <class U> struct Outer { struct Inner { float v; static constant int n = 2; }; };
        constant float width = 2;
        float cool(float by) { float T = 3; return T * by; }
        float heat(const thread float& R) { return R * 2; }
        [[object]] void draw(object_data Outer<int>& all [[payload]], object_data float& one) {}"""
    statement = """
        auto S = x[1]; float one = 1, Q = 5, row[int(width)] = {7, 8};
        const device Outer<int>::Inner* p = (const device Outer<int>::Inner*)x;
        out[i] = T(S * 2 + Q * one + cool(p[2].v) + heat(row[1]));"""
    assert run(statement, header, x=mx.arange(1.0, 9))[0] == 4 + 5 + 9 + 16


def test_valid_metal_that_looks_like_a_slip_runs():
    header = """
        struct Row { float4 v; device float* out; float get() const device { return v.x; } };
        typedef device float* Floats;
        template <class P> float load(P p) { return *p; }
        void put(device float4& to, const thread float4& from) { to = from; }
        void put(thread float4& to, float from) { to = from; }
        void say(constant char*) {}
        constant float table[2] = {1, 2};
        float pick(constant float* from) { return from[1]; }"""
    statement = """
        Floats p = out; const device float4* rows = (const device float4*)x;
        float4 copy = rows[0], other; put(other, rows[1].x); say("text");
        device float* nothing = nullptr; float const device* behind = x + 1;
        put(*(device float4*)p, copy * other); uint size = sizeof(float) * 2;
        device float& last = ((device float4*)out)[1].w;
        last = load(behind) + load(table) + pick(table) + size + (nothing == 0);"""
    out = run(statement, header, x=mx.arange(1.0, 9), grid=1, init=0)
    np.testing.assert_array_equal(out, [5, 10, 15, 20, 0, 0, 0, 14])
