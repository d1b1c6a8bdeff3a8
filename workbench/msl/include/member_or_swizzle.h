// What lowering/swizzles.py writes where a name may be a member or a swizzle.
#pragma once

// `function(v).xy` is `v.xy` where the text also declares a member of that name.
#define __WB_MEMBER_OR_SWIZZLE(function, name, swizzle, ...)                             \
  template <class V>                                                                     \
  struct function##_holder {                                                             \
    V name;                                                                              \
  };                                                                                     \
  template <class T, class = decltype(metal::declval<T>().name)>                         \
  __WB_INLINE constexpr T&& function(T&& v) {                                            \
    return static_cast<T&&>(v);                                                          \
  }                                                                                      \
  template <class T>                                                                     \
  __WB_INLINE constexpr auto function(T&& v)                                             \
      -> function##_holder<decltype(v.template swizzle<__VA_ARGS__>())> {                \
    return {v.template swizzle<__VA_ARGS__>()};                                          \
  }
