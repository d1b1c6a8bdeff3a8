// The argument reductions and polynomials behind maths.h.
//
// Coefficients are minimax fits of relative error, lowest power first, each rounded before the
// next was fitted. Floats become integers only through their bits, since converting a NaN is
// undefined.
#pragma once

#pragma float_control(precise, on, push)

namespace __wb::math::core {

constexpr float infinity = __builtin_inff();
constexpr float nan = __builtin_nanf("");
constexpr double pi = 3.141592653589793;
constexpr double ln2 = 0.6931471805599453;
constexpr double log2_of_10 = 3.321928094887362;

// Adding one of these rounds to a whole number, and leaves that number in the low bits.
constexpr float rounder = 0x1.8p23f;
constexpr double wide_rounder = 0x1.8p52;

__WB_INLINE unsigned bits(float x) { return __builtin_bit_cast(unsigned, x); }
__WB_INLINE unsigned long bits(double x) { return __builtin_bit_cast(unsigned long, x); }
__WB_INLINE float from_bits(unsigned x) { return __builtin_bit_cast(float, x); }
__WB_INLINE double from_bits(unsigned long x) { return __builtin_bit_cast(double, x); }

__WB_INLINE float with_sign(float x, float sign) { return __builtin_copysignf(x, sign); }
// Negates x if the top bit of `sign` is set.
__WB_INLINE float flip(float x, unsigned sign) { return from_bits(bits(x) ^ (sign & 1u << 31)); }

// Written so that a NaN passes through, in one instruction on x86.
template <class T>
__WB_INLINE T at_most(T x, T limit) {
  return limit < x ? limit : x;
}
template <class T>
__WB_INLINE T at_least(T x, T limit) {
  return limit > x ? limit : x;
}

// Every use is accurate enough whether or not it is fused.
template <class T>
__WB_INLINE T mad(T x, T y, T z) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_elementwise_fma(x, y, z);
#else
  return x * y + z;
#endif
}

template <class T, class... Rest>
__WB_INLINE T polynomial(T x, T first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return first;
  } else {
    return mad(polynomial(x, rest...), x, first);
  }
}

template <class T>
__WB_INLINE T nearest(T x) {
#if defined(__SSE4_1__) || defined(__aarch64__)
  return __builtin_elementwise_roundeven(x);
#else
  constexpr T whole = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  T size = __builtin_elementwise_abs(x);
  return __builtin_elementwise_copysign(size < whole ? size + whole - whole : size, x);
#endif
}

__WB_INLINE double power_of_two(long exponent) {
  return from_bits(static_cast<unsigned long>(exponent + 1023) << 52);
}

// x * 2^n, where `rounded` is n + rounder and |n| <= 254. Two factors reach the subnormals. At the
// bottom one of them is zero, which spares exp(-inf) the slow path that underflow takes on x86.
__WB_INLINE float scale(float x, float rounded) {
  unsigned biased = bits(rounded) - bits(rounder) + 254, half = biased >> 1;
  return x * from_bits(half << 23) * from_bits((biased - half) << 23);
}

// (e^r - 1) / r, for |r| <= ln2 / 2.
__WB_INLINE float exp_slope(float r) {
  return polynomial(r, 1.0f, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366259f, 0.0013870646f);
}

// e^x * 2^shift.
__WB_INLINE float shifted_exp(float x, float shift) {
  x = at_most(at_least(x, -175.0f), 90.0f);
  float rounded = mad(x, float(1 / ln2), rounder + shift), n = rounded - (rounder + shift);
  constexpr float high = 0x1.62ep-1f;  // Short, so that n * high is exact.
  float r = mad(n, float(high - ln2), mad(n, -high, x));
  return scale(mad(exp_slope(r), r, 1.0f), rounded);
}

// Good to 34 bits, so that a result that a float can hold comes out exact.
__WB_INLINE float wide_exp2(double x) {
  x = at_most(at_least(x, -200.0), 200.0);
  double rounded = x + wide_rounder, r = x - (rounded - wide_rounder);
  double power = polynomial(r, 1.0, 0.693147180704537, 0.240226510665666, 0.0555041036597683,
                            0.00961803813142865, 0.00133339350664063, 0.000154667564865141,
                            1.51961542016542e-05);
  return float(power * from_bits((bits(rounded) + 1023) << 52));
}

