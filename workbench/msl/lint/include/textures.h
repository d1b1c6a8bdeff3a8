// Textures and samplers.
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
#define __OPTION(name, ...) struct name { constexpr name(__VA_ARGS__) {} };
__OPTION(max_anisotropy, int) __OPTION(lod_clamp, float, float)
__OPTION(bias, float) __OPTION(level, float) __OPTION(min_lod_clamp, float)
__OPTION(gradient2d, float2, float2) __OPTION(gradient3d, float3, float3) __OPTION(gradientcube, float3, float3)

struct sampler {
  template <class... A, class = enable_if_t<(__impl::among<
      A, coord, compare_func, border_color, reduction, filter, min_filter, mag_filter, mip_filter,
      address, s_address, t_address, r_address, max_anisotropy, lod_clamp,
      conditional_t<__METAL_VERSION__ >= 400, bias, void>> && ...)>>
  constexpr sampler(A...) {}
  ulong __handle = 0;
};

#if __METAL_VERSION__ >= 410
template <class T, int W, int H> struct block_color { template <int X, int Y> T value() const; };
#endif

namespace __impl {

template <class T, int N> using point = conditional_t<N == 1, T, vec<T, N>>;
template <int N> struct position {
  template <class U, enable_if_t<lanes<operand<U>> == 0 || (lanes<operand<U>> == N && among<element<operand<U>>, uint, ushort>), int> = 0>
  position(U);
  position(std::initializer_list<uint>);
};
// A parameter that only other kinds of texture have.
struct absent {
  absent() = default;
  template <class U, class = operand<U>> absent(U) __REFUSE(true, "too many arguments for this kind of texture");
};
template <bool Has, class T> using optional = conditional_t<Has, T, absent>;

#define __ONLY(condition, kinds) __REFUSE(!(condition), "only " kinds " has this method")
#define __SAMPLED __REFUSE(Access != access::sample, "only a texture with access::sample can be sampled")
#define __READ __REFUSE(Access == access::write, "a texture with access::write cannot be read")
#define __DEPTH __ONLY(!lanes<Texel>, "a depth texture")
#define __GATHERED __SAMPLED __ONLY(Indexed == 2, "a 2D or cube texture")
// The arguments after `checks` stand between the layer and the options.
#define __SAMPLING(Result, name, checks, ...)                                                       \
  Result name(sampler, __place, Layer..., __VA_ARGS__ __offset = {}) const checks;                  \
  template <class O, class = enable_if_t<among<O, bias, level, min_lod_clamp, Gradient>>>           \
  Result name(sampler, __place, Layer..., __VA_ARGS__ O, __offset = {}) const checks;               \
  template <class O, class = enable_if_t<among<O, bias, Gradient>>>                                 \
  Result name(sampler, __place, Layer..., __VA_ARGS__ O, min_lod_clamp, __offset = {}) const checks;
// Each is declared for each way of naming a texel.
#define __ATOMICS(...)                                                                              \
  __four atomic_load(__VA_ARGS__) __ON_WORDS; void atomic_store(__four, __VA_ARGS__) __ON_WORDS;    \
  bool atomic_compare_exchange_weak(__VA_ARGS__, __THREAD __four*, __four) __ON_WORDS;              \
  __CHANGE(exchange, __VA_ARGS__) __CHANGE(fetch_add, __VA_ARGS__) __CHANGE(fetch_sub, __VA_ARGS__) \
  __CHANGE(fetch_and, __VA_ARGS__) __CHANGE(fetch_or, __VA_ARGS__) __CHANGE(fetch_xor, __VA_ARGS__) \
  __CHANGE(fetch_min, __VA_ARGS__) __CHANGE(fetch_max, __VA_ARGS__)                                 \
  void atomic_min(__VA_ARGS__, __four) __ON_ULONG; void atomic_max(__VA_ARGS__, __four) __ON_ULONG;
#define __CHANGE(op, ...) __four atomic_##op(__VA_ARGS__, __four) __ON_WORDS;
#define __ON_WORDS const __ONLY((among<T, int, uint>), "a texture of int or uint")
#define __ON_ULONG const __ONLY((is_same_v<T, ulong>), "a texture of ulong")

// A coordinate has `Sampled` components where it is a place, which is 0 if the texture has no
// levels, and `Indexed` where it is a texel. `Index` is the face or the sample, if there is one.
template <class T, class Texel, access Access, int Sampled, int Indexed, class Gradient, class Layers, class Indices>
struct texture;
template <class T, class Texel, access Access, int Sampled, int Indexed, class Gradient, class... Layer, class... Index>
struct texture<T, Texel, Access, Sampled, Indexed, Gradient, void(Layer...), void(Index...)> {
  static_assert(among<T, half, float, short, ushort, int, uint, ulong>,
                "a texture holds half, float, short, ushort, int or uint");
  static_assert(lanes<Texel> || is_same_v<T, float>, "a depth texture holds float");
  static constexpr bool __is_multisampled = !Sampled && Indexed == 2;
  static_assert(!__is_multisampled || Access < access::write, "a multisampled texture cannot be written");
  static_assert(Sampled || Indexed > 1 || Access != access::sample, "a texture_buffer cannot be sampled");
  ulong __handle;
  using __four = vec<T, 4>;
  using __place = point<float, Sampled ? Sampled : Indexed>;
  using __whole = point<int, Indexed>;
  using __offset = optional<Sampled == Indexed && Indexed != 1, __whole>;
  using __level = optional<Sampled != 0, uint>;

