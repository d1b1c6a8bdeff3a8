"""The library's types and overloads. The conformance suite checks each function's values."""

import re

import numpy as np
import pytest

import workbench as wb
from workbench.msl import toolchain

PRELUDE = "#include <metal_stdlib>\nusing namespace metal;\n"


def values(expressions, setup="", header="", prelude=PRELUDE):
    """Each expression as a float. `one` is a 1 that the compiler cannot see."""
    stores = "".join(f"out[{i}] = float({text});\n" for i, text in enumerate(expressions))
    signature = "kernel void run(device float* out, constant float& one)"
    out = np.zeros(len(expressions), np.float32)
    source = f"{prelude}{header}\n{signature} {{\n{setup}\n{stores}}}"
    wb.compile(source, device="cpu").run(out, 1.0, grid=1)
    return dict(zip(expressions, out.tolist(), strict=True))


def assert_values(expected, *args, **options):
    assert values(list(expected), *args, **options) == pytest.approx(expected, rel=1e-6)


def assert_true(claims, *args, **options):
    assert_values(dict.fromkeys(claims, 1), *args, **options)


def test_sizes_and_alignments_are_those_of_the_specification():
    scalars = {"bool": 1, "uchar": 1, "short": 2, "half": 2, "bfloat": 2, "float": 4, "long": 8}
    layouts = {"float3x3": (48, 16), "half2x3": (16, 8), "float4x2": (32, 8)}
    for name, size in scalars.items():
        for lanes, slots in ((2, 2), (3, 4), (4, 4)):
            layouts[f"{name}{lanes}"] = size * slots, size * slots
            layouts[f"packed_{name}{lanes}"] = size * lanes, size
    expected = {f"sizeof({name})": size for name, (size, _) in layouts.items()}
    assert_values(expected | {f"alignof({name})": to for name, (_, to) in layouts.items()})


def test_calls_of_mixed_types_have_the_type_that_a_mac_gives():
    types = {
        "max(f, 0)": "float",
        "pow(h, 2)": "half",
        "clamp(h4, 0.0f, 1.0f)": "half4",
        "mix(p, p, 0.5f)": "float3",
        "p + p": "float3",
        "2 * h4": "half4",
        "h4 < 1": "bool4",
        "min(s, s)": "short",
        "min(three, integral_constant<int, 2>())": "int",
        "absdiff(s, s)": "ushort",
        "exp(b)": "float",
        "pow(b, 2)": "float",
        "select(0, 1, h4 > 0)": "int4",
        "dot(h4, h4)": "half",
        "cross(p, {0, 1, 0})": "float3",
        "float2x3() * float2()": "float3",
        "uint4() >> ushort4()": "uint4",
    }
    assert_true(
        [f"is_same_v<decltype({call}), {name}>" for call, name in types.items()],
        "float f; half h; half4 h4; packed_float3 p; short s; bfloat b; enum { three = 3 };",
    )


def test_maths_on_bfloat_stays_bfloat_after_the_preamble_of_mlx():
    calls = ["exp(b)", "pow(b, 2)", "fast::max(b, 0)", "precise::sqrt(b)", "simd_sum(b)"]
    assert_true(
        [f"is_same_v<decltype({call}), bfloat>" for call in calls],
        "bfloat b;",
        '#include "mlx/backend/metal/kernels/utils.h"',
    )


def test_overloads_of_the_users_live_beside_the_librarys():
    header = """
        struct Dual { float value, slope; };
        template <class T> T exp(T x) { return {exp(x.value), x.slope * exp(x.value)}; }
        Dual max(Dual a, Dual b) { return a.value < b.value ? b : a; }
        long simd_sum(long x) { return 77; }
        struct Metres { float value; operator float() const { return value; } };
        namespace own {
        float2 pow(float2 z, float2 w) { return 42; }
        float2 square(float2 z) { return pow(z, 2.0f); }
        }
    """
    expected = {
        "exp(Dual{one, 2}).slope": 2 * np.e,
        "max(Dual{one, 5}, Dual{0, 6}).slope": 5,
        "simd_sum(long(one))": 77,
        "sqrt(Metres{9 * one})": 3,
        "own::square(float2(one)).x": 42,
    }
    assert_values(expected, header=header)


def test_vectors_are_built_from_scalars_parts_and_braces():
    setup = """
        float2 v(one, 2);
        uint4 shorter = {7, 8, 9};
        float4 zeros = {};
        vec<half, 8> wide(3);
        wide[7] += one;
        volatile float4 held;
        held = float4(v, v);
        held += 1;
        float4 read = held;
    """
    expected = {
        "float4(5, v, 6).z": 2,
        "float4(v, v.yx).a": 1,
        "shorter.z": 9,
        "shorter.w": 0,
        "zeros.y": 0,
        "(wide + wide)[7]": 8,
        "int2(v * -1.75).y": -3,
        "bool2(v - 1).x": 0,
        "bfloat2(half2(v)).y": 2,
        "half2(bfloat2(v)).y": 2,
        "read.w": 3,
        "(uchar2(v) << 9).y": 4,
    }
    assert_values(expected, setup)


def test_a_template_deduces_a_vectors_length_as_any_integer_type():
    types = ["int", "uint", "short", "size_t"]
    header = "".join(f"template <{t} N> int by_{t}(vec<half, N>) {{ return N; }}" for t in types)
    assert_values({f"by_{t}(half3(one))": 3 for t in types}, header=header)


