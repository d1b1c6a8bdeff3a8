// Elastic (P-SV) waves in two dimensions: velocity and stress on a staggered grid, fourth order in
// space, with a convolutional perfectly matched layer (CPML) that absorbs them at the edges.
#include <metal_stdlib>
using namespace metal;

struct Model {
  int nx, nz;
  int source_x, source_z;
  int receiver_z;
  float dt, dx;
};

// These come from the struct at run time, unless they are given as defines.
#ifndef NX
#define NX model.nx
#endif
#ifndef NZ
#define NZ model.nz
#endif
#ifndef DT
#define DT model.dt
#endif
#ifndef DX
#define DX model.dx
#endif

// A launch may cover only a part of the grid, from this cell on. The two outermost stay at rest.
#ifndef X0
#define X0 2
#endif
#ifndef Z0
#define Z0 2
#endif

// A layer's coefficients along an axis: at the grid points, or half a cell further on.
#define LAYER(axis) \
  const device float *a_##axis, const device float *b_##axis, const device float *k_##axis

// Both kernels take the same 34 buffers, so the host passes one list to each.
#define ARGUMENTS                                                                                 \
  device float *vx, device float *vz, device float *sxx, device float *szz, device float *sxz,    \
      device float *m_sxx_x, device float *m_sxz_z, device float *m_sxz_x, device float *m_szz_z, \
      device float *m_vx_x, device float *m_vz_z, device float *m_vz_x, device float *m_vx_z,     \
      const device float *lambda, const device float *mu, const device float *mu_xz,              \
      const device float *buoyancy_x, const device float *buoyancy_z, LAYER(x), LAYER(xh),        \
      LAYER(z), LAYER(zh), const device float *wavelet, device float *traces,                     \
      constant Model &model, constant int &step, uint2 cell [[thread_position_in_grid]]

// The derivative half a cell after f[i], or half a cell before it, times the grid spacing.
inline float after(const device float* f, int i, int stride) {
  return 9.0f / 8 * (f[i + stride] - f[i]) - (f[i + 2 * stride] - f[i - stride]) / 24;
}

inline float before(const device float* f, int i, int stride) {
  return after(f, i - stride, stride);
}

// A derivative as the layer sees it. `memory` carries its convolution from step to step.
inline float stretch(float slope, device float& memory, float a, float b, float k) {
  memory = b * memory + a * slope;
  return slope / k + memory;
}

#ifdef NO_LAYER  // For the cells that lie clear of it.
#define STRETCH(difference, memory, axis, at) ((difference) / DX)
#else
#define STRETCH(difference, memory, axis, at) \
  stretch((difference) / DX, memory[i], a_##axis[at], b_##axis[at], k_##axis[at])
#endif

kernel void velocity(ARGUMENTS) {
  int x = cell.x + X0, z = cell.y + Z0, i = z * NX + x;
  float sxx_x = STRETCH(after(sxx, i, 1), m_sxx_x, xh, x);
  float sxz_z = STRETCH(before(sxz, i, NX), m_sxz_z, z, z);
  float sxz_x = STRETCH(before(sxz, i, 1), m_sxz_x, x, x);
  float szz_z = STRETCH(after(szz, i, NX), m_szz_z, zh, z);
  vx[i] += DT * buoyancy_x[i] * (sxx_x + sxz_z);
  vz[i] += DT * buoyancy_z[i] * (sxz_x + szz_z);
  if (x == model.source_x && z == model.source_z) {
    vz[i] += wavelet[step];
  }
  if (z == model.receiver_z) {
    traces[step * NX + x] = vz[i];
  }
}

kernel void stress(ARGUMENTS) {
  int x = cell.x + X0, z = cell.y + Z0, i = z * NX + x;
  float vx_x = STRETCH(before(vx, i, 1), m_vx_x, x, x);
  float vz_z = STRETCH(before(vz, i, NX), m_vz_z, z, z);
  float vz_x = STRETCH(after(vz, i, 1), m_vz_x, xh, x);
  float vx_z = STRETCH(after(vx, i, NX), m_vx_z, zh, z);
  float pressure = lambda[i] * (vx_x + vz_z);
  sxx[i] += DT * (pressure + 2 * mu[i] * vx_x);
  szz[i] += DT * (pressure + 2 * mu[i] * vz_z);
  sxz[i] += DT * mu_xz[i] * (vz_x + vx_z);
}
