// The kernels of textures.py. T is the type of the textures of `read_and_write`.
#include <metal_stdlib>
using namespace metal;

// A point has its coordinates first, and a layer last.
#define SAMPLE(kind, ...)                                                                        \
  kernel void sample_##kind(const device float4* points, device float4* out,                     \
                            texture##kind<float> in, sampler s,                                  \
                            uint i [[thread_position_in_grid]]) {                                \
    const float4 p = points[i];                                                                  \
    out[i] = in.sample(s, __VA_ARGS__);                                                          \
  }
SAMPLE(1d, p.x)
SAMPLE(1d_array, p.x, uint(p.w))
SAMPLE(2d, p.xy)
SAMPLE(2d_array, p.xy, uint(p.w))
SAMPLE(3d, p.xyz)

constexpr sampler tiled(filter::linear, address::repeat);

kernel void constants(const device float2* points, device float4* all, texture2d<float> in,
                      uint i [[thread_position_in_grid]]) {
  constexpr sampler plain;
  constexpr sampler mirrored(mag_filter::linear, min_filter::linear, address::mirrored_repeat);
  constexpr sampler pixels(coord::pixel, address::clamp_to_zero, filter::linear);
  constexpr sampler white(address::clamp_to_border, border_color::opaque_white);
  constexpr sampler tube(filter::linear, s_address::repeat, t_address::clamp_to_edge);
  constexpr sampler smooth(filter::linear);
  const float2 p = points[i] / float2(in.get_width(), in.get_height());
  device float4* out = all + 10 * i;
  out[0] = in.sample(plain, p);
  out[1] = in.sample(tiled, p);
  out[2] = in.sample(mirrored, p);
  out[3] = in.sample(pixels, points[i]);
  out[4] = in.sample(white, p);
  out[5] = in.sample(tube, p);
  out[6] = in.sample(tiled, p, int2(2, -1));
  out[7] = in.sample(smooth, p, level(0));
  out[8] = in.gather(tiled, p);
  out[9] = in.gather(tiled, p, int2(0), component::z);
}

using Wide = conditional_t<is_same_v<T, half>, float, T>;

kernel void read_and_write(device vec<Wide, 4>* seen, texture2d<T, access::read> in,
                           texture2d<T, access::write> out, uint2 p [[thread_position_in_grid]],
                           uint2 grid [[threads_per_grid]]) {
  const vec<T, 4> colour = in.read(p);
  seen[p.y * grid.x + p.x] = vec<Wide, 4>(colour);
  out.write(colour, p);
}

kernel void store(const device float* values, texture1d<float, access::write> out,
                  uint i [[thread_position_in_grid]]) {
  out.write(float4(values[i]), i);
}

kernel void negate(device uint* sizes, texture1d<int, access::read_write> a,
                   texture1d_array<int, access::read_write> b, texture2d<int, access::read_write> c,
                   texture2d_array<int, access::read_write> d, texture3d<int, access::read_write> e,
                   uint3 p [[thread_position_in_grid]]) {
  if (p.y == 0 && p.z == 0) a.write(-a.read(p.x), p.x);
  if (p.y == 0) b.write(-b.read(p.x, p.z), p.x, p.z);
  if (p.z == 0) c.write(-c.read(p.xy), p.xy);
  d.write(-d.read(p.xy, p.z), p.xy, p.z);
  e.write(-e.read(ushort3(p)), ushort3(p));
  if (any(p != 0)) return;
  const uint found[] = {
      a.get_width(), b.get_width(),  b.get_array_size(), c.get_width(), c.get_height(),
      d.get_width(), d.get_height(), d.get_array_size(), e.get_width(), e.get_height(),
      e.get_depth(),
  };
  for (int n = 0; n < 11; ++n) sizes[n] = found[n];
}
