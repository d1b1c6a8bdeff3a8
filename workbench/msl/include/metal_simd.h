// SIMD-group and quad-group functions.
#pragma once

namespace metal {
namespace __impl {

template <class T>
using shared = enable_if_t<is_arithmetic_v<T>, operand<T>>;

template <class T, int... I>
__WB_INLINE T shuffle_words(T value, uint from, indices<I...>) {
  using Words = array<uint, sizeof...(I)>;
  Words words = as_type<Words>(value);
  return as_type<T>(Words{__wb::shuffle(words[I], from)...});
}

// `value` as lane `from` holds it, a word at a time.
template <class T>
__WB_INLINE T shuffle(T value, uint from) {
  if constexpr (sizeof(T) <= 4) {
    return as_type<T>(bits<T>(__wb::shuffle(as_type<bits<T>>(value), from)));
  } else {
    return shuffle_words(value, from, up_to<sizeof(T) / 4>());
  }
}

// Narrow types are combined as the word that holds them.
template <class T>
using combined = conditional_t<kind<T> == 'f', float,
                               conditional_t<kind<T> == 's', sized<sizeof(T), int, int, int, long>,
                                             sized<sizeof(T), uint, uint, uint, ulong>>>;

enum class Extent { whole, inclusive, exclusive };

template <__wb::Op op, uint Width, Extent extent, class T>
__WB_INLINE T combine(T value) {
  static_assert(is_integral_v<T> || op < __wb::Op::bit_and, "this SIMD function takes integers");
  if constexpr (extent == Extent::whole) {
    return T(__wb::reduce<op, Width>(combined<T>(value)));
  } else {
    return T(__wb::prefix<op, Width, extent == Extent::inclusive>(combined<T>(value)));
  }
}

// Braces keep the calls in order.
template <__wb::Op op, uint Width, Extent extent, class T, int... I>
__WB_INLINE T combine(T value, indices<I...>) {
  return T{combine<op, Width, extent>(lane<I>(value))...};
}

// The Width neighbouring lanes that this thread is among.
template <uint Width>
struct group {
  static __WB_INLINE uint first() { return __wb::lane() & -Width; }
  static __WB_INLINE uint own() { return __wb::lane() % Width; }
  static __WB_INLINE uint ballot(bool vote) {
    return uint(__wb::ballot(vote) >> first() & low_bits(Width));
  }
  static __WB_INLINE uint leader() {
    uint active = ballot(true);
    return __wb::popcount(~active & (active - 1));
  }
  template <class T>
  static __WB_INLINE T read(T value, uint from) {
    return shuffle(value, first() + from % Width);
  }

  // Rotates each `modulo` lanes down by `delta`. What wraps round comes from `wrapped`.
  template <class T>
  static __WB_INLINE T rotate(T value, T wrapped, uint delta, uint modulo) {
    uint place = own() % modulo;
    return read(place < delta ? wrapped : value, own() - place + (place + delta) % modulo);
  }
};

template <class Bits, uint Width>
class vote {
  Bits bits;

