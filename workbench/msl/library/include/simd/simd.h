// The names that headers shared with the host use for Metal's vectors and matrices.
#pragma once

#define __WB_VECTOR(name) \
  typedef name vector_##name; \
  typedef name simd_##name;
#define __WB_VECTORS(name) __WB_VECTOR(name##2) __WB_VECTOR(name##3) __WB_VECTOR(name##4)
#define __WB_MATRIX(name) \
  typedef metal::name matrix_##name; \
  typedef metal::name simd_##name;
#define __WB_MATRICES(name) __WB_MATRIX(name##x2) __WB_MATRIX(name##x3) __WB_MATRIX(name##x4)

// clang-format off
__WB_VECTORS(char) __WB_VECTORS(short) __WB_VECTORS(int) __WB_VECTORS(long)
__WB_VECTORS(uchar) __WB_VECTORS(ushort) __WB_VECTORS(uint) __WB_VECTORS(ulong)
__WB_VECTORS(half) __WB_VECTORS(float)
__WB_MATRICES(half2) __WB_MATRICES(half3) __WB_MATRICES(half4)
__WB_MATRICES(float2) __WB_MATRICES(float3) __WB_MATRICES(float4)
// clang-format on

namespace simd = metal;
