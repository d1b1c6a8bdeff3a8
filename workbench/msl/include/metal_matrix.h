// Matrices, stored by columns.
#pragma once

namespace metal {

template <class T, int Columns, int Rows = Columns>
struct matrix {
  using __column = vec<T, Rows>;
  using __row = vec<T, Columns>;
  __column columns[Columns];

  matrix() = default;

  template <class U, __impl::if_scalar<U> = 0>
  __WB_INLINE constexpr matrix(U diagonal) : columns{} {
    for (auto& column : columns) column = 0;  // NVRTC takes `{}` to leave a union unset.
    for (int i = 0; i < Columns && i < Rows; ++i) columns[i][i] = T(diagonal);
  }

  template <class... U, enable_if_t<sizeof...(U) == Columns * Rows &&
                                        ((__impl::lanes<__impl::operand<U>> == 0) && ...),
                                    int> = 0>
  __WB_INLINE constexpr matrix(U... scalars) : matrix(0) {
    const T each[] = {T(scalars)...};
    for (int i = 0; i < Columns * Rows; ++i) columns[i / Rows][i % Rows] = each[i];
  }

  template <int C = Columns, enable_if_t<C == 2, int> = 0>
  __WB_INLINE constexpr matrix(__column a, __column b) : columns{a, b} {}
  template <int C = Columns, enable_if_t<C == 3, int> = 0>
  __WB_INLINE constexpr matrix(__column a, __column b, __column c) : columns{a, b, c} {}
  template <int C = Columns, enable_if_t<C == 4, int> = 0>
  __WB_INLINE constexpr matrix(__column a, __column b, __column c, __column d)
      : columns{a, b, c, d} {}

  template <class U>
  __WB_INLINE constexpr explicit matrix(const matrix<U, Columns, Rows>& m) : columns{} {
    for (int i = 0; i < Columns; ++i) columns[i] = __column(m[i]);
  }

  __WB_INLINE constexpr __column& operator[](int i) { return columns[i]; }
  __WB_INLINE constexpr const __column& operator[](int i) const { return columns[i]; }

#define __WB_ELEMENTWISE(op)                                     \
  template <class M, enable_if_t<is_same_v<M, matrix>, int> = 0> \
  __WB_INLINE constexpr matrix operator op(M m) const {          \
    for (int i = 0; i < Columns; ++i) m[i] = columns[i] op m[i]; \
    return m;                                                    \
  }
#define __WB_SCALE(op)                                       \
  template <class U, __impl::if_scalar<U> = 0>               \
  __WB_INLINE constexpr matrix operator op(U scalar) const { \
    matrix m = *this;                                        \
    for (int i = 0; i < Columns; ++i) m[i] = m[i] op scalar; \
    return m;                                                \
  }
#define __WB_COMPOUND(op)                                      \
  template <class U>                                           \
  __WB_INLINE constexpr matrix& operator op## = (const U& v) { \
    return *this = *this op v;                                 \
  }
  // clang-format off
  __WB_ELEMENTWISE(+) __WB_ELEMENTWISE(-) __WB_SCALE(*) __WB_SCALE(/)
  __WB_COMPOUND(+) __WB_COMPOUND(-) __WB_COMPOUND(*) __WB_COMPOUND(/)
#undef __WB_ELEMENTWISE
#undef __WB_SCALE
#undef __WB_COMPOUND
  __WB_INLINE constexpr matrix operator-() const { return *this * -1; }
  // clang-format on

  template <class U, __impl::if_scalar<U> = 0>
  friend __WB_INLINE constexpr matrix operator*(U scalar, const matrix& m) {
    return m * scalar;
  }

  __WB_INLINE constexpr __column operator*(__row v) const {
    __column sum = columns[0] * v[0];
    for (int i = 1; i < Columns; ++i) sum += columns[i] * v[i];
    return sum;
  }

  friend __WB_INLINE constexpr __row operator*(__column v, const matrix& m) {
    __row product = 0;
    for (int i = 0; i < Columns; ++i) product[i] = dot(v, m[i]);
    return product;
  }
  friend __WB_INLINE constexpr __column& operator*=(__column& v, const matrix& m) {
    return v = v * m;
  }

  template <int K>
  __WB_INLINE constexpr matrix<T, K, Rows> operator*(const matrix<T, K, Columns>& m) const {
    matrix<T, K, Rows> product(0);
    for (int i = 0; i < K; ++i) product[i] = *this * m[i];
    return product;
  }
};

template <class T, int Columns, int Rows>
__WB_INLINE constexpr matrix<T, Rows, Columns> transpose(matrix<T, Columns, Rows> m) {
  matrix<T, Rows, Columns> result(0);
  for (int i = 0; i < Columns; ++i)
    for (int j = 0; j < Rows; ++j) result[j][i] = m[i][j];
  return result;
}

template <class T, int N>
__WB_INLINE constexpr T determinant(matrix<T, N, N> m) {
  if constexpr (N == 2) {
    return T(m[0].x * m[1].y - m[1].x * m[0].y);
  } else if constexpr (N == 3) {
    return dot(m[0], cross(m[1], m[2]));
  } else {
    vec<T, 3> top[4] = {};
    for (int i = 0; i < 4; ++i) top[i] = m[i].template __get<0, 1, 2>();
    return T(dot(cross(top[0], top[1]), top[2] * m[3].w - top[3] * m[2].w) +
             dot(cross(top[2], top[3]), top[0] * m[1].w - top[1] * m[0].w));
  }
}

}  // namespace metal

#define __WB_MATRIX(T, C, R)                                                         \
  typedef metal::matrix<T, C, R> T##C##x##R, matrix_##T##C##x##R, simd_##T##C##x##R; \
  namespace metal {                                                                  \
  typedef matrix<T, C, R> T##C##x##R;                                                \
  }
#define __WB_MATRICES(T, C) __WB_MATRIX(T, C, 2) __WB_MATRIX(T, C, 3) __WB_MATRIX(T, C, 4)
// clang-format off
__WB_MATRICES(half, 2) __WB_MATRICES(half, 3) __WB_MATRICES(half, 4)
__WB_MATRICES(float, 2) __WB_MATRICES(float, 3) __WB_MATRICES(float, 4)
// clang-format on
#undef __WB_MATRIX
#undef __WB_MATRICES

        namespace simd {
  using namespace metal;
}
