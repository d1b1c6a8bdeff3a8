// What dialect.py and kernels.py write into the text.
#pragma once

#define __wb_assert(...) ((void)0)  // What `assert` expands to: see macros.h.

#include "member_or_swizzle.h"

// clang-format off
// The value of a resource's index, or __LATE if it waits for a function constant.
#define __LATE 65535
#define __SLOT(...) (__builtin_constant_p(__VA_ARGS__) ? int(__VA_ARGS__) : __LATE)

template <class T> bool is_function_constant_defined(const T&);

namespace __wb {

using namespace metal;
using namespace metal::__impl;

// OpenCL puts a local variable's space into its type.
template <class T, bool = __is_lvalue_reference(T)> struct unmarked : is<T> {};
template <class T> struct unmarked<T, true> : is<__remove_reference_t(T)&> {};
template <class T> struct unmarked<__THREAD T, false> : is<T> {};
template <class T> struct unmarked<__generic T, false> : is<T> {};
template <class T> using declared = typename unmarked<T>::type;

// A pointer to a function, with no space.
template <class F> struct parameter;
template <class P> struct parameter<void(P)> : unmarked<P> {};
template <class F> using decayed = typename parameter<void(F)>::type;

// A threadgroup variable is a reference to this.
struct memory { template <class T> operator __THREADGROUP T&() const; };

// After a `?`. clang takes objects of one class for two types if they are in two spaces.
struct branch {};
template <class T, class V = bare<remove_reference_t<T>>, class = enable_if_t<__is_class(V)>,
          class R = conditional_t<is_same_v<T, V> || is_const_v<remove_reference_t<T>> || is_same_v<V, bfloat>, const V, V>>
constexpr __generic R& operator,(branch, T&& value) { return (__generic R&)value; }

// Around what one element is taken from, where that element needs an address.
template <class T, class V = bare<remove_reference_t<T>>>
constexpr T&& addressed(T&& whole)
    __REFUSE(lanes<V> && !shape<V>::packed && !is_const_v<remove_reference_t<T>>,
             "a reference or pointer cannot refer to one component of a vector") {
  return static_cast<T&&>(whole);
}

// What a kernel's parameter is: in 'd'evice or constant memory, 't'hreadgroup memory, a 'p'ointer
// to another space, a te'x'ture, a 's'ampler, a 'n'umber, or a 'c'lass that may hold any of them.
template <class T> constexpr char role = kind<element<T>> || __is_enum(T) ? 'n' : 'c';
template <class T, int C, int R> constexpr char role<matrix<T, C, R>> = 'n';
template <class T> constexpr char role<T*> = 'p';
template <class T> constexpr char role<__DEVICE T*> = 'd';
template <class T> constexpr char role<__CONSTANT T*> = 'd';
template <class T> constexpr char role<__THREADGROUP T*> = 't';
template <class T> constexpr char role<T&> = role<T*>;
template <class T> constexpr char role<T* __restrict> = role<T*>;
template <class T> constexpr char role_of = role<bare<declared<T>>>;

// How many indices a resource takes up.
template <class T> constexpr int indices = 1;
template <class T> constexpr int indices_of = indices<bare<declared<T>>>;

// How many components a thread attribute has, or 0 if none may have this type.
template <class T> constexpr int width =
    among<element<bare<T>>, uint, ushort> && lanes<bare<T>> < 4 ? count<bare<T>> : 0;

}  // namespace __wb
// clang-format on
