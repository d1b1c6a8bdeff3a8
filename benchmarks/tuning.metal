// A matrix product in tiles of BM × BN, BK deep. Each thread keeps TM × TN sums.
#include <metal_stdlib>
using namespace metal;

kernel void matmul(const device float* a, const device float* b, device float* out,
                   constant uint& n, uint2 t [[thread_position_in_threadgroup]],
                   uint2 group [[threadgroup_position_in_grid]]) {
  constexpr uint columns = BN / TN, rows = BM / TM;
  threadgroup float left[BM][BK];
  threadgroup float right[BK][BN];
  uint top = group.y * BM, side = group.x * BN, own = t.y * columns + t.x;
  float sums[TM][TN] = {};
  for (uint start = 0; start < n; start += BK) {
    for (uint i = own; i < BM * BK; i += rows * columns) {
      left[i / BK][i % BK] = a[(top + i / BK) * n + start + i % BK];
    }
    for (uint i = own; i < BK * BN; i += rows * columns) {
      right[i / BN][i % BN] = b[(start + i / BN) * n + side + i % BN];
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint k = 0; k < BK; ++k) {
      for (uint y = 0; y < TM; ++y) {
        for (uint x = 0; x < TN; ++x) {
          sums[y][x] += left[t.y + y * rows][k] * right[k][t.x + x * columns];
        }
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  for (uint y = 0; y < TM; ++y) {
    for (uint x = 0; x < TN; ++x) {
      out[(top + t.y + y * rows) * n + side + t.x + x * columns] = sums[y][x];
    }
  }
}
