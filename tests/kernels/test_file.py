import re
import struct
import warnings

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.errors import WorkbenchWarning

FILE = """
#include <metal_stdlib>
using namespace metal;
#define I uint i [[thread_position_in_grid]]

kernel void saxpy(constant float& a [[buffer(5)]], device float* y [[buffer(1)]],
                  const device float* x [[buffer(0)]], I) { y[i] += a * x[i]; }

kernel void numbers(device float* out, constant uchar& byte, constant half& h, constant bool& flag,
                    constant long& wide, constant int3& v, constant float2& pair,
                    constant short* table) {
  float all[] = {float(byte), float(h), float(flag), float(wide >> 40), float(v.z), pair.y,
                 float(table[2])};
  for (int n = 0; n < 7; n++) out[n] = all[n];
}

struct Particle { float position; int charge; };
struct Field { float force; uchar sign; };
kernel void push(device Particle* p, constant Field& field, I) {
  p[i].position += field.force * field.sign * p[i].charge;
}

kernel void swap(device float* a, device float* b, I) { float t = a[i]; a[i] = b[i]; b[i] = t; }
kernel void heights(const device float3* v, device float* out, I) { out[i] = v[i].z; }

template <typename T> kernel void fill(device T* out, I) { out[i] = T(VALUE); }
template [[host_name("fill.int")]] kernel void fill<int>(device int*, uint);

constant bool biased [[function_constant(0)]];
kernel void reverse(device float* x, constant float& bias [[function_constant(biased)]],
                    threadgroup float* tile [[threadgroup(0)]], I) {
  tile[i] = x[i];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  x[i] = tile[7 - i];
  if (biased) x[i] += bias;
}
"""
RAMP = np.arange(8, dtype=np.float32)
FIELD = np.dtype([("force", "f4"), ("sign", "u1")], align=True)


@pytest.fixture(scope="module")
def lib():
    return wb.compile(FILE, defines={"VALUE": 3})


def test_kernels_by_name(lib):
    assert list(lib) == ["saxpy", "numbers", "push", "swap", "heights", "fill.int", "reverse"]
    assert lib.saxpy is lib["saxpy"]
    assert "push" in lib
    assert not hasattr(lib, "absent")
    with pytest.raises(KeyError, match=r"^there is no kernel 'saxy'. Did you mean 'saxpy'\?"):
        lib["saxy"]


def test_launches_update_a_buffer_in_order(lib):
    y = wb.Buffer.zeros(8)
    for x in RAMP, mx.array(RAMP), wb.Buffer(RAMP), RAMP.tolist(), RAMP.astype(float):
        assert lib.saxpy(x, y, 2, grid=8) is None
    lib.saxpy(y, y=y, a=-0.5, groups=2, threadgroup=4)
    np.testing.assert_array_equal(y.array(), 5 * RAMP)


def test_a_numpy_view_is_written_in_place(lib):
    table = np.ones((8, 2), np.float32)
    lib.saxpy(RAMP, table[::-1, 0], 1, grid=8)
    lib.swap(table[:, 0], table[:, 1], grid=8)
    np.testing.assert_array_equal(table.T, [np.ones(8), 8 - RAMP])


def test_python_numbers_take_the_parameters_type(lib):
    out = np.zeros(7, np.float32)
    lib.numbers(out, 255, 0.1, True, 3 << 40, (1, 2, -3), np.float64(4), [5, 6, 7], grid=1)
    assert out.tolist() == [255, np.float16(0.1), 1, 3, -3, 4, 7]


def test_structs(lib):
    particles = np.array([(0, 1), (10, -2)], [("position", "f4"), ("charge", "i4")])
    field = np.array([(0.5, 2)], FIELD)
    for value in field, field[0], field.reshape(()), struct.pack("fBxxx", 0.5, 2):
        lib.push(particles, value, grid=2)
    lib.push(buffer := wb.Buffer(particles), field, grid=2)
    assert particles.tolist() == [(4, 1), (2, -2)]
    assert np.asarray(buffer).tolist() == [(5, 1), (0, -2)]


def test_char_takes_raw_bytes_and_float2_takes_complex_numbers():
    load = wb.compile("""kernel void f(const device char* raw, device float2* z) {
      *z = *(const device float2*)raw;
    }""").f
    for raw in RAMP[2:].view(np.uint8), RAMP[2:].tobytes():
        load(raw, z := np.zeros(1, np.complex64), grid=1)
        assert z == 2 + 3j
    with pytest.raises(wb.LaunchError, match=re.escape("For raw bytes, pass its .view(uint8)")):
        load(RAMP, z, grid=1)


