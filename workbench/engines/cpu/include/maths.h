// The maths that target.h declares, with no libm.
//
// Nothing here branches or loops: both sides of a choice are cheap and free of traps, so clang
// turns it into a select and can vectorise the kernel around it.
#pragma once

#include "maths_core.h"

#pragma float_control(precise, on, push)

namespace __wb::math {

__WB_INLINE float fabs(float x) { return __builtin_elementwise_abs(x); }
__WB_INLINE float fmax(float x, float y) { return x != x ? y : core::at_least(x, y); }
__WB_INLINE float fmin(float x, float y) { return x != x ? y : core::at_most(x, y); }
__WB_INLINE float sqrt(float x) { return __builtin_elementwise_sqrt(x); }
__WB_INLINE float rsqrt(float x) { return float(1 / __builtin_elementwise_sqrt(double(x))); }
__WB_INLINE float rint(float x) { return core::nearest(x); }

#if defined(__SSE4_1__) || defined(__aarch64__)
__WB_INLINE float floor(float x) { return __builtin_elementwise_floor(x); }
__WB_INLINE float ceil(float x) { return __builtin_elementwise_ceil(x); }
__WB_INLINE float trunc(float x) { return __builtin_elementwise_trunc(x); }
#else
__WB_INLINE float floor(float x) { return rint(x) - (rint(x) > x ? 1.0f : 0.0f); }
__WB_INLINE float ceil(float x) { return -floor(-x); }
__WB_INLINE float trunc(float x) { return core::with_sign(floor(fabs(x)), x); }
#endif

// Adding a whole half would round up the float just below a half.
__WB_INLINE float round(float x) { return trunc(x + core::with_sign(0x1.fffffep-2f, x)); }

__WB_INLINE float fma(float x, float y, float z) {
#if defined(__FMA__) || defined(__aarch64__)
  return __builtin_elementwise_fma(x, y, z);
#else
  // The product is exact. An inexact sum is rounded to odd, so that rounding twice is harmless.
  double product = double(x) * y, sum = product + z, part = sum - product;
  double error = (product - (sum - part)) + (z - part);
  unsigned long odd = (core::bits(sum) - ((error < 0) != (sum < 0))) | 1;
  return float(error < 0 || error > 0 ? core::from_bits(odd) : sum);
#endif
}

__WB_INLINE float ldexp(float x, int exponent) {
  return float(x * core::power_of_two(core::at_most(core::at_least(exponent, -300), 300)));
}

// Long division, 28 bits of the quotient at a time, which keeps every step exact in a double.
__WB_INLINE float fmod(float x, float y) {
  double divisor = fabs(y), inverse = 1 / divisor, rest = fabs(x);
#pragma unroll
  for (int shift = 252; shift >= 0; shift -= 28) {
    double digit = core::nearest(rest * (inverse * core::power_of_two(-shift)));
    rest = core::mad(digit, -divisor * core::power_of_two(shift), rest);
  }
  float size = float(rest < 0 ? rest + divisor : rest);
  return fabs(x) < fabs(y) ? x : core::with_sign(size, x);
}

__WB_INLINE float exp(float x) { return core::shifted_exp(x, 0.0f); }
__WB_INLINE float exp10(float x) { return core::wide_exp2(x * core::log2_of_10); }

__WB_INLINE float exp2(float x) {
  x = core::at_most(core::at_least(x, -254.0f), 130.0f);
  float rounded = x + core::rounder;
  float power = core::polynomial(x - (rounded - core::rounder), 1.0f, 0.6931472f, 0.24022648f,
                                 0.055503596f, 0.009618499f, 0.001339097f, 0.0001532931f);
  return core::scale(power, rounded);
}

__WB_INLINE float log(float x) {
  core::Logarithm parts = core::logarithm(x);
  return core::log_limits(x, core::mad(parts.exponent, float(core::ln2), parts.rest));
}

__WB_INLINE float log2(float x) {
  core::Logarithm parts = core::logarithm(x);
  return core::log_limits(x, core::mad(parts.rest, float(1 / core::ln2), parts.exponent));
}

__WB_INLINE float log10(float x) {
  return core::log_limits(x, float(core::wide_log2(x) * (1 / core::log2_of_10)));
}

__WB_INLINE float pow(float x, float y) {
  float base = fabs(x);
  float size = core::wide_exp2(y * core::log_limits(base, core::wide_log2(base)));
  bool whole = rint(y) == y, odd = whole && rint(0.5f * y) != 0.5f * y;
  float result = core::flip(size, odd ? core::bits(x) : 0);
  result = x < 0 && base < core::infinity && !whole ? core::nan : result;
  return y == 0 || x == 1 || (x == -1 && fabs(y) == core::infinity) ? 1.0f : result;
}

__WB_INLINE float cosh(float x) {
  float rising = core::shifted_exp(fabs(x), -1.0f);
  return rising + 0.25f / rising;
}

__WB_INLINE float sinh(float x) {
  float size = fabs(x), z = x * x, rising = core::shifted_exp(size, -1.0f);
  float curve = core::polynomial(z, 0.16666667f, 0.008333311f, 0.00019842635f, 2.783925e-06f);
  float near = core::mad(size * z, curve, size), far = rising - 0.25f / rising;
  return core::with_sign(size < 1 ? near : far, x);
}

// From e^2x - 1, which is accurate near zero as well, so that one formula serves for every x.
__WB_INLINE float tanh(float x) {
  float twice = core::at_most(2 * fabs(x), 20.0f);
  constexpr float biased = core::rounder + 127;
  float rounded = core::mad(twice, float(1 / core::ln2), biased);
  float r = core::mad(rounded - biased, float(-core::ln2), twice);
  float power = core::from_bits(core::bits(rounded) << 23);
  float growth = core::mad(power * r, core::exp_slope(r), power - 1);
  return core::with_sign(growth / (growth + 2), x);
}

__WB_INLINE float acosh(float x) {
  double sum = x + __builtin_elementwise_sqrt(core::mad<double>(x, x, -1));
  float result = float(core::wide_log2(sum) * core::ln2);
  return x < 1 ? core::nan : x < core::infinity ? result : x;
}

__WB_INLINE float asinh(float x) {
  float size = fabs(x);
  double sum = size + __builtin_elementwise_sqrt(core::mad<double>(x, x, 1));
  float result = core::with_sign(float(core::wide_log2(sum) * core::ln2), x);
  return size > 0x1p-12f && size < core::infinity ? result : x;
}

__WB_INLINE float atanh(float x) {
  float size = fabs(x);
  float result = float(core::wide_log2((1.0 + size) / (1.0 - size)) * (core::ln2 / 2));
  result = size < 1 ? result : size == 1 ? core::infinity : core::nan;
  return size > 0x1p-12f ? core::with_sign(result, x) : x;
}

__WB_INLINE float cos(float x) { return core::from_radians(fabs(x)).cos(); }
__WB_INLINE float sin(float x) {
  return core::flip(core::from_radians(fabs(x)).sin(), core::bits(x));
}
__WB_INLINE float tan(float x) { return sin(x) / cos(x); }

// Adding zero makes an exact zero positive.
__WB_INLINE float cospi(float x) {
  return core::from_turns(core::fraction(0.5 * fabs(x))).cos() + 0.0f;
}
__WB_INLINE float sinpi(float x) {
  return core::flip(core::from_turns(core::fraction(0.5 * fabs(x))).sin() + 0.0f, core::bits(x));
}
__WB_INLINE float tanpi(float x) { return sinpi(x) / cospi(x); }

__WB_INLINE float acos(float x) {
  float angle = core::folded_asin(fabs(x));
  float far = x < 0 ? float(core::pi) - 2 * angle : 2 * angle;
  return fabs(x) > 0.5f ? far : float(core::pi / 2) - core::with_sign(angle, x);
}

__WB_INLINE float asin(float x) {
  float angle = core::folded_asin(fabs(x));
  return core::with_sign(fabs(x) > 0.5f ? float(core::pi / 2) - 2 * angle : angle, x);
}

__WB_INLINE float atan(float x) { return core::with_sign(core::quadrant_atan(fabs(x), 1), x); }

__WB_INLINE float atan2(float y, float x) {
  float angle = core::quadrant_atan(fabs(y), fabs(x));
  angle = fabs(y) != fabs(x) ? angle : y == 0 ? 0.0f : float(core::pi / 4);
  return core::with_sign(int(core::bits(x)) < 0 ? float(core::pi) - angle : angle, y);
}

namespace fast {

// One product in a double is still good to a millionth for angles up to a thousand million.
__WB_INLINE float cos(float x) {
  return core::from_turns(core::fraction(x * (0.5 / core::pi))).cos();
}
__WB_INLINE float sin(float x) {
  return core::flip(core::from_turns(core::fraction(fabs(x) * (0.5 / core::pi))).sin(),
                    core::bits(x));
}
__WB_INLINE float exp(float x) { return math::exp(x); }
__WB_INLINE float exp2(float x) { return math::exp2(x); }
__WB_INLINE float log(float x) { return math::log(x); }
__WB_INLINE float log2(float x) { return math::log2(x); }
__WB_INLINE float rsqrt(float x) { return 1 / math::sqrt(x); }
__WB_INLINE float sqrt(float x) { return math::sqrt(x); }
__WB_INLINE float divide(float x, float y) { return x / y; }

}  // namespace fast
}  // namespace __wb::math

#pragma float_control(pop)
