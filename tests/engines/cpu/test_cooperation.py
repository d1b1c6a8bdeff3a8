"""Barriers, SIMD calls and atomics, on fibers and in loops."""

import mlx.core as mx
import numpy as np
import pytest
from cpu_kernels import body, run

import workbench as wb

pytestmark = pytest.mark.usefixtures("each_way")


def by_simd_group(values, combine):
    return np.concatenate([combine(values[k : k + 32]) for k in range(0, len(values), 32)])


def count_of(active):
    return by_simd_group(active, lambda lanes: lanes * lanes.sum())


def test_a_simd_call_covers_the_active_lanes():
    header = "int count() { return simd_sum(1); } int twice(bool c) { return c ? count() : 0; }"
    source = """
    device int* o = out + 8 * i;
    if (i % 3 == 0) o[0] = count(); else o[0] = count();
    o[1] = count();
    for (uint k = 0; k < i % 4; ++k) o[2] = o[2] * 100 + count();
    o[3] = count();
    for (uint k = 0; k < 2; ++k) if (i % 2 == k) o[4] = count();
    o[5] = twice(i % 5 == 0) + twice(i % 5 != 1);
    if (i % 32 >= 20) return;
    o[6] = count();
    o[7] = simd_shuffle_down(int(i), 1);
    """
    i = np.arange(80)
    got = run(source, i, header, shape=(80, 8), dtype=mx.int32, grid=80, threadgroup=80).T
    everyone, rounds = count_of(i >= 0), 0
    for k in range(3):
        rounds = np.where(k < i % 4, rounds * 100 + count_of(k < i % 4), rounds)
    stays = i % 32 < 20
    want = [
        count_of(i % 3 == 0) + count_of(i % 3 != 0),
        everyone,
        rounds,
        everyone,
        count_of(i % 2 == 0) + count_of(i % 2 == 1),
        count_of(i % 5 == 0) + count_of(i % 5 != 1),
        count_of(stays),
        np.where(stays & (i % 32 != 19) & (i != 79), i + 1, 0),
    ]
    np.testing.assert_array_equal(got, want)


def test_lanes_that_leave_a_loop_in_different_rounds_do_not_meet_on_the_way_out():
    source = "for (uint k = 0;; ++k) if (k == i % 3) { out[i] = simd_sum(1); break; }"
    i = np.arange(32, dtype=np.int32)
    np.testing.assert_array_equal(run(source, i), sum(count_of(i % 3 == k) for k in range(3)))


def test_nested_loops_keep_their_rounds_apart():
    source = """
    uint a = 0, b = 0, total = 0;
    do { do { total = total * 33 + simd_sum(1u); } while (++b % (1 + i % 2)); } while (++a < 2);
    out[i] = total;
    """
    got = run(source, np.zeros(32, np.uint32))
    assert got[:2].tolist() == [32 * 33 + 32, ((32 * 33 + 16) * 33 + 32) * 33 + 16]


def test_simd_groups_take_turns_at_every_simd_call():
    source = """
    threadgroup int s[4];
    if (t % 32 == 0) s[t / 32] = x[i];
    BARRIER;
    int total = simd_sum(t % 32 < 4 ? s[t % 32] : 0);
    if (t % 32 == 0) s[t / 32] = -1;
    out[i] = total;
    """
    assert set(run(source, np.arange(128, dtype=np.int32))) == {32 + 64 + 96}


def test_lanes_stay_in_step_through_a_volatile_pointer():
    source = """
    threadgroup int s[64];
    s[t] = x[i];
    BARRIER;
    volatile threadgroup int* v = s;
    if (t < 32) for (uint step = 32; step; step /= 2) v[t] += v[t + step];
    if (t == 0) out[i] = v[0];
    """
    x = np.arange(128, dtype=np.int32) ** 2
    np.testing.assert_array_equal(run(source, x, threadgroup=64)[::64], x.reshape(2, 64).sum(1))


def test_barriers_in_ragged_groups_and_after_early_returns():
    source = """
    threadgroup int s[64];
    uint n = min(threads_per_threadgroup.x, 40u);
    if (t >= n) return;
    s[t] = x[i];
    BARRIER;
    out[i] = s[n - 1 - t];
    """
    x = np.arange(1, 150, dtype=np.int32)
    want = np.zeros_like(x)
    for first in range(0, len(x), 64):
        want[first : first + 40] = x[first : first + 40][::-1]
    np.testing.assert_array_equal(run(source, x, threadgroup=64), want)


def test_threads_at_different_barriers_wait_for_each_other():
    source = """
    threadgroup int s[64];
    if (t < 32) { s[t] = x[i]; BARRIER; out[i] = s[t + 32]; }
    else { s[t] = 2 * x[i]; BARRIER; out[i] = -s[t - 32]; }
    """
    x = np.arange(64, dtype=np.int32)
    np.testing.assert_array_equal(run(source, x), np.r_[2 * x[32:], -x[:32]])


