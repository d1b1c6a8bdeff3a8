// Each of two SIMD groups takes eight rows of the 16x16 `a`, and writes eight 8x8 results.
const uint group = simdgroup_index_in_threadgroup, lane = thread_index_in_simdgroup;
device T* result = out + group * 8 * 64;
threadgroup T tile[2 * 64];

simdgroup_matrix<T, 8, 8> a0, a1, b0, b1, m;
simdgroup_load(a0, a + group * 8 * 16, 16);
simdgroup_load(a1, a, 16, ulong2(8, group * 8));
simdgroup_load(b0, b, 16);
simdgroup_load(b1, b, 16, ulong2(0, 8));

simdgroup_multiply(m, a0, b0);
simdgroup_store(m, result);

m = make_filled_simdgroup_matrix<T, 8, 8>(T(2));
simdgroup_multiply_accumulate(m, a0, b0, m);
simdgroup_multiply_accumulate(m, a1, b1, m);
simdgroup_store(m, result + 64);

simdgroup_store(simdgroup_matrix<T, 8, 8>(T(3)), result, 8, ulong2(0, 16));

simdgroup_load(m, a + group * 8 * 16, 16, ulong2(0, 0), true);
simdgroup_store(m, result + 3 * 64);
simdgroup_store(a1, result + 4 * 64, 8, ulong2(0, 0), true);

simdgroup_store(a0, tile + group * 64);
threadgroup_barrier(mem_flags::mem_threadgroup);
simdgroup_load(m, tile + (1 - group) * 64);
simdgroup_store(m, result + 5 * 64);

result[6 * 64 + 2 * lane] = a0.thread_elements()[0];
result[6 * 64 + 2 * lane + 1] = a0.thread_elements()[1];

m.thread_elements()[0] = T(lane);
m.thread_elements()[1] = T(-int(lane));
simdgroup_store(m, result + 7 * 64);
