// The builtins of Apple's compiler that MLX's preamble calls, to add its overloads for bfloat.
// The last argument of a maths builtin chooses fast maths, which a bfloat's few digits do not show.
#pragma once

#define __WB_UNARY(name) \
  __WB_INLINE float __metal_##name(float x, int = 0) { return metal::name(x); }
#define __WB_BINARY(name) \
  __WB_INLINE float __metal_##name(float x, float y, int = 0) { return metal::name(x, y); }
#define __WB_TERNARY(name)                                               \
  __WB_INLINE float __metal_##name(float x, float y, float z, int = 0) { \
    return metal::name(x, y, z);                                         \
  }
#define __WB_SIMD(name)                                  \
  template <class T, class... A>                         \
  __WB_INLINE T __metal_simd_##name(T data, A... rest) { \
    return metal::simd_##name(data, rest...);            \
  }
// clang-format off
__WB_UNARY(acos) __WB_UNARY(acosh) __WB_UNARY(asin) __WB_UNARY(asinh) __WB_UNARY(atan)
__WB_UNARY(atanh) __WB_UNARY(ceil) __WB_UNARY(cos) __WB_UNARY(cosh) __WB_UNARY(cospi)
__WB_UNARY(exp) __WB_UNARY(exp10) __WB_UNARY(exp2) __WB_UNARY(fabs) __WB_UNARY(floor)
__WB_UNARY(fract) __WB_UNARY(log) __WB_UNARY(log10) __WB_UNARY(log2) __WB_UNARY(rint)
__WB_UNARY(round) __WB_UNARY(rsqrt) __WB_UNARY(sin) __WB_UNARY(sinh) __WB_UNARY(sinpi)
__WB_UNARY(sqrt) __WB_UNARY(tan) __WB_UNARY(tanpi) __WB_UNARY(trunc)
__WB_BINARY(atan2) __WB_BINARY(divide) __WB_BINARY(fmax) __WB_BINARY(fmin) __WB_BINARY(fmod)
__WB_BINARY(nextafter) __WB_BINARY(pow) __WB_BINARY(powr)
__WB_TERNARY(fma) __WB_TERNARY(fmax3) __WB_TERNARY(fmedian3) __WB_TERNARY(fmin3)
__WB_SIMD(broadcast) __WB_SIMD(shuffle) __WB_SIMD(shuffle_down) __WB_SIMD(shuffle_up)
__WB_SIMD(shuffle_and_fill_down) __WB_SIMD(shuffle_and_fill_up) __WB_SIMD(shuffle_xor)
__WB_SIMD(shuffle_rotate_down) __WB_SIMD(shuffle_rotate_up) __WB_SIMD(max) __WB_SIMD(min)
__WB_SIMD(sum) __WB_SIMD(product) __WB_SIMD(prefix_exclusive_sum) __WB_SIMD(prefix_inclusive_sum)
__WB_SIMD(prefix_exclusive_product) __WB_SIMD(prefix_inclusive_product)
#undef __WB_UNARY
#undef __WB_BINARY
#undef __WB_TERNARY
#undef __WB_SIMD

__WB_INLINE float __metal_tanh(float x, int mode = 0) {
  return mode == 0 ? metal::precise::tanh(x) : mode == 1 ? metal::fast::tanh(x) : metal::tanh(x);
}
__WB_INLINE float __metal_frexp(float x, int* exponent) { return metal::frexp(x, *exponent); }
__WB_INLINE float __metal_ldexp(float x, int k, int = 0) { return __wb::math::ldexp(x, k); }
__WB_INLINE float __metal_simd_xor(float x) { return as_type<float>(metal::simd_xor(as_type<uint>(x))); }
__WB_INLINE ushort __metal_get_simdgroup_size(ushort) { return 32; }
__WB_INLINE ushort __metal_get_thread_index_in_simdgroup(ushort) { return ushort(__wb::lane()); }
// clang-format on
