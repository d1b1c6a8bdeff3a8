// Scalar types and type traits.
#pragma once

#define __WB_SCALARS                                        \
  typedef unsigned char uchar, uint8_t;                     \
  typedef unsigned short ushort, uint16_t;                  \
  typedef unsigned int uint, uint32_t;                      \
  typedef unsigned long ulong, uint64_t, uintptr_t, size_t; \
  typedef signed char int8_t;                               \
  typedef short int16_t;                                    \
  typedef int int32_t;                                      \
  typedef long int64_t, intptr_t, ptrdiff_t;
__WB_SCALARS

namespace metal {

__WB_SCALARS
#undef __WB_SCALARS

// Vectors are built into Apple's compiler, so an argument of such a type must not lead a call into
// namespace metal. A namespace of their own keeps it so.
namespace __types {
template <class Lanes, bool Packed = false>
struct vec;
}
// As an array's bound, N can be deduced as any integer type, as it can on a Mac.
template <class T, auto N>
using vec = __types::vec<T[N]>;
template <class T, auto N>
using packed_vec = __types::vec<T[N], true>;
using nullptr_t = decltype(nullptr);

template <class T, T Value>
struct integral_constant {
  static constexpr T value = Value;
  using value_type = T;
  using type = integral_constant;
  __WB_INLINE constexpr operator T() const { return Value; }
  __WB_INLINE constexpr T operator()() const { return Value; }
};
template <bool Value>
using bool_constant = integral_constant<bool, Value>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;

template <class T>
T&& declval();

// clang-format off
namespace __impl {
template <class T> struct is { using type = T; };
template <class...> using valid = void;
}

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool B, class T = void> using enable_if_t = typename enable_if<B, T>::type;

template <bool, class T, class F> struct conditional { using type = T; };
template <class T, class F> struct conditional<false, T, F> { using type = F; };
template <bool B, class T, class F> using conditional_t = typename conditional<B, T, F>::type;

template <class, class> constexpr bool is_same_v = false;
template <class T> constexpr bool is_same_v<T, T> = true;
template <class T, class U> struct is_same : bool_constant<is_same_v<T, U>> {};

// What lowering puts for a comparison of types that differ in their address spaces.
template <class, class> constexpr bool __never_is_same_v = false;
template <class, class> struct __never_is_same : false_type {};

template <class... B> struct _conjunction : bool_constant<(bool(B::value) && ...)> {};
template <class... B> struct _disjunction : bool_constant<(bool(B::value) || ...)> {};

#define __WB_TRANSFORM(name, ...)                                \
  template <class T> struct name { using type = __VA_ARGS__; }; \
  template <class T> using name##_t = typename name<T>::type;
__WB_TRANSFORM(remove_const, T)
template <class T> struct remove_const<const T> { using type = T; };
__WB_TRANSFORM(remove_volatile, T)
template <class T> struct remove_volatile<volatile T> { using type = T; };
__WB_TRANSFORM(remove_cv, remove_const_t<remove_volatile_t<T>>)
__WB_TRANSFORM(remove_reference, T)
template <class T> struct remove_reference<T&> { using type = T; };
template <class T> struct remove_reference<T&&> { using type = T; };
__WB_TRANSFORM(remove_cvref, remove_cv_t<remove_reference_t<T>>)
__WB_TRANSFORM(remove_extent, T)
template <class T, size_t N> struct remove_extent<T[N]> { using type = T; };
__WB_TRANSFORM(remove_pointer, T)
template <class T> struct remove_pointer<T*> { using type = T; };
template <class T> struct remove_pointer<T* const> { using type = T; };
__WB_TRANSFORM(remove_addrspace, T)
__WB_TRANSFORM(add_const, const T)
__WB_TRANSFORM(add_volatile, volatile T)
__WB_TRANSFORM(add_cv, const volatile T)
__WB_TRANSFORM(add_pointer, remove_reference_t<T>*)
__WB_TRANSFORM(add_lvalue_reference, T&)
__WB_TRANSFORM(add_rvalue_reference, T&&)
__WB_TRANSFORM(decay, remove_cvref_t<T>)
__WB_TRANSFORM(underlying_type, __underlying_type(T))

namespace __impl {
template <class T, class... Options> constexpr bool among = (is_same_v<T, Options> || ...);

// What each scalar type is: 'u'nsigned, 's'igned or 'f'loating.
template <class T> constexpr char kind =
    among<T, bool, uchar, ushort, uint, ulong, unsigned long long> ? 'u'
    : among<T, char, signed char, short, int, long, long long>     ? 's'
    : among<T, float, half, bfloat>                                ? 'f' : 0;

// A scalar counts as having no lanes, which tells it from a vector of one.
template <class T> struct shape {
  using element = T;
  template <class U> using of = U;
  static constexpr int lanes = 0;
  static constexpr bool packed = false;
};
template <class T, int N, bool Packed> struct shape<__types::vec<T[N], Packed>> {
  using element = T;
  template <class U> using of = vec<U, N>;
  static constexpr int lanes = N;
  static constexpr bool packed = Packed;
};
template <class T> using element = typename shape<remove_cv_t<T>>::element;
template <class T> constexpr int lanes = shape<remove_cv_t<T>>::lanes;
template <class T> constexpr int count = lanes<T> ? lanes<T> : 1;
// U, in the shape of T.
template <class T, class U> using like = typename shape<remove_cv_t<T>>::template of<U>;

template <size_t Bytes, class A, class B, class C, class D> using sized =
    conditional_t<Bytes == 1, A, conditional_t<Bytes == 2, B, conditional_t<Bytes == 4, C, D>>>;
template <class T> using bits = sized<sizeof(T), uchar, ushort, uint, ulong>;

template <class T> constexpr bool pointer = false;
template <class T> constexpr bool pointer<T*> = true;

template <class To> void accept(To);
template <class From, class To, class = void> constexpr bool converts = false;
template <class From, class To>
constexpr bool converts<From, To, decltype(accept<To>(declval<From>()))> = true;
template <class From, class To> constexpr bool narrows_bfloat =
    (is_same_v<To, bfloat> && among<From, float, half>) ||
    (is_same_v<From, bfloat> && is_same_v<To, half>);
}  // namespace __impl

__WB_TRANSFORM(make_scalar, __impl::element<T>)
__WB_TRANSFORM(make_unsigned, __impl::like<T, __impl::bits<__impl::element<T>>>)
__WB_TRANSFORM(make_signed,
               __impl::like<T, __impl::sized<sizeof(__impl::element<T>), char, short, int, long>>)
#undef __WB_TRANSFORM

#define __WB_TRAIT(name, ...)                                 \
  template <class T> constexpr bool name##_v = __VA_ARGS__; \
  template <class T> struct name : bool_constant<name##_v<T>> {};
// As in Apple's library, these five judge a vector by its elements.
__WB_TRAIT(is_arithmetic, __impl::kind<__impl::element<T>> != 0)
__WB_TRAIT(is_floating_point, __impl::kind<__impl::element<T>> == 'f')
__WB_TRAIT(is_integral, is_arithmetic_v<T> && !is_floating_point_v<T>)
__WB_TRAIT(is_unsigned, __impl::kind<__impl::element<T>> == 'u')
__WB_TRAIT(is_signed, is_arithmetic_v<T> && !is_unsigned_v<T>)
__WB_TRAIT(is_vector, __impl::lanes<T> != 0)
__WB_TRAIT(is_packed_vector, __impl::shape<remove_cv_t<T>>::packed)
__WB_TRAIT(is_void, is_same_v<remove_cv_t<T>, void>)
__WB_TRAIT(is_null_pointer, is_same_v<remove_cv_t<T>, nullptr_t>)
__WB_TRAIT(is_const, !is_same_v<T, remove_const_t<T>>)
__WB_TRAIT(is_volatile, !is_same_v<T, remove_volatile_t<T>>)
__WB_TRAIT(is_pointer, __impl::pointer<remove_cv_t<T>>)
__WB_TRAIT(is_reference, !is_same_v<T, remove_reference_t<T>>)
__WB_TRAIT(is_lvalue_reference, is_same_v<T, T&>)
__WB_TRAIT(is_rvalue_reference, is_reference_v<T> && !is_lvalue_reference_v<T>)
__WB_TRAIT(is_array, !is_same_v<T, remove_extent_t<T>>)
__WB_TRAIT(is_enum, __is_enum(T))
__WB_TRAIT(is_union, __is_union(T))
__WB_TRAIT(is_class, __is_class(T) && !is_arithmetic_v<T>)
__WB_TRAIT(is_scalar, __impl::kind<remove_cv_t<T>> != 0 || is_enum_v<T> || is_pointer_v<T>)
__WB_TRAIT(is_fundamental, is_arithmetic_v<T> || is_void_v<T> || is_null_pointer_v<T>)
__WB_TRAIT(is_compound, !is_fundamental_v<T>)
__WB_TRAIT(is_trivially_copyable, __is_trivially_copyable(T))
__WB_TRAIT(is_standard_layout, __is_standard_layout(T))
#undef __WB_TRAIT

template <class From, class To> constexpr bool is_convertible_v =
    __impl::converts<From, To> && !__impl::narrows_bfloat<remove_cvref_t<From>, remove_cv_t<To>>;
template <class From, class To> struct is_convertible : bool_constant<is_convertible_v<From, To>> {};
template <class Base, class T> constexpr bool is_base_of_v = __is_base_of(Base, T);
template <class Base, class T> struct is_base_of : bool_constant<is_base_of_v<Base, T>> {};
template <class T, class... A> constexpr bool is_constructible_v = __is_constructible(T, A...);
template <class T, class... A> struct is_constructible : bool_constant<is_constructible_v<T, A...>> {};
template <class T> struct vec_elements : integral_constant<int, __impl::count<T>> {};
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};

