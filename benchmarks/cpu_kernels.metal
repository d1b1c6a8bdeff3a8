// The kernels that cpu.py times. cpu_kernels.cl has the same ones in OpenCL.
#include <metal_stdlib>
using namespace metal;

kernel void saxpy(const device float* x, const device float* y, device float* out,
                  constant float& a, uint i [[thread_position_in_grid]]) {
  out[i] = a * x[i] + y[i];
}

kernel void maths(const device float* x, device float* out, uint i [[thread_position_in_grid]]) {
  out[i] = exp(-x[i] * x[i]) * tanh(x[i]);
}

kernel void stencil(const device float* u, device float* out, constant uint& n,
                    uint3 p [[thread_position_in_grid]]) {
  if (p.x < 1 || p.y < 1 || p.z < 1 || p.x >= n - 1 || p.y >= n - 1 || p.z >= n - 1) return;
  uint i = (p.z * n + p.y) * n + p.x;
  out[i] = u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n] - 6 * u[i];
}

kernel void histogram(const device uint* x, device atomic_uint* bins,
                      uint i [[thread_position_in_grid]]) {
  atomic_fetch_add_explicit(&bins[x[i] % 256], 1, memory_order_relaxed);
}

kernel void reduction(const device float* x, device float* out, uint i [[thread_position_in_grid]],
                      uint t [[thread_position_in_threadgroup]],
                      uint group [[threadgroup_position_in_grid]],
                      uint size [[threads_per_threadgroup]]) {
  threadgroup float sums[256];
  sums[t] = x[i];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint step = size / 2; step > 0; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  if (t == 0) out[group] = sums[0];
}

kernel void transposition(const device float* x, device float* out, constant uint& n,
                          uint2 t [[thread_position_in_threadgroup]],
                          uint2 group [[threadgroup_position_in_grid]]) {
  threadgroup float tile[16][17];
  tile[t.y][t.x] = x[(group.y * 16 + t.y) * n + group.x * 16 + t.x];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  out[(group.x * 16 + t.y) * n + group.y * 16 + t.x] = tile[t.x][t.y];
}

kernel void matmul(const device float* a, const device float* b, device float* out,
                   constant uint& n, uint2 p [[thread_position_in_grid]],
                   uint2 t [[thread_position_in_threadgroup]]) {
  threadgroup float left[16][16];
  threadgroup float right[16][16];
  float sum = 0;
  for (uint start = 0; start < n; start += 16) {
    left[t.y][t.x] = a[p.y * n + start + t.x];
    right[t.y][t.x] = b[(start + t.y) * n + p.x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll
    for (uint k = 0; k < 16; ++k) sum += left[t.y][k] * right[k][t.x];
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  out[p.y * n + p.x] = sum;
}

kernel void softmax(const device float* x, device float* out, constant uint& n,
                    uint t [[thread_position_in_threadgroup]],
                    uint row [[threadgroup_position_in_grid]],
                    uint size [[threads_per_threadgroup]]) {
  threadgroup float parts[256];
  float top = -INFINITY;
  for (uint j = t; j < n; j += size) top = fmax(top, x[row * n + j]);
  parts[t] = top;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint step = size / 2; step > 0; step /= 2) {
    if (t < step) parts[t] = fmax(parts[t], parts[t + step]);
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  top = parts[0];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  float sum = 0;
  for (uint j = t; j < n; j += size) sum += exp(x[row * n + j] - top);
  parts[t] = sum;
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (uint step = size / 2; step > 0; step /= 2) {
    if (t < step) parts[t] += parts[t + step];
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
  sum = parts[0];
  for (uint j = t; j < n; j += size) out[row * n + j] = exp(x[row * n + j] - top) / sum;
}
