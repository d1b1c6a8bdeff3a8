// Threadgroup memory, barriers, and atomics within a group.

#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup)
#define RELAXED memory_order_relaxed

uint group_total(threadgroup uint* cells, uint t, uint size, uint value) {
  cells[t] = value;
  for (uint stride = 512; stride > 0; stride /= 2) {
    BARRIER;
    if (t < stride && t + stride < size) cells[t] += cells[t + stride];
  }
  BARRIER;
  const uint total = cells[0];
  BARRIER;
  return total;
}

// case: barriers in ragged groups; 237 threads in groups of 100
const uint size = threads_per_threadgroup.x, start = i - t;
threadgroup uint cells[100];
threadgroup float4 vectors[100];
threadgroup uint leader;
cells[t] = i;
vectors[t] = float4(i, 1, 2, t);
if (t == size - 1) leader = i;
BARRIER;
SAME(cells[size - 1 - t], start + size - 1 - t);
SAME(vectors[(t + 33) % size].w, (t + 33) % size);
SAME(leader, min(start + 99, 236u));
uint value = t;
for (uint k = 0; k < uint(x[5]); k++) {
  BARRIER;
  cells[t] = value;
  BARRIER;
  value = cells[(t + 7) % size];
}
SAME(value, (t + 35) % size);
BARRIER;
SAME(group_total(cells, t, size, t), size * (size - 1) / 2);
if (start == 100) {
  SAME(group_total(cells, t, size, 2), 200);
}
scratch[i] = 3 * i;
threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
SAME(scratch[start + (t + 1) % size], 3 * (start + (t + 1) % size));

// case: barriers after early returns; 128 threads in groups of 64
// The specification leaves this undefined, but Apple's GPUs run it and published kernels need it.
threadgroup uint cells[64];
if (t >= 40) return;
cells[t] = i;
BARRIER;
SAME(cells[39 - t], i - t + 39 - t);
BARRIER;
if (t >= 20) return;
cells[t] = t * t;
BARRIER;
SAME(cells[19 - t], (19 - t) * (19 - t));

// case: the largest group; 2048 threads in groups of 1024
threadgroup uint cells[8192];
for (uint k = t; k < 8192; k += 1024) cells[k] = k + i - t;
BARRIER;
SAME(cells[8191 - t], 8191 - t + i - t);

// case: with SIMD calls; 300 threads in groups of 128
const uint size = threads_per_threadgroup.x, group = simdgroup_index_in_threadgroup;
threadgroup uint partial[4], cells[128];
const uint sum = simd_sum(t);
if (lane == 0) partial[group] = sum;
BARRIER;
SAME(simd_sum(lane < simdgroups_per_threadgroup ? partial[lane] : 0), size * (size - 1) / 2);
cells[t] = i;
simdgroup_barrier(mem_flags::mem_threadgroup);
SAME(cells[t ^ 1], i ^ 1);

// case: atomics; 200 threads in groups of 100
threadgroup atomic_uint count, any_bits, all_bits, parity, swapped, product;
threadgroup atomic_int least, most, debt;
if (t == 0) {
  atomic_store_explicit(&count, 0, RELAXED);
  atomic_store_explicit(&any_bits, 0, RELAXED);
  atomic_store_explicit(&all_bits, 0xffff, RELAXED);
  atomic_store_explicit(&parity, 0, RELAXED);
  atomic_store_explicit(&swapped, 1000, RELAXED);
  atomic_store_explicit(&product, 1, RELAXED);
  atomic_store_explicit(&least, 0, RELAXED);
  atomic_store_explicit(&most, -99, RELAXED);
  atomic_store_explicit(&debt, 0, RELAXED);
}
BARRIER;
const uint ticket = atomic_fetch_add_explicit(&count, 1, RELAXED);
const uint previous = atomic_exchange_explicit(&swapped, t, RELAXED);
atomic_fetch_or_explicit(&any_bits, 1u << t % 20, RELAXED);
atomic_fetch_and_explicit(&all_bits, ~(1u << t % 8), RELAXED);
atomic_fetch_xor_explicit(&parity, t + 1, RELAXED);
atomic_fetch_min_explicit(&least, 40 - int(t), RELAXED);
atomic_fetch_max_explicit(&most, 40 - int(t), RELAXED);
atomic_fetch_sub_explicit(&debt, 2, RELAXED);
uint old = atomic_load_explicit(&product, RELAXED);
while (!atomic_compare_exchange_weak_explicit(&product, &old, old * 3 % 1009, RELAXED, RELAXED)) {
}
threadgroup uint cells[100];
SAME(group_total(cells, t, 100, ticket), 4950);
const uint others = group_total(cells, t, 100, previous);
SAME(others + atomic_load_explicit(&swapped, RELAXED), 5950);
SAME(atomic_load_explicit(&count, RELAXED), 100);
SAME(atomic_load_explicit(&any_bits, RELAXED), 0xfffff);
SAME(atomic_load_explicit(&all_bits, RELAXED), 0xff00);
SAME(atomic_load_explicit(&parity, RELAXED), 100);
SAME(atomic_load_explicit(&least, RELAXED), -59);
SAME(atomic_load_explicit(&most, RELAXED), 40);
SAME(atomic_load_explicit(&debt, RELAXED), -200);
uint power = 1;
for (int k = 0; k < 100; k++) power = power * 3 % 1009;
SAME(atomic_load_explicit(&product, RELAXED), power);

// case: lanes in step; 64 threads in groups of 64
// The specification promises none of this, but published kernels rely on it.
const uint own = simdgroup_index_in_threadgroup;
threadgroup float totals[2], weights[2];
threadgroup uint cells[64];
if (lane == 0) totals[own] = own + 1, weights[own] = 3;
BARRIER;
// As decode attention merges its parts: every lane reads both totals, then one replaces the first.
if (own == 0) {
  const float total = totals[0] * weights[0] + totals[1] * weights[1];
  if (lane == 0) totals[0] = total, weights[0] = 1;
  SAME(total, 9);
}
BARRIER;
SAME(totals[0], 9);
cells[t] = 5 * t;
SAME(cells[uint(x[t ^ 31])], 5 * (t ^ 31));

// case: volatile in step; 64 threads in groups of 64
threadgroup float2 pairs[64];
pairs[t] = float2(t, 1);
scratch[t] = t;
threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
volatile threadgroup float2* near = pairs;
volatile device float* far = scratch;
if (t < 32) {
  for (uint step = 32; step > 0; step /= 2) {
    near[t] += near[t + step];
    far[t] += far[t + step];
  }
}
threadgroup_barrier(mem_flags::mem_device | mem_flags::mem_threadgroup);
SAME(pairs[0].x, 2016);
SAME(scratch[0], 2016);

// case: spinning; 64 threads in groups of 64
// One SIMD group waits for another.
threadgroup atomic_uint flag;
if (t == 0) atomic_store_explicit(&flag, 0, RELAXED);
BARRIER;
uint found = 0;
for (uint tries = 0; t == 0 && !found && tries < 1u << 20; tries++) {
  found = atomic_fetch_or_explicit(&flag, 0, RELAXED);
}
if (t == 32) atomic_store_explicit(&flag, 7, RELAXED);
SAME(found, t == 0 ? 7 : 0);