  Texel read(position<Indexed>, Index..., Layer..., __level = {}) const __READ;
  void write(Texel, position<Indexed>, Index..., Layer..., __level = {}) const
      __REFUSE(Access < access::write, "only a texture with access::write or access::read_write can be written");
  void fence() const;
  __SAMPLING(Texel, sample, __SAMPLED)
  __SAMPLING(T, sample_compare, __SAMPLED __DEPTH, float,)
  __four gather(sampler, __place, Layer..., conditional_t<Sampled == 3, component, __offset> = {},
                optional<Sampled != 3, component> = {}) const __GATHERED;
  __four gather_compare(sampler, __place, Layer..., float, __offset = {}) const __GATHERED __DEPTH;
  float calculate_clamped_lod(sampler, __place) const;
  float calculate_unclamped_lod(sampler, __place) const;

  uint get_width(__level = {}) const;
  uint get_height(__level = {}) const __ONLY(Indexed >= 2, "a texture of two or three dimensions");
  uint get_depth(__level = {}) const __ONLY(Indexed == 3, "a 3D texture");
  uint get_array_size() const __ONLY(sizeof...(Layer), "an array texture");
  uint get_num_mip_levels() const __ONLY(Sampled, "a texture with levels");
  uint get_num_samples() const __ONLY(__is_multisampled, "a multisampled texture");
#if __METAL_VERSION__ >= 310
  __ATOMICS(position<Indexed>, Index..., Layer...)
#endif
#if __METAL_VERSION__ >= 410
  __ATOMICS(__whole, Layer..., __offset)
  Texel read(sampler, __whole, Index..., Layer..., conditional_t<is_same_v<__offset, absent>, __level, __offset> = {},
             optional<!is_same_v<__offset, absent>, uint> = {}) const __READ;
  template <int W, int H, class... A> block_color<Texel, W, H> block_read(A...) const __READ;
#endif
};

}  // namespace __impl

#define __TEXTURE(name, lanes, usual, sampled, indexed, gradient, layer, index)                     \
  template <class T, access Access = access::usual, int Coherence = 0>                              \
  struct name : __impl::texture<T, __impl::point<T, lanes>, Access, sampled, indexed, gradient, void(layer), void(index)> {};
#define __AND_ARRAY(name, lanes, usual, sampled, indexed, gradient, index)                          \
  __TEXTURE(name, lanes, usual, sampled, indexed, gradient, , index)                                \
  __TEXTURE(name##_array, lanes, usual, sampled, indexed, gradient, uint, index)
__AND_ARRAY(texture1d, 4, sample, 1, 1, void, )
__AND_ARRAY(texture2d, 4, sample, 2, 2, gradient2d, )
__AND_ARRAY(depth2d, 1, sample, 2, 2, gradient2d, )
__AND_ARRAY(texturecube, 4, sample, 3, 2, gradientcube, uint)
__AND_ARRAY(depthcube, 1, sample, 3, 2, gradientcube, uint)
__AND_ARRAY(texture2d_ms, 4, read, 0, 2, void, uint)
__AND_ARRAY(depth2d_ms, 1, read, 0, 2, void, uint)
__TEXTURE(texture3d, 4, sample, 3, 3, gradient3d, , )
__TEXTURE(texture_buffer, 4, read, 0, 1, void, , )
template <class T> bool is_null_texture(T);

}  // namespace metal

namespace __wb {
template <class T, size_t N> constexpr char role<array<T, N>> = role_of<T>;
template <class T, size_t N> constexpr int indices<array<T, N>> = N;
template <class T> constexpr char role<array_ref<T>> = 'n';
template <> constexpr char role<sampler> = 's';
template <template <class, access, int> class Texture, class T, access Access, int Coherence>
constexpr char role<Texture<T, Access, Coherence>> = 'x';
}  // namespace __wb
// clang-format on