template <class T, class... Rest> struct common_type { using type = decay_t<T>; };
template <class... T> using common_type_t = typename common_type<T...>::type;
template <class T, class U, class... Rest> struct common_type<T, U, Rest...>
    : common_type<conditional_t<is_same_v<decay_t<T>, decay_t<U>>, T,
                                decltype(declval<T>() + declval<U>())>, Rest...> {};

template <class T, T... Values> struct integer_sequence {
  using value_type = T;
  __WB_INLINE static constexpr size_t size() { return sizeof...(Values); }
};
namespace __impl {
// Doubling keeps a long sequence within the limit on nested templates.
template <class S, bool OneMore> struct doubled;
template <class T, T... I, bool OneMore> struct doubled<integer_sequence<T, I...>, OneMore>
    : conditional<OneMore, integer_sequence<T, I..., T(sizeof...(I) + I)..., T(2 * sizeof...(I))>,
                  integer_sequence<T, I..., T(sizeof...(I) + I)...>> {};
template <class T, size_t N> struct counted : doubled<typename counted<T, N / 2>::type, N % 2 == 1> {};
template <class T> struct counted<T, 0> : is<integer_sequence<T>> {};
}  // namespace __impl
template <class T, T N> using make_integer_sequence = typename __impl::counted<T, size_t(N)>::type;

// It only promises that all threads hold one value.
template <class T> using uniform = T;
template <class T> __WB_INLINE constexpr T make_uniform(T value) { return value; }
// clang-format on

}  // namespace metal

template <class To, class From>
__WB_INLINE constexpr To as_type(From value) {
  static_assert(sizeof(To) == sizeof(From), "as_type needs two types of the same size");
  return __builtin_bit_cast(To, value);
}
