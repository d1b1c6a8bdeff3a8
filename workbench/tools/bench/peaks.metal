// What a device can do at best: the roofs of a roofline.
#include <metal_stdlib>
using namespace metal;

kernel void copy(device float* from, device float* to, uint i [[thread_position_in_grid]]) {
  to[i] = from[i];
}

// A GPU needs wide loads to fill its bus. A CPU's compiler finds them across threads.
kernel void copy4(device float4* from, device float4* to, uint i [[thread_position_in_grid]]) {
  to[i] = from[i];
}

#define EIGHT(F) F(0) F(1) F(2) F(3) F(4) F(5) F(6) F(7)
#define FOUR_TIMES(x) x x x x
#define START(n) float x##n = float(i + n);
#define STEP(n) x##n = fma(x##n, factor, factor);
#define ADD(n) +x##n

// 8 × 64 multiply-adds a thread. The chains are independent, to hide each other's latency.
kernel void multiply_add(device float* out, uint i [[thread_position_in_grid]]) {
  float factor = 0.5f + float(i & 1) * 0.25f;
  EIGHT(START)
  FOUR_TIMES(FOUR_TIMES(FOUR_TIMES(EIGHT(STEP))))
  out[i] = 0.0f EIGHT(ADD);
}

kernel void idle(constant uint& unused) {}
