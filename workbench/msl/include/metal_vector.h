// Vectors and packed vectors.
#pragma once

namespace metal {
namespace __impl {

// clang-format off
template <int... I> struct indices {};
template <int N, int... I> struct count_up : count_up<N - 1, N - 1, I...> {};
template <int... I> struct count_up<0, I...> { using type = indices<I...>; };
template <int N> using up_to = typename count_up<N>::type;

// The number that an argument stands for: itself, unpacked, or what an enum or a class such as
// integral_constant converts to. Anything else has no `type`.
template <class T, class = void> struct promoted {};
template <class T> struct promoted<T, enable_if_t<kind<decltype(+declval<T>())> != 0>> {
  using type = decltype(+declval<T>());
};
template <class T, bool = kind<T> != 0> struct operand_of : promoted<T> {};
template <class T> struct operand_of<T, true> { using type = T; };
template <class T, int N, bool P> struct operand_of<__types::vec<T[N], P>, false> { using type = vec<T, N>; };
template <class T> using operand = typename operand_of<T>::type;
template <class T> using if_scalar = enable_if_t<lanes<operand<T>> == 0, int>;

// Lane I of a vector. A scalar stands for every lane.
template <int I, class T> __WB_INLINE constexpr auto& lane(T& v) {
  if constexpr (lanes<T> == 0) return v;
  else if constexpr (lanes<T> > 4) return v.__lanes[I];
  else if constexpr (I == 0) return v.x;
  else if constexpr (I == 1) return v.y;
  else if constexpr (I == 2) return v.z;
  else return v.w;
}

// clang casts between half and bfloat only by way of float.
template <class To, class From> using route = conditional_t<kind<From> == 'f' && !is_same_v<To, From>, float, From>;

// Lane I of the parts laid end to end.
template <int I, class T, class... Rest>
__WB_INLINE constexpr auto joined(const T& first, const Rest&... rest) {
  if constexpr (I < count<T>) return lane<I>(first);
  else return joined<I - count<T>>(rest...);
}
// clang-format on

}  // namespace __impl

namespace __types {

// clang-format off
#ifdef __x86_64__
// x86 passes a small struct of floats as pairs, which outlive inlining and keep a loop over
// threads from being vectorised. With a misaligned member it goes by memory, which leaves no trace.
struct __attribute__((packed)) by_memory { char before; short misaligned; };
#define __WB_FIRST union { T x, r; conditional_t<is_same_v<T, float>, by_memory, T> __passing; };
#else
#define __WB_FIRST union { T x, r; };
#endif
template <class T, int N> struct storage { T __lanes[N]; };
template <class T> struct storage<T, 1> { __WB_FIRST };
template <class T> struct storage<T, 2> { __WB_FIRST union { T y, g; }; };
template <class T> struct storage<T, 3> { __WB_FIRST union { T y, g; }; union { T z, b; }; };
template <class T> struct storage<T, 4> {
  __WB_FIRST union { T y, g; }; union { T z, b; }; union { T w, a; };
};
#undef __WB_FIRST
// clang-format on

// These are friends and not templates, so that scalars and packed vectors convert to their
// operands, and vectors of another type do not.
template <class T, int N, class = __impl::up_to<N>>
struct operators;
template <class T, int N, int... I>
struct operators<T, N, __impl::indices<I...>> {
#define __WB_BINARY(op, R)                                                       \
  friend __WB_INLINE constexpr vec<R[N]> operator op(vec<T[N]> p, vec<T[N]> q) { \
    return {R(__impl::lane<I>(p) op __impl::lane<I>(q))...};                     \
  }
// Only the low bits of a count are used.
#define __WB_SHIFT(op)                                                                   \
  template <class U>                                                                     \
  friend __WB_INLINE constexpr vec<T[N]> operator op(vec<T[N]> p, vec<U[N]> q) {         \
    return p op vec<T[N]>(q);                                                            \
  }                                                                                      \
  friend __WB_INLINE constexpr vec<T[N]> operator op(vec<T[N]> p, vec<T[N]> q) {         \
    return {T(__impl::lane<I>(p) op(__impl::lane<I>(q) & (8 * int(sizeof(T)) - 1)))...}; \
  }
  // clang-format off
  __WB_BINARY(+, T) __WB_BINARY(-, T) __WB_BINARY(*, T) __WB_BINARY(/, T) __WB_BINARY(%, T)
  __WB_BINARY(&, T) __WB_BINARY(|, T) __WB_BINARY(^, T) __WB_SHIFT(<<) __WB_SHIFT(>>)
  __WB_BINARY(==, bool) __WB_BINARY(!=, bool) __WB_BINARY(<, bool) __WB_BINARY(<=, bool)
  __WB_BINARY(>, bool) __WB_BINARY(>=, bool) __WB_BINARY(&&, bool) __WB_BINARY(||, bool)
#undef __WB_BINARY
#undef __WB_SHIFT
  friend __WB_INLINE constexpr vec<T[N]> operator+(vec<T[N]> p) { return p; }
  friend __WB_INLINE constexpr vec<T[N]> operator-(vec<T[N]> p) { return {T(-__impl::lane<I>(p))...}; }
  friend __WB_INLINE constexpr vec<bool[N]> operator!(vec<T[N]> p) { return {!__impl::lane<I>(p)...}; }
  friend __WB_INLINE constexpr vec<T[N]> operator~(vec<T[N]> p) {
    if constexpr (is_same_v<T, bool>) return !p;
    else return {T(~__impl::lane<I>(p))...};
  }
  // clang-format on
};

// The assignments of a vector and of a swizzle, given `Self`, `Value` and a conversion to it.
#define __WB_COMPOUND(op) \
  __WB_INLINE constexpr Self& operator op## = (Value v) { return *this = Value(*this) op v; }
#define __WB_SHIFT(op)                                \
  template <class U>                                  \
  __WB_INLINE constexpr Self& operator op## = (U v) { \
    return *this = Value(*this) op v;                 \
  }
#define __WB_STEP(twice, op)                                          \
  __WB_INLINE constexpr Self& operator twice() { return *this op 1; } \
  __WB_INLINE constexpr Value operator twice(int) {                   \
    Value before = *this;                                             \
    *this op 1;                                                       \
    return before;                                                    \
  }
// clang-format off
#define __WB_ASSIGNMENTS                                                              \
  __WB_COMPOUND(+) __WB_COMPOUND(-) __WB_COMPOUND(*) __WB_COMPOUND(/) __WB_COMPOUND(%) \
  __WB_COMPOUND(&) __WB_COMPOUND(|) __WB_COMPOUND(^) __WB_SHIFT(<<) __WB_SHIFT(>>)     \
  __WB_STEP(++, +=) __WB_STEP(--, -=)
// clang-format on

// Lanes I... of a vector, on the left of an assignment.
template <class V, int... I>
struct swizzle : operators<__impl::element<V>, sizeof...(I)> {
  using Self = swizzle;
  using Value = metal::vec<__impl::element<V>, sizeof...(I)>;
  V& whole;

