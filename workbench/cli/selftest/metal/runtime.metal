#include <metal_stdlib>
using namespace metal;

kernel void squash(device float* x, uint i [[thread_position_in_grid]]) { x[i] = tanh(x[i]); }
