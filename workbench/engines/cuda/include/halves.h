// half and bfloat as classes that behave as clang's own types do, since NVRTC has neither.
#pragma once

namespace __wb {

template <class, class>
constexpr bool same = false;
template <class T>
constexpr bool same<T, T> = true;

namespace narrow {

// Rounds to nearest, ties to even, in a constant expression.
template <int fraction>
constexpr unsigned short encode(float x) {
  constexpr int cut = 23 - fraction, bias = (1 << (14 - fraction)) - 1;
  constexpr unsigned infinity = 0x7fff >> fraction << fraction;
  const unsigned bits = __builtin_bit_cast(unsigned, x), sign = bits >> 16 & 0x8000;
  const unsigned magnitude = bits & 0x7fffffff;
  if (magnitude > 0x7f800000) return sign | infinity | 1 << (fraction - 1);
  const int exponent = int(magnitude >> 23) - 127 + bias;
  const bool small = bias < 127 && exponent < 1;
  const int shift = small ? cut + 1 - exponent : cut;
  if (shift > 24) return sign;
  const unsigned whole = (magnitude & 0x7fffff) | unsigned(small ? 1 : exponent) << 23;
  const unsigned rounded = (whole + (1u << (shift - 1)) - 1 + (whole >> shift & 1)) >> shift;
  return sign | (rounded < infinity ? rounded : infinity);
}

constexpr float decode_half(unsigned bits) {
  const unsigned sign = (bits & 0x8000) << 16, rest = bits & 0x7fff;
  if (rest < 0x400) return (sign ? -0x1p-24f : 0x1p-24f) * rest;
  return __builtin_bit_cast(float,
                            sign | ((rest << 13) + (rest < 0x7c00 ? 112u << 23 : 224u << 23)));
}

__WB_CUDA_INLINE unsigned short to_half(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

__WB_CUDA_INLINE float from_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

// In the form that matrices.py knows.
__WB_CUDA_INLINE float from_bfloat(unsigned short bits) {
  float x;
  asm("mov.b32 %0, {0, %1};" : "=f"(x) : "h"(bits));
  return x;
}

__WB_CUDA_INLINE unsigned short to_bfloat(float x) {
#if __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  return encode<7>(x);
#endif
}

// clang-format off
template <bool, class T = int> struct Only {};
template <class T> struct Only<true, T> { using type = T; };
template <class T> constexpr bool integer = __is_enum(T);
#define __WB_INTEGER(T) template <> constexpr bool integer<T> = true;
__WB_INTEGER(bool) __WB_INTEGER(char) __WB_INTEGER(signed char) __WB_INTEGER(unsigned char)
__WB_INTEGER(short) __WB_INTEGER(unsigned short) __WB_INTEGER(int) __WB_INTEGER(unsigned)
__WB_INTEGER(long) __WB_INTEGER(unsigned long) __WB_INTEGER(long long)
__WB_INTEGER(unsigned long long)
#undef __WB_INTEGER
template <class T> constexpr bool number = integer<T>;
template <> constexpr bool number<float> = true;
template <> constexpr bool number<double> = true;
// clang-format on

template <int fraction>
struct Float {
  unsigned short __bits;

  Float() = default;
  template <class T, typename Only<number<T>>::type = 0>
  __WB_CUDA_INLINE constexpr Float(T x)
      : __bits(__builtin_is_constant_evaluated() ? encode<fraction>(float(x))
               : fraction == 10                  ? to_half(float(x))
                                                 : to_bfloat(float(x))) {}
  template <int other, typename Only<other != fraction>::type = 0>
  __WB_CUDA_INLINE constexpr explicit Float(Float<other> x) : Float(float(x)) {}
  template <class T, typename Only<same<const T, const volatile Float>>::type = 0>
  __WB_CUDA_INLINE Float(T& x) : __bits(x.__bits) {}

  __WB_CUDA_INLINE constexpr operator float() const {
    if (!__builtin_is_constant_evaluated()) {
      return fraction == 7 ? from_bfloat(__bits) : from_half(__bits);
    }
    return fraction == 7 ? __builtin_bit_cast(float, unsigned(__bits) << 16) : decode_half(__bits);
  }
  __WB_CUDA_INLINE operator float() const volatile { return float(Float(*this)); }
  template <class = void>
  __WB_CUDA_INLINE void operator=(Float x) volatile {
    __bits = x.__bits;
  }

  __WB_CUDA_INLINE constexpr Float operator+() const { return *this; }
  __WB_CUDA_INLINE constexpr Float operator-() const {
    Float negated = *this;
    negated.__bits ^= 0x8000;
    return negated;
  }
  __WB_CUDA_INLINE constexpr Float& operator++() { return *this = float(*this) + 1; }
  __WB_CUDA_INLINE constexpr Float& operator--() { return *this = float(*this) - 1; }
  __WB_CUDA_INLINE constexpr Float operator++(int) {
    const Float old = *this;
    return ++*this, old;
  }
  __WB_CUDA_INLINE constexpr Float operator--(int) {
    const Float old = *this;
    return --*this, old;
  }
};

// The type of an operation on A and B, where that is 16 bits wide. With a float, the built-in
// operators apply.
// clang-format off
template <class A, class B> struct Result {};
template <int f> struct Result<Float<f>, Float<f>> { using type = Float<f>; };
template <int f, class B> struct Result<Float<f>, B> : Only<integer<B>, Float<f>> {};
template <class A, int f> struct Result<A, Float<f>> : Only<integer<A>, Float<f>> {};
template <int f, int g> struct Result<Float<f>, Float<g>> {};
template <class T> constexpr bool is_narrow = false;
template <int f> constexpr bool is_narrow<Float<f>> = true;
// clang-format on

#define __WB_OPERATOR(op)                                                       \
  template <class A, class B, class R = typename Result<A, B>::type>            \
  __WB_CUDA_INLINE constexpr R operator op(A a, B b) {                          \
    return R(float(R(a)) op float(R(b)));                                       \
  }                                                                             \
  template <int f, class B, typename Only<number<B> || is_narrow<B>>::type = 0> \
  __WB_CUDA_INLINE constexpr Float<f>& operator op## = (Float<f> & a, B b) {    \
    return a = Float<f>(a op b);                                                \
  }                                                                             \
  template <int f, class B, typename Only<number<B> || is_narrow<B>>::type = 0> \
  __WB_CUDA_INLINE void operator op## = (volatile Float<f> & a, B b) {          \
    a = Float<f>(Float<f>(a) op b);                                             \
  }
__WB_OPERATOR(+)
__WB_OPERATOR(-)
__WB_OPERATOR(*)
__WB_OPERATOR(/)
#undef __WB_OPERATOR

#define __WB_COMPARISON(op)                                          \
  template <class A, class B, class R = typename Result<A, B>::type> \
  __WB_CUDA_INLINE constexpr bool operator op(A a, B b) {            \
    return float(R(a)) op float(R(b));                               \
  }
__WB_COMPARISON(==)
__WB_COMPARISON(!=)
__WB_COMPARISON(<)
__WB_COMPARISON(<=)
__WB_COMPARISON(>)
__WB_COMPARISON(>=)
#undef __WB_COMPARISON

// One arm of a `?:` whose other arm is an Other. C++ cannot choose between a class and a number
// that convert to each other.
template <class T>
T copy(T);
template <class Other, class T>
__WB_CUDA_INLINE constexpr auto arm(T value) {
  if constexpr ((is_narrow<T> && number<Other>) || (number<T> && is_narrow<Other>)) {
    return decltype(value + Other())(value);
  } else {
    return value;
  }
}

}  // namespace narrow
}  // namespace __wb

typedef __wb::narrow::Float<10> half;
typedef __wb::narrow::Float<7> bfloat;
