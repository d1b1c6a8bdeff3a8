#include <metal_stdlib>
using namespace metal;

struct Layer {
  half weight;
  const device float* values;
};

struct Blend {
  device float* out;
  device atomic_uint* count;
  constant Layer* layers;
  const device float* shifts[2];
  float3 scale;
  uint limit;
};

kernel void blend(constant Blend& b, uint i [[thread_position_in_grid]]) {
  float sum = 0;
  for (int k = 0; k < 2; k++) {
    sum += b.layers[k].weight * b.layers[k].values[i];
    if (b.shifts[k]) sum += b.shifts[k][i];
  }
  b.out[i] += b.scale.z * sum;
  if (i < b.limit) atomic_fetch_add_explicit(b.count, 1, memory_order_relaxed);
}