def test_swizzles_read_before_they_write():
    setup = """
        float4 v(one, 2, 3, 4);
        v.xyzw = v.wzyx;
        v.xy += v.yx;
        v.zw++;
        packed_int3 p(1, 2, 3);
        p.zx <<= 2;
    """
    assert_values({"v.x": 7, "v.y": 7, "v.z": 3, "v.w": 2, "p[0]": 4, "p[1]": 2, "p.z": 12}, setup)


def test_vectors_and_matrices_are_constant_expressions():
    header = """
        constexpr constant float4 v = float4(float2(1, 2), 3, 4) * 2 + 1;
        constexpr constant float2x2 m = float2x2({1, 2}, {3, 4});
        constant array<int, max(2, int(v[0]))> three = {1, 2, 3};
        static_assert(v.wz.y == 7 && (m * m)[1].x == 15 && as_type<uint>(1.0) == 0x3f800000);
    """
    assert_values({"three.size()": 3, "determinant(m)": -2}, header=header)


def test_names_work_without_a_using_directive():
    setup = "metal::uint3 u(one); simd::float4 v(2); metal::float2x2 m(3); simd_float2 s(4);"
    expected = {"metal::max(u, 5u).z": 5, "v.w": 2, "m[1][1]": 3, "m[1][0]": 0, "s.y": 4}
    assert_values(expected, setup, prelude="#include <metal_stdlib>\n#include <simd/simd.h>\n")


def test_headers_shared_with_host_code_see_a_little_endian_metal_compiler():
    header = "#if defined __LITTLE_ENDIAN__ && __METAL_VERSION__ >= 310\nenum { seen = 1 };\n#endif"
    assert_true(["seen", "as_type<uchar4>(1u).x"], header=header)


def test_limits_agree_with_numpy():
    expected = {}
    for name, macro, dtype in (("float", "FLT", np.float32), ("half", "HALF", np.float16)):
        info = np.finfo(dtype)
        for member, value in (("max", info.max), ("min", info.tiny), ("epsilon", info.eps)):
            expected[f"numeric_limits<{name}>::{member}()"] = float(value)
            expected[f"{macro}_{member.upper()}"] = float(value)
        expected[f"numeric_limits<{name}>::digits10"] = info.precision
    for name, dtype in (("char", "i1"), ("ushort", "u2"), ("int", "i4"), ("ulong", "u8")):
        expected[f"numeric_limits<{name}>::max()"] = float(np.float32(np.iinfo(dtype).max))
        expected[f"numeric_limits<{name}>::lowest()"] = np.iinfo(dtype).min
    expected["as_type<ushort>(numeric_limits<bfloat>::max())"] = 0x7F7F
    expected["as_type<ushort>(BFLT_MAX)"] = 0x7F7F
    assert values(list(expected)) == expected


def test_traits_that_published_libraries_lean_on():
    header = """
        struct Ranked { int rank; };
        template <> struct metal::_numeric_limits_impl<Ranked> {
          static constexpr Ranked max() { return {9}; }
        };
    """
    claims = [
        "numeric_limits<Ranked>::max().rank == 9",
        "is_floating_point_v<half2> && !is_scalar_v<half2> && is_scalar_v<bfloat>",
        "is_signed_v<char> && is_unsigned_v<const ushort> && !is_integral_v<Ranked>",
        "is_same_v<make_unsigned_t<int3>, uint3> && is_same_v<make_scalar_t<half4>, half>",
        "is_convertible_v<bfloat, float> && !is_convertible_v<float, bfloat>",
        "is_convertible_v<packed_float3, float3> && !is_convertible_v<int3, float3>",
        "__is_valid_simdgroup_type<half4>::value && !__is_valid_simdgroup_type<long>::value",
    ]
    assert_true(claims, header=header)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("float4 v = int4(1);", "int4"),
        ("auto v = float4(1) + half4(1);", "half4"),
        ("auto v = max(float2(1), float3(1));", "max"),
        ("float4 v(float3(1));", "float4"),
        ("float2 v(1); out[0] = v.xz[0];", "a component that this vector does not have"),
        ("float2 v(1); v.xx = v;", "twice"),
        ("out[0] = as_type<float>(half(1));", "as_type needs two types of the same size"),
        ("out[0] = simd_xor(one);", "this SIMD function takes integers"),
        ('printf("%v4f", float4(1));', "Print a vector's components one by one"),
        (
            "atomic_fetch_max_explicit((device atomic_float*)out, one, memory_order_relaxed);",
            "Metal has no atomic_fetch_max_explicit for floats",
        ),
    ],
)
def test_what_a_mac_refuses_is_refused_at_the_users_line(statement, message):
    with pytest.raises(wb.CompileError, match=re.escape(message)) as raised:
        values(["0"], statement)
    assert (raised.value.file, raised.value.line) == ("source", 5)


def test_the_library_leaves_no_macros_for_lowered_text_to_meet():
    def macros(*headers):
        text = "".join(f'#include "{name}"\n' for name in headers)
        listed = toolchain.zig("clang", *toolchain.LANGUAGE, "-E", "-dM", "-xc++", "-", stdin=text)
        return set(re.findall(r"#define (\w+)", listed))

    assert macros("target.h", "metal.h") == macros("target.h", "entry.h")
