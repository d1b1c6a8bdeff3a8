// The maths, common and relational functions.
#pragma once

#define __WB_PARAMETERS_1(T) T x
#define __WB_PARAMETERS_2(T) T x, T y
#define __WB_PARAMETERS_3(T) T x, T y, T z
#define __WB_FLOATS_1 float(x)
#define __WB_FLOATS_2 float(x), float(y)
#define __WB_FLOATS_3 float(x), float(y), float(z)

// The overloads for float and half are plain functions, as Apple's are, so that they win over a
// user's template and take classes that convert.
#define __WB_SCALARS(name, n, ...)                                           \
  __WB_INLINE float name(__WB_PARAMETERS_##n(float)) { return __VA_ARGS__; } \
  __WB_INLINE half name(__WB_PARAMETERS_##n(half)) { return half(name(__WB_FLOATS_##n)); }
#define __WB_VECTORS(name, n, ...)       \
  struct __##name##_lane {               \
    template <class... A>                \
    static __WB_INLINE auto of(A... a) { \
      return name(a...);                 \
    }                                    \
  };                                     \
  __WB_LIFT(name, n, real, __VA_ARGS__)
#define __WB_REAL(name, n, ...) \
  __WB_SCALARS(name, n, __VA_ARGS__) __WB_VECTORS(name, n, __impl::element<T>)
// An engine finds its own maths by the names of these functions.
#define __WB_ENGINES(name, n, marker, ...)                                                \
  extern "C" __WB_INLINE float marker(__WB_PARAMETERS_##n(float)) { return __VA_ARGS__; } \
  __WB_REAL(name, n, marker(__WB_FLOATS_##n))
#define __WB_UNARY(name) __WB_ENGINES(name, 1, __wb_math_##name, __wb::math::name(x))
#define __WB_BINARY(name) __WB_ENGINES(name, 2, __wb_math_##name, __wb::math::name(x, y))

// A function of both floats and integers.
#define __WB_NUMERIC(name, n, of_floats, ...)                   \
  __WB_SCALARS(name, n, of_floats)                              \
  struct __##name##_lane {                                      \
    template <class T>                                          \
    static __WB_INLINE constexpr T of(__WB_PARAMETERS_##n(T)) { \
      if constexpr (is_integral_v<T>)                           \
        return T(__VA_ARGS__);                                  \
      else                                                      \
        return T(name(__WB_FLOATS_##n));                        \
    }                                                           \
  };                                                            \
  __WB_LIFT(name, n, numeric, __impl::element<T>)

#define __WB_TEST(name, n, ...)                                                      \
  __WB_INLINE bool name(__WB_PARAMETERS_##n(float)) { return __VA_ARGS__; }          \
  __WB_INLINE bool name(__WB_PARAMETERS_##n(half)) { return name(__WB_FLOATS_##n); } \
  __WB_VECTORS(name, n, bool)

namespace metal {
namespace __impl {

// The tests read bits, which fast maths cannot assume away.
constexpr uint infinity = 0x7f800000;
__WB_INLINE uint magnitude(float x) { return as_type<uint>(x) & 0x7fffffff; }

// For a finite x that is not zero.
__WB_INLINE int exponent(float x) {
  uint bits = magnitude(x);
  return bits >> 23 ? int(bits >> 23) - 127 : -86 - int(__wb::leading_zeros(bits));
}

template <class T>
__WB_INLINE T next_after(T from, T to) {
  using Bits = bits<T>;
  constexpr Bits sign = Bits(1) << (8 * sizeof(T) - 1);
  float x = float(from), y = float(to);
  if (magnitude(x) > infinity || magnitude(y) > infinity) return T(x + y);
  if (x == y) return to;
  if (x == 0) return as_type<T>(Bits((as_type<Bits>(to) & sign) | 1));
  return as_type<T>(Bits(as_type<Bits>(from) + ((x < y) == (x > 0) ? 1 : -1)));
}

}  // namespace __impl

// clang-format off
__WB_TEST(isfinite, 1, __impl::magnitude(x) < __impl::infinity)
__WB_TEST(isinf, 1, __impl::magnitude(x) == __impl::infinity)
__WB_TEST(isnan, 1, __impl::magnitude(x) > __impl::infinity)
__WB_TEST(isunordered, 2, isnan(x) || isnan(y))
__WB_TEST(isordered, 2, !isunordered(x, y))
__WB_TEST(signbit, 1, as_type<int>(x) < 0)
__WB_INLINE bool isnormal(float x) { return isfinite(x) && __impl::magnitude(x) >= 0x00800000; }
__WB_INLINE bool isnormal(half x) { return isfinite(x) && __impl::magnitude(float(x)) >= 0x38800000; }
__WB_VECTORS(isnormal, 1, bool)

__WB_UNARY(acos) __WB_UNARY(acosh) __WB_UNARY(asin) __WB_UNARY(asinh) __WB_UNARY(atan)
__WB_UNARY(atanh) __WB_UNARY(ceil) __WB_UNARY(cos) __WB_UNARY(cosh) __WB_UNARY(cospi)
__WB_UNARY(exp) __WB_UNARY(exp10) __WB_UNARY(exp2) __WB_UNARY(fabs) __WB_UNARY(floor)
__WB_UNARY(log) __WB_UNARY(log10) __WB_UNARY(log2) __WB_UNARY(rint) __WB_UNARY(round)
__WB_UNARY(rsqrt) __WB_UNARY(sin) __WB_UNARY(sinh) __WB_UNARY(sinpi) __WB_UNARY(sqrt)
__WB_UNARY(tan) __WB_UNARY(tanh) __WB_UNARY(tanpi) __WB_UNARY(trunc)
__WB_BINARY(atan2) __WB_BINARY(fmax) __WB_BINARY(fmin) __WB_BINARY(fmod) __WB_BINARY(pow)

__WB_REAL(copysign, 2, as_type<float>(__impl::magnitude(x) | (as_type<uint>(y) & 0x80000000)))
__WB_REAL(divide, 2, x / y)
__WB_REAL(fdim, 2, x <= y ? 0.0f : x - y)
__WB_REAL(fma, 3, __wb::math::fma(x, y, z))
__WB_REAL(fmax3, 3, fmax(fmax(x, y), z))
__WB_REAL(fmin3, 3, fmin(fmin(x, y), z))
__WB_REAL(fmedian3, 3, fmax(fmin(x, y), fmin(fmax(x, y), z)))
// It is exp2(y * log2(x)), so it has no value where pow only has one by convention.
__WB_REAL(powr, 2, x < 0 || isunordered(x, y) || (y == 0 && (x == 0 || isinf(x))) || (x == 1 && isinf(y))
                       ? as_type<float>(0x7fc00000u) : pow(fabs(x), y))

__WB_NUMERIC(abs, 1, fabs(x), x < T(0) ? T(0 - __impl::bits<T>(x)) : x)
__WB_NUMERIC(max, 2, fmax(x, y), x < y ? y : x)
__WB_NUMERIC(min, 2, fmin(x, y), y < x ? y : x)
__WB_NUMERIC(max3, 3, fmax3(x, y, z), max(max(x, y), z))
__WB_NUMERIC(min3, 3, fmin3(x, y, z), min(min(x, y), z))
__WB_NUMERIC(median3, 3, fmedian3(x, y, z), max(min(x, y), min(max(x, y), z)))
__WB_NUMERIC(clamp, 3, fmin(fmax(x, y), z), min(max(x, y), z))

__WB_REAL(mix, 3, x + (y - x) * z)
__WB_REAL(saturate, 1, clamp(x, 0.0f, 1.0f))
__WB_REAL(sign, 1, isnan(x) ? 0.0f : x == 0 ? x : copysign(1.0f, x))
__WB_REAL(step, 2, y < x ? 0.0f : 1.0f)
namespace __impl {
__WB_INLINE float hermite(float t) { return t * t * (3 - 2 * t); }
__WB_INLINE float fraction(float x, float below_one) {
  return isnan(x) ? x : isinf(x) ? copysign(0.0f, x) : fmin(x - floor(x), below_one);
}
}  // namespace __impl
__WB_REAL(smoothstep, 3, __impl::hermite(saturate((z - x) / (y - x))))

__WB_INLINE float fract(float x) { return __impl::fraction(x, 0x1.fffffep-1f); }
__WB_INLINE half fract(half x) { return half(__impl::fraction(float(x), 0x1.ffcp-1f)); }
__WB_VECTORS(fract, 1, __impl::element<T>)

__WB_INLINE float nextafter(float x, float y) { return __impl::next_after(x, y); }
__WB_INLINE half nextafter(half x, half y) { return __impl::next_after(x, y); }
__WB_VECTORS(nextafter, 2, __impl::element<T>)

__WB_INLINE int ilogb(float x) {
  return isinf(x) ? 0x7fffffff : isnan(x) || x == 0 ? -0x7fffffff - 1 : __impl::exponent(x);
}
__WB_INLINE int ilogb(half x) { return ilogb(float(x)); }
__WB_VECTORS(ilogb, 1, int)
// clang-format on

template <class A, class K, class T = __impl::real<A>>
__WB_INLINE T ldexp(A x, K exponent) {
  T result = T(x);
  __impl::like<T, int> k(exponent);
  for (int i = 0; i < __impl::count<T>; ++i) {
    auto& lane = __impl::at(result, i);
    lane = __impl::element<T>(__wb::math::ldexp(float(lane), __impl::at(k, i)));
  }
  return result;
}

template <class A, class T = __impl::real<A>>
__WB_INLINE T frexp(A x, __impl::like<__impl::operand<A>, int>& exponent) {
  T value = T(x);
  for (int i = 0; i < __impl::count<T>; ++i) {
    float lane = float(__impl::at(value, i));
    __impl::at(exponent, i) = isfinite(lane) && lane != 0 ? __impl::exponent(lane) + 1 : 0;
  }
  return ldexp(value, -exponent);
}

template <class A, class T, class = __impl::real<A, T>>
__WB_INLINE T sincos(A x, T& cosine) {
  cosine = T(cos(T(x)));
  return T(sin(T(x)));
}

// `y` where the condition holds, else `x`.
struct __select_lane {
  template <class T>
  static __WB_INLINE constexpr T of(T x, T y, bool condition) {
    return condition ? y : x;
  }
};
template <class A, class B, class C, class S = __impl::common<A, B>,
          class T = __impl::common<S, __impl::like<__impl::operand<C>, __impl::element<S>>>>
__WB_INLINE constexpr T select(A x, B y, C condition) {
  return __impl::map<__select_lane, T>(__impl::up_to<__impl::count<T>>(), T(x), T(y),
                                       __impl::like<T, bool>(condition));
}

template <class A, class T, class = __impl::real<A, T>>
__WB_INLINE T modf(A x, T& whole) {
  T value = T(x);
  whole = T(trunc(value));
  return T(copysign(select(T(value - whole), T(0), isinf(value)), value));
}

__WB_INLINE constexpr bool all(bool x) { return x; }
__WB_INLINE constexpr bool any(bool x) { return x; }
template <int N, bool Packed>
__WB_INLINE constexpr bool any(__types::vec<bool[N], Packed> x) {
  bool result = false;
  for (int i = 0; i < N; ++i) result |= x[i];
  return result;
}
template <int N, bool Packed>
__WB_INLINE constexpr bool all(__types::vec<bool[N], Packed> x) {
  return !any(!x);
}

// clang-format off
#define __WB_SHARED                                                                                \
  using metal::abs, metal::acos, metal::acosh, metal::asin, metal::asinh, metal::atan,             \
      metal::atan2, metal::atanh, metal::ceil, metal::clamp, metal::copysign, metal::cosh,         \
      metal::cospi, metal::exp10, metal::fabs, metal::fdim, metal::floor, metal::fma, metal::fmax, \
      metal::fmax3, metal::fmedian3, metal::fmin, metal::fmin3, metal::fmod, metal::fract,         \
      metal::frexp, metal::ilogb, metal::ldexp, metal::log10, metal::max, metal::max3,             \
      metal::median3, metal::min, metal::min3, metal::mix, metal::modf, metal::nextafter,          \
      metal::pow, metal::powr, metal::rint, metal::round, metal::saturate, metal::sign,            \
      metal::sincos, metal::sinh, metal::sinpi, metal::smoothstep, metal::step, metal::tan,        \
      metal::tanpi, metal::trunc;

namespace precise {
__WB_SHARED
using metal::cos, metal::divide, metal::exp, metal::exp2, metal::log, metal::log2, metal::rsqrt,
    metal::sin, metal::sqrt;
// A check tells the three kinds of tanh apart.
__WB_ENGINES(tanh, 1, __wb_math_precise_tanh, __wb::math::tanh(x))
}  // namespace precise

namespace fast {
__WB_SHARED
#define __WB_FAST(name) __WB_ENGINES(name, 1, __wb_math_fast_##name, __wb::math::fast::name(x))
__WB_FAST(cos) __WB_FAST(exp) __WB_FAST(exp2) __WB_FAST(log) __WB_FAST(log2) __WB_FAST(rsqrt)
__WB_FAST(sin) __WB_FAST(sqrt) __WB_REAL(divide, 2, __wb::math::fast::divide(x, y))
__WB_ENGINES(tanh, 1, __wb_math_fast_tanh, __wb::math::tanh(x))
}  // namespace fast
// clang-format on

}  // namespace metal

#undef __WB_PARAMETERS_1
#undef __WB_PARAMETERS_2
#undef __WB_PARAMETERS_3
#undef __WB_FLOATS_1
#undef __WB_FLOATS_2
#undef __WB_FLOATS_3
#undef __WB_SCALARS
#undef __WB_VECTORS
#undef __WB_REAL
#undef __WB_ENGINES
#undef __WB_UNARY
#undef __WB_BINARY
#undef __WB_NUMERIC
#undef __WB_TEST
#undef __WB_SHARED
#undef __WB_FAST
