// cpu_kernels.metal in OpenCL. Its indices are signed, with which PoCL is up to twice as quick.

kernel void saxpy(const global float* x, const global float* y, global float* out, float a) {
  int i = get_global_id(0);
  out[i] = a * x[i] + y[i];
}

kernel void maths(const global float* x, global float* out) {
  int i = get_global_id(0);
  out[i] = exp(-x[i] * x[i]) * tanh(x[i]);
}

kernel void stencil(const global float* u, global float* out, int n) {
  int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
  if (x < 1 || y < 1 || z < 1 || x >= n - 1 || y >= n - 1 || z >= n - 1) return;
  int i = (z * n + y) * n + x;
  out[i] = u[i - 1] + u[i + 1] + u[i - n] + u[i + n] + u[i - n * n] + u[i + n * n] - 6 * u[i];
}

kernel void histogram(const global uint* x, global uint* bins) {
  int i = get_global_id(0);
  atomic_add(&bins[x[i] % 256], 1);
}

kernel void reduction(const global float* x, global float* out) {
  int i = get_global_id(0), t = get_local_id(0), group = get_group_id(0), size = get_local_size(0);
  local float sums[256];
  sums[t] = x[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int step = size / 2; step > 0; step /= 2) {
    if (t < step) sums[t] += sums[t + step];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (t == 0) out[group] = sums[0];
}

kernel void transposition(const global float* x, global float* out, int n) {
  int tx = get_local_id(0), ty = get_local_id(1), gx = get_group_id(0), gy = get_group_id(1);
  local float tile[16][17];
  tile[ty][tx] = x[(gy * 16 + ty) * n + gx * 16 + tx];
  barrier(CLK_LOCAL_MEM_FENCE);
  out[(gx * 16 + ty) * n + gy * 16 + tx] = tile[tx][ty];
}

kernel void matmul(const global float* a, const global float* b, global float* out, int n) {
  int x = get_global_id(0), y = get_global_id(1), tx = get_local_id(0), ty = get_local_id(1);
  local float left[16][16];
  local float right[16][16];
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[ty][tx] = a[y * n + start + tx];
    right[ty][tx] = b[(start + ty) * n + x];
    barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
    for (int k = 0; k < 16; ++k) sum += left[ty][k] * right[k][tx];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[y * n + x] = sum;
}

kernel void softmax(const global float* x, global float* out, int n) {
  int t = get_local_id(0), row = get_group_id(0), size = get_local_size(0);
  local float parts[256];
  float top = -INFINITY;
  for (int j = t; j < n; j += size) top = fmax(top, x[row * n + j]);
  parts[t] = top;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int step = size / 2; step > 0; step /= 2) {
    if (t < step) parts[t] = fmax(parts[t], parts[t + step]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  top = parts[0];
  barrier(CLK_LOCAL_MEM_FENCE);
  float sum = 0;
  for (int j = t; j < n; j += size) sum += exp(x[row * n + j] - top);
  parts[t] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int step = size / 2; step > 0; step /= 2) {
    if (t < step) parts[t] += parts[t + step];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  sum = parts[0];
  for (int j = t; j < n; j += size) out[row * n + j] = exp(x[row * n + j] - top) / sum;
}
