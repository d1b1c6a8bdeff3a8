// Textures and samplers. The options of sampling are not checked.
#pragma once

// clang-format off
namespace metal {

enum class access { sample, read, write, __wb_read_write };
#if __METAL_VERSION__ >= 320
enum memory_coherence { memory_coherence_threadgroup, memory_coherence_device };
#endif
enum class component { x, y, z, w };
enum class coord { normalized, pixel };
enum class compare_func { none, less, less_equal, greater, greater_equal, equal, not_equal, always, never };
enum class border_color { transparent_black, opaque_black, opaque_white };
enum class reduction { weighted_average, minimum, maximum };
enum class mip_filter { none, nearest, linear };
#define __FILTER(name) enum class name { nearest, linear, bicubic };
__FILTER(filter) __FILTER(min_filter) __FILTER(mag_filter)
#define __ADDRESS(name) \
  enum class name { clamp_to_zero, clamp_to_edge, repeat, mirrored_repeat, clamp_to_border };
__ADDRESS(address) __ADDRESS(s_address) __ADDRESS(t_address) __ADDRESS(r_address)
#define __OPTION(name) struct name { template <class... A> constexpr name(A...) {} };
__OPTION(sampler) __OPTION(max_anisotropy) __OPTION(lod_clamp) __OPTION(bias) __OPTION(level)
__OPTION(min_lod_clamp) __OPTION(gradient2d) __OPTION(gradient3d) __OPTION(gradientcube)

namespace __impl {

template <class T, int N> using point = conditional_t<N == 1, T, vec<T, N>>;
template <int N> struct position {
  template <class U, enable_if_t<kind<U> || (lanes<U> == N && among<element<U>, uint, ushort>), int> = 0>
  position(U);
  position(std::initializer_list<uint>);
};

#define __METHOD(Result, name) template <class... A> Result name(A...) const;
#define __SAMPLING(Result, name)                                                       \
  template <class... A> Result name(sampler, point<float, Sampled>, A...) const        \
      __REFUSE(sizeof...(A) < Layered, "this texture needs a layer after the coordinate") \
      __REFUSE(Access != access::sample, "only a texture with access::sample can be sampled");
// After a coordinate come the face, the layer and the sample, and then a level may.
#define __INDICES(A) \
  __REFUSE(sizeof...(A) < Indices, "this texture needs a face, a layer or a sample after the coordinate") \
  __REFUSE(__METAL_VERSION__ < 410 && sizeof...(A) > Indices + 1, "too many arguments for this kind of texture")
template <class T, class Texel, access Access, int Sampled, int Indexed, int Indices, bool Layered>
struct texture {
  static_assert(among<T, half, float, short, ushort, int, uint, ulong>,
                "a texture holds half, float, short, ushort, int or uint");
  static_assert(lanes<Texel> || is_same_v<T, float>, "a depth texture holds float");
  using __four = vec<T, 4>;
  template <class... A> Texel read(position<Indexed>, A...) const __INDICES(A)
      __REFUSE(Access == access::write, "a texture with access::write cannot be read");
  template <class... A> void write(Texel, position<Indexed>, A...) const __INDICES(A)
      __REFUSE(Access < access::write, "only a texture with access::write or access::read_write can be written");
  __SAMPLING(Texel, sample) __SAMPLING(T, sample_compare)
  __SAMPLING(__four, gather) __SAMPLING(__four, gather_compare)
  __METHOD(float, calculate_clamped_lod) __METHOD(float, calculate_unclamped_lod) __METHOD(void, fence)
  uint get_width(uint = 0) const;
  uint get_height(uint = 0) const __REFUSE(Indexed < 2, "this kind of texture has no height");
  uint get_depth(uint = 0) const __REFUSE(Indexed < 3, "this kind of texture has no depth");
  uint get_array_size() const __REFUSE(!Layered, "this texture is no array");
  __METHOD(uint, get_num_mip_levels) __METHOD(uint, get_num_samples)
#if __METAL_VERSION__ >= 310
  __METHOD(__four, atomic_load) __METHOD(void, atomic_store) __METHOD(__four, atomic_exchange)
  __METHOD(bool, atomic_compare_exchange_weak) __METHOD(void, atomic_min) __METHOD(void, atomic_max)
  __METHOD(__four, atomic_fetch_add) __METHOD(__four, atomic_fetch_sub) __METHOD(__four, atomic_fetch_and)
  __METHOD(__four, atomic_fetch_or) __METHOD(__four, atomic_fetch_xor)
  __METHOD(__four, atomic_fetch_min) __METHOD(__four, atomic_fetch_max)
#endif
};

}  // namespace __impl

#define __TEXTURE(name, lanes, usual, sampled, indexed, indices, layered)              \
  template <class T, access Access = access::usual, int Coherence = 0>                 \
  struct name : __impl::texture<T, __impl::point<T, lanes>, Access, sampled, indexed, indices + layered, layered> {};
__TEXTURE(texture1d, 4, sample, 1, 1, 0, false) __TEXTURE(texture1d_array, 4, sample, 1, 1, 0, true)
__TEXTURE(texture2d, 4, sample, 2, 2, 0, false) __TEXTURE(texture2d_array, 4, sample, 2, 2, 0, true)
__TEXTURE(texture3d, 4, sample, 3, 3, 0, false) __TEXTURE(texture_buffer, 4, read, 1, 1, 0, false)
__TEXTURE(texturecube, 4, sample, 3, 2, 1, false) __TEXTURE(texturecube_array, 4, sample, 3, 2, 1, true)
__TEXTURE(texture2d_ms, 4, read, 2, 2, 1, false) __TEXTURE(texture2d_ms_array, 4, read, 2, 2, 1, true)
__TEXTURE(depth2d, 1, sample, 2, 2, 0, false) __TEXTURE(depth2d_array, 1, sample, 2, 2, 0, true)
__TEXTURE(depthcube, 1, sample, 3, 2, 1, false) __TEXTURE(depthcube_array, 1, sample, 3, 2, 1, true)
__TEXTURE(depth2d_ms, 1, read, 2, 2, 1, false) __TEXTURE(depth2d_ms_array, 1, read, 2, 2, 1, true)
template <class T> bool is_null_texture(T);

}  // namespace metal

namespace __wb {
template <class T, size_t N> constexpr char role<array<T, N>> = role_of<T>;
template <> constexpr char role<sampler> = 's';
template <template <class, access, int> class Texture, class T, access Access, int Coherence>
constexpr char role<Texture<T, Access, Coherence>> = 'x';
}  // namespace __wb
// clang-format on
