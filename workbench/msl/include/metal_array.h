// metal::array and metal::initializer_list.
#pragma once

// The compiler looks for it in std, where NVRTC has its own.
#ifndef __CUDACC_RTC__
namespace std {
template <class T>
class initializer_list {
  const T* first = nullptr;
  size_t count = 0;

 public:
  using value_type = T;
  __WB_INLINE constexpr size_t size() const { return count; }
  __WB_INLINE constexpr const T* begin() const { return first; }
  __WB_INLINE constexpr const T* end() const { return first + count; }
};
}  // namespace std
#endif

namespace metal {

using ::std::initializer_list;

template <class T, size_t N>
struct array {
  using value_type = T;
  using size_type = size_t;
  T __elements[N ? N : 1];

  __WB_INLINE constexpr size_t size() const { return N; }
  __WB_INLINE constexpr size_t max_size() const { return N; }
  __WB_INLINE constexpr bool empty() const { return N == 0; }
#define __WB_ACCESS(cv)                                                         \
  __WB_INLINE constexpr cv T& operator[](size_t i) cv { return __elements[i]; } \
  __WB_INLINE constexpr cv T& front() cv { return __elements[0]; }              \
  __WB_INLINE constexpr cv T& back() cv { return __elements[N - 1]; }           \
  __WB_INLINE constexpr cv T* data() cv { return __elements; }                  \
  __WB_INLINE constexpr cv T* begin() cv { return __elements; }                 \
  __WB_INLINE constexpr cv T* end() cv { return __elements + N; }
  __WB_ACCESS()
  __WB_ACCESS(const)
#undef __WB_ACCESS
};

}  // namespace metal