 public:
  using vote_t = Bits;
  __WB_INLINE constexpr explicit vote(Bits bits = 0) : bits(bits) {}
  __WB_INLINE constexpr explicit operator Bits() const { return bits; }
  __WB_INLINE constexpr bool all() const { return (~bits & low_bits(Width)) == 0; }
  __WB_INLINE constexpr bool any() const { return (bits & low_bits(Width)) != 0; }
};

}  // namespace __impl

using simd_vote = __impl::vote<ulong, 32>;
using quad_vote = __impl::vote<ushort, 4>;

#define __WB_MOVE(name, W, parameters, ...)                                   \
  template <class A, class T = __impl::shared<A>, class G = __impl::group<W>> \
  __WB_INLINE T name parameters {                                             \
    return G::template __VA_ARGS__;                                           \
  }
#define __WB_COMBINE(name, W, op, extent)                            \
  template <class A, class T = __impl::shared<A>>                    \
  __WB_INLINE T name(A data) {                                       \
    return __impl::combine<__wb::Op::op, W, __impl::Extent::extent>( \
        T(data), __impl::up_to<__impl::count<T>>());                 \
  }

// clang-format off
#define __WB_GROUP(p, W)                                                                           \
  __WB_MOVE(p##_shuffle, W, (A data, ushort lane), read<T>(data, lane))                            \
  __WB_MOVE(p##_broadcast, W, (A data, ushort lane), read<T>(data, lane))                          \
  __WB_MOVE(p##_broadcast_first, W, (A data), read<T>(data, G::leader()))                          \
  __WB_MOVE(p##_shuffle_xor, W, (A data, ushort mask), read<T>(data, G::own() ^ mask))             \
  __WB_MOVE(p##_shuffle_down, W, (A data, ushort delta),                                           \
            read<T>(data, G::own() + (G::own() + delta < W ? delta : 0)))                          \
  __WB_MOVE(p##_shuffle_up, W, (A data, ushort delta),                                             \
            read<T>(data, G::own() - (G::own() >= delta ? delta : 0)))                             \
  __WB_MOVE(p##_shuffle_rotate_down, W, (A data, ushort delta), read<T>(data, G::own() + delta))   \
  __WB_MOVE(p##_shuffle_rotate_up, W, (A data, ushort delta), read<T>(data, G::own() - delta))     \
  __WB_MOVE(p##_shuffle_and_fill_down, W,                                                          \
            (A data, __impl::shared<A> filling, ushort delta, ushort modulo = W),                  \
            rotate<T>(data, filling, delta, modulo))                                               \
  __WB_MOVE(p##_shuffle_and_fill_up, W,                                                            \
            (A data, __impl::shared<A> filling, ushort delta, ushort modulo = W),                  \
            rotate<T>(filling, data, delta < modulo ? modulo - delta : 0, modulo))                 \
  __WB_COMBINE(p##_sum, W, add, whole) __WB_COMBINE(p##_product, W, multiply, whole)               \
  __WB_COMBINE(p##_min, W, min, whole) __WB_COMBINE(p##_max, W, max, whole)                        \
  __WB_COMBINE(p##_and, W, bit_and, whole) __WB_COMBINE(p##_or, W, bit_or, whole)                  \
  __WB_COMBINE(p##_xor, W, bit_xor, whole)                                                         \
  __WB_COMBINE(p##_prefix_inclusive_sum, W, add, inclusive)                                        \
  __WB_COMBINE(p##_prefix_exclusive_sum, W, add, exclusive)                                        \
  __WB_COMBINE(p##_prefix_inclusive_product, W, multiply, inclusive)                               \
  __WB_COMBINE(p##_prefix_exclusive_product, W, multiply, exclusive)                               \
  __WB_INLINE p##_vote p##_ballot(bool x) { return p##_vote(__impl::group<W>::ballot(x)); }        \
  __WB_INLINE p##_vote p##_active_threads_mask() { return p##_ballot(true); }                      \
  __WB_INLINE bool p##_any(bool x) { return __impl::group<W>::ballot(x) != 0; }                    \
  __WB_INLINE bool p##_all(bool x) { return !p##_any(!x); }                                        \
  __WB_INLINE bool p##_is_first() { return __impl::group<W>::leader() == __impl::group<W>::own(); } \
  __WB_INLINE bool p##_is_helper_thread() { return false; }
__WB_GROUP(simd, 32)
__WB_GROUP(quad, 4)
// clang-format on
#undef __WB_MOVE
#undef __WB_COMBINE
#undef __WB_GROUP

// The types that Apple's SIMD functions take. Libraries ask, to choose a path for the others.
template <class T, class = void>
struct __is_valid_simdgroup_type
    : bool_constant<is_arithmetic_v<T> && sizeof(__impl::element<T>) <= 4 &&
                    !__impl::among<__impl::element<T>, bool, bfloat>> {};

}  // namespace metal
