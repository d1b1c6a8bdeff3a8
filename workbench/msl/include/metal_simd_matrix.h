// simdgroup_matrix. Each lane holds two neighbours of one row, where target.h says.
#pragma once

namespace metal {
namespace __impl {

__WB_INLINE uint matrix_row() { return (__wb::lane() / 4 & 4) + __wb::lane() / 2 % 4; }
__WB_INLINE uint matrix_column() { return (__wb::lane() / 4 & 2) * 2 + __wb::lane() % 2 * 2; }

// Where this lane's first element lies in memory.
template <class Origin>
__WB_INLINE ulong matrix_offset(ulong stride, const Origin& origin, bool transpose) {
  ulong row = matrix_row(), column = matrix_column();
  return (origin.y + (transpose ? column : row)) * stride + origin.x + (transpose ? row : column);
}

// The hardware loads and stores a matrix in one step for all lanes, and kernels rely on it.
__WB_INLINE void converge() { simdgroup_barrier(mem_flags::mem_device_and_threadgroup); }

}  // namespace __impl

template <class T, int Columns, int Rows = Columns>
struct simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "a simdgroup_matrix is 8 by 8");
  using storage_type = vec<T, 2>;
  storage_type __elements;

  simdgroup_matrix() = default;

  template <class U, __impl::if_scalar<U> = 0>
  __WB_INLINE simdgroup_matrix(U diagonal) {
    uint row = __impl::matrix_row(), column = __impl::matrix_column();
    __elements = {row == column ? T(diagonal) : T(0), row == column + 1 ? T(diagonal) : T(0)};
  }

  __WB_INLINE storage_type& thread_elements() { return __elements; }
  __WB_INLINE const storage_type& thread_elements() const { return __elements; }
  __WB_INLINE __wb::Pair __pair() const { return {float(__elements.x), float(__elements.y)}; }
};

using simdgroup_half8x8 = simdgroup_matrix<half, 8, 8>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat, 8, 8>;
using simdgroup_float8x8 = simdgroup_matrix<float, 8, 8>;

template <class T, int Columns, int Rows = Columns, class U>
__WB_INLINE simdgroup_matrix<T, Columns, Rows> make_filled_simdgroup_matrix(U value) {
  simdgroup_matrix<T, Columns, Rows> m;
  m.__elements = T(value);
  return m;
}

template <class T, int C, int R>
__WB_INLINE void simdgroup_load(simdgroup_matrix<T, C, R>& m, const T* source, ulong stride = C,
                                __impl::like<vec<T, 2>, ulong> origin = 0, bool transpose = false) {
  __impl::converge();
  source += __impl::matrix_offset(stride, origin, transpose);
  m.__elements = {source[0], source[transpose ? stride : 1]};
}

template <class T, int C, int R>
__WB_INLINE void simdgroup_store(simdgroup_matrix<T, C, R> m, T* target, ulong stride = C,
                                 __impl::like<vec<T, 2>, ulong> origin = 0,
                                 bool transpose = false) {
  __impl::converge();
  target += __impl::matrix_offset(stride, origin, transpose);
  target[0] = m.__elements.x;
  target[transpose ? stride : 1] = m.__elements.y;
  __impl::converge();
}

template <class D, class A, class B, class C, int N>
__WB_INLINE void simdgroup_multiply_accumulate(simdgroup_matrix<D, N, N>& d,
                                               simdgroup_matrix<A, N, N> a,
                                               simdgroup_matrix<B, N, N> b,
                                               simdgroup_matrix<C, N, N> c) {
  __wb::Pair sum = __wb::multiply_accumulate(a.__pair(), b.__pair(), c.__pair());
  d.__elements = {sum.first, sum.second};
}

template <class D, class A, class B, int N>
__WB_INLINE void simdgroup_multiply(simdgroup_matrix<D, N, N>& d, simdgroup_matrix<A, N, N> a,
                                    simdgroup_matrix<B, N, N> b) {
  simdgroup_multiply_accumulate(d, a, b, make_filled_simdgroup_matrix<D, N, N>(0));
}

template <class T, int N>
__WB_INLINE simdgroup_matrix<T, N, N> operator*(simdgroup_matrix<T, N, N> a,
                                                simdgroup_matrix<T, N, N> b) {
  simdgroup_multiply(a, a, b);
  return a;
}

}  // namespace metal