def test_a_launch_may_change_the_defines(lib):
    out = np.zeros(2, np.int32)
    lib["fill.int"](out, grid=2)
    lib["fill.int"](out, grid=1, defines={"VALUE": -4})
    assert out.tolist() == [-4, 3]


def test_constants_decide_the_arguments(lib):
    x = RAMP.copy()
    lib.reverse(x, grid=8, constants={"biased": False}, threadgroup_memory={0: 32})
    np.testing.assert_array_equal(x, RAMP[::-1])
    lib.reverse(x, 10, grid=8, constants={"biased": True}, threadgroup_memory=32)
    np.testing.assert_array_equal(x, RAMP + 10)


def test_rows_of_three_are_padded_in_a_list_and_doubted_in_an_array(lib):
    out = np.zeros(2, np.float32)
    lib.heights([[1, 2, 3], [4, 5, 6]], out, grid=2)
    assert out.tolist() == [3, 6]
    with pytest.warns(WorkbenchWarning, match="'v' has rows of 3.*packed_float3"):
        lib.heights(np.ones((4, 3), np.float32), out, grid=2)


def test_empty_arrays_run_nothing(lib):
    assert lib.saxpy(RAMP[:0], wb.Buffer.zeros(0), 1, grid=0) is None


def test_55_arrays():
    parameters = "".join(f"device int* a{n}, " for n in range(55))
    steps = "".join(f"a{n}[i] += a{n - 1}[i];" for n in range(1, 55))
    lib = wb.compile(f"kernel void f({parameters} uint i [[thread_position_in_grid]]) {{{steps}}}")
    buffers = [wb.Buffer([1, n]) for n in range(55)]
    lib.f(*buffers, grid=2)
    assert [b.array().tolist() for b in buffers] == [[n + 1, n * (n + 1) // 2] for n in range(55)]


def closed():
    with wb.Buffer(RAMP) as buffer:
        return buffer


def elsewhere():
    buffer = wb.Buffer(RAMP)
    buffer._held = type("Storage", (), {"device": "cuda:7"})()
    return buffer


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("saxpy", lambda y: (RAMP, y), "saxpy takes 3 arguments (x, y, a), but got 2. Missing: a."),
        ("saxpy", lambda y: (mx.arange(8), y, 1), "'x' holds float32, but it was given int32"),
        ("saxpy", lambda y: (y, wb.Buffer([1]), 1), "'y' holds float32, but it was given int32"),
        ("saxpy", lambda y: (y, np.ones(8), 1), "'y' is written in place as float32, but its"),
        ("saxpy", lambda y: (y, mx.ones(8), 1), "MLX array, which cannot change. Pass a wb.Buffer"),
        ("saxpy", lambda y: (y, np.broadcast_to(y, 8), 1), "'y', but its NumPy array is read-only"),
        ("saxpy", lambda y: (y, closed(), 1), "the Buffer given for 'y' is closed"),
        ("saxpy", lambda y: (y, elsewhere(), 1), "the Buffer given for 'y' is on cuda:7, but the"),
        ("saxpy", lambda y: (y, y, "2"), "parameter 'a' must be an array"),
        ("saxpy", lambda y: (y, y, 1e39), "parameter 'a' is float32, which cannot hold 1e+39"),
        ("saxpy", lambda y: (y, y, [1, 2]), "parameter 'a' takes 1 number, but got 2"),
        ("numbers", lambda y: (y, 256, *[0] * 6), "'byte' is uint8, which cannot hold 256"),
        ("numbers", lambda y: (y, 1.5, *[0] * 6), "'byte' is uint8, which cannot hold 1.5"),
        ("push", lambda y: (y, b"1234"), "parameter 'field' takes 8 bytes, but got 4"),
        ("push", lambda y: (y, np.zeros((), "f4,u1")), "got a record of 5. Give the fields"),
        ("push", lambda y: (y, np.zeros((), ">f4,>i4")), "has big-endian fields"),
        ("push", lambda y: (y, 1.0), "parameter 'field' is a struct of 8 bytes"),
        ("swap", lambda y: (y, y[::-1]), "'a' and 'b' share memory"),
    ],
)
def test_a_wrong_argument_is_named(lib, kernel, arguments, message):
    y = RAMP.copy()
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        lib[kernel](*arguments(y), grid=1)
    np.testing.assert_array_equal(y, RAMP)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs grid= (threads) or groups="),
        ({"gird": 8}, "Did you mean 'grid'?"),
        ({"grid": 0}, "grid is 0"),
        ({"grid": 8, "init": 0}, "init= is for a body"),
        ({"grid": 8, "constants": {"biased": "yes"}}, "constant 'biased' must be a number"),
        (
            {"grid": 8, "threadgroup_memory": [40000]},
            "asks for 40000 bytes, but Metal allows 32768",
        ),
    ],
)
def test_a_wrong_option_is_named(lib, options, message):
    with pytest.raises(wb.LaunchError, match=re.escape(message)):
        lib.saxpy(RAMP, RAMP.copy(), 1, **options)


