// printf and os_log.
#pragma once

namespace metal {
namespace __impl {

template <class T>
__WB_INLINE ulong printed(T value) {
  static_assert(!is_vector_v<T>, "printf takes scalars. Print a vector's components one by one");
  if constexpr (is_floating_point_v<T>) {
    return as_type<ulong>(double(float(value)));
  } else {
    return ulong(value);
  }
}

template <class T>
constexpr ulong kind_of = is_floating_point_v<T> ? 'g'
                          : is_pointer_v<T>      ? 'p'
                                                 : 'd';

template <class... A>
__WB_INLINE void print(const char* format, A... arguments) {
  const ulong words[] = {printed(arguments)..., kind_of<A>..., 0};
  __wb::print(format, words, sizeof...(A));
}

}  // namespace __impl

struct os_log {
  __WB_INLINE constexpr os_log(const char* /* subsystem */, const char* /* category */) {}

#define __WB_LEVEL(name)                                            \
  template <class... A>                                             \
  __WB_INLINE void name(const char* format, A... arguments) const { \
    __impl::print(format, arguments...);                            \
  }
  __WB_LEVEL(log)
  __WB_LEVEL(log_debug)
  __WB_LEVEL(log_info)
  __WB_LEVEL(log_error)
  __WB_LEVEL(log_fault)
#undef __WB_LEVEL
};

constexpr os_log os_log_default("", "");

}  // namespace metal

template <class... A>
__WB_INLINE void printf(const char* format, A... arguments) {
  metal::__impl::print(format, arguments...);
}
