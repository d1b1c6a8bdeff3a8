// The library on NVRTC, in a namespace that hides CUDA's own float4, max and the rest.
#pragma once

#define __WB_CUDA_INLINE inline __attribute__((always_inline))
#define __builtin_memcpy ::memcpy
#define __builtin_memset ::memset
#define __builtin_huge_valf() __builtin_bit_cast(float, 0x7f800000u)

// Never defined. The assembler names it if a kernel prints, and the engine refuses that.
extern "C" void __wb_printf_needs_the_cpu();

namespace __msl {

#include "halves.h"
#include "target.h"
#include "lanes.h"
#include "simd.h"
#include "atomics.h"
#include "scalars.h"

namespace __wb {

__WB_INLINE void fence(unsigned flags) { flags & 1 ? ::__threadfence() : ::__threadfence_block(); }

// The plain access that follows must not be met from a register or from a stale cache.
__WB_INLINE void mark_volatile(const volatile void* object) {
  if (::__isGlobal(const_cast<const void*>(object))) {
    asm volatile("// probe volatile" ::: "memory");
    ::__threadfence();
  } else {
    ::__threadfence_block();
  }
}

__WB_INLINE void print(const char*, const unsigned long*, unsigned) { __wb_printf_needs_the_cpu(); }

namespace math {
#define __WB_UNARY(name) \
  __WB_INLINE float name(float x) { return ::name##f(x); }
#define __WB_BINARY(name) \
  __WB_INLINE float name(float x, float y) { return ::name##f(x, y); }
// clang-format off
__WB_UNARY(acos) __WB_UNARY(acosh) __WB_UNARY(asin) __WB_UNARY(asinh) __WB_UNARY(atan)
__WB_UNARY(atanh) __WB_UNARY(ceil) __WB_UNARY(cos) __WB_UNARY(cosh) __WB_UNARY(cospi)
__WB_UNARY(exp) __WB_UNARY(exp10) __WB_UNARY(exp2) __WB_UNARY(fabs) __WB_UNARY(floor)
__WB_UNARY(log) __WB_UNARY(log10) __WB_UNARY(log2) __WB_UNARY(rint) __WB_UNARY(round)
__WB_UNARY(sin) __WB_UNARY(sinh) __WB_UNARY(sinpi) __WB_UNARY(sqrt)
__WB_UNARY(tan) __WB_UNARY(tanh) __WB_UNARY(trunc)
__WB_BINARY(atan2) __WB_BINARY(fmax) __WB_BINARY(fmin) __WB_BINARY(fmod) __WB_BINARY(pow)
// clang-format on
#undef __WB_UNARY
#undef __WB_BINARY
                        __WB_INLINE float rsqrt(float x) {
  return ::__frsqrt_rn(x);
}
__WB_INLINE float tanpi(float x) { return ::sinpif(x) / ::cospif(x); }
__WB_INLINE float fma(float x, float y, float z) { return ::fmaf(x, y, z); }
__WB_INLINE float ldexp(float x, int exponent) { return ::ldexpf(x, exponent); }

namespace fast {
__WB_INLINE float cos(float x) { return ::__cosf(x); }
__WB_INLINE float exp(float x) { return ::__expf(x); }
__WB_INLINE float exp2(float x) { return ::exp2f(x); }
__WB_INLINE float log(float x) { return ::__logf(x); }
__WB_INLINE float log2(float x) { return ::__log2f(x); }
__WB_INLINE float rsqrt(float x) { return ::rsqrtf(x); }
__WB_INLINE float sin(float x) { return ::__sinf(x); }
__WB_INLINE float sqrt(float x) { return ::sqrtf(x); }
__WB_INLINE float divide(float x, float y) { return ::__fdividef(x, y); }
}  // namespace fast
}  // namespace math

// A part of the grid whose threadgroups all have one size, so that it is one launch. Packed by
// geometry.py.
struct Piece {
  unsigned grid[3], threadgroup[3], groups[3], first_group[3], group_size[3];
};

// A small argument that travels with the launch, where reading it costs nothing.
template <int size>
struct alignas(16) Inline {
  unsigned char bytes[size];
};

// Where each [[threadgroup(n)]] starts in the dynamic shared memory.
struct Offsets {
  unsigned short of[32];
};

// A kernel's reflection, marked so that it can be found in the compiled bytes.
template <class Entry>
struct Label {
  char mark[12] = "\1reflection";
  unsigned count = sizeof(Entry::reflection) / 4;
  decltype(Entry::reflection) reflection = Entry::reflection;
};

// A whole launch is one piece of full warps. A flat one has threadgroups deeper than the 64 that
// CUDA allows.
enum class Shape { whole, pieces, flat };

// In a probe each [[threadgroup(n)]] is a variable, so that sharing.py can tell them apart.
template <int count>
__WB_INLINE void set_apart(void** threadgroups) {
  if constexpr (count > 0) {
    __shared__ __align__(32) char own[32768];
    threadgroups[count - 1] = own;
    set_apart<count - 1>(threadgroups);
  }
}

template <class Entry, Shape shape, bool is_probe>
__WB_INLINE void run(const Piece& piece, const Offsets& offsets, void* const* buffers) {
  Place p = {{threadIdx.x, threadIdx.y, threadIdx.z},
             {blockIdx.x, blockIdx.y, blockIdx.z},
             {blockDim.x, blockDim.y, blockDim.z}};
  p.index = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  cuda::start(shape == Shape::whole ? 32 : blockDim.x * blockDim.y * blockDim.z - (p.index & ~31));
  if (cuda::is_renumbered()) p.index = (p.index & ~31) | cuda::in_metal(p.index % 32);
  // So that a loop in which the threads take turns has a known length.
  if (shape == Shape::whole) __builtin_assume(p.index < blockDim.x * blockDim.y * blockDim.z);
#pragma unroll
  for (unsigned d = 0, rest = p.index; d < 3; ++d) {
    p.group[d] += shape == Shape::whole ? 0 : piece.first_group[d];
    p.threadgroup[d] = shape == Shape::whole ? p.group_size[d] : piece.threadgroup[d];
    p.groups[d] = piece.groups[d];
    p.grid[d] = piece.grid[d];
    if constexpr (shape == Shape::flat) p.group_size[d] = piece.group_size[d];
    if (shape == Shape::flat || cuda::is_renumbered()) {
      p.thread[d] = rest % p.group_size[d];
      rest /= p.group_size[d];
    }
  }
  void* threadgroups[Entry::threadgroup_count + 1] = {};
  if constexpr (is_probe) {
    set_apart<Entry::threadgroup_count>(threadgroups);
  } else if constexpr (Entry::threadgroup_count > 0) {
    extern __shared__ __align__(32) char dynamic[];
#pragma unroll
    for (int i = 0; i < Entry::threadgroup_count; ++i) {
      threadgroups[i] = dynamic + (offsets.of[i] & ~31);  // So that it is seen to be aligned.
    }
  }
  Entry::run(p, buffers, threadgroups);
}

}  // namespace __wb

#include "metal.h"

}  // namespace __msl
