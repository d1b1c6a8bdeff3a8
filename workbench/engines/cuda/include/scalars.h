// Operations that NVRTC lacks, or that mean something else on the card.
#pragma once

namespace __wb {

// `a << b` is written `a << Shift() << b`, and `a <<= b` is written `a <<= Shift() = b`.
template <class T>
struct Shifted {
  T value;
};
template <class T>
struct Count {
  T value;
  __WB_INLINE constexpr operator T() const { return value; }
};
struct Shift {
  template <class T>
  __WB_INLINE constexpr Count<T> operator=(T count) const {
    return {count};
  }
};

template <class T, class N>
__WB_INLINE constexpr auto wrapped(T value, N count) {
  if constexpr (narrow::integer<T> && narrow::integer<N>) {
    return unsigned(count) % (8 * unsigned(sizeof(+value)));
  } else {
    return count;
  }
}

// clang-format off
#define __WB_SHIFT(op)                                                 \
  template <class T>                                                   \
  __WB_INLINE constexpr Shifted<T> operator op(T value, Shift) {       \
    return {value};                                                    \
  }                                                                    \
  template <class T, class N>                                          \
  __WB_INLINE constexpr auto operator op(Shifted<T> left, N count) {   \
    return left.value op wrapped(left.value, count);                   \
  }                                                                    \
  template <class T, class N>                                          \
  __WB_INLINE constexpr auto operator op(T left, Count<N> count) {     \
    return left op count.value;                                        \
  }                                                                    \
  template <class T, class N, typename narrow::Only<!__is_class(T)>::type = 0> \
  __WB_INLINE constexpr T& operator op##=(T& left, Count<N> count) { \
    return left op##= wrapped(left, count.value);                      \
  }
__WB_SHIFT(<<)
__WB_SHIFT(>>)
#undef __WB_SHIFT
// clang-format on

// A range designator.
template <class T, class U>
__WB_INLINE void fill(T* array, int first, int last, U value) {
#pragma unroll
  for (int i = first; i <= last; ++i) array[i] = value;
}

__WB_INLINE unsigned popcount(unsigned long bits) { return ::__popcll(bits); }
__WB_INLINE unsigned leading_zeros(unsigned long bits) { return ::__clzll(bits); }
__WB_INLINE unsigned long reverse_bits(unsigned long bits) { return ::__brevll(bits); }

}  // namespace __wb

// clang's own, which Metal code uses in constant expressions.
__WB_INLINE constexpr int __builtin_popcount(unsigned x) {
  int count = 0;
  for (; x; x &= x - 1) ++count;
  return count;
}
__WB_INLINE constexpr int __builtin_ctz(unsigned x) { return __builtin_popcount(~x & (x - 1)); }
__WB_INLINE constexpr int __builtin_clz(unsigned x) {
  for (int distance = 1; distance < 32; distance *= 2) x |= x >> distance;
  return __builtin_popcount(~x);
}
