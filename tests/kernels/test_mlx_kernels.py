"""MLX's own Metal kernels, included from the installed wheel, against MLX's CPU operations."""

import struct
from functools import cache

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

TYPES = {mx.float32: "float", mx.float16: "half", mx.bfloat16: "bfloat16_t", mx.int32: "int"}
TOLERANCE = {mx.float32: 1e-5, mx.float16: 2e-3, mx.bfloat16: 2e-2, mx.int32: 0}
FLOATS = [mx.float32, mx.float16, mx.bfloat16]


@pytest.fixture(autouse=True)
def references_on_the_cpu():
    with mx.stream(mx.cpu):
        yield


@cache
def instance(headers, arguments):
    includes = [f'#include "mlx/backend/metal/kernels/{name}.h"\n' for name in headers.split()]
    return wb.compile("".join(includes) + f'instantiate_kernel("instance", {arguments})').instance


def random(*shape, dtype=mx.float32):
    return mx.random.normal(shape, key=mx.random.key(sum(shape))).astype(dtype)


def assert_close(buffer, expected):
    got = buffer.array()
    tolerance = TOLERANCE[got.dtype] * float(mx.abs(expected).max())
    got, expected = (np.array(each.astype(mx.float32)) for each in (got, expected))
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance)


def unbatched(*dtypes):
    return [np.zeros(1, dtype) for dtype in dtypes]


@pytest.mark.parametrize(
    ("name", "dtype", "width", "threads"),
    [("single_row", dtype, 1001, 256) for dtype in FLOATS] + [("looped", mx.float32, 5003, 1024)],
)
def test_softmax(name, dtype, width, threads):
    kernel = instance("utils softmax", f"softmax_{name}, {TYPES[dtype]}, float")
    x, out = random(3, width, dtype=dtype), wb.Buffer.zeros((3, width), dtype)
    kernel(x, out, width, groups=3, threadgroup=threads)
    assert_close(out, mx.softmax(x.astype(mx.float32), axis=-1))


@pytest.mark.parametrize(
    ("op", "reference", "dtype", "inclusive", "reverse"),
    [
        ("CumSum", mx.cumsum, mx.float32, True, False),
        ("CumSum", mx.cumsum, mx.int32, False, True),
        ("CumMax", mx.cummax, mx.bfloat16, True, False),
    ],
)
def test_scan(op, reference, dtype, inclusive, reverse):
    t, flags = TYPES[dtype], f"{inclusive}, {reverse}".lower()
    kernel = instance("utils scan", f"contiguous_scan, {t}, {t}, {op}<{t}>, 4, {flags}")
    x, out = (9 * random(3, 1111)).astype(dtype), wb.Buffer.zeros((3, 1111), dtype)
    kernel(x, out, 1111, groups=(1, 3), threadgroup=128)
    assert_close(out, reference(x, axis=1, inclusive=inclusive, reverse=reverse))


@pytest.mark.parametrize(
    ("name", "tiles", "dtype"),
    [
        ("gemv", "4, 1, 1, 32, 4, 4", mx.float32),
        ("gemv", "4, 1, 1, 32, 4, 4", mx.bfloat16),
        ("gemv_t", "4, 1, 8, 4, 4, 4", mx.float16),
    ],
)
def test_gemv(name, tiles, dtype):
    kernel = instance("utils gemv", f"{name}, {TYPES[dtype]}, {tiles}, false, false")
    matrix, vector = random(70, 333, dtype=dtype), random(333, dtype=dtype)
    stored = mx.contiguous(matrix.T) if name == "gemv_t" else matrix
    out = wb.Buffer.zeros((70,), dtype)
    sizes = 333, 70, stored.shape[1], 1.0, 0.0, 1, *unbatched("i4", "i8", "i8", "i8"), 0
    kernel(stored, vector, vector, out, *sizes, groups=5, threadgroup=(32, 1, 4))
    assert_close(out, matrix.astype(mx.float32) @ vector.astype(mx.float32))


@pytest.mark.parametrize(
    ("dtype", "transposed", "m", "n", "k"),
    [
        (mx.float32, False, 64, 96, 48),
        (mx.float16, True, 45, 70, 37),
        (mx.bfloat16, False, 45, 70, 37),
    ],
)
def test_steel_gemm(dtype, transposed, m, n, k):
    kernel = instance(
        "utils steel/gemm/gemm steel/gemm/kernels/steel_gemm_fused",
        f"gemm, {TYPES[dtype]}, 32, 32, 16, 2, 2, false, {int(transposed)}, float",
    )
    a, b, out = random(m, k, dtype=dtype), random(k, n, dtype=dtype), wb.Buffer.zeros((m, n), dtype)
    stored, tiles = mx.contiguous(b.T) if transposed else b, (-(-n // 32), -(-m // 32))
    shape = struct.pack("8i3q4i", m, n, k, k, stored.shape[1], n, *tiles, 0, 0, 0, 0, k // 16, 1, 0)
    constants = dict.fromkeys(["has_batch", "use_out_source", "do_axpby"], False)
    constants |= {"align_M": m % 32 == 0, "align_N": n % 32 == 0, "align_K": k % 16 == 0}
    kernel(a, stored, out, shape, groups=tiles, threadgroup=(32, 2, 2), constants=constants)
    assert_close(out, a.astype(mx.float32) @ b.astype(mx.float32))


@pytest.mark.parametrize(("bits", "dtype"), [(4, mx.float16), (3, mx.float32)])
def test_quantized_matrix_times_vector(bits, dtype):
    kernel = instance(
        "utils steel/gemm/gemm quantized_utils quantized",
        f"affine_qmv, {TYPES[dtype]}, 64, {bits}, false, false",
    )
    weights = mx.quantize(random(20, 320, dtype=dtype), group_size=64, bits=bits)
    x, out = random(320, dtype=dtype), wb.Buffer.zeros((20,), dtype)
    batches = 0, *unbatched("i4", "i8"), 0, *unbatched("i4", "i8", "i8", "i8")
    kernel(*weights, x, out, 320, 20, *batches, groups=(1, 3), threadgroup=(32, 2))
    whole = mx.dequantize(*weights, group_size=64, bits=bits)
    assert_close(out, whole.astype(mx.float32) @ x.astype(mx.float32))


def test_sort():
    kernel = instance("utils sort", "block_sort, float, float, false, 128, 4")
    x, out = random(3, 500), wb.Buffer.zeros((3, 500), mx.float32)
    kernel(x, out, 500, 1, 1, 500, 500, groups=(1, 3), threadgroup=128)
    assert mx.array_equal(out.array(), mx.sort(x, axis=1))


def test_hadamard_transform():
    kernel = instance("utils hadamard", "hadamard_n, float, 512, 16, 4")
    x, out = random(2, 512), wb.Buffer.zeros((2, 512), mx.float32)
    kernel(x, out, 0.5, grid=(32, 2), threadgroup=32)
    assert_close(out, mx.hadamard_transform(x, scale=0.5))
