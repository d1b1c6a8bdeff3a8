// What probes.py puts in a text, so that clang says in a warning what only it can work out.
#pragma once

#define __WB_SAY(condition, what) __attribute__((diagnose_if(condition, what, "warning")))

namespace __wb::probe {

// Names a token, in the notes on an instantiation.
template <int>
struct Site;

template <bool is_vector>
constexpr void target() __WB_SAY(is_vector, "probe vector") {}

// The only element in a pair of braces.
template <class Site, class U>
struct Sole {
  template <class T>
  constexpr operator T() const {
    target<metal::__impl::lanes<T> != 0 && metal::__impl::lanes<U> == 0>();
    return T();
  }
};
template <class Site, class U>
constexpr Sole<Site, U> sole(U) {
  return {};
}

template <class Class>
constexpr bool instance() __WB_SAY(sizeof(Class*) != 0, "probe instance") {
  return true;
}
template <class Site, class Class>
constexpr bool instantiated = instance<Class>();

// A type without its own address space, and as lowering leaves it, without any.
// clang-format off
template <class T> struct Bare { using type = T; };
template <class T> struct Bare<__attribute__((address_space(1))) T> : Bare<T> {};
template <class T> struct Bare<__attribute__((address_space(2))) T> : Bare<T> {};
template <class T> struct Bare<__attribute__((address_space(3))) T> : Bare<T> {};
template <class T> using bare = typename Bare<T>::type;

template <class T> struct Erased { using type = T; };
template <class T> using erased = typename Erased<bare<T>>::type;
template <class T> struct Erased<T*> { using type = erased<T>*; };
template <class T> struct Erased<T* const> { using type = erased<T>* const; };
template <class T> struct Erased<T&> { using type = erased<T>&; };
// clang-format on

template <bool is_same, bool seems_same>
constexpr bool compare() __WB_SAY(is_same, "probe same")
    __WB_SAY(seems_same && !is_same, "probe wrong") {
  return is_same;
}

// Never defined, so that clang names it in an error.
template <long value>
struct Number;

}  // namespace __wb::probe

namespace metal {
template <class T>
struct remove_addrspace<__attribute__((address_space(1))) T> : remove_addrspace<T> {};
template <class T>
struct remove_addrspace<__attribute__((address_space(2))) T> : remove_addrspace<T> {};
template <class T>
struct remove_addrspace<__attribute__((address_space(3))) T> : remove_addrspace<T> {};

template <class Site, bool exactly, class A, class B>
constexpr bool __probe_is_same_v = __wb::probe::compare<
    exactly ? is_same_v<A, B> : is_same_v<__wb::probe::bare<A>, __wb::probe::bare<B>>,
    is_same_v<__wb::probe::erased<A>, __wb::probe::erased<B>>>();
template <class Site, bool exactly, class A, class B>
using __probe_is_same = bool_constant<__probe_is_same_v<Site, exactly, A, B>>;
}  // namespace metal
