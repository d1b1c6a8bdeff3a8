#include <metal_stdlib>

#include "particle.h"

using namespace metal;

kernel void saxpy(device const float* x [[buffer(0)]], device float* y [[buffer(1)]],
                  constant float& a [[buffer(2)]], uint i [[thread_position_in_grid]]) {
  y[i] += a * x[i];
}

[[kernel]] void unindexed(device int* out, constant short& a, constant ulong& b,
                          ushort2 p [[thread_position_in_grid]], ushort2 n [[threads_per_grid]]) {
  out[p.y * n.x + p.x] = a * p.x + int(b >> 32) * p.y;
}

kernel void out_of_order(device float* difference [[buffer(7)]],
                         device const float* b [[buffer(3)]], constant float* a [[buffer(1)]],
                         uint i [[thread_position_in_grid]]) {
  difference[i] = a[i] - b[i];
}

kernel void advance(device Particle* particles [[buffer(0)]], constant Step& step [[buffer(1)]],
                    uint i [[thread_position_in_grid]]) {
  if (i >= step.count) return;
  device Particle& p = particles[i];
  p.position += float3(p.velocity) * step.seconds;
  p.position.xy *= step.scale;
  p.alive = p.charge > 0;
}

constant bool biased [[function_constant(0)]];
constant float gain [[function_constant(1)]];
constant int shift [[function_constant(2)]];
constant int shift_or_default = is_function_constant_defined(shift) ? shift : 100;

kernel void amplify(device float* x [[buffer(0)]],
                    device const float* bias [[buffer(1), function_constant(biased)]],
                    uint i [[thread_position_in_grid]]) {
  x[i] = x[i] * gain + shift_or_default;
  if (biased) x[i] += bias[i];
}

kernel void reverse_groups(device float* x [[buffer(0)]],
                           threadgroup float* values [[threadgroup(0)]],
                           threadgroup ushort* places [[threadgroup(1)]],
                           uint i [[thread_position_in_grid]],
                           uint t [[thread_position_in_threadgroup]],
                           uint size [[threads_per_threadgroup]]) {
  threadgroup float fixed[64];
  values[t] = x[i];
  places[t] = t;
  fixed[t] = 2 * x[i];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const ushort other = places[size - 1 - t];
  x[i] = fixed[other] - values[other];
}

kernel void histogram(device const uchar* bytes [[buffer(0)]],
                      device atomic_uint* counts [[buffer(1)]],
                      uint i [[thread_position_in_grid]]) {
  atomic_fetch_add_explicit(&counts[bytes[i]], 1, memory_order_relaxed);
}

template <typename T, int N>
[[kernel]] void times(device T* x [[buffer(0)]], uint i [[thread_position_in_grid]]) {
  x[i] *= T(N);
}

template [[host_name("triple_half")]] [[kernel]] void times<half, 3>(device half*, uint);
template [[host_name("double_int")]] [[kernel]] decltype(times<int, 2>) times<int, 2>;

#define FILL(name, value)                                                                      \
  kernel void fill_##name(device float* x [[buffer(0)]], uint i [[thread_position_in_grid]]) { \
    x[i] = value;                                                                              \
  }

#ifdef LEVEL
FILL(level, LEVEL)
#endif
