// The types that are built into Apple's compiler, with its rules of conversion.
//
// This folder is Metal's library as strict as Apple's, in C++ for OpenCL, which has address spaces.
// Nothing here is ever run, so a function has a body only if a constant expression may call it.
#pragma once

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION __cl_clang_bitfields : enable
#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable
#pragma OPENCL EXTENSION __cl_clang_variadic_functions : enable

// Metal's spaces, as four of clang's that are apart and that all convert to its generic one. Only
// __global may hold a variable outside functions. dialect.py says how a method names a threadgroup.
#define __THREAD __private
#define __DEVICE __local
#define __CONSTANT const __global
#define __THREADGROUP __attribute__((address_space(3)))

// A temporary has no space, so it fits the methods of every space. This breaks the tie.
#define __PREFERRED __attribute__((enable_if(true, "")))

#define __WB_INLINE inline
// An error where the function is called. A suspicion is one only in some places: see messages.py.
#define __REFUSE(condition, message) __attribute__((diagnose_if((condition), message, "error")))
#define __SUSPECT(condition, message) __attribute__((diagnose_if((condition), message, "warning")))

// By this name clang gives braces a constructor of their own.
namespace std {
template <class T>
struct initializer_list {
  __decay(const T[1]) __first;  // clang wants a pointer with no space.
  unsigned long __size;
  constexpr unsigned long size() const { return __size; }
  constexpr const T* begin() const { return __first; }
  constexpr const T* end() const { return __first + __size; }
  constexpr T operator[](unsigned i) const { return i < __size ? __first[i] : T(); }
};
}  // namespace std

namespace metal::__types {
struct bfloat;
}
using metal::__types::bfloat;

// An object that a trait imagines is in `thread`, so that it has its class's usual methods.
namespace metal {
template <bool>
struct __if_class {};
template <>
struct __if_class<true> {
  using type = void;
};
template <class T, class = typename __if_class<__is_class(T)>::type>
__THREAD T&& declval() __PREFERRED;
}  // namespace metal

#define as_type __any_as_type
#include "metal_traits.h"
#undef as_type