  __WB_INLINE constexpr operator Value() const { return {__impl::lane<I>(whole)...}; }
  __WB_INLINE constexpr swizzle& operator=(const swizzle& other) { return *this = Value(other); }
  __WB_INLINE constexpr swizzle& operator=(Value v) {
    return set(v, __impl::up_to<sizeof...(I)>());
  }
  __WB_ASSIGNMENTS

  __WB_INLINE constexpr auto& operator[](int i) {
    const int lanes[] = {I...};
    return whole[lanes[i]];
  }

  template <int... From>
  __WB_INLINE constexpr swizzle& set(const Value& v, __impl::indices<From...>) {
    ((__impl::lane<I>(whole) = __impl::lane<From>(v)), ...);
    return *this;
  }
};

template <class T, int N, bool Packed>
constexpr size_t alignment = sizeof(T) * (Packed   ? 1
                                          : N == 3 ? 4
                                                   : N & -N);

template <class T, int N, bool Packed>
struct alignas(alignment<T, N, Packed>) vec<T[N], Packed> : storage<T, N>, operators<T, N> {
 private:
  using Self = vec;
  using Value = vec<T[N]>;
  using All = __impl::up_to<N>;

  template <int... I, class U>
  __WB_INLINE constexpr vec(__impl::indices<I...>, const U& v)
      : storage<T, N>{T(__impl::route<T, __impl::element<U>>(__impl::lane<I>(v)))...} {}
  template <int... I, class... Parts>
  __WB_INLINE constexpr vec(__impl::indices<I...>, nullptr_t, const Parts&... parts)
      : storage<T, N>{T(__impl::joined<I>(parts...))...} {}

  template <int... I>
  __WB_INLINE constexpr const T& at(int i, __impl::indices<I...>) const {
    const T* each[] = {&__impl::lane<I>(*this)...};
    return *each[i];
  }

 public:
  vec() = default;

  template <class U, __impl::if_scalar<U> = 0>
  __WB_INLINE constexpr vec(U scalar) : vec(All(), T(__impl::route<T, U>(scalar))) {}

  // Braces may leave lanes out, which are then zero. C++ cannot tell braces from parentheses here.
  template <class... U, enable_if_t<(sizeof...(U) > 1 && sizeof...(U) <= N) &&
                                        ((__impl::lanes<__impl::operand<U>> == 0) && ...),
                                    int> = 0>
  __WB_INLINE constexpr vec(U... scalars) : storage<T, N>{T(__impl::route<T, U>(scalars))...} {}

  template <class... U, enable_if_t<(sizeof...(U) > 1 && sizeof...(U) < N) &&
                                        (__impl::count<__impl::operand<U>> + ... + 0) == N,
                                    long> = 0>
  __WB_INLINE constexpr vec(U... parts) : vec(All(), nullptr, parts...) {}

