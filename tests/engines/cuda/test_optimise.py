"""Tensor cores, votes and wide accesses. The PTX is seen with no card, and its results need one."""

import struct
import uuid

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb
from workbench.msl import toolchain

pytest.importorskip("cuda.core")

from card_code import optimised_ptx

HAS_CARD = any(device.kind == "cuda" for device in wb.devices())
needs_a_card = pytest.mark.skipif(not HAS_CARD, reason="there is no NVIDIA card")
pytestmark = pytest.mark.skipif(
    not HAS_CARD and toolchain.zig_path() is None, reason="there is no engine to plan a launch"
)

TYPES = {"half": mx.float16, "bfloat": mx.bfloat16, "float": mx.float32}
INTEGERS = {"uchar": np.uint8, "char": np.int8, "short": np.int16, "ushort": np.uint16}
FILE = """
#include <metal_stdlib>
using namespace metal;
#define SYNC threadgroup_barrier(mem_flags::mem_threadgroup)
using Matrix = simdgroup_matrix<T, 8, 8>;
kernel void entry(const device T* x, device float* out, device T* y, constant int& n,
                  uint t [[thread_index_in_threadgroup]],
                  uint3 at [[thread_position_in_threadgroup]],
                  uint lane [[thread_index_in_simdgroup]],
                  uint simd [[simdgroup_index_in_threadgroup]]) {
    BODY
}
"""
LOADS = """
    simdgroup_matrix<T, 8, 8> a, b, c;
    simdgroup_load(a, x), simdgroup_load(b, x + 64), simdgroup_load(c, x + 128);
    simdgroup_float8x8 d(0), e(0);
"""
STORES = "simdgroup_store(d, out), simdgroup_store(e, out + 64);"
WIDENED = """
    simdgroup_float8x8 p, q;
    for (int i = 0; i < 2; ++i) {
        p.thread_elements()[i] = a.thread_elements()[i];
        q.thread_elements()[i] = lane < 32 * n ? float(b.thread_elements()[i]) : 0.0f;
    }
"""
# Each gives d and e from a, b and c.
PRODUCTS = {
    "one": ("simdgroup_multiply(d, a, b);", lambda a, b, c: (a @ b, 0 * a)),
    "two with one right factor": (
        "simdgroup_multiply(d, a, b), simdgroup_multiply(e, c, b);",
        lambda a, b, c: (a @ b, c @ b),
    ),
    "in a loop that changes a factor": (
        """for (int k = 0; k < n; ++k) {
            simdgroup_multiply_accumulate(d, a, b, d), simdgroup_multiply_accumulate(e, c, b, e);
            auto old = b; b = a; a = old;
        }""",
        lambda a, b, c: (2 * a @ b + b @ a, 2 * c @ b + c @ a),
    ),
    "in chains": (
        """simdgroup_multiply(d, a, b), simdgroup_multiply_accumulate(d, b, c, d);
        simdgroup_multiply(e, c, b), simdgroup_multiply_accumulate(e, a, c, e);""",
        lambda a, b, c: (a @ b + b @ c, c @ b + a @ c),
    ),
    "of products": (
        "simdgroup_multiply(d, a * b, c), simdgroup_multiply(e, c, c * b);",
        lambda a, b, c: (a @ b @ c, c @ c @ b),
    ),
    "into their own type": (
        """auto f = c, g = a;
        for (int k = 0; k < n; ++k) {
            simdgroup_multiply_accumulate(f, a, b, f), simdgroup_multiply_accumulate(g, c, b, g);
            simdgroup_multiply_accumulate(f, b, a, f), simdgroup_multiply_accumulate(g, c, a, g);
        }
        simdgroup_multiply(d, f, Matrix(1)), simdgroup_multiply(e, Matrix(1), g);""",
        lambda a, b, c: (c + 3 * (a @ b + b @ a), a + 3 * (c @ b + c @ a)),
    ),
    "changed between two": (
        """simdgroup_multiply(d, a, b); d.thread_elements()[0] *= 2; d.thread_elements()[1] *= 2;
        simdgroup_multiply_accumulate(e, c, b, d);""",
        lambda a, b, c: (2 * a @ b, 2 * a @ b + c @ b),
    ),
    "made floats first": (
        WIDENED + "simdgroup_multiply(d, p, q), simdgroup_multiply(e, d, q);",
        lambda a, b, c: (a @ b, a @ b @ b),
    ),
    "under a branch on data": (
        """out[128 + lane] = n; simdgroup_barrier(mem_flags::mem_device);
        if (out[128 + (lane ^ 1)] > 0) simdgroup_multiply(d, a, b), simdgroup_multiply(e, c, b);""",
        lambda a, b, c: (a @ b, c @ b),
    ),
}


