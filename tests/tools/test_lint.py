import asyncio
import io
import warnings

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.cli import main

HEAD = "#include <metal_stdlib>\nusing namespace metal;\n"
FILE = (
    HEAD
    + """kernel void k(device float* out, uint i [[thread_position_in_grid]]) {
    %s
}
"""
)
MIXED = "out[i] = min(half(out[i]), 4.0f);"
BODY = "uint i = thread_position_in_grid.x;\nout[i] = min(half(x[i]), 4.0f);"


def test_a_finding_has_its_place_and_a_cure():
    result = wb.lint(FILE % MIXED)
    (found,) = result.findings
    assert not result.ok
    assert (found.kind, found.severity) == ("invalid", "error")
    assert (found.file, found.line, found.column) == ("source", 4, 14)
    assert found.message == "call to 'min' is ambiguous"
    assert "one type" in found.cure


def test_every_instantiation_is_judged():
    template = "template <class T> kernel void k(device T* out) {\n*out = simd_sum(*out);\n}\n"
    instance = 'template [[host_name("k_{0}")]] kernel void k(device {0}*);\n'.format
    valid = wb.lint(HEAD + template + instance("float") + instance("half"))
    assert (valid.ok, valid.kernels) == (True, 2)
    (found,) = wb.lint(HEAD + template + instance("float") + instance("long")).findings
    assert found.line == 4


def test_a_misplaced_attribute_is_told_at_its_own_line():
    text = "kernel void k(device float* out)\n  [[max_total_threads_per_threadgroup(64)]]\n{}"
    (found,) = wb.lint(text).findings
    assert (found.line, found.column, found.cure) == (2, 5, "Put it before `kernel`.")


def test_graphics_are_passed_over_by_name():
    result = wb.lint(FILE % "" + "fragment float4 shade() { return nonsense; }")
    assert result.ok
    assert "passed over shade (graphics)" in str(result)


def test_the_command_prints_as_a_compiler_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my kernels").mkdir()
    (tmp_path / "headers").mkdir()
    (tmp_path / "headers/limit.h").write_text("#define LIMIT BOUND\n")
    text = '#include "limit.h"\n' + FILE % "out[i] = min(out[i], LIMIT);"
    (tmp_path / "my kernels/a.metal").write_bytes(
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    )
    assert main(["lint", "my kernels", "-I", "headers", "-DBOUND=1.0f"]) == 0
    assert capsys.readouterr().out == "Metal 3.2: no errors in 1 kernel of 1 file.\n"
    assert main(["lint", "-I", "headers", "-D", "BOUND=1", "my kernels/a.metal"]) == 1
    assert capsys.readouterr().out.startswith(
        "my kernels/a.metal:5:14: error: call to 'min' is ambiguous\n"
        "  5 |     out[i] = min(out[i], LIMIT);\n"
        "    |              ^~~\n"
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.metal"], "cannot read"),
        (["."], "there is no .metal file"),
        (["missing.metal", "--metal", "2.4"], "there is no Metal version '2.4'"),
    ],
)
def test_what_cannot_be_judged_exits_with_2(tmp_path, monkeypatch, capsys, arguments, said):
    monkeypatch.chdir(tmp_path)
    assert main(["lint", *arguments]) == 2
    assert said in capsys.readouterr().err


def test_an_error_names_the_first_version_that_cures_it():
    text = FILE % "out[i] = [](float x) { return x; }(1);"
    assert "Metal 3.2 accepts this" in wb.lint(text, metal="3.1").findings[0].cure
    assert wb.lint(text).ok


def test_the_version_sets_the_macro(monkeypatch):
    def seen(**chosen):
        kernel = wb.kernel("out[0] = __METAL_VERSION__;", [], ["out"], **chosen)
        return kernel(shape=1, dtype=mx.int32, device="cpu").item()

    monkeypatch.setattr("platform.system", lambda: "Linux")
    assert seen() == 320
    monkeypatch.setenv("WORKBENCH_METAL", "4.1")
    assert (seen(), seen(metal=3.2)) == (410, 320)


