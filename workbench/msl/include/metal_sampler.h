// Samplers, and where their coordinates fall along one axis of a texture.
#pragma once

namespace metal {

// Numbered as in core/textures.py.
// clang-format off
enum class coord { normalized, pixel };
enum class filter { nearest, linear };
enum class mag_filter { nearest, linear };
enum class min_filter { nearest, linear };
enum class mip_filter { none, nearest, linear };
enum class border_color { transparent_black, opaque_black, opaque_white };
enum class reduction { weighted_average };
enum class compare_func { none, less, less_equal, greater, greater_equal, equal, not_equal, always, never };
#define __WB_ADDRESS(name) \
  enum class name { clamp_to_edge, clamp_to_zero, clamp_to_border, repeat, mirrored_repeat };
__WB_ADDRESS(address) __WB_ADDRESS(s_address) __WB_ADDRESS(t_address) __WB_ADDRESS(r_address)
#undef __WB_ADDRESS
struct max_anisotropy { __WB_INLINE constexpr max_anisotropy(int) {} };
struct lod_clamp { __WB_INLINE constexpr lod_clamp(float, float) {} };
struct level { __WB_INLINE constexpr level(float) {} };  // Lowering refuses any but the first.
// clang-format on

namespace __impl {
// As `SamplerState` packs it.
struct sampling {
  uchar s = 0, t = 0, r = 0, linear = 0, border = 0, pixel = 0;
};
}  // namespace __impl

struct sampler {
  __impl::sampling __own;
  const __impl::sampling* __given = nullptr;  // A parameter's, which only the kernel may read.

  __WB_INLINE __impl::sampling __state() const {
    if (__given) return *__given;
    return __own;
  }

  __WB_INLINE constexpr sampler() {}
  template <class... Option>
  __WB_INLINE constexpr explicit sampler(Option... options) {
    (__set(options), ...);
  }

 private:
  __WB_INLINE constexpr void __set(coord value) { __own.pixel = uchar(value); }
  __WB_INLINE constexpr void __set(filter value) { __own.linear = uchar(value); }
  __WB_INLINE constexpr void __set(mag_filter value) { __own.linear = uchar(value); }
  __WB_INLINE constexpr void __set(border_color value) { __own.border = uchar(value); }
  __WB_INLINE constexpr void __set(address value) { __own.s = __own.t = __own.r = uchar(value); }
  __WB_INLINE constexpr void __set(s_address value) { __own.s = uchar(value); }
  __WB_INLINE constexpr void __set(t_address value) { __own.t = uchar(value); }
  __WB_INLINE constexpr void __set(r_address value) { __own.r = uchar(value); }

  // A kernel samples at level 0, which counts as magnifying. So these change nothing.
  template <class Option>
  __WB_INLINE constexpr void __set(Option) {
    static_assert(__impl::among<Option, min_filter, mip_filter, reduction, compare_func,
                                max_anisotropy, lod_clamp>,
                  "this is not an option of a sampler");
  }
};

namespace __impl {

// The texel that an index stands for. If there is none, it stays outside.
__WB_INLINE int addressed(int index, int size, address mode) {
  if (mode == address::clamp_to_edge) return index < 0 ? 0 : index < size ? index : size - 1;
  if (mode < address::repeat) return index;
  const int period = mode == address::repeat ? size : 2 * size;
  index %= period;
  index += index < 0 ? period : 0;
  return index < size ? index : period - 1 - index;
}

// Two neighbouring texels, and how far a coordinate lies from the first's centre to the second's.
struct taps {
  int first, second;
  float weight;
};

// Unless `linear`, the first is the texel that the coordinate lies in.
__WB_INLINE taps taps_at(float at, int size, int offset, uchar mode, bool pixel, bool linear) {
  constexpr float far = 1 << 30;
  at = (pixel ? at : at * float(size)) - (linear ? 0.5f : 0.0f);
  const float whole = __wb::math::floor(at);
  const int index = int(whole > far ? far : whole > -far ? whole : -far) + offset;
  return {addressed(index, size, address(mode)), addressed(index + 1, size, address(mode)),
          at > whole ? at - whole : 0.0f};
}

// Exact at a texel's centre and between equal texels. An infinity stays one.
__WB_INLINE float between(float first, float second, float weight) {
  const float blended = first * (1.0f - weight) + second * weight;
  return (weight == 0.0f) | (first == second) ? first : blended;
}

}  // namespace __impl
}  // namespace metal
