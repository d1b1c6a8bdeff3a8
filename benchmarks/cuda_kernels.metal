#include <metal_stdlib>
using namespace metal;

kernel void copy(const device float4* x, device float4* out, uint i [[thread_position_in_grid]]) {
  out[i] = x[i];
}

// A threadgroup of 256 holds a row of 4096 in its registers.
kernel void softmax(const device float4* x, device float4* out,
                    uint row [[threadgroup_position_in_grid]],
                    uint t [[thread_position_in_threadgroup]]) {
  threadgroup float tops[8], sums[8];
  float4 v[4];
  float top = -INFINITY, sum = 0;
  for (uint k = 0; k < 4; ++k) {
    v[k] = x[row * 1024 + k * 256 + t];
    top = max(top, max(max(v[k].x, v[k].y), max(v[k].z, v[k].w)));
  }
  top = simd_max(top);
  if (t % 32 == 0) tops[t / 32] = top;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  top = simd_max(tops[t % 8]);
  for (uint k = 0; k < 4; ++k) {
    v[k] = exp(v[k] - top);
    sum += v[k].x + v[k].y + v[k].z + v[k].w;
  }
  sum = simd_sum(sum);
  if (t % 32 == 0) sums[t / 32] = sum;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const float scale = 1 / simd_sum(t % 32 < 8 ? sums[t % 8] : 0);
  for (uint k = 0; k < 4; ++k) out[row * 1024 + k * 256 + t] = v[k] * scale;
}

kernel void saxpy(const device float* x, const device float* y, device float* out,
                  constant float& a, uint i [[thread_position_in_grid]]) {
  out[i] = a * x[i] + y[i];
}

kernel void reduction(const device float* x, device float* out, uint i [[thread_position_in_grid]],
                      uint t [[thread_position_in_threadgroup]],
                      uint group [[threadgroup_position_in_grid]]) {
  threadgroup float sums[8];
  float sum = simd_sum(x[i]);
  if (t % 32 == 0) sums[t / 32] = sum;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (t < 32) {
    sum = simd_sum(t < 8 ? sums[t] : 0);
    if (t == 0) out[group] = sum;
  }
}

kernel void matmul(const device float* a, const device float* b, device float* out,
                   constant uint& n, uint2 g [[thread_position_in_grid]],
                   uint2 t [[thread_position_in_threadgroup]]) {
  threadgroup float left[16][16], right[16][16];
  float sum = 0;
  for (uint base = 0; base < n; base += 16) {
    left[t.y][t.x] = a[g.y * n + base + t.x];
    right[t.y][t.x] = b[(base + t.y) * n + g.x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (uint k = 0; k < 16; ++k) sum += left[t.y][k] * right[k][t.x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  out[g.y * n + g.x] = sum;
}

kernel void stencil(const device float* u, device float* out, constant uint& n,
                    uint3 g [[thread_position_in_grid]]) {
  const uint i = (g.z * n + g.y) * n + g.x;
  if (g.x - 1 >= n - 2 || g.y - 1 >= n - 2 || g.z - 1 >= n - 2) return;
  out[i] = u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n] - 6 * u[i];
}