def test_a_mac_has_its_own_version(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.mac_ver", lambda: ("14.5", (), "arm64"))
    assert wb.lint(FILE % "").metal == "3.1"


def test_an_invalid_kernel_runs_and_warns_once():
    kernel, x = wb.kernel(BODY, ["x"], ["out"]).with_options(device="cpu"), mx.arange(8.0)
    with pytest.warns(wb.WorkbenchWarning, match="line 2: call to 'min' is ambiguous"):
        out = kernel(x)
    np.testing.assert_array_equal(out, np.minimum(np.arange(8), 4))
    with warnings.catch_warnings(action="error"):
        kernel(x)
        asyncio.run(kernel.run_async(x))


def test_check_has_an_invalid_error_and_the_outputs():
    report = wb.kernel(BODY, ["x"], ["out"]).check(mx.arange(8.0))
    assert [(f.kind, f.severity, f.line) for f in report.findings] == [("invalid", "error", 2)]
    np.testing.assert_array_equal(report.outputs, np.minimum(np.arange(8), 4))


def test_a_buffers_index_is_bounded():
    (found,) = wb.lint("kernel void k(device float* out [[buffer(31)]]) {}").findings
    assert found.message == "a buffer's index must be from 0 to 30"


def test_the_library_must_be_included():
    (found,) = wb.lint(FILE.replace("#include <metal_stdlib>", "") % "*out = exp(*out);").findings
    assert "#include <metal_stdlib>" in found.cure


def test_a_bfloat_or_an_infinity_is_a_float():
    body = "uint i = thread_position_in_grid.x;\nout[i] = i & 1 ? x[i] : -INFINITY;"
    report = wb.kernel(body, ["x"], ["out"]).check(mx.ones(8, mx.bfloat16))
    (found,) = (found for found in report.findings if found.kind == "invalid")
    assert (found.line, found.message) == (2, "cannot assign a float to a bfloat")


def test_what_metal_4_1_adds_runs():
    body = """
        uint i = thread_position_in_grid.x;
        threadgroup atomic_float total;
        if (i == 0)
            atomic_store_explicit(&total, 0, memory_order_release, mem_flags::mem_threadgroup);
        threadgroup_barrier(mem_flags::mem_threadgroup, memory_order_acq_rel);
        atomic_fetch_add_explicit(&total, 1, memory_order_relaxed);
        threadgroup_barrier(mem_flags::mem_threadgroup);
        uint* own = out + 3 * i;
        own[0] = atomic_load_explicit(&total, memory_order_acquire);
        own[1] = interleave(ushort(i), ushort(0xffff));
        own[2] = deinterleave(own[1]).x;"""
    kernel = wb.kernel(body, [], ["out"], metal="4.1")
    with warnings.catch_warnings(action="error"):
        out = kernel(shape=(4, 3), dtype=mx.uint32, grid=4)
    want = [[4, 0xAAAAAAAA | even, i] for i, even in enumerate([0, 1, 4, 5])]
    np.testing.assert_array_equal(out, want)


def test_a_member_may_have_the_name_of_what_is_passed_over():
    text = "struct S { uint imageblock; uint topology() { return 1; } };\n" + FILE
    result = wb.lint(text % "S s; out[i] = s.imageblock + s.topology();")
    assert (result.ok, result.kernels, result.passed_over) == (True, 1, ())


@pytest.mark.parametrize(
    ("statement", "message", "cure"),
    [
        ("t.sample(s, uint2(0));", "no matching member function for call to 'sample'", "of floats"),
        (
            "t.read(uint2(0), uint2(0));",
            "no viable conversion from 'uint2' to 'unsigned int'",
            ".x",
        ),
        ("t.get_depth();", "only a 3D texture has this method", "another kind"),
        (
            "texture2d<float, access::read> u = t;",
            "no viable conversion from 'texture2d<float, access::sample>'"
            " to 'texture2d<float, access::read>'",
            "",
        ),
        ("int n; float n;", "redefinition of 'n' with a different type: 'float' vs 'int'", "name"),
        ('static_assert(sizeof(t) == 1, "");', "static assertion failed", ""),
    ],
)
def test_messages_have_none_of_our_names(statement, message, cure):
    text = HEAD + f"kernel void k(texture2d<float> t, sampler s) {{ {statement} }}"
    (found,) = wb.lint(text).findings
    assert found.message == message
    assert cure in (found.cure or "")


@pytest.mark.parametrize(
    ("header", "text"),
    [
        ("SwiftUI/SwiftUI_Metal.h", "[[stitchable]] half4 f(SwiftUI::Layer l) { return l.at; }"),
        ("RealityKit/RealityKit.h", "[[visible]] void f(realitykit::surface_parameters p) {}"),
        ("CoreImage/CoreImage.h", "namespace coreimage { float4 f(sample_t s) { return s; } }"),
    ],
)
def test_a_frameworks_functions_are_passed_over(header, text):
    result = wb.lint(f"#include <{header}>\n{FILE % ''}{text}")
    assert (result.ok, result.kernels, result.passed_over) == (True, 1, ("f (frameworks)",))


def test_a_sequence_of_integers_runs():
    header = """template <int... I> void fill(device int* out, integer_sequence<int, I...> all) {
        int n = 0;
        ((out[n++] = I * all.size()), ...);
    }"""
    kernel = wb.kernel("fill(out, make_integer_sequence<int, 13>());", [], ["out"], header=header)
    with warnings.catch_warnings(action="error"):
        out = kernel(shape=13, dtype=mx.int32, grid=1)
    np.testing.assert_array_equal(out, np.arange(13) * 13)


def test_the_command_prints_in_an_ascii_locale(tmp_path, monkeypatch):
    (tmp_path / "a.metal").write_text(FILE % f"{MIXED} // café", encoding="utf-8")
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    assert main(["lint", str(tmp_path)]) == 1
    assert rb"// caf\xe9" in out.buffer.getvalue()


def test_what_needs_a_specialisation_that_is_passed_over_is_too():
    formats = (
        "template <int Bits> struct Format;\n"
        "template <> struct Format<4> { using type = int4b_format; };\n"
    )
    result = wb.lint(FILE.replace("kernel", formats + "kernel") % "*out = sizeof(Format<4>);")
    assert (result.ok, result.passed_over) == (True, ("k (packed numbers)",))