// x = 2^exponent * e^rest, with e^rest within a factor of sqrt(2) of one.
struct Logarithm {
  float exponent, rest;
};
__WB_INLINE Logarithm logarithm(float x) {
  bool subnormal = x < 0x1p-126f;
  unsigned word = bits(x * (subnormal ? 0x1p23f : 1.0f));
  unsigned exponent = (word - bits(0.70710677f)) & 0xff800000;
  float f = from_bits(word - exponent) - 1.0f;
  float curve = polynomial(f, -0.49999988f, 0.33333325f, -0.250016f, 0.20002f, -0.16608763f,
                           0.14181218f, -0.13244687f, 0.1290852f, -0.07622899f);
  return {float(int(exponent) >> 23) - (subnormal ? 23.0f : 0.0f), mad(f * f, curve, f)};
}

// Good to 37 bits, for positive, finite x.
__WB_INLINE double wide_log2(double x) {
  unsigned long biased = (bits(x) + (bits(1.0) - bits(0.7071067811865476))) >> 52;
  double m = from_bits(bits(x) - (biased << 52) + bits(1.0)), s = (m - 1) / (m + 1);
  double exponent = from_bits(bits(wide_rounder) + biased) - (wide_rounder + 1023);
  double slope = polynomial(s * s, 2.88539008179015, 0.961796673276597, 0.577083596026063,
                            0.411672118874746, 0.340740280578045);
  return mad(s, slope, exponent);
}

// `value` where x is positive and finite, and what any logarithm gives elsewhere.
template <class T>
__WB_INLINE T log_limits(float x, T value) {
  float limit = x == 0 ? -infinity : x < 0 ? nan : x;
  return x > 0 && x < infinity ? value : T(limit);
}

// An angle, as whole quarter turns and a remainder in radians of at most about pi / 4.
struct Angle {
  unsigned quarters;
  float rest;

  __WB_INLINE float sine() const {
    float z = rest * rest;
    return mad(rest * z, polynomial(z, -0.16666655f, 0.008332188f, -0.00019517995f), rest);
  }
  __WB_INLINE float cosine() const {
    return polynomial(rest * rest, 1.0f, -0.5f, 0.041666646f, -0.0013887301f, 2.4430661e-05f);
  }
  __WB_INLINE float sin() const {
    float even = sine(), odd = cosine();
    return flip(quarters & 1 ? odd : even, quarters << 30);
  }
  __WB_INLINE float cos() const { return Angle{quarters + 1, rest}.sin(); }
};

__WB_INLINE double fraction(double x) { return x - nearest(x); }

// `turns` is at most a half in size, and `more` is a small correction.
__WB_INLINE Angle from_turns(double turns, double more = -0.0) {
  float rounded = mad(float(turns), 4.0f, rounder);
  return {bits(rounded), float((turns - double(0.25f * (rounded - rounder)) + more) * (2 * pi))};
}

// Each factor is the next 28 bits of 1 / (2 pi). Its product with a float is exact, so whole turns
// drop out without error however large x is.
__WB_INLINE Angle from_radians(double x) {
  double turns = fraction(x * 0xa2f9836p-30);
  turns = fraction(mad(x, 0xe4e4415p-58, turns));
  turns = fraction(mad(x, 0x29fc275p-86, turns));
  turns = fraction(mad(x, 0x7d1f534p-114, turns));
  turns = fraction(mad(x, 0xddc0db6p-142, turns));
  return from_turns(turns, x * 0x1.4acc9e21c821p-145);
}

// asin(size) up to a half. Past that it is half of acos(size), which keeps its accuracy near one.
__WB_INLINE float folded_asin(float size) {
  float z = size > 0.5f ? mad(size, -0.5f, 0.5f) : size * size;
  float root = __builtin_elementwise_sqrt(z), s = size > 0.5f ? root : size;
  float curve = polynomial(z, 0.16666754f, 0.07495252f, 0.04547604f, 0.024152093f, 0.042211797f);
  return mad(s * z, curve, s);
}

// The angle of a point in the first quadrant.
__WB_INLINE float quadrant_atan(float y, float x) {
  bool steep = y > x;
  float t = (steep ? x : y) / (steep ? y : x), z = t * t;
  float curve = polynomial(z, -0.33333167f, 0.19994147f, -0.14214285f, 0.10679223f, -0.07581154f,
                           0.04356009f, -0.016585084f, 0.002975537f);
  float angle = mad(t * z, curve, t);
  return steep ? float(pi / 2) - angle : angle;
}

}  // namespace __wb::math::core

#pragma float_control(pop)
