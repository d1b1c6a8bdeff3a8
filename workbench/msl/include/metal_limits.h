// numeric_limits.
#pragma once

namespace metal {
namespace __impl {

template <class T, char Kind = kind<T>>
struct limits {
  static constexpr bool is_specialized = true, is_integer = true, is_exact = true;
  static constexpr bool is_signed = Kind == 's', is_bounded = true, is_modulo = !is_signed;
  static constexpr bool has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false;
  static constexpr int radix = 2, digits = is_same_v<T, bool> ? 1 : 8 * sizeof(T) - is_signed;
  static constexpr int digits10 = digits * 3 / 10, max_digits10 = 0;
  static constexpr int min_exponent = 0, max_exponent = 0, min_exponent10 = 0, max_exponent10 = 0;
  static __WB_INLINE constexpr T max() { return T(~0ul >> (64 - digits)); }
  static __WB_INLINE constexpr T min() { return is_signed ? T(-long(max()) - 1) : T(0); }
  static __WB_INLINE constexpr T lowest() { return min(); }
  static __WB_INLINE constexpr T epsilon() { return 0; }
  static __WB_INLINE constexpr T round_error() { return 0; }
  static __WB_INLINE constexpr T infinity() { return 0; }
  static __WB_INLINE constexpr T quiet_NaN() { return 0; }
  static __WB_INLINE constexpr T signaling_NaN() { return 0; }
  static __WB_INLINE constexpr T denorm_min() { return 0; }
};

template <class T>
struct limits<T, 'f'> {
 private:
  static constexpr bool narrow = is_same_v<T, half>;
  static constexpr float step = narrow ? 0x1p-10f : is_same_v<T, bfloat> ? 0x1p-7f : 0x1p-23f;
  static constexpr float least = narrow ? 0x1p-14f : 0x1p-126f;
  static constexpr float most = (2 - step) * (narrow ? 0x1p15f : 0x1p127f);
  static constexpr float tiny = narrow ? 0x1p-24f : is_same_v<T, bfloat> ? 0x1p-133f : 0x1p-149f;

 public:
  static constexpr bool is_specialized = true, is_integer = false, is_exact = false;
  static constexpr bool is_signed = true, is_bounded = true, is_modulo = false;
  static constexpr bool has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = false;
  static constexpr int radix = 2, digits = narrow ? 11 : is_same_v<T, bfloat> ? 8 : 24;
  static constexpr int digits10 = (digits - 1) * 3 / 10, max_digits10 = 2 + digits * 3 / 10;
  static constexpr int min_exponent = narrow ? -13 : -125, max_exponent = narrow ? 16 : 128;
  static constexpr int min_exponent10 = narrow ? -4 : -37, max_exponent10 = narrow ? 4 : 38;
  static __WB_INLINE constexpr T max() { return T(most); }
  static __WB_INLINE constexpr T min() { return T(least); }
  static __WB_INLINE constexpr T lowest() { return T(-most); }
  static __WB_INLINE constexpr T epsilon() { return T(step); }
  static __WB_INLINE constexpr T round_error() { return T(0.5f); }
  static __WB_INLINE constexpr T infinity() { return T(__builtin_huge_valf()); }
  static __WB_INLINE constexpr T quiet_NaN() { return T(as_type<float>(0x7fc00000u)); }
  static __WB_INLINE constexpr T signaling_NaN() { return quiet_NaN(); }
  static __WB_INLINE constexpr T denorm_min() { return T(tiny); }
};

template <class T>
struct limits<T, 0> {
  static constexpr bool is_specialized = false, has_infinity = false, has_quiet_NaN = false;
  static __WB_INLINE constexpr T max() { return T(); }
  static __WB_INLINE constexpr T min() { return T(); }
  static __WB_INLINE constexpr T lowest() { return T(); }
  static __WB_INLINE constexpr T infinity() { return T(); }
  static __WB_INLINE constexpr T quiet_NaN() { return T(); }
};

}  // namespace __impl

// Libraries specialise these two, by Apple's names, for types of their own. A vector has the limits
// of its elements, which convert to it.
template <class T>
struct _numeric_limits_impl : __impl::limits<__impl::element<T>> {};
struct _fp_numeric_limits_impl_base : __impl::limits<float> {};

template <class T>
struct numeric_limits : _numeric_limits_impl<remove_cv_t<T>> {};

}  // namespace metal
