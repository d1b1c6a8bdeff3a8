// Lifts a function of scalars to vectors and to arguments of mixed types.
//
// Apple's library has an overload for every type, which is slow to parse. Here one variadic
// template stands for most of them. Being variadic, it loses to any overload of the user's that
// fits as well.
#pragma once

namespace metal {

// Converts to a bfloat and to nothing else, and leads a call into this namespace.
template <class>
struct __only_bfloat {
  template <class T, enable_if_t<is_same_v<T, bfloat>, int> = 0>
  operator T() const;
};

namespace __impl {

// clang-format off
// The type in which arguments meet. A scalar yields to a vector, and an integer to a float.
// Vectors of two types do not meet.
template <class A, class B, bool = lanes<A> != 0, bool = lanes<B> != 0> struct meet {};
template <class A> struct meet<A, A, true, true> : is<A> {};
template <class A, class B> struct meet<A, B, true, false> : is<A> {};
template <class A, class B> struct meet<A, B, false, true> : is<B> {};
template <class A, class B> struct meet<A, B, false, false> {
  static auto choose() {
    if constexpr (is_same_v<A, B> || (kind<A> == 'f' && kind<B> != 'f')) return A();
    else if constexpr (kind<A> == 'f') return float();
    else if constexpr (kind<B> == 'f') return B();
    else return A() + B();
  }
  using type = decltype(choose());
};
template <class, class... A> struct meet_all {};
template <class A> struct meet_all<void, A> : is<A> {};
template <class A, class B, class... Rest>
struct meet_all<valid<typename meet<A, B>::type>, A, B, Rest...>
    : meet_all<void, typename meet<A, B>::type, Rest...> {};
template <class... A> using common = typename meet_all<void, operand<A>...>::type;

// Metal's maths takes a bfloat as a float, unless MLX has added its overloads.
template <class T, class = void> struct widened : is<conditional_t<is_same_v<T, bfloat>, float, T>> {};
template <class T> struct widened<T, enable_if_t<is_same_v<T, bfloat>,
                                                 valid<decltype(tanpi(__only_bfloat<T>()))>>> : is<T> {};

template <class... A> using numeric = typename widened<common<A...>>::type;
template <class... A> using real = enable_if_t<is_floating_point_v<common<A...>>, numeric<A...>>;
template <class... A> using integer = enable_if_t<is_integral_v<common<A...>>, common<A...>>;

template <class T> using computed = conditional_t<is_same_v<T, bfloat>, float, T>;
// clang-format on

template <class F, int I, class... A>
__WB_INLINE constexpr auto apply(const A&... a) {
  return F::of(lane<I>(a)...);
}

template <class F, class R, int... I, class... A>
__WB_INLINE constexpr R map(indices<I...>, const A&... a) {
  return R(apply<F, I>(a...)...);
}

// F::of on each lane of the arguments, taken as T, giving lanes of E.
template <class F, class T, class E = element<T>, class... A>
__WB_INLINE constexpr like<T, E> lift(const A&... a) {
  using C = like<T, computed<element<T>>>;
  return map<F, like<T, E>>(up_to<count<T>>(), C(a)...);
}

// Lane i of a vector, or the scalar itself.
template <class T>
__WB_INLINE constexpr auto& at(T& v, int i) {
  if constexpr (lanes<T> == 0) {
    return v;
  } else {
    return v[i];
  }
}

}  // namespace __impl
}  // namespace metal

// Defines `name` of `arity` arguments, whose type T `rule` gives, from the struct `__name`. The
// last argument is the type of the result's lanes.
#define __WB_LIFT(name, arity, rule, ...)                                                 \
  template <class... A, class T = enable_if_t<sizeof...(A) == arity, __impl::rule<A...>>> \
  __WB_INLINE constexpr __impl::like<T, __VA_ARGS__> name(A... a) {                       \
    return __impl::lift<__##name##_lane, T, __VA_ARGS__>(a...);                           \
  }
