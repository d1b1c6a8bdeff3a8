// What lowering/padding.py asks of a struct's members.
#pragma once

namespace __wb {

// Whether Apple's compiler takes the type for plain old data.
template <class T, class = void>
constexpr bool is_plain = !__is_class(T) && !__is_union(T) || metal::__impl::kind<T> != 0 ||
                          metal::__impl::lanes<T> != 0;
template <class T>
constexpr bool is_plain<T, metal::enable_if_t<T::__wb_plain>> = true;
template <class T>
constexpr bool is_plain<T&> = false;
template <class T, size_t N>
constexpr bool is_plain<T[N]> = is_plain<T>;
template <class T, size_t N>
constexpr bool is_plain<metal::array<T, N>> = is_plain<T>;

template <class... Member>
constexpr bool plain = (is_plain<Member> && ...);

template <class... Number>
constexpr size_t largest(size_t first, Number... rest) {
  return ((first = rest > first ? rest : first), ..., first);
}

template <size_t asked, class... Member>
constexpr size_t tail_alignment = plain<Member...> ? largest(asked, alignof(Member)...) : 1;

}  // namespace __wb
