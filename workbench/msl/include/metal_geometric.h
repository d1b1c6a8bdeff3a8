// The geometric functions. A second argument defaults to the first's type so that braces can give
// it.
#pragma once

namespace metal {
namespace __impl {

template <class... A>
using direction = enable_if_t<is_vector_v<real<A...>>, real<A...>>;

// Halves are summed as floats, so that a length does not overflow on the way.
template <class T, int... I>
__WB_INLINE constexpr float inner(const T& x, const T& y, indices<I...>) {
  return (... + (float(lane<I>(x)) * float(lane<I>(y))));
}
template <class T>
__WB_INLINE constexpr float inner(const T& x, const T& y) {
  return inner(x, y, up_to<count<T>>());
}

}  // namespace __impl

template <class A, class B = A, class T = __impl::direction<A, B>>
__WB_INLINE constexpr __impl::element<T> dot(A x, B y) {
  return __impl::element<T>(__impl::inner<T>(x, y));
}

template <class A, class B = A, class T = __impl::direction<A, B>,
          enable_if_t<__impl::lanes<T> == 3, int> = 0>
__WB_INLINE constexpr T cross(A x, B y) {
  T p = x, q = y;
  return {p.y * q.z - p.z * q.y, p.z * q.x - p.x * q.z, p.x * q.y - p.y * q.x};
}

template <class... A, class T = enable_if_t<sizeof...(A) == 1, __impl::direction<A...>>>
__WB_INLINE constexpr __impl::element<T> length_squared(A... x) {
  return __impl::element<T>(__impl::inner<T>(x..., x...));
}

template <class... A, class T = enable_if_t<sizeof...(A) == 1, __impl::direction<A...>>>
__WB_INLINE __impl::element<T> length(A... x) {
  return __impl::element<T>(sqrt(__impl::inner<T>(x..., x...)));
}

template <class... A, class T = enable_if_t<sizeof...(A) == 1, __impl::direction<A...>>>
__WB_INLINE T normalize(A... x) {
  return T(__impl::like<T, float>(x...) * rsqrt(__impl::inner<T>(x..., x...)));
}

template <class A, class B = A, class T = __impl::direction<A, B>>
__WB_INLINE constexpr __impl::element<T> distance_squared(A x, B y) {
  return length_squared(T(x) - T(y));
}

template <class A, class B = A, class T = __impl::direction<A, B>>
__WB_INLINE __impl::element<T> distance(A x, B y) {
  return length(T(x) - T(y));
}

template <class A, class B = A, class C = A, class T = __impl::direction<A, B, C>>
__WB_INLINE constexpr T faceforward(A normal, B incident, C reference) {
  return __impl::inner<T>(reference, incident) < 0 ? T(normal) : -T(normal);
}

template <class A, class B = A, class T = __impl::direction<A, B>>
__WB_INLINE constexpr T reflect(A incident, B normal) {
  return T(incident) - 2 * __impl::inner<T>(normal, incident) * T(normal);
}

template <class A, class B = A, class T = __impl::direction<A, B>>
__WB_INLINE T refract(A incident, B normal, float eta) {
  float along = __impl::inner<T>(normal, incident);
  float k = 1 - eta * eta * (1 - along * along);
  return k < 0 ? T(0) : eta * T(incident) - (eta * along + sqrt(k)) * T(normal);
}

namespace precise {
using metal::distance, metal::distance_squared, metal::length, metal::length_squared,
    metal::normalize;
}
namespace fast {
using metal::distance, metal::distance_squared, metal::length, metal::length_squared,
    metal::normalize;
}

}  // namespace metal