namespace metal {

// clang-format off
// To Apple's compiler, a type in `thread` is that type itself.
template <class T> struct remove_reference<__THREAD T&> { using type = T; };
template <class T> struct remove_reference<__THREAD T&&> { using type = T; };
template <class T> struct remove_reference<__generic T&> { using type = T; };
template <class T> struct remove_pointer<__THREAD T*> { using type = T; };
template <class T> struct remove_addrspace<__THREAD T> { using type = T; };
template <class T> struct remove_addrspace<__DEVICE T> { using type = T; };
template <class T> struct remove_addrspace<__CONSTANT T> { using type = T; };
template <class T> struct remove_addrspace<__THREADGROUP T> { using type = T; };
template <class T> struct remove_addrspace<__generic T> { using type = T; };

namespace __impl {

template <class T> using bare = remove_cv_t<remove_addrspace_t<T>>;
template <class T> constexpr bool is_real = kind<element<T>> == 'f';

// The number that an operand stands for: itself, unpacked, or what an enum or a class converts to.
template <class T, class = void> struct promoted {};
template <class T> struct promoted<T, enable_if_t<kind<decltype(+declval<T>())> != 0>>
    : is<decltype(+declval<T>())> {};
template <class T, bool = kind<T> != 0> struct operand_of : promoted<T> {};
template <class T> struct operand_of<T, true> : is<T> {};
template <class T, int N, bool P> struct operand_of<__types::vec<T[N], P>, false> : is<vec<T, N>> {};
template <class T> using operand = typename operand_of<T>::type;
template <class T> using if_scalar = enable_if_t<lanes<operand<T>> == 0, int>;

// The type in which operands meet, if one is a vector or a bfloat. clang does the other scalars.
template <class A, class B, bool = lanes<A> != 0, bool = lanes<B> != 0> struct meet {};
template <class A> struct meet<A, A, true, true> : is<A> {};
template <class A, class B> struct meet<A, B, true, false> : is<A> {};
template <class A, class B> struct meet<A, B, false, true> : is<B> {};
template <class A, class B> struct meet<A, B, false, false>
    : enable_if<among<bfloat, A, B>, conditional_t<among<float, A, B>, float, bfloat>> {};
template <class A, class B> using met = typename meet<operand<A>, operand<B>>::type;
template <class T, class... A> constexpr bool truncates = !is_real<T> && (is_real<A> || ...);
template <class... A> constexpr bool mixes_halves = among<half, A...> && among<bfloat, A...>;

}  // namespace __impl

namespace __types {

using namespace __impl;

// As templates, these leave a class trivial.
#define __VOLATILE(Self)                                           \
  template <class = void> Self(const volatile Self&);              \
  template <class = void> void operator=(const Self&) volatile;    \
  template <class = void> void operator=(const volatile Self&) volatile;

// A number, an enum, or a class that converts to an integer.
template <class U, class = void> constexpr bool is_whole = __is_enum(U);
template <class U> constexpr bool is_whole<U, valid<operand<U>>> = kind<operand<U>> && !is_real<operand<U>>;

struct bfloat {
  ushort __bits;
  bfloat() = default;
  template <class U, enable_if_t<is_whole<U>, int> = 0>
  constexpr bfloat(U) : __bits() {}
  template <class U, enable_if_t<is_real<U> != __is_class(U) && !is_vector_v<U> && !is_whole<U>, long> = 0>
  constexpr explicit bfloat(U) : __bits() {}
  __VOLATILE(bfloat)
  constexpr operator float() const volatile { return 1; }
  constexpr explicit operator half() const volatile { return 1; }
  template <class T, enable_if_t<is_same_v<T, half>, int> = 0>
  operator T() const volatile __REFUSE(true, "cannot assign a bfloat to a half");
};

template <class T, int N> struct storage { T x, __rest[N - 1]; };
template <class T> struct storage<T, 1> { union { T x, r; }; };
template <class T> struct storage<T, 2> { union { T x, r; }; union { T y, g; }; };
template <class T> struct storage<T, 3> { union { T x, r; }; union { T y, g; }; union { T z, b; }; };
template <class T> struct storage<T, 4> {
  union { T x, r; }; union { T y, g; }; union { T z, b; }; union { T w, a; };
};

// clang tries every constructor at each call. It remembers a class, so these make that quick.
struct implicitly {};
struct explicitly {};
template <class U> struct splat : enable_if<kind<U> != 0 || __is_enum(U), implicitly> {};
template <class U, int N, class = void> struct cast {};
template <class U, int N> struct cast<U, N, enable_if_t<lanes<operand<U>> == N || (!lanes<operand<U>> && !kind<U> && !__is_enum(U))>>
    : is<explicitly> {};
template <class T, int N, class, class... U> struct parts_of {};
template <class T, int N, class... U> struct parts_of<T, N, enable_if_t<(count<operand<U>> + ...) == N>, U...>
    : enable_if<((!lanes<U> || is_same_v<element<U>, T>) && ...), int> {};
// A scalar and a pair are one lane short, but Apple's compiler is known to take them.
template <class T, class U> struct parts_of<T, 4, enable_if_t<kind<U> != 0>, U, vec<T[2]>> : is<int> {};
template <class T, class U> struct parts_of<T, 4, enable_if_t<kind<U> != 0>, vec<T[2]>, U> : is<int> {};
template <class T, int N, class... U> using parts = parts_of<T, N, void, U...>;

template <class T, int N, bool Packed>
struct alignas(sizeof(T) * (Packed ? 1 : N == 3 ? 4 : N & -N)) vec<T[N], Packed> : storage<T, N> {
  vec() = default;
  template <class U> constexpr vec(U v, typename splat<U>::type = {})
      __SUSPECT((truncates<T, U>), "branch") : storage<T, N>() { __fill(T(v), T(v), T(v), T(v)); }
  template <class U> constexpr explicit vec(U, typename cast<U, N>::type = {}) : storage<T, N>() {}
  template <class A, class B, typename parts<T, N, A, B>::type = 0>
  constexpr vec(A x, B y) : storage<T, N>() { if constexpr (N == 2) __fill(T(x), T(y), 0, 0); }
  template <class A, class B, class C, typename parts<T, N, A, B, C>::type = 0>
  constexpr vec(A x, B y, C z) : storage<T, N>() { if constexpr (N == 3) __fill(T(x), T(y), T(z), 0); }
  template <class A, class B, class C, class D, class... E, typename parts<T, N, A, B, C, D, E...>::type = 0>
  constexpr vec(A x, B y, C z, D w, E...) : storage<T, N>() { if constexpr (N == 4) __fill(T(x), T(y), T(z), T(w)); }
  // Braces may leave lanes out, and may not narrow.
  constexpr vec(std::initializer_list<T> v) __REFUSE(v.size() > N, "too many values for this vector")
      : storage<T, N>() { __fill(v[0], v[1], v[2], v[3]); }
  constexpr vec(const vec<T[N], !Packed>&) : storage<T, N>() {}
  __VOLATILE(vec)

