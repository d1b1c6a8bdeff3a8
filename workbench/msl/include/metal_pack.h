// Packing colours into integers. The first component takes the lowest bits.
#pragma once

namespace metal {
namespace __impl {

// Fields of these widths, which hold -1 to 1 if they are signed and else 0 to 1.
template <bool Signed, int... Widths>
struct fields {
  using Floats = vec<float, sizeof...(Widths)>;

  static __WB_INLINE uint pack(Floats v) {
    uint word = 0, offset = 0, i = 0;
    ((word |= field(v[i++], Widths) << offset, offset += Widths), ...);
    return word;
  }

  static __WB_INLINE Floats unpack(uint word) {
    Floats v;
    uint offset = 0, i = 0;
    ((v[i++] = value(word, offset, Widths), offset += Widths), ...);
    return v;
  }

  static __WB_INLINE float scale(int width) { return float(low_bits(width - Signed)); }

  static __WB_INLINE uint field(float x, int width) {
    float bounded = isnan(x) ? 0.0f : clamp(x, Signed ? -1.0f : 0.0f, 1.0f);
    return uint(int(rint(bounded * scale(width))) & low_bits(width));
  }

  static __WB_INLINE float value(uint word, uint offset, int width) {
    auto held = extract_bits(conditional_t<Signed, int, uint>(word), offset, width);
    return fmax(float(held) / scale(width), -1.0f);
  }
};

// Alpha is linear in sRGB too.
template <class Linear>
struct srgb {
  using Floats = typename Linear::Floats;

  static __WB_INLINE uint pack(Floats v) {
    for (int i = 0; i < 3; ++i)
      v[i] = v[i] < 0.0031308f ? 12.92f * v[i] : 1.055f * pow(v[i], 1 / 2.4f) - 0.055f;
    return Linear::pack(v);
  }

  static __WB_INLINE Floats unpack(uint word) {
    Floats v = Linear::unpack(word);
    for (int i = 0; i < 3; ++i)
      v[i] = v[i] <= 0.04045f ? v[i] / 12.92f : pow((v[i] + 0.055f) / 1.055f, 2.4f);
    return v;
  }
};

}  // namespace __impl

// Templates, so that a kernel that packs nothing compiles none of this.
#define __WB_PACK_AS(T, packed, unpacked, Word, N, ...)                     \
  template <class Format = __VA_ARGS__, class V = vec<T, N>>                \
  __WB_INLINE Word pack_##T##_to_##packed(typename __impl::is<V>::type v) { \
    return Word(Format::pack(typename Format::Floats(v)));                  \
  }                                                                         \
  template <class Format = __VA_ARGS__, class V = vec<T, N>>                \
  __WB_INLINE V unpack_##unpacked##_to_##T(Word word) {                     \
    return V(Format::unpack(word));                                         \
  }
#define __WB_PACK(...) __WB_PACK_AS(float, __VA_ARGS__) __WB_PACK_AS(half, __VA_ARGS__)
__WB_PACK(unorm4x8, unorm4x8, uint, 4, __impl::fields<false, 8, 8, 8, 8>)
__WB_PACK(snorm4x8, snorm4x8, uint, 4, __impl::fields<true, 8, 8, 8, 8>)
__WB_PACK(unorm2x16, unorm2x16, uint, 2, __impl::fields<false, 16, 16>)
__WB_PACK(snorm2x16, snorm2x16, uint, 2, __impl::fields<true, 16, 16>)
__WB_PACK(unorm10a2, unorm10a2, uint, 4, __impl::fields<false, 10, 10, 10, 2>)
__WB_PACK(snorm10a2, snorm10a2, uint, 4, __impl::fields<true, 10, 10, 10, 2>)
__WB_PACK(unorm565, unorm565, ushort, 3, __impl::fields<false, 5, 6, 5>)
__WB_PACK(srgb_unorm4x8, unorm4x8_srgb, uint, 4, __impl::srgb<__impl::fields<false, 8, 8, 8, 8>>)
#undef __WB_PACK
#undef __WB_PACK_AS

}  // namespace metal
