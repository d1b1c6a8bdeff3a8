// The integer functions.
#pragma once

namespace metal {
namespace __impl {

template <class T>
constexpr uint width = 8 * sizeof(T);

// The bits of x, with zeros above them.
template <class T>
__WB_INLINE constexpr ulong raw(T x) {
  return bits<T>(x);
}

__WB_INLINE constexpr ulong low_bits(uint n) { return n < 64 ? (1ul << n) - 1 : ~0ul; }

template <class T>
__WB_INLINE constexpr T high_product(T x, T y) {
  if constexpr (sizeof(T) < 8) {
    using Wide = conditional_t<is_signed_v<T>, long, ulong>;
    return T(Wide(x) * Wide(y) >> width<T>);
  } else {
    ulong x0 = uint(x), x1 = ulong(x) >> 32, y0 = uint(y), y1 = ulong(y) >> 32;
    ulong middle = x1 * y0 + (x0 * y0 >> 32);
    ulong high = x1 * y1 + (middle >> 32) + ((x0 * y1 + uint(middle)) >> 32);
    return T(high - (x < T(0) ? ulong(y) : 0) - (y < T(0) ? ulong(x) : 0));
  }
}

// x * y + z is exact in two words, and fits in one if the high word only repeats the sign.
template <class T>
__WB_INLINE constexpr T saturated_multiply_add(T x, T y, T z) {
  T low = T(raw(x) * raw(y) + raw(z));
  T high = T(raw(high_product(x, y)) + (raw(low) < raw(z)) - (z < T(0)));
  if (high == (low < T(0) ? T(-1) : T(0))) return low;
  return high < T(0) ? limits<T>::min() : limits<T>::max();
}

}  // namespace __impl

#define __WB_INTEGER(name, arity, parameters, ...)    \
  struct __##name##_lane {                            \
    template <class T, class L = numeric_limits<T>>   \
    static __WB_INLINE constexpr auto of parameters { \
      using namespace __impl;                         \
      return __VA_ARGS__;                             \
    }                                                 \
  };                                                  \
  __WB_LIFT(name, arity, integer, __WB_RESULT)

// clang-format off
#define __WB_RESULT __impl::bits<__impl::element<T>>
__WB_INTEGER(absdiff, 2, (T x, T y), x < y ? raw(y) - raw(x) : raw(x) - raw(y))
#undef __WB_RESULT
#define __WB_RESULT __impl::element<T>
__WB_INTEGER(addsat, 2, (T x, T y),
             y < T(0) ? (x < L::min() - y ? L::min() : T(x + y)) : x > L::max() - y ? L::max() : T(x + y))
__WB_INTEGER(subsat, 2, (T x, T y),
             y < T(0) ? (x > L::max() + y ? L::max() : T(x - y)) : x < L::min() + y ? L::min() : T(x - y))
__WB_INTEGER(hadd, 2, (T x, T y), (x >> 1) + (y >> 1) + (x & y & 1))
__WB_INTEGER(rhadd, 2, (T x, T y), (x >> 1) + (y >> 1) + ((x | y) & 1))
__WB_INTEGER(mulhi, 2, (T x, T y), high_product(x, y))
__WB_INTEGER(madhi, 3, (T x, T y, T z), raw(high_product(x, y)) + raw(z))
__WB_INTEGER(madsat, 3, (T x, T y, T z), saturated_multiply_add(x, y, z))
__WB_INTEGER(mul24, 2, (T x, T y), raw(x) * raw(y))
__WB_INTEGER(mad24, 3, (T x, T y, T z), raw(x) * raw(y) + raw(z))
__WB_INTEGER(popcount, 1, (T x), __wb::popcount(raw(x)))
__WB_INTEGER(clz, 1, (T x), __wb::leading_zeros(raw(x)) - (64 - width<T>))
__WB_INTEGER(ctz, 1, (T x), __wb::popcount(raw(T(~raw(x) & (raw(x) - 1)))))
__WB_INTEGER(reverse_bits, 1, (T x), __wb::reverse_bits(raw(x)) >> (64 - width<T>))
__WB_INTEGER(rotate, 2, (T x, T n), bits<T>(x) << (raw(n) % width<T>) | bits<T>(x) >> (-raw(n) % width<T>))
// clang-format on
#undef __WB_RESULT
#undef __WB_INTEGER

// Metal 4.1's: the bits of two numbers in turn, and back.
template <class T, class Wide = __impl::sized<sizeof(T), ushort, uint, ulong, void>>
__WB_INLINE constexpr enable_if_t<__impl::kind<T> == 'u', Wide> interleave(T even, T odd) {
  Wide both = 0;
  for (uint i = 0; i < __impl::width<T>; ++i)
    both |= Wide((even >> i & 1) | (odd >> i & 1) << 1) << 2 * i;
  return both;
}
template <class T>
__WB_INLINE constexpr auto interleave(__types::vec<T[2]> v) {
  return interleave(v.x, v.y);
}
template <class Wide, class T = __impl::sized<sizeof(Wide), void, uchar, ushort, uint>>
__WB_INLINE constexpr enable_if_t<__impl::kind<Wide> == 'u', vec<T, 2>> deinterleave(Wide both) {
  vec<T, 2> v = 0;
  for (uint i = 0; i < __impl::width<Wide>; ++i) v[i % 2] |= T(both >> i & 1) << i / 2;
  return v;
}

// A signed field keeps its sign.
template <class A, class T = __impl::integer<A>>
__WB_INLINE constexpr T extract_bits(A x, uint offset, uint bits) {
  using E = __impl::element<T>;
  if (bits == 0) return T(0);
  T top = T(make_unsigned_t<T>(x) << (__impl::width<E> - offset - bits));
  return T(top >> (__impl::width<E> - bits));
}

template <class A, class B, class T = __impl::integer<A, B>>
__WB_INLINE constexpr T insert_bits(A base, B insert, uint offset, uint bits) {
  if (bits == 0) return T(base);
  T mask = T(__impl::low_bits(bits) << offset);
  return T((T(base) & ~mask) | (T(make_unsigned_t<T>(insert) << offset) & mask));
}

}  // namespace metal