def test_a_barrier_orders_device_memory():
    source = """
    out[i] = x[i];
    threadgroup_barrier(mem_flags::mem_device);
    int other = out[i ^ 63];
    threadgroup_barrier(mem_flags::mem_device);
    out[i] = other;
    """
    x = np.arange(256, dtype=np.int32)
    np.testing.assert_array_equal(run(source, x, threadgroup=64), x ^ 63)


def test_wide_and_quad_reductions_prefixes_and_votes():
    source = """
    device long* o = out + 5 * i;
    o[0] = simd_prefix_exclusive_sum(int(x[i]));
    o[1] = quad_max(int(x[i]));
    o[2] = ulong(simd_ballot(x[i] % 2 == 0));
    o[3] = simd_shuffle_xor(x[i] << 33, 5);
    o[4] = simd_min(i % 2 ? NAN : float(x[i]));
    """
    x = np.random.default_rng(0).integers(-999, 999, 64)
    got = run(source, mx.array(x), shape=(64, 5), dtype=mx.int64, grid=64).T
    votes = by_simd_group(x, lambda v: np.full(32, ((v % 2 == 0) << np.arange(32)).sum()))
    want = [
        by_simd_group(x, lambda v: v.cumsum() - v),
        x.reshape(-1, 4).max(1).repeat(4),
        votes,
        x[np.arange(64) ^ 5] << 33,
        x.reshape(2, 32)[:, ::2].min(1).repeat(32),
    ]
    np.testing.assert_array_equal(got, want)


def test_simdgroup_matrices():
    source = """
    simdgroup_float8x8 a, b, c(1.0f);
    simdgroup_load(a, x, 8);
    simdgroup_load(b, x + 64, 8);
    simdgroup_multiply_accumulate(c, a, b, c);
    simdgroup_store(c, out, 8);
    """
    x = np.random.default_rng(0).integers(-9, 9, (2, 8, 8)).astype(np.float32)
    np.testing.assert_array_equal(run(source, x, shape=(8, 8), grid=32), x[0] @ x[1] + np.eye(8))


def test_a_histogram_in_threadgroup_memory_and_then_across_groups():
    source = """
    threadgroup atomic_uint bins[16];
    if (t < 16) atomic_store_explicit(&bins[t], 0, memory_order_relaxed);
    BARRIER;
    atomic_fetch_add_explicit(&bins[x[i]], 1, memory_order_relaxed);
    BARRIER;
    if (t < 16) {
      uint count = atomic_load_explicit(&bins[t], memory_order_relaxed);
      atomic_fetch_add_explicit(&out[t], count, memory_order_relaxed);
    }
    """
    x = np.random.default_rng(0).integers(0, 16, 64 * 2000, np.uint32)
    got = run(source, x, atomic=True, shape=(16,), grid=x.size, threadgroup=64, init=0)
    np.testing.assert_array_equal(got, np.bincount(x))


def test_a_thread_may_wait_for_an_atomic_that_a_later_one_sets():
    source = """
    if (t == 0) while (atomic_load_explicit(&out[1], memory_order_relaxed) == 0) {}
    if (t == 0) atomic_store_explicit(&out[0], 7, memory_order_relaxed);
    if (t == 63) atomic_store_explicit(&out[1], 1, memory_order_relaxed);
    """
    assert run(source, np.zeros(2, np.int32), atomic=True, grid=64, init=0).tolist() == [7, 1]


def test_sized_threadgroup_parameters_lie_beside_variables():
    library = wb.compile("""
    kernel void k(device int* out, threadgroup int* given [[threadgroup(0)]],
                  uint t [[thread_index_in_threadgroup]]) {
      threadgroup short own[33];
      own[t] = t, given[t] = 100 * t;
      metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup);
      out[t] = own[32 - t] + given[32 - t];
    }""")
    out = np.zeros(33, np.int32)
    library.k(out, grid=33, threadgroup_memory={0: 144}, device="cpu")
    np.testing.assert_array_equal(out, 101 * np.arange(33)[::-1])


def test_only_threadgroup_memory_that_is_used_counts():
    source = (
        "threadgroup T tile[10048], spare[9000]; tile[t] = x[i]; BARRIER; out[i] = tile[t ^ 1];"
    )
    with pytest.raises(wb.CompileError, match=r"uses 40192 bytes of threadgroup memory.* 32768"):
        body(source)(mx.zeros(8))
    assert run(source, np.arange(8, dtype=np.float16)).tolist() == [1, 0, 3, 2, 5, 4, 7, 6]
