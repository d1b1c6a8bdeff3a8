// The kernels of cuda_matrices.metal with `wmma`, and two of MLX's algorithms, in CUDA C.
#include <cuda_fp16.h>
#include <mma.h>

#define KERNEL extern "C" __global__ void
using namespace nvcuda::wmma;
typedef const half* __restrict__ Halves;

template <class T>
__device__ void matrices(Halves a, Halves b, T* out, unsigned n) {
  __shared__ __align__(32) half left[64 * 40], right[32 * 72];
  const unsigned t = threadIdx.x, row = t / 64 * 32, column = t / 32 % 2 * 32;
  fragment<accumulator, 16, 16, 16, T> sums[2][2];
  for (unsigned i = 0; i < 4; ++i) fill_fragment(sums[i / 2][i % 2], T(0));
  a += (blockIdx.y * 64 + t / 4) * n + t % 4 * 8;
  b += t / 8 * n + blockIdx.x * 64 + t % 8 * 8;
  for (unsigned base = 0; base < n; base += 32, a += 32, b += 32 * n) {
    for (unsigned i = 0; i < 2; ++i) {
      *(uint4*)&left[(t / 4 + 32 * i) * 40 + t % 4 * 8] = *(const uint4*)(a + 32 * i * n);
      *(uint4*)&right[(t / 8 + 16 * i) * 72 + t % 8 * 8] = *(const uint4*)(b + 16 * i * n);
    }
    __syncthreads();
    for (unsigned k = 0; k < 32; k += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> x[2];
      fragment<matrix_b, 16, 16, 16, half, row_major> y[2];
      for (unsigned i = 0; i < 2; ++i) {
        load_matrix_sync(x[i], &left[(row + 16 * i) * 40 + k], 40);
        load_matrix_sync(y[i], &right[k * 72 + column + 16 * i], 72);
      }
      for (unsigned i = 0; i < 4; ++i) {
        mma_sync(sums[i / 2][i % 2], x[i / 2], y[i % 2], sums[i / 2][i % 2]);
      }
    }
    __syncthreads();
  }
  out += (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + column;
  for (unsigned i = 0; i < 4; ++i) {
    store_matrix_sync(out + i / 2 * 16 * n + i % 2 * 16, sums[i / 2][i % 2], n, mem_row_major);
  }
}

template <bool tiled>
__device__ void plain(Halves a, Halves b, float* out, unsigned n) {
  __shared__ __align__(32) half left[64][40], right[32][72];
  const unsigned t = threadIdx.x, row = t / 64 * 32, column = t / 32 % 2 * 32;
  fragment<accumulator, 16, 16, 16, float> sums[2][2];
  for (unsigned i = 0; i < 4; ++i) fill_fragment(sums[i / 2][i % 2], 0.0f);
  a += blockIdx.y * 64 * n, b += blockIdx.x * 64;
  for (unsigned base = 0; base < n; base += 32) {
    if (tiled) {
      __syncthreads();
      for (unsigned e = t; e < 2048; e += 128) {
        left[e / 32][e % 32] = a[e / 32 * n + base + e % 32];
        right[e / 64][e % 64] = b[(base + e / 64) * n + e % 64];
      }
      __syncthreads();
    }
    for (unsigned k = 0; k < 32; k += 16) {
      fragment<matrix_a, 16, 16, 16, half, row_major> x[2];
      fragment<matrix_b, 16, 16, 16, half, row_major> y[2];
      for (unsigned i = 0; i < 2; ++i) {
        if (tiled) {
          load_matrix_sync(x[i], &left[row + 16 * i][k], 40);
          load_matrix_sync(y[i], &right[k][column + 16 * i], 72);
        } else {
          load_matrix_sync(x[i], a + (row + 16 * i) * n + base + k, n);
          load_matrix_sync(y[i], b + (base + k) * n + column + 16 * i, n);
        }
      }
      for (unsigned i = 0; i < 4; ++i) {
        mma_sync(sums[i / 2][i % 2], x[i / 2], y[i % 2], sums[i / 2][i % 2]);
      }
    }
  }
  out += (blockIdx.y * 64 + row) * n + blockIdx.x * 64 + column;
  for (unsigned i = 0; i < 4; ++i) {
    store_matrix_sync(out + i / 2 * 16 * n + i % 2 * 16, sums[i / 2][i % 2], n, mem_row_major);
  }
}

KERNEL plain_tiles(Halves a, Halves b, float* out, unsigned n) { plain<true>(a, b, out, n); }
KERNEL no_tiles(Halves a, Halves b, float* out, unsigned n) { plain<false>(a, b, out, n); }
KERNEL into_float(Halves a, Halves b, float* out, unsigned n) { matrices(a, b, out, n); }
KERNEL into_half(Halves a, Halves b, half* out, unsigned n) { matrices(a, b, out, n); }

template <bool is_max>
__device__ float over_warp(float v) {
  for (int distance = 16; distance; distance /= 2) {
    const float other = __shfl_xor_sync(~0u, v, distance);
    v = is_max ? fmaxf(v, other) : v + other;
  }
  return v;
}

// Each warp leaves its part, and the first warp combines them.
template <bool is_max>
__device__ float over_block(float v, float* parts) {
  const unsigned t = threadIdx.x;
  v = over_warp<is_max>(v);
  if (t % 32 == 0) parts[t / 32] = v;
  __syncthreads();
  if (t < 32) {
    v = over_warp<is_max>(parts[t]);
    if (t == 0) parts[0] = v;
  }
  __syncthreads();
  return parts[0];
}

// A block to a row, four floats to a thread, and five barriers.
KERNEL softmax(const float4* __restrict__ x, float4* out) {
  __shared__ float tops[32], sums[32];
  const unsigned t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
  float4 v = x[i];
  if (t < 32) tops[t] = -3e38f, sums[t] = 0;
  __syncthreads();
  const float top = over_block<true>(fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)), tops);
  v = {__expf(v.x - top), __expf(v.y - top), __expf(v.z - top), __expf(v.w - top)};
  const float scale = 1 / over_block<false>(v.x + v.y + v.z + v.w, sums);
  out[i] = {v.x * scale, v.y * scale, v.z * scale, v.w * scale};
}

// A warp to four rows of 4-bit weights in groups of 64, and 16 weights of each to a thread.
KERNEL qmv(const ushort4* __restrict__ w, Halves scales, Halves biases,
           const uint4* __restrict__ x, half* out, unsigned n) {
  const unsigned lane = threadIdx.x, first = blockIdx.y * 8 + threadIdx.y * 4;
  float totals[4] = {};
  for (unsigned at = lane; at < n / 16; at += 32) {
    const uint4 raw[2] = {x[2 * at], x[2 * at + 1]};
    float v[16], sum = 0;
    for (int i = 0; i < 16; ++i) {
      v[i] = __half2float(((const half*)raw)[i]);
      sum += v[i];
      v[i] /= 1 << 4 * (i % 4);
    }
    for (unsigned row = 0; row < 4; ++row) {
      const unsigned index = (first + row) * (n / 16) + at;
      const ushort4 packed = w[index];
      const unsigned short parts[] = {packed.x, packed.y, packed.z, packed.w};
      float dot = 0;
      for (int i = 0; i < 16; ++i) dot += v[i] * (parts[i / 4] & 15 << 4 * (i % 4));
      totals[row] += __half2float(scales[index / 4]) * dot + __half2float(biases[index / 4]) * sum;
    }
  }
  for (unsigned row = 0; row < 4; ++row) {
    const float total = over_warp<false>(totals[row]);
    if (lane == 0) out[first + row] = __float2half(total);
  }
}