# The right factor goes through threadgroup memory, at this offset and stride, perhaps transposed.
THROUGH_A_TILE = """threadgroup T tile[2][256];
    simdgroup_store(b, tile[simd] + {0}); {1}; simdgroup_load(c, tile[simd] + {0});
    simdgroup_multiply(d, a, c), simdgroup_multiply(e, b, c);"""
TILES = {"8, 24": True, "0, 16, ulong2(8, 0), true": True, "2, 24": False, "0, 12": False}


def kernel(body, scalar):
    text = FILE.replace("BODY", body)
    if scalar not in TYPES:
        text = text.replace("using Matrix", "//")
    return wb.compile(f"using T = {scalar}; {text}").entry


def ptx_of(body, scalar="float", architecture="sm_90", threadgroup=64):
    x, out, y = (mx.zeros(256, dtype) for dtype in (TYPES[scalar], mx.float32, TYPES[scalar]))
    out, y = wb.Buffer(out), wb.Buffer(y)
    fresh = kernel(f"{body} struct v{uuid.uuid4().hex};", scalar)
    launch = fresh._bind(x, out, y, 1, groups=1, threadgroup=threadgroup)[1]
    return optimised_ptx(launch, architecture)


@pytest.mark.parametrize(
    ("scalar", "architecture", "count"),
    [("half", "sm_75", 1), ("bfloat", "sm_75", 0), ("bfloat", "sm_80", 1), ("float", "sm_90", 0)],
)
def test_two_narrow_products_are_one_mma_on_a_card_that_has_it(scalar, architecture, count):
    body = LOADS + PRODUCTS["two with one right factor"][0] + STORES
    assert ptx_of(body, scalar, architecture).count("mma.sync") == count


def test_floats_go_to_the_tensor_cores_only_if_they_were_halves():
    assert ptx_of(LOADS + PRODUCTS["made floats first"][0] + STORES, "half").count("mma.sync") == 1


@pytest.mark.parametrize(
    ("before", "condition", "votes"),
    [
        ("for (int k = 0; k < n; ++k)", "simd == k || simd == 1 && x[k] > 0", False),
        ("", "lane < n", True),
        ("", "t < 40", True),
        ("", "y[0] > 0", True),
        ("int k = 0; while (x[k + lane] > 0) ++k;", "k > n", True),
        ("int k = 0; if (x[lane] > 0) y[0] = k = 1;", "k == n", True),
    ],
)
def test_a_branch_has_a_vote_only_if_lanes_may_part(before, condition, votes):
    assert ("/* part" in ptx_of(f"{before} if ({condition}) out[t] += simd_sum(x[t]);")) == votes


ONE_BY_ONE = """float rounds = 0;
    while (true) { if (simd_min(lane) == lane) break; rounds++; }
    out[t] = rounds + simd_shuffle_xor(rounds, 1);"""


def test_lanes_that_leave_a_loop_vote_with_those_that_stay():
    last_turn = ptx_of(ONE_BY_ONE).rpartition("/* part")[2].partition("shfl.sync")[0]
    assert last_turn.count("mov.b32 __wb_lanes") == 1  # Only the loop's own mask is put back.


@needs_a_card
def test_lanes_that_leave_a_loop_one_by_one_meet_again():
    out, _ = run(ONE_BY_ONE, "float", mx.zeros(1), 1)
    np.testing.assert_array_equal(out[:32], np.arange(32) + (np.arange(32) ^ 1))


@pytest.mark.parametrize(
    ("body", "is_wide"),
    [
        ("x += 4 * t + n; out[t] = x[0] * x[1] + x[2] * x[3];", True),
        ("out[t] = x[4 * t] * x[4 * t + 1] + x[4 * t + 2] * x[4 * t + 3];", True),
        ("x += t + n; out[t] = x[0] * x[1] + x[2] * x[3];", False),
        ("y += 4 * t; float v = y[0] * y[1]; out[n] = v; out[t] = y[2] * y[3];", False),
    ],
)
def test_neighbours_are_read_together_where_that_is_safe_and_may_pay(body, is_wide):
    assert (".v4.b32" in ptx_of(body)) == is_wide