  constexpr const T& operator[](int) const volatile { return const_cast<const vec&>(*this).x; }
  constexpr T& operator[](int) volatile { return const_cast<vec&>(*this).x; }
  template <int... I> constexpr const vec<T[sizeof...(I)]> __get() const volatile
      __REFUSE(((I >= N) || ...), "the swizzle names a component that this vector does not have") {
    return T(1);
  }
  template <int... I> vec<T[sizeof...(I)]>& __ref() volatile
      __REFUSE(((I >= N) || ...), "the swizzle names a component that this vector does not have");
  template <int... I> vec<T[sizeof...(I)]>& __addressed() const volatile
      __REFUSE(true, "a reference or pointer cannot refer to a swizzle");

  constexpr void __fill(T x, T y, T z, T w) {
    this->x = x;
    if constexpr (N >= 2 && N <= 4) this->y = y;
    if constexpr (N >= 3 && N <= 4) this->z = z;
    if constexpr (N == 4) this->w = w;
  }
};

template <class A, class B, class = void> struct operands {};
template <class A, class B> struct operands<A, B, valid<met<A, B>>> : is<met<A, B>> {};
#define __MET typename operands<A, B>::type
#define __MEETING(T, A, B)                                                                     \
  __REFUSE((lanes<T> && truncates<T, A, B>), "a vector of integers cannot be combined with a float")       \
  __REFUSE((mixes_halves<A, B>), "a half cannot be combined with a bfloat")
#define __OPERATOR(op, Result)                                                                 \
  template <class A, class B>                                                                  \
  constexpr Result<__MET> operator op(A, B) __MEETING(__MET, A, B) { return 1; }
#define __ARITHMETIC(op, Result)                                                               \
  __OPERATOR(op, Result)                                                                       \
  template <class A, class B = bare<A>>                                                        \
  constexpr enable_if_t<count<Result<met<bare<A>, B>>> == count<bare<A>>, A>&                  \
  operator op##=(A& a, B) __MEETING(bare<A>, bare<A>, B)                       \
      __REFUSE(is_const_v<A>, "cannot assign to a read-only variable") { return a; }
template <class T> using same = T;
template <class T> using whole = enable_if_t<!is_real<T>, T>;
template <class T> using mask = like<T, bool>;
__ARITHMETIC(+, same) __ARITHMETIC(-, same) __ARITHMETIC(*, same) __ARITHMETIC(/, same)
__ARITHMETIC(%, whole) __ARITHMETIC(&, whole) __ARITHMETIC(|, whole) __ARITHMETIC(^, whole)
__OPERATOR(==, mask) __OPERATOR(!=, mask) __OPERATOR(<, mask) __OPERATOR(<=, mask)
__OPERATOR(>, mask) __OPERATOR(>=, mask) __OPERATOR(&&, mask) __OPERATOR(||, mask)

// The count of a shift may have other elements than what is shifted.
template <class A, class B> using shifted = whole<met<A, like<whole<operand<B>>, element<operand<A>>>>>;
template <class A, class B> constexpr shifted<A, B> operator<<(A, B) { return 1; }
template <class A, class B> constexpr shifted<A, B> operator>>(A, B) { return 1; }
template <class A, class B, class = shifted<bare<A>, B>> A& operator<<=(A&, B);
template <class A, class B, class = shifted<bare<A>, B>> A& operator>>=(A&, B);

// The vector or bfloat that A is.
template <class A> using own = enable_if_t<lanes<A> || is_same_v<A, bfloat>, conditional_t<lanes<A> != 0, like<A, element<A>>, A>>;
template <class A> constexpr own<A> operator+(A) { return 1; }
template <class A> constexpr own<A> operator-(A) { return 1; }
template <class A> constexpr whole<own<A>> operator~(A) { return 1; }
template <class A> constexpr mask<own<A>> operator!(A) { return 1; }
template <class A, class = own<bare<A>>> A& operator++(A&);
template <class A, class = own<bare<A>>> A& operator--(A&);
template <class A> own<bare<A>> operator++(A&, int);
template <class A> own<bare<A>> operator--(A&, int);

}  // namespace __types

// A class's `this` has one space, so a method that gives out a reference has an overload for each.
#define __IN_EACH_SPACE(METHODS)                                                             \
  METHODS(__THREAD, __THREAD __PREFERRED) METHODS(const __THREAD, const __THREAD __PREFERRED) \
  METHODS(__DEVICE, __DEVICE) METHODS(const __DEVICE, const __DEVICE)                        \
  METHODS(__CONSTANT, __CONSTANT) METHODS(__THREADGROUP, __generic)                          \
  METHODS(const __THREADGROUP, const __generic)

template <class T, int Columns, int Rows = Columns>
struct matrix {
  static_assert(__impl::is_real<T>, "a matrix holds half or float");
  static_assert(Columns >= 2 && Columns <= 4 && Rows >= 2 && Rows <= 4, "a matrix has 2 to 4 columns and rows");
  using __column = vec<T, Rows>;
  __column columns[Columns];
  matrix() = default;
  template <class U, __impl::if_scalar<U> = 0> constexpr explicit matrix(U) : columns() {}
  template <class... U, enable_if_t<sizeof...(U) == Columns * Rows &&
                                    ((!__impl::lanes<__impl::operand<U>>) && ...), int> = 0>
  constexpr matrix(U...) : columns() {}
  template <class... U, enable_if_t<sizeof...(U) == Columns &&
                                    (is_convertible_v<U, __column> && ...), long> = 0>
  constexpr matrix(U...) : columns() {}
  constexpr matrix(std::initializer_list<__column>) : columns() {}
  template <class U> constexpr explicit matrix(matrix<U, Columns, Rows>) : columns() {}
  __VOLATILE(matrix)
#define __COLUMN(space, self) \
  constexpr space __column& operator[](int i) self { return (space __column&)columns[i]; }
  __IN_EACH_SPACE(__COLUMN)
  volatile __column& operator[](int) const volatile;

