// What `workbench doctor` runs on each device, in one threadgroup of 64.
#include <metal_stdlib>
using namespace metal;

kernel void reverse(device float* x [[buffer(0)]], uint t [[thread_position_in_threadgroup]]) {
  threadgroup float tile[64];
  tile[t] = x[t];
  threadgroup_barrier(mem_flags::mem_threadgroup);
  x[t] = tile[63 - t];
}
