// What lowering/shifts.py writes before the count of a shift.
#pragma once

namespace __wb {

template <class T>
constexpr bool is_integer = metal::__impl::kind<T> == 'u' || metal::__impl::kind<T> == 's';

// An integer, or what stands for one, such as an enum.
template <class T, class = void>
constexpr bool counts = false;
template <class T>
constexpr bool counts<T, metal::enable_if_t<is_integer<metal::__impl::operand<T>>>> = true;

// A float too, so that it is refused in the usual words.
template <class T>
constexpr bool is_number = !__is_class(T) && (counts<T> || metal::__impl::kind<T> == 'f');

enum Shifting { shift };

// A count is an enum and not a struct, so that unoptimised code keeps it in a register, and so that
// any other operator takes it as the number that it is.
template <class N>
struct ShiftCount {
  enum Type : N {};

#define __WB_SUM(op)                                               \
  template <class T, metal::enable_if_t<counts<T>, int> = 0>       \
  friend __WB_INLINE constexpr auto operator op(Type count, T x) { \
    using Sum = decltype(N(count) op x);                           \
    return typename ShiftCount<Sum>::Type(N(count) op x);          \
  }
#define __WB_SHIFT(op)                                                  \
  template <class T, metal::enable_if_t<is_number<T>, int> = 0>         \
  friend __WB_INLINE constexpr auto operator op(T x, Type count) {      \
    return x op(N(count) & (8 * int(sizeof(+x)) - 1));                  \
  }                                                                     \
  template <class T, metal::enable_if_t<is_integer<T>, int> = 0>        \
  friend __WB_INLINE constexpr T& operator op## = (T & x, Type count) { \
    return x = T(x op count);                                           \
  }
  // clang-format off
  __WB_SUM(+) __WB_SUM(-) __WB_SHIFT(<<) __WB_SHIFT(>>)
  // clang-format on
#undef __WB_SUM
#undef __WB_SHIFT
};

template <class T>
__WB_INLINE constexpr auto operator+(Shifting, T count) {
  if constexpr (counts<T>) {
    using N = metal::__impl::operand<T>;
    return typename ShiftCount<N>::Type(N(count));
  } else {
    return count;
  }
}

struct ShiftAssign {
  template <class T>
  __WB_INLINE constexpr auto operator=(T count) const {
    return shift + count;
  }
};

}  // namespace __wb