@pytest.mark.parametrize("tile", TILES)
def test_a_right_factor_is_turned_as_it_is_loaded_if_it_is_aligned(tile):
    ptx = ptx_of(LOADS + THROUGH_A_TILE.format(tile, "SYNC") + STORES, "half")
    assert ("ldmatrix" in ptx, "movmatrix" in ptx) == (TILES[tile], not TILES[tile])


def run(body, scalar, x, n, threadgroup=32, size=512):
    out, y = wb.Buffer.zeros(size, device="cuda"), wb.Buffer(mx.zeros_like(x), device="cuda")
    kernel(body, scalar)(x, out, y, n, groups=1, threadgroup=threadgroup, device="cuda")
    return np.array(out.array()), np.array(y.array().astype(mx.float32))


@needs_a_card
@pytest.mark.parametrize("scalar", TYPES)
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, scalar):
    body, model = PRODUCTS[name]
    x = np.random.default_rng(1).integers(-2, 3, (3, 8, 8)).astype(np.float32)
    out, _ = run(LOADS + body + STORES, scalar, mx.array(x).astype(TYPES[scalar]), 3)
    np.testing.assert_array_equal(out[:128].reshape(2, 8, 8), model(*x))


@needs_a_card
@pytest.mark.parametrize("between", ["SYNC", ""])
@pytest.mark.parametrize("tile", TILES)
def test_a_right_factor_from_threadgroup_memory(tile, between):
    x = np.random.default_rng(6).integers(-3, 4, (3, 8, 8)).astype(np.float16)
    body = LOADS + THROUGH_A_TILE.format(tile, between) + "out += 128 * simd;" + STORES
    out, _ = run(body, "half", mx.array(x), 1, 64)
    np.testing.assert_array_equal(out[:256].reshape(4, 8, 8), [x[0] @ x[1], x[1] @ x[1]] * 2)


FIELDS = """ushort word = as_type<ushort>(x[t]);
    for (uint i = t; i < 65536 * n; i += 32) {
        out[i] = float(word & 15) + float(word & 0x0ff0) + float(word & 0xf000) + float(word);
        word += 32;
    }"""


def test_a_short_becomes_a_float_with_no_conversion():
    assert "cvt.rn.f32.u16" not in (ptx := ptx_of(FIELDS, "half")) and "0x4b00" in ptx


@needs_a_card
def test_every_short_and_its_fields_become_exact_floats():
    out, _ = run(FIELDS, "ushort", mx.arange(32, dtype=mx.uint16), 1, size=65536)
    np.testing.assert_array_equal(out, 2 * np.arange(65536))


@needs_a_card
def test_a_product_of_floats_keeps_every_bit():
    x = np.random.default_rng(2).standard_normal((3, 8, 8)).astype(np.float32)
    want = np.zeros((8, 8), np.float32)
    for k in range(8):
        want = (np.outer(x[0, :, k].astype(np.float64), x[1, k]) + want).astype(np.float32)
    out, _ = run(LOADS + PRODUCTS["one"][0] + STORES, "float", mx.array(x), 1)
    np.testing.assert_array_equal(out[:64].reshape(8, 8), want)


@needs_a_card
def test_a_product_with_lanes_missing_or_in_a_ragged_group_ends():
    x = np.random.default_rng(3).integers(-2, 3, (3, 8, 8)).astype(np.float16)
    first = "if (lane < n) simdgroup_multiply(d, c, c); out[128 + t] = d.thread_elements()[0];"
    body = f"if (simd) return; {LOADS} {first} simdgroup_multiply(d, a, b); {STORES}"
    for threads in (32, 40):
        out, _ = run(body, "half", mx.array(x), 5, threads)
        np.testing.assert_array_equal(out[:64].reshape(8, 8), x[0] @ x[1])