  matrix operator+(matrix) const;
  matrix operator-(matrix) const;
  matrix operator-() const;
  matrix& operator+=(matrix);
  matrix& operator-=(matrix);
  matrix& operator*=(matrix<T, Columns, Columns>);
  template <class U, __impl::if_scalar<U> = 0> matrix& operator*=(U);
  template <class U, __impl::if_scalar<U> = 0> matrix& operator/=(U);
  template <class U, __impl::if_scalar<U> = 0> matrix operator*(U) const;
  template <class U, __impl::if_scalar<U> = 0> matrix operator/(U) const;
  __column operator*(vec<T, Columns>) const;
  template <int K> matrix<T, K, Rows> operator*(matrix<T, K, Columns>) const;
};
template <class U, class T, int C, int R, __impl::if_scalar<U> = 0>
matrix<T, C, R> operator*(U, matrix<T, C, R>);
template <class T, int C, int R> vec<T, C> operator*(typename matrix<T, C, R>::__column, matrix<T, C, R>);
template <class V, class T, int N> V& operator*=(V&, matrix<T, N, N>) __attribute__((enable_if(__impl::lanes<__impl::bare<V>> == N, "")));

namespace __impl {
template <class T> constexpr bool has_bits = kind<element<T>> || __is_enum(T) || pointer<T>;
}
}  // namespace metal

template <class To, class From, class T = metal::__impl::bare<To>>
constexpr T as_type(From)
    __REFUSE(!metal::__impl::has_bits<T> || !metal::__impl::has_bits<From>,
             "as_type takes only scalars and vectors")
    __REFUSE(sizeof(To) != sizeof(From), "as_type needs two types of the same size") { return T(); }

#define __VECTOR(T, N)                                                                       \
  typedef metal::vec<T, N> T##N, vector_##T##N, simd_##T##N;                                 \
  typedef metal::packed_vec<T, N> packed_##T##N, simd_packed_##T##N;                         \
  namespace metal { using ::T##N, ::packed_##T##N; }
#define __VECTORS(T) __VECTOR(T, 2) __VECTOR(T, 3) __VECTOR(T, 4)
__VECTORS(bool) __VECTORS(char) __VECTORS(uchar) __VECTORS(short) __VECTORS(ushort) __VECTORS(int)
__VECTORS(uint) __VECTORS(long) __VECTORS(ulong) __VECTORS(half) __VECTORS(bfloat) __VECTORS(float)
#define __MATRIX(T, C, R)                                                                    \
  typedef metal::matrix<T, C, R> matrix_##T##C##x##R, simd_##T##C##x##R;                     \
  namespace metal { typedef matrix<T, C, R> T##C##x##R; }
#define __MATRICES(T, C) __MATRIX(T, C, 2) __MATRIX(T, C, 3) __MATRIX(T, C, 4)
__MATRICES(half, 2) __MATRICES(half, 3) __MATRICES(half, 4)
__MATRICES(float, 2) __MATRICES(float, 3) __MATRICES(float, 4)
    // clang-format on
