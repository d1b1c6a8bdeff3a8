"""Matrix products as people write them. They run on the default device. PTX needs no card."""

import os
import random
import uuid

import mlx.core as mx
import numpy as np
import pytest

import workbench as wb

pytest.importorskip("cuda.core")

from card_code import optimised_ptx

FILE = """
#include <metal_stdlib>
using namespace metal;
kernel void product(const device T* a, const device T* b, device SUM* out, constant uint& depth,
                    uint t [[thread_index_in_threadgroup]], uint lane [[thread_index_in_simdgroup]],
                    uint simd [[simdgroup_index_in_threadgroup]]) {
    threadgroup T left[32][64 + PAD], right[TURNED ? 32 : 64][(TURNED ? 64 : 32) + PAD];
    constexpr uint stride = sizeof(right[0]) / sizeof(T);
    const uint row = simd / 2 * 16, column = simd % 2 * 16;
    simdgroup_matrix<SUM, 8, 8> sums[2][2];
    for (int i = 0; i < 4; ++i) sums[i / 2][i % 2] = simdgroup_matrix<SUM, 8, 8>(0);
    for (uint base = 0; base < depth; base += 64) {
        COPY
        threadgroup_barrier(mem_flags::mem_threadgroup);
        const uint steps = min(64u, depth - base);
        const threadgroup T* moving = TURNED ? &right[column][0] : &right[0][column];
        _Pragma(UNROLL)
        for (uint k = 0; k < STEPS; k += 8, moving += TURNED ? 8 : 8 * stride) {
            simdgroup_matrix<T, 8, 8> x[2], y[2];
            for (int i = 0; i < 2; ++i) simdgroup_load(x[i], &left[row + 8 * i][k], 64 + PAD);
            for (int j = 0; j < 2; ++j) { LOAD }
            for (int i = 0; i < 2; ++i) for (int j = 0; j < 2; ++j)
                simdgroup_multiply_accumulate(sums[i][j], x[i], y[j], sums[i][j]);
        }
        threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    for (int i = 0; i < 4; ++i)
        simdgroup_store(sums[i / 2][i % 2], out + (row + i / 2 * 8) * 32 + column + i % 2 * 8, 32);
}
"""
ONE = """{
    uint n = e / 64, k = base + e % 64;
    left[n][e % 64] = k < depth ? a[n * depth + k] : T(0);
    (TURNED ? right[n][e % 64] : right[e % 64][n]) = k < depth ? b[k * 32 + n] : T(0);
}"""
CHOICES = {
    "T": ["half", "bfloat"],
    "SUM": ["float", "T"],
    "PAD": ["8", "0", "2", "1"],
    "TURNED": ["false", "true"],
    "UNROLL": ['"nounroll"', '"unroll"'],
    "STEPS": ["64", "steps"],
    "COPY": [
        f"for (uint e = t; e < 2048; e += 128) {ONE}",
        f"for (uint e = 2 * t; e < 2048; e += 255) {{ {ONE} ++e; {ONE} }}",
        f"for (uint e = 0; e < 2048; ++e) {{ if (e % 128 != t) continue; {ONE} }}",
        f"if (t % 3) {{ }} else for (uint e = t / 3; e < 2048; e += 43) {{ {ONE} simd_sum(1); }}",
    ],
    "LOAD": [
        "simdgroup_load(y[j], moving + j * (TURNED ? 8 * stride : 8), stride, 0, TURNED);",
        "uint n = column + 8 * j;"
        "simdgroup_load(y[j], &right[0][0], stride, TURNED ? ulong2(k, n) : ulong2(n, k), TURNED);",
        "uint r = k + (lane / 4 & 4) + lane / 2 % 4, c = column + 8 * j + (lane & 8) / 2;"
        "c += lane % 2 * 2; for (int i = 0; i < 2; ++i)"
        " y[j].thread_elements()[i] = TURNED ? right[c + i][r] : right[r][c + i];",
    ],
}
USUAL = {name: values[0] for name, values in CHOICES.items()}
TYPES = {"half": mx.float16, "bfloat": mx.bfloat16, "float": mx.float32}


def bound(choices, depth, text=FILE):
    """The kernel, its arguments, and its factors."""
    factors = np.random.default_rng(depth).integers(-1, 2, (2, 32 * depth))
    a, b = factors[0].reshape(32, depth), factors[1].reshape(depth, 32)
    out = wb.Buffer.zeros((32, 32), TYPES[choices["SUM"].replace("T", choices["T"])])
    lines = "".join(f"#define {k} {' '.join(v.split())}\n" for k, v in choices.items())
    arrays = (mx.array(each, TYPES[choices["T"]]) for each in (a, b))
    return wb.compile(lines + text).product, (*arrays, out, depth), (a, b)


@pytest.mark.parametrize("seed", range(int(os.environ.get("WORKBENCH_TEST_TILES", "6"))))
def test_the_product_is_numpys(seed):
    choices = {name: random.Random(f"{name}{seed}").choice(of) for name, of in CHOICES.items()}
    kernel, arguments, (a, b) = bound(choices, 131 + seed % 64)
    kernel(*arguments, groups=1, threadgroup=128)
    np.testing.assert_array_equal(np.asarray(arguments[2]), a @ b, str(choices))


# In each of these, lanes do not keep their distances as the loop goes on.
DRIFTING = {
    "by a step of their own": "moving += (lane & 16) * stride / 2;",
    "under a branch": "if (lane & 16) moving += 8 * stride;",
    "by a loop": "for (uint n = 0; n < (lane & 16) + depth - 64; ++n) moving += stride / 2;",
}


def drifting(name):
    load = USUAL["LOAD"] + f"if (j) {{ {DRIFTING[name]} }}"
    return USUAL | {"LOAD": load, "STEPS": "steps / 2"}


@pytest.mark.parametrize("name", DRIFTING)
def test_each_lane_reads_where_its_own_pointer_is(name):
    kernel, arguments, (a, b) = bound(drifting(name), 64)
    kernel(*arguments, groups=1, threadgroup=128)
    k = np.arange(32)
    np.testing.assert_array_equal(np.asarray(arguments[2]), a[:, :32] @ b[k + k // 8 * 2 * (k & 4)])


def ptx_of(choices):
    kernel, arguments, _ = bound(choices, 64, f"{FILE} struct v{uuid.uuid4().hex};")
    return optimised_ptx(kernel._bind(*arguments, groups=1, threadgroup=128)[1])


@pytest.mark.parametrize("copy", range(len(CHOICES["COPY"])))
def test_lanes_that_part_to_copy_a_tile_multiply_it_together(copy):
    ptx = ptx_of(USUAL | {"COPY": CHOICES["COPY"][copy]})
    assert (ptx.count("mma.sync"), ptx.count("ldmatrix"), ptx.count("movmatrix")) == (2, 2, 0)


@pytest.mark.parametrize("name", DRIFTING)
def test_a_pointer_whose_lanes_drift_apart_is_read_lane_by_lane(name):
    assert "ldmatrix" not in ptx_of(drifting(name))


def test_lanes_that_have_left_are_not_waited_for():
    ptx = ptx_of(USUAL | {"LOAD": "if (lane > depth) return;" + USUAL["LOAD"]})
    assert "shfl.sync.idx" in ptx