  template <bool P, enable_if_t<P != Packed, int> = 0>
  __WB_INLINE constexpr vec(vec<T[N], P> v) : vec(All(), v) {}

  template <class U, bool P, enable_if_t<!is_same_v<U, T>, int> = 0>
  __WB_INLINE constexpr explicit vec(vec<U[N], P> v) : vec(All(), v) {}

  template <class V, enable_if_t<is_same_v<remove_const_t<V>, volatile vec>, int> = 0>
  __WB_INLINE vec(V& v) : vec((__wb::mark_volatile(&v), const_cast<const vec&>(v))) {}
  template <class V, enable_if_t<is_same_v<remove_const_t<V>, volatile vec>, int> = 0>
  __WB_INLINE vec& operator=(V& v) {
    return *this = vec(v);
  }
  template <class = void>
  __WB_INLINE void operator=(const vec& v) volatile {
    __wb::mark_volatile(this);
    const_cast<vec&>(*this) = v;
  }

  __WB_INLINE constexpr const T& operator[](int i) const {
    if (__builtin_is_constant_evaluated()) return at(i, All());
    if constexpr (N == 3) __WB_LANE_OF_THREE(i);  // The fourth is padding, or the next vector.
    return reinterpret_cast<const T*>(this)[i];
  }
  __WB_INLINE constexpr T& operator[](int i) {
    return const_cast<T&>(static_cast<const vec&>(*this)[i]);
  }

  // The result is const, so that a write through it is refused and not lost.
  template <int... I>
  __WB_INLINE constexpr const vec<T[sizeof...(I)]> __get() const {
    static_assert(((I < N) && ...), "the swizzle names a component that this vector does not have");
    return {__impl::lane<I>(*this)...};
  }
  template <int... I>
  __WB_INLINE constexpr swizzle<vec, I...> __ref() {
    static_assert(((I < N) && ...), "the swizzle names a component that this vector does not have");
    static_assert(((1 << I) + ...) == ((1 << I) | ...),
                  "a swizzle that is assigned to cannot name a component twice");
    return {{}, *this};
  }

  __WB_ASSIGNMENTS

  // Sums in threadgroup memory are often written through a volatile pointer.
  __WB_INLINE volatile T& operator[](int i) volatile { return const_cast<vec&>(*this)[i]; }
  template <int... I>
  __WB_INLINE const auto __get() const volatile {
    return vec(*this).template __get<I...>();
  }
  template <int... I>
  __WB_INLINE swizzle<vec, I...> __ref() volatile {
    __wb::mark_volatile(this);
    return const_cast<vec&>(*this).template __ref<I...>();
  }
#define __WB_VOLATILE(op)                          \
  template <class = void>                          \
  __WB_INLINE void operator op(Value v) volatile { \
    __wb::mark_volatile(this);                     \
    const_cast<vec&>(*this) op v;                  \
  }
  // clang-format off
  __WB_VOLATILE(+=) __WB_VOLATILE(-=) __WB_VOLATILE(*=) __WB_VOLATILE(/=) __WB_VOLATILE(%=)
  __WB_VOLATILE(&=) __WB_VOLATILE(|=) __WB_VOLATILE(^=) __WB_VOLATILE(<<=) __WB_VOLATILE(>>=)
  // clang-format on
  template <class = void>
  __WB_INLINE void operator++(int) volatile {
    *this += 1;
  }
  template <class = void>
  __WB_INLINE void operator--(int) volatile {
    *this -= 1;
  }
};

#undef __WB_VOLATILE
#undef __WB_COMPOUND
#undef __WB_SHIFT
#undef __WB_STEP
#undef __WB_ASSIGNMENTS

}  // namespace __types
}  // namespace metal

// Each is also in namespace metal. Those with vector_ and simd_ are <simd/simd.h>'s.
#define __WB_VECTOR(T, N)                                    \
  typedef metal::vec<T, N> T##N, vector_##T##N, simd_##T##N; \
  typedef metal::packed_vec<T, N> packed_##T##N;             \
  typedef packed_##T##N simd_packed_##T##N;                  \
  namespace metal {                                          \
  typedef vec<T, N> T##N;                                    \
  typedef packed_vec<T, N> packed_##T##N;                    \
  }
#define __WB_VECTORS(T) __WB_VECTOR(T, 2) __WB_VECTOR(T, 3) __WB_VECTOR(T, 4)
// clang-format off
__WB_VECTORS(bool) __WB_VECTORS(char) __WB_VECTORS(uchar) __WB_VECTORS(short) __WB_VECTORS(ushort)
__WB_VECTORS(int) __WB_VECTORS(uint) __WB_VECTORS(long) __WB_VECTORS(ulong)
__WB_VECTORS(half) __WB_VECTORS(bfloat) __WB_VECTORS(float)
// clang-format on
#undef __WB_VECTOR
#undef __WB_VECTORS
