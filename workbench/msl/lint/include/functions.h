// Metal's functions, with the overloads that the specification lists.
#pragma once

#include "metal_limits.h"

// clang-format off
#define __1(T) T
#define __2(T) T, T
#define __3(T) T, T, T
#define __SHAPES(F, T, ...) F(T, __VA_ARGS__) F(T##2, __VA_ARGS__) F(T##3, __VA_ARGS__) F(T##4, __VA_ARGS__)
#define __OVERLOAD(T, name, n) T name(__##n(T));
#define __TEST(T, name, n) __impl::like<T, bool> name(__##n(T));

namespace metal {

// Leads a call into this namespace, where MLX may have added overloads for bfloat.
template <class> struct __only_bfloat {
  template <class T, enable_if_t<is_same_v<T, bfloat>, int> = 0> operator T() const;
};

namespace __impl {

template <class, class... A> struct meet_all {};
template <class A> struct meet_all<void, A> : is<A> {};
template <class A, class B, class... Rest> struct meet_all<enable_if_t<!lanes<A> && !lanes<B>>, A, B, Rest...>
    : meet_all<void, conditional_t<is_same_v<A, float> || (is_real<A> && !is_real<B>), A, B>, Rest...> {};
template <class A, class B, class... Rest> struct meet_all<enable_if_t<lanes<A> || lanes<B>, valid<met<A, B>>>, A, B, Rest...>
    : meet_all<void, met<A, B>, Rest...> {};
template <class... A> using common = typename meet_all<void, operand<A>...>::type;

template <class T, class = void> struct widened : is<float> {};
template <class T> struct widened<T, enable_if_t<is_same_v<T, bfloat>, valid<decltype(tanpi(__only_bfloat<T>()))>>> : is<T> {};
// What maths gives for scalars of which one is a bfloat. The class would make the call ambiguous.
template <int N, class... A> using of_bfloat = typename widened<
    enable_if_t<sizeof...(A) == N && among<bfloat, A...> && !among<half, A...> && (!lanes<A> && ...), common<A...>>>::type;
// An overload for each vector of integers would make every call slow to judge.
template <int N, class... A> using of_integers = enable_if_t<
    !is_real<enable_if_t<sizeof...(A) == N && (lanes<A> || ...), common<A...>>>, common<A...>>;

}  // namespace __impl

#define __BFLOAT(name, n) template <class... A> __impl::of_bfloat<n, A...> name(A...);
#define __OTHERS(T, ...)                                                                          \
  T frexp(T, __THREAD __impl::like<T, int>&); T modf(T, __THREAD T&); T sincos(T, __THREAD T&);  \
  T ldexp(T, __impl::like<T, int>); __impl::like<T, int> ilogb(T);
#define __GEOMETRY(T, N)                                                                          \
  T length(T##N); T length_squared(T##N); T##N normalize(T##N);                                   \
  T distance(T##N, T##N); T distance_squared(T##N, T##N);
#define __MATHS(F)                                                                                \
  F(abs, 1) F(acos, 1) F(acosh, 1) F(asin, 1) F(asinh, 1) F(atan, 1) F(atan2, 2) F(atanh, 1)      \
  F(ceil, 1) F(clamp, 3) F(copysign, 2) F(cos, 1) F(cosh, 1) F(cospi, 1) F(divide, 2) F(exp, 1)   \
  F(exp10, 1) F(exp2, 1) F(fabs, 1) F(fdim, 2) F(floor, 1) F(fma, 3) F(fmax, 2) F(fmax3, 3)       \
  F(fmedian3, 3) F(fmin, 2) F(fmin3, 3) F(fmod, 2) F(fract, 1) F(log, 1) F(log10, 1) F(log2, 1)   \
  F(max, 2) F(max3, 3) F(median3, 3) F(min, 2) F(min3, 3) F(mix, 3) F(pow, 2) F(powr, 2)          \
  F(rint, 1) F(round, 1) F(rsqrt, 1) F(saturate, 1) F(sign, 1) F(sin, 1) F(sinh, 1) F(sinpi, 1)   \
  F(smoothstep, 3) F(sqrt, 1) F(step, 2) F(tan, 1) F(tanh, 1) F(tanpi, 1) F(trunc, 1)
#define __REAL(name, n)                                                                           \
  __SHAPES(__OVERLOAD, float, name, n) __SHAPES(__OVERLOAD, half, name, n) __BFLOAT(name, n)
__MATHS(__REAL)
#if __METAL_VERSION__ >= 310
__REAL(nextafter, 2)
#endif
__SHAPES(__OTHERS, float) __SHAPES(__OTHERS, half)
float ldexp(bfloat, int, ...);

// These have no overloads for a half, which converts to a float.
#define __SINGLE(name, n)                                                                         \
  __SHAPES(__OVERLOAD, float, name, n) __BFLOAT(name, n)                                          \
  template <int N, class... A> vec<half, N> name(vec<half, N>, A...);
#define __VARIANT(name)                                                                           \
  namespace name {                                                                                \
  __MATHS(__SINGLE) __SINGLE(nextafter, 2) __SHAPES(__OTHERS, float)                              \
  __GEOMETRY(float, 2) __GEOMETRY(float, 3) __GEOMETRY(float, 4)                                  \
  __GEOMETRY(half, 2) __GEOMETRY(half, 3) __GEOMETRY(half, 4)                                     \
  }
__VARIANT(fast) __VARIANT(precise)

#define __DIRECTIONS(T, N)                                                                        \
  __GEOMETRY(T, N) T dot(T##N, T##N); T##N faceforward(T##N, T##N, T##N);                         \
  T##N reflect(T##N, T##N); T##N refract(T##N, T##N, T);
__DIRECTIONS(float, 2) __DIRECTIONS(float, 3) __DIRECTIONS(float, 4)
__DIRECTIONS(half, 2) __DIRECTIONS(half, 3) __DIRECTIONS(half, 4)
float3 cross(float3, float3);
half3 cross(half3, half3);
template <class T, int C, int R> matrix<T, R, C> transpose(matrix<T, C, R>);
template <class T, int N> T determinant(matrix<T, N, N>);

#define __EACH_INTEGER(F, ...)                                                                    \
  F(char, __VA_ARGS__) F(uchar, __VA_ARGS__) F(short, __VA_ARGS__) F(ushort, __VA_ARGS__)         \
  F(int, __VA_ARGS__) F(uint, __VA_ARGS__) F(long, __VA_ARGS__) F(ulong, __VA_ARGS__)
#define __LANEWISE(name, n) template <class... A> constexpr __impl::of_integers<n, A...> name(A...) { return 1; }
#define __INTEGER(name, n) __EACH_INTEGER(__OVERLOAD, name, n) __LANEWISE(name, n)
__INTEGER(addsat, 2) __INTEGER(clz, 1) __INTEGER(ctz, 1) __INTEGER(hadd, 2) __INTEGER(madhi, 3)
__INTEGER(madsat, 3) __INTEGER(max3, 3) __INTEGER(median3, 3) __INTEGER(min3, 3) __INTEGER(mulhi, 2)
__INTEGER(popcount, 1) __INTEGER(reverse_bits, 1) __INTEGER(rhadd, 2) __INTEGER(rotate, 2)
__INTEGER(subsat, 2)
__LANEWISE(abs, 1) __LANEWISE(clamp, 3) __LANEWISE(max, 2) __LANEWISE(min, 2)
__OVERLOAD(int, mul24, 2) __OVERLOAD(uint, mul24, 2) __LANEWISE(mul24, 2)
__OVERLOAD(int, mad24, 3) __OVERLOAD(uint, mad24, 3) __LANEWISE(mad24, 3)
#define __INTEGER_OTHERS(T, ...)                                                                  \
  constexpr T abs(T x) { return x < 0 ? -x : x; }                                                 \
  constexpr T max(T x, T y) { return x < y ? y : x; }                                             \
  constexpr T min(T x, T y) { return y < x ? y : x; }                                             \
  constexpr T clamp(T x, T low, T high) { return min(max(x, low), high); }                        \
  make_unsigned_t<T> absdiff(T, T); T extract_bits(T, uint, uint); T insert_bits(T, T, uint, uint);
__EACH_INTEGER(__INTEGER_OTHERS)
template <class... A> make_unsigned_t<__impl::of_integers<2, A...>> absdiff(A...);
template <class A> __impl::of_integers<1, A> extract_bits(A, uint, uint);
template <class A, class B> __impl::of_integers<2, A, B> insert_bits(A, B, uint, uint);
#if __METAL_VERSION__ >= 410
#define __INTERLEAVE(T, Wide) Wide interleave(T, T); Wide interleave(T##2); T##2 deinterleave(Wide);
__INTERLEAVE(uchar, ushort) __INTERLEAVE(ushort, uint) __INTERLEAVE(uint, ulong)
#endif

#define __RELATION(name, n)                                                                       \
  __SHAPES(__TEST, float, name, n) __SHAPES(__TEST, half, name, n) __SHAPES(__TEST, bfloat, name, n)
__RELATION(isfinite, 1) __RELATION(isinf, 1) __RELATION(isnan, 1) __RELATION(isnormal, 1)
__RELATION(isordered, 2) __RELATION(isunordered, 2) __RELATION(signbit, 1)
#define __VOTES(T, ...) bool all(T); bool any(T);
__SHAPES(__VOTES, bool)
#define __SELECT(T, ...) constexpr T select(T a, T b, bool c) { return c ? b : a; }
__EACH_INTEGER(__SELECT) __SELECT(bool) __SELECT(half) __SELECT(bfloat) __SELECT(float)
template <class A, class B, class C, class = enable_if_t<__impl::lanes<A> || __impl::lanes<B> || __impl::lanes<C>>,
          class S = __impl::common<A, B>, class T = __impl::common<S, __impl::like<C, __impl::element<S>>>,
          class = enable_if_t<!__impl::lanes<C> || is_same_v<__impl::element<C>, bool>>>
constexpr T select(A, B, C) { return 1; }

#define __PACK_AS(T, packed, unpacked, Word, N)                                                   \
  Word pack_##T##_to_##packed(T##N); T##N unpack_##unpacked##_to_##T(Word);
#define __PACK(...) __PACK_AS(float, __VA_ARGS__) __PACK_AS(half, __VA_ARGS__)
__PACK(unorm4x8, unorm4x8, uint, 4) __PACK(snorm4x8, snorm4x8, uint, 4)
__PACK(unorm2x16, unorm2x16, uint, 2) __PACK(snorm2x16, snorm2x16, uint, 2)
__PACK(unorm10a2, unorm10a2, uint, 4) __PACK(unorm565, unorm565, ushort, 3)
__PACK(srgb_unorm4x8, unorm4x8_srgb, uint, 4)
#if __METAL_VERSION__ >= 400
__PACK(snorm10a2, snorm10a2, uint, 4)
#endif

template <class T, size_t N>
struct array {
  using value_type = T;
  using size_type = size_t;
  T __elements[N ? N : 1];
  constexpr size_t size() const { return N; }
  constexpr size_t max_size() const { return N; }
  constexpr bool empty() const { return N == 0; }
#define __ELEMENTS(space, self)                                                                   \
  constexpr space T& operator[](size_t i) self { return (space T&)__elements[i]; }                \
  space T& front() self; space T& back() self;                                                    \
  space T* data() self; space T* begin() self; space T* end() self;
  __IN_EACH_SPACE(__ELEMENTS)
  volatile T& operator[](size_t) const volatile;
};
template <class T>
struct array_ref {
  template <class... A> constexpr array_ref(const A&...) {}
  size_t size() const;
  bool empty() const;
  const T& operator[](size_t) const;
};
template <class T, class... A> array_ref<__impl::bare<T>> make_array_ref(T*, A...);
using std::initializer_list;

#if __METAL_VERSION__ >= 320
struct os_log {
  template <class A, class B> constexpr os_log(A, B) {}
#define __LOG(name) template <class... A> void name(A...) const;
  __LOG(log) __LOG(log_debug) __LOG(log_info) __LOG(log_error) __LOG(log_fault)
};
extern const os_log os_log_default;
#endif

// For the helpers of fragment functions.
template <class T> T dfdx(T);
template <class T> T dfdy(T);
template <class T> T fwidth(T);
void discard_fragment();
uint get_num_samples();
float2 get_sample_position(uint);

}  // namespace metal

namespace simd { using namespace metal; }

#if __METAL_VERSION__ >= 410
void* operator new(size_t, void*);
void* operator new[](size_t, void*);
#endif
// clang-format on
