"""Metal that leans on clang, which NVRTC takes only once it is adapted."""

DERIVED = """
float2 make_float2(float a, float b) { return float2(a, b); }
constant uint3 group = uint3(4, 2, 1);
constant uint threads = group.x * group.y;
constant float4 ones = float4(threads / 8);
"""
EXTENSIONS = """
uint cells[4] = {[1 ... 4 - 2] = x[7]};
out[0] = (x[9] + (uint4){0, 1, 2, 3}).z;
out[1] = cells[2];
struct Pair { uint a, b; } pair = {.b = cells[3]};
out[2] = pair.a + pair.b;
float one = make_float2(0, ones.w).y, copy;
__builtin_memcpy(&copy, &one, 4);
out[3] = ::threads * ::metal::abs(copy);
"""

# NVRTC merges the last loads of the two arms, and takes the result for one of `x`.
EITHER_BUFFER = """
kernel void k(const device uint* x, device uint* out, device uint* y,
              uint i [[thread_position_in_grid]]) {
    uint b = x[i];
    for (uint k = 0; k < x[3] % 4; ++k) {
        if (x[k + 40] % 3 >= 1) {
            b = b * 3 + x[i + 16];
        } else {
            out[i] += x[k + 1];
            b = b * 3 + y[i];
        }
    }
    out[i] = b;
}"""