@needs_a_card
@pytest.mark.parametrize("threadgroup", [(64, 1, 1), (8, 4, 2), (2, 16, 2)])
def test_lanes_keep_their_numbers_beside_matrices(threadgroup):
    body = f"""{LOADS} simdgroup_multiply(d, a, b); {STORES} out += 128 + t;
        out[0] = at.x + 100 * at.y + 10000 * at.z;
        out[64] = simd_shuffle_down(t, 3);
        out[128] = simd_prefix_exclusive_sum(t);
        out[192] = quad_sum(t);
        out[256] = (ulong)simd_ballot(t % 3 == 0 && lane < 24);
        out[320] = (ulong)simd_ballot(t % 3 == 0) >> 24;
        if (t % 3 == 1) {{
            out[384] = simd_prefix_inclusive_sum(t);
            out[448] = quad_sum(t) + 1000 * simd_sum(t);
            out[512] = simd_broadcast_first(t) + 100 * simd_shuffle_up(t, 3);
        }}"""
    out, _ = run(body, "half", mx.ones(192, mx.float16), 1, threadgroup, 704)
    t, lane = np.arange(64).reshape(2, 32), np.arange(32)
    z, y, x = np.unravel_index(t, threadgroup[::-1])
    chosen, ballot = t % 3 == 1, ((t % 3 == 0) << lane).sum(1, keepdims=True)

    def quads(v):
        return v.reshape(2, 8, 4).sum(2).repeat(4, 1)

    wants = [x + 100 * y + 10000 * z, t + 3 * (lane < 29), t.cumsum(1) - t, quads(t)]
    wants += [ballot % 2**24 + 0 * t, (ballot >> 24) + 0 * t, chosen * (t * chosen).cumsum(1)]
    wants += [chosen * (quads(t * chosen) + 1000 * (t * chosen).sum(1, keepdims=True))]
    wants += [chosen * ([[1], [34]] + 100 * (t - 3 * (lane >= 3)))]
    np.testing.assert_array_equal(out[128:].reshape(9, 2, 32), wants)


@needs_a_card
@pytest.mark.parametrize("scalar", [*INTEGERS, *TYPES])
def test_runs_of_elements_at_every_alignment(scalar):
    body = """threadgroup T cells[32 * 16];
        x += 16 * t + n, y += 16 * t + n;
        threadgroup T *own = cells + 16 * t, *other = cells + 16 * (t ^ 1);
        float sum = 0;
        for (int i = 0; i < 16; ++i) own[i] = x[i], sum += float(x[i]) * (i + 1);
        own[5] = T(7);
        SYNC;
        for (int i = 0; i < 16; ++i) y[i] = i == 2 ? T(1) : other[i ^ 3];
        out[t] = sum;"""
    x = np.random.default_rng(4).integers(-120, 120, 544)
    x = mx.array(x.astype(INTEGERS[scalar])) if scalar in INTEGERS else mx.array(x, TYPES[scalar])
    for n in (0, 1, 2, 4, 8, 16):
        rows = np.array(x.astype(mx.float32))[n : n + 512].reshape(32, 16)
        out, y = run(body, scalar, x, n)
        np.testing.assert_array_equal(out[:32], rows @ np.arange(1, 17))
        rows[:, 5] = 7
        rows = rows[np.arange(32) ^ 1][:, np.arange(16) ^ 3]
        rows[:, 2] = 1
        np.testing.assert_array_equal(y, np.pad(rows.ravel(), (n, 32 - n)))


@needs_a_card
@pytest.mark.parametrize("scalar", ["half", "bfloat", "float"])
@pytest.mark.parametrize(
    ("m", "n", "k", "flips"),
    [(131, 197, 83, (0, 0)), (200, 136, 72, (0, 1)), (128, 64, 96, (1, 0))],
)
def test_steel_gemm_at_awkward_sizes(scalar, m, n, k, flips):
    names = "utils", "steel/gemm/gemm", "steel/gemm/kernels/steel_gemm_fused"
    text = "".join(f'#include "mlx/backend/metal/kernels/{name}.h"\n' for name in names)
    text += f'instantiate_kernel("k", gemm, {scalar}, 64, 64, 16, 2, 2, {flips[0]}, {flips[1]})'
    random, dtype = np.random.default_rng(5), TYPES[scalar]
    a, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in ((m, k), (k, n)))
    left, right = (
        mx.array((v.T if f else v).copy(), dtype) for v, f in zip((a, b), flips, strict=True)
    )
    out, tiles = wb.Buffer.zeros((m, n), dtype, device="cuda"), (-(-n // 64), -(-m // 64))
    strides = left.shape[1], right.shape[1], n
    shape = struct.pack("8i3q4i", m, n, k, *strides, *tiles, 0, 0, 0, 0, k // 16, 1, 0)
    constants = dict.fromkeys(["has_batch", "use_out_source", "do_axpby"], False)
    constants |= {"align_M": m % 64 == 0, "align_N": n % 64 == 0, "align_K": k % 16 == 0}
    options = {"groups": tiles, "threadgroup": (32, 2, 2), "constants": constants}
    wb.compile(text).k(left, right, out, shape, device="cuda", **options)
    assert mx.array_equal(out.array(), mx.array(a @ b).astype(dtype))
