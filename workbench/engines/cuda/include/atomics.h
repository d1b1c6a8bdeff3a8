// Atomics on scalars of any size.
#pragma once

namespace __wb {
namespace cuda {

// clang-format off
template <int size> struct Sized;
template <> struct Sized<1> { using type = unsigned char; };
template <> struct Sized<2> { using type = unsigned short; };
template <> struct Sized<4> { using type = unsigned; };
template <> struct Sized<8> { using type = unsigned long long; };
template <class T> using Bits = typename Sized<sizeof(T)>::type;
// clang-format on

// Returns what was there, as atomicCAS does.
template <class B>
__WB_INLINE B swap_if(B* object, B expected, B desired) {
  if constexpr (sizeof(B) > 1) {
    return ::atomicCAS(object, expected, desired);
  } else {
    const unsigned offset = reinterpret_cast<unsigned long>(object) % 4, shift = offset * 8;
    unsigned* word = reinterpret_cast<unsigned*>(object - offset);
    for (unsigned old = *static_cast<volatile unsigned*>(word);;) {
      if (B(old >> shift) != expected) return B(old >> shift);
      const unsigned seen = ::atomicCAS(word, old, old ^ unsigned(expected ^ desired) << shift);
      if (seen == old) return expected;
      old = seen;
    }
  }
}

template <class T, class Change>
__WB_INLINE T update(volatile T* object, Change change) {
  T old = atomic_load(object);
  while (!atomic_compare_exchange(object, &old, change(old))) {
  }
  return old;
}

}  // namespace cuda

template <class T>
__WB_INLINE T atomic_load(const volatile T* object) {
  const cuda::Bits<T> bits = *reinterpret_cast<const volatile cuda::Bits<T>*>(object);
  return __builtin_bit_cast(T, bits);
}

template <class T>
__WB_INLINE void atomic_store(volatile T* object, T value) {
  *reinterpret_cast<volatile cuda::Bits<T>*>(object) = __builtin_bit_cast(cuda::Bits<T>, value);
}

template <class T>
__WB_INLINE bool atomic_compare_exchange(volatile T* object, T* expected, T desired) {
  using B = cuda::Bits<T>;
  const B wanted = __builtin_bit_cast(B, *expected);
  const B seen = cuda::swap_if((B*)object, wanted, __builtin_bit_cast(B, desired));
  *expected = __builtin_bit_cast(T, seen);
  return seen == wanted;
}

template <class T>
__WB_INLINE T atomic_exchange(volatile T* object, T value) {
  using B = cuda::Bits<T>;
  if constexpr (sizeof(T) < 4) {
    return cuda::update(object, [=](T) { return value; });
  } else {
    return __builtin_bit_cast(T, ::atomicExch((B*)object, __builtin_bit_cast(B, value)));
  }
}

template <Op op, class T>
__WB_INLINE T atomic_fetch(volatile T* object, T value) {
  using B = cuda::Bits<T>;
  if constexpr (op == Op::add && same<T, float>) {
    return ::atomicAdd((float*)object, value);
  } else if constexpr (sizeof(T) < 4 || same<T, float> || op == Op::multiply ||
                       (same<T, long> && (op == Op::min || op == Op::max))) {
    return cuda::update(object, [=](T old) { return apply<op>(old, value); });
  } else if constexpr (op == Op::add) {
    return T(::atomicAdd((B*)object, B(value)));
  } else if constexpr (op == Op::min && same<T, int>) {
    return ::atomicMin((int*)object, value);
  } else if constexpr (op == Op::max && same<T, int>) {
    return ::atomicMax((int*)object, value);
  } else if constexpr (op == Op::min) {
    return T(::atomicMin((B*)object, B(value)));
  } else if constexpr (op == Op::max) {
    return T(::atomicMax((B*)object, B(value)));
  } else if constexpr (op == Op::bit_and) {
    return T(::atomicAnd((B*)object, B(value)));
  } else if constexpr (op == Op::bit_or) {
    return T(::atomicOr((B*)object, B(value)));
  } else {
    return T(::atomicXor((B*)object, B(value)));
  }
}

}  // namespace __wb
