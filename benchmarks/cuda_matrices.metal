#include <metal_stdlib>
using namespace metal;

// Four SIMD groups make 64x64 of the product, 32 deep at a time. `n` is a multiple of 64.
template <class T>
kernel void matrices(const device half* a, const device half* b, device T* out,
                     constant uint& n, uint2 group [[threadgroup_position_in_grid]],
                     uint t [[thread_index_in_threadgroup]],
                     uint simd [[simdgroup_index_in_threadgroup]]) {
  alignas(32) threadgroup half left[64 * 40];
  alignas(32) threadgroup half right[32 * 72];
  const uint row = simd / 2 * 32, column = simd % 2 * 32;
  simdgroup_matrix<T, 8, 8> sums[4][4];
  for (uint i = 0; i < 16; ++i) sums[i / 4][i % 4] = simdgroup_matrix<T, 8, 8>(0);
  a += (group.y * 64 + t / 4) * n + t % 4 * 8;
  b += t / 8 * n + group.x * 64 + t % 8 * 8;
  for (uint base = 0; base < n; base += 32, a += 32, b += 32 * n) {
    for (uint i = 0; i < 2; ++i) {
      *(threadgroup uint4*)&left[(t / 4 + 32 * i) * 40 + t % 4 * 8] =
          *(const device uint4*)(a + 32 * i * n);
      *(threadgroup uint4*)&right[(t / 8 + 16 * i) * 72 + t % 8 * 8] =
          *(const device uint4*)(b + 16 * i * n);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
    for (uint k = 0; k < 32; k += 8) {
      simdgroup_half8x8 x[4], y[4];
#pragma unroll
      for (uint i = 0; i < 4; ++i) {
        simdgroup_load(x[i], &left[(row + 8 * i) * 40 + k], 40);
        simdgroup_load(y[i], &right[k * 72 + column + 8 * i], 72);
      }
#pragma unroll
      for (uint i = 0; i < 16; ++i) {
        simdgroup_multiply_accumulate(sums[i / 4][i % 4], x[i / 4], y[i % 4], sums[i / 4][i % 4]);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  out += (group.y * 64 + row) * n + group.x * 64 + column;
#pragma unroll
  for (uint i = 0; i < 16; ++i) {
    simdgroup_store(sums[i / 4][i % 4], out + i / 4 * 8 * n + i % 4 * 8, n);
  }
}

// The same tiles as people first write them: threads take turns to copy, and nothing is unrolled.
// Or there are no tiles, and each SIMD group reads device memory.
template <bool tiled>
kernel void plain(const device half* a, const device half* b, device float* out,
                  constant uint& n, uint2 group [[threadgroup_position_in_grid]],
                  uint t [[thread_index_in_threadgroup]],
                  uint simd [[simdgroup_index_in_threadgroup]]) {
  threadgroup half left[64][40], right[32][72];
  const uint row = simd / 2 * 32, column = simd % 2 * 32;
  simdgroup_float8x8 sums[4][4];
  for (uint i = 0; i < 16; ++i) sums[i / 4][i % 4] = simdgroup_float8x8(0);
  a += group.y * 64 * n, b += group.x * 64;
  for (uint base = 0; base < n; base += 32) {
    if (tiled) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (uint e = t; e < 2048; e += 128) {
        left[e / 32][e % 32] = a[e / 32 * n + base + e % 32];
        right[e / 64][e % 64] = b[(base + e / 64) * n + e % 64];
      }
      threadgroup_barrier(mem_flags::mem_threadgroup);
    }
    for (uint k = 0; k < 32; k += 8) {
      simdgroup_half8x8 x[4], y[4];
      for (uint i = 0; i < 4; ++i) {
        if (tiled) {
          simdgroup_load(x[i], &left[row + 8 * i][k], 40);
          simdgroup_load(y[i], &right[k][column + 8 * i], 72);
        } else {
          simdgroup_load(x[i], a + (row + 8 * i) * n + base + k, n);
          simdgroup_load(y[i], b + (base + k) * n + column + 8 * i, n);
        }
      }
      for (uint i = 0; i < 16; ++i) {
        simdgroup_multiply_accumulate(sums[i / 4][i % 4], x[i / 4], y[i % 4], sums[i / 4][i % 4]);
      }
    }
  }
  out += (group.y * 64 + row) * n + group.x * 64 + column;
  for (uint i = 0; i < 16; ++i) {
    simdgroup_store(sums[i / 4][i % 4], out + i / 4 * 8 * n + i % 4 * 8, n);
  }
}

template [[host_name("plain_tiles")]] kernel decltype(plain<true>) plain<true>;
template [[host_name("no_tiles")]] kernel decltype(plain<false>) plain<false>;
template [[host_name("into_float")]] kernel decltype(matrices<float>) matrices<float>;
template [[host_name("into_half")]] kernel decltype(matrices<half>) matrices<half>;