def test_a_path_with_headers_that_change(tmp_path):
    home, shared = tmp_path / 'my "shaders" é', tmp_path / "shared"
    home.mkdir(), shared.mkdir()
    text = (
        '// été\r\n#include "a.h"\r\n#include <b.h>\r\nkernel void f(device int* x) { *x = A+B; }'
    )
    (home / "f.metal").write_bytes(text.encode("latin-1"))
    (shared / "b.h").write_bytes("// été\r\n#define B 10".encode("latin-1"))
    out = np.zeros(1, np.int32)
    for value in 1, 2:
        (home / "a.h").write_text(f"#define A {value}", "utf-8-sig")
        wb.compile(home / "f.metal", include=[shared]).f(out, grid=1)
        assert out[0] == 10 + value

    (home / "a.h").write_text("#define A 1\nnonsense;")
    with pytest.raises(wb.CompileError) as caught:
        wb.compile(str(home / "f.metal"), include=shared).f(out, grid=1)
    assert (caught.value.file, caught.value.line) == (str(home / "a.h"), 2)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ('\n#include "absent.h"\nkernel void f() {}', {}, "source, line 2: .*absent.h"),
        ("absent.metal", {}, "cannot read .*absent.metal"),
        ("float f() { return 1; }", {}, "has no kernel.*use wb.kernel"),
        (FILE, {"include": ["/absent"]}, "'/absent' is not one"),
    ],
    ids=["include", "path", "no kernel", "folder"],
)
def test_what_cannot_be_compiled(source, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.compile(source, **options)


def test_a_repeated_call_on_buffers_still_sees_each_change():
    put = wb.compile("kernel void put(device float* y, constant float& a) { *y = 1 / a; }").put
    first, second = wb.Buffer.zeros(1), wb.Buffer.zeros(1)
    for buffer, value in (first, 0.0), (first, -0.0), (second, -0.0), (second, 2), (first, 0.0):
        put(buffer, value, grid=1)
        with np.errstate(divide="ignore"):
            assert buffer.array().item() == 1 / np.float32(value)
    first.close()
    with pytest.raises(wb.LaunchError, match="closed"):
        put(first, 0.0, grid=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_library_keeps_the_text_that_it_was_compiled_from(tmp_path, encoding):
    header, path = tmp_path / "v.h", tmp_path / "k.metal"
    path.write_text('#include "v.h"\nkernel void k(device int* y) { *y = V; }')

    def computed(library, **options):
        library.k(y := np.zeros(1, np.int32), grid=1, **options)
        return y[0]

    header.write_text("#define V 1", encoding)
    first = wb.compile(path)
    for n in range(9):  # More than lowering keeps.
        wb.compile(f"kernel void other{n}(device int* y) {{}}")
    header.write_text("#define V 2", encoding)
    assert (computed(first), computed(wb.compile(path))) == (1, 2)
    header.write_text("#define V 1", encoding)
    assert computed(wb.compile(path)) == 1
    header.unlink()
    assert computed(first, defines={"UNUSED": 1}) == 1


def test_a_constant_of_minus_zero_is_not_zero():
    text = """constant float c [[function_constant(0)]];
    kernel void k(device float* y) { *y = c; }"""
    kernel, y = wb.compile(text).k, np.ones(1, np.float32)
    for value in (0.0, -0.0, 0.0):
        kernel(y, grid=1, constants={"c": value})
        assert y.tobytes() == np.float32(value).tobytes()


def test_a_group_past_the_kernels_own_limit_warns():
    kernel = wb.compile("""
        template <int N> [[kernel, max_total_threads_per_threadgroup(N * 32)]]
        void fill(device int* out, uint i [[thread_position_in_grid]]) { out[i] = N; }
        template [[host_name("two")]] kernel void fill<2>(device int*, uint);""").two
    out = np.zeros(128, np.int32)
    with warnings.catch_warnings(action="error"):
        kernel(out, grid=128, threadgroup=64)
    with pytest.warns(wb.WorkbenchWarning, match="would refuse groups of 128 threads"):
        kernel(out, grid=128)
    assert out.tolist() == [2] * 128
