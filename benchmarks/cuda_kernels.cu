// The algorithms of cuda_kernels.metal, in CUDA C.
#define KERNEL extern "C" __global__ void
typedef const float* __restrict__ Input;

__device__ float warp_sum(float v) {
  for (int distance = 16; distance; distance /= 2) v += __shfl_xor_sync(~0u, v, distance);
  return v;
}

KERNEL saxpy(Input x, Input y, float* out, float a) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = a * x[i] + y[i];
}

KERNEL reduction(Input x, float* out) {
  __shared__ float sums[8];
  const unsigned t = threadIdx.x;
  float sum = warp_sum(x[blockIdx.x * blockDim.x + t]);
  if (t % 32 == 0) sums[t / 32] = sum;
  __syncthreads();
  if (t < 32) {
    sum = warp_sum(t < 8 ? sums[t] : 0);
    if (t == 0) out[blockIdx.x] = sum;
  }
}

KERNEL matmul(Input a, Input b, float* out, unsigned n) {
  __shared__ float left[16][16], right[16][16];
  const uint3 t = threadIdx;
  const unsigned x = blockIdx.x * blockDim.x + t.x, y = blockIdx.y * blockDim.y + t.y;
  float sum = 0;
  for (unsigned base = 0; base < n; base += 16) {
    left[t.y][t.x] = a[y * n + base + t.x];
    right[t.y][t.x] = b[(base + t.y) * n + x];
    __syncthreads();
    for (unsigned k = 0; k < 16; ++k) sum += left[t.y][k] * right[k][t.x];
    __syncthreads();
  }
  out[y * n + x] = sum;
}

KERNEL stencil(Input u, float* out, unsigned n) {
  const unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
  const unsigned y = blockIdx.y * blockDim.y + threadIdx.y;
  const unsigned z = blockIdx.z * blockDim.z + threadIdx.z, i = (z * n + y) * n + x;
  if (x - 1 >= n - 2 || y - 1 >= n - 2 || z - 1 >= n - 2) return;
  out[i] = u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n] - 6 * u[i];
}
