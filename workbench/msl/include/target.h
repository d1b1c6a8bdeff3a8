// All that the portable library asks of an engine.
//
// A kernel's translation unit is, in order: this file, the engine's definitions of what it
// declares, metal.h, MLX's preamble and the user's text (both lowered), and the engine's entry
// point. An engine may wrap the middle three in a namespace, so they never start a name with `::`.
#pragma once

#ifdef __CUDACC_RTC__
// NVRTC has no 16-bit floats. That engine defines classes with the same conversions first.
#define __WB_INLINE inline __attribute__((always_inline))
#define __WB_THREADGROUP __shared__
#else
typedef _Float16 half;
typedef __bf16 bfloat;
// No debug lines of its own, so that what it does is blamed on the line that called it. Being
// hidden tells it from the user's functions.
#define __WB_INLINE inline __attribute__((always_inline, nodebug, visibility("hidden")))
#define __WB_THREADGROUP static thread_local
#endif

// Only a check gives these a meaning.
#define __wb_assert(...) ((void)0)
#define __WB_LANE_OF_THREE(lane) ((void)0)
#define __WB_IN_TEXTURE(otherwise, texels, position) ((void)0)

namespace __wb {

// Where one thread stands in a launch. Every thread attribute is derived from it.
struct Place {
  unsigned thread[3];       // In its threadgroup.
  unsigned group[3];        // Its threadgroup, in the grid.
  unsigned group_size[3];   // Of its threadgroup, which is smaller at the grid's edge.
  unsigned threadgroup[3];  // As dispatched.
  unsigned groups[3];
  unsigned grid[3];
  unsigned index;  // thread_index_in_threadgroup, counted over group_size.
};

// `flags` are mem_flags: 1 for device memory, 2 for threadgroup memory and 4 for textures.
__WB_INLINE void barrier(unsigned flags);
__WB_INLINE void simd_barrier(unsigned flags);
__WB_INLINE void fence(unsigned flags);  // With 16 if it orders device memory for other groups too.

// Says that a volatile vector is about to be accessed, which C++ can only do as a plain one.
__WB_INLINE void mark_volatile(const volatile void* object);

// A SIMD call covers the lanes that are active at it.
enum class Op { add, multiply, min, max, bit_and, bit_or, bit_xor };

__WB_INLINE unsigned lane();
__WB_INLINE unsigned ballot(bool vote);

// `word` as lane `from` (under 32) holds it. An inactive lane gives zero.
__WB_INLINE unsigned shuffle(unsigned word, unsigned from);

// Over the active lanes among each `width` (32 or 4) neighbours. T is float, int, unsigned, long
// or unsigned long. A float's min and max pass over NaNs. So that engines agree to the bit, a
// reduction pairs lanes at distances width / 2, ..., 2, 1, with inactive lanes as the identity.
template <Op op, unsigned width, class T>
__WB_INLINE T reduce(T value);

// An inclusive scan adds (or multiplies by) the running value at distances 1, 2, 4, ... below.
// An exclusive one is that of the lane below.
template <Op op, unsigned width, bool inclusive, class T>
__WB_INLINE T prefix(T value);

// d += a * b for 8x8 matrices, summed in order of k with fma. With q = lane / 4, a lane holds row
// (q & 4) + lane / 2 % 4, at column (q & 2) * 2 + lane % 2 * 2 and the next.
struct Pair {
  float first, second;
};
__WB_INLINE Pair multiply_accumulate(Pair a, Pair b, Pair d);

// Relaxed atomics, in device or threadgroup memory. T is a scalar of any size.
template <class T>
__WB_INLINE T atomic_load(const volatile T* object);
template <class T>
__WB_INLINE void atomic_store(volatile T* object, T value);
template <class T>
__WB_INLINE T atomic_exchange(volatile T* object, T value);
template <class T>
__WB_INLINE bool atomic_compare_exchange(volatile T* object, T* expected, T desired);
template <Op op, class T>
__WB_INLINE T atomic_fetch(volatile T* object, T value);

// printf. An integer argument is widened to 64 bits, a float is a double's bits, and a string or
// a pointer is its address. After them comes the kind of each: 'd', 'g' or 'p'.
__WB_INLINE void print(const char* format, const unsigned long* arguments, unsigned count);

__WB_INLINE unsigned popcount(unsigned long bits);
__WB_INLINE unsigned leading_zeros(unsigned long bits);  // 64 for zero.
__WB_INLINE unsigned long reverse_bits(unsigned long bits);

// Maths on floats, within the specification's error for precise maths.
namespace math {
#define __WB_UNARY(name) __WB_INLINE float name(float x);
#define __WB_BINARY(name) __WB_INLINE float name(float x, float y);
// clang-format off
__WB_UNARY(acos) __WB_UNARY(acosh) __WB_UNARY(asin) __WB_UNARY(asinh) __WB_UNARY(atan)
__WB_UNARY(atanh) __WB_UNARY(ceil) __WB_UNARY(cos) __WB_UNARY(cosh) __WB_UNARY(cospi)
__WB_UNARY(exp) __WB_UNARY(exp10) __WB_UNARY(exp2) __WB_UNARY(fabs) __WB_UNARY(floor)
__WB_UNARY(log) __WB_UNARY(log10) __WB_UNARY(log2) __WB_UNARY(rint) __WB_UNARY(round)
__WB_UNARY(rsqrt) __WB_UNARY(sin) __WB_UNARY(sinh) __WB_UNARY(sinpi) __WB_UNARY(sqrt)
__WB_UNARY(tan) __WB_UNARY(tanh) __WB_UNARY(tanpi) __WB_UNARY(trunc)
__WB_BINARY(atan2) __WB_BINARY(fmax) __WB_BINARY(fmin) __WB_BINARY(fmod) __WB_BINARY(pow)
// clang-format on
__WB_INLINE float fma(float x, float y, float z);
__WB_INLINE float ldexp(float x, int exponent);

// What `fast::` uses. An engine with nothing faster forwards to the above.
namespace fast {
// clang-format off
__WB_UNARY(cos) __WB_UNARY(exp) __WB_UNARY(exp2) __WB_UNARY(log) __WB_UNARY(log2)
__WB_UNARY(rsqrt) __WB_UNARY(sin) __WB_UNARY(sqrt) __WB_BINARY(divide)
// clang-format on
}  // namespace fast
#undef __WB_UNARY
#undef __WB_BINARY
}  // namespace math

// What each `Op` does, and the value that leaves another as it is.
template <Op op, class T>
__WB_INLINE T apply(T a, T b) {
  if constexpr (op == Op::add) return T(a + b);
  if constexpr (op == Op::multiply) return T(a * b);
#ifdef __CUDACC_RTC__  // One instruction there.
  if constexpr (op == Op::min && same<T, float>) return ::fminf(a, b);
  if constexpr (op == Op::max && same<T, float>) return ::fmaxf(a, b);
#endif
  if constexpr (op == Op::min) return (b < a) | (a != a) ? b : a;
  if constexpr (op == Op::max) return (b > a) | (a != a) ? b : a;
  if constexpr (op == Op::bit_and) return T(a & b);
  if constexpr (op == Op::bit_or) return T(a | b);
  if constexpr (op == Op::bit_xor) return T(a ^ b);
}

template <Op op, class T>
__WB_INLINE constexpr T identity() {
  if constexpr (op != Op::min && op != Op::max) {
    return op == Op::multiply ? T(1) : op == Op::bit_and ? T(-1) : T(0);
  } else if constexpr (T(0.5f) != 0) {
    return op == Op::min ? __builtin_huge_valf() : -__builtin_huge_valf();
  } else {
    constexpr T lowest = T(-1) < 0 ? T(1ul << (8 * sizeof(T) - 1)) : T(0);
    return op == Op::min ? T(~lowest) : lowest;
  }
}

}  // namespace __wb
