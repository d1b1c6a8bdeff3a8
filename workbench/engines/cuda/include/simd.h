// SIMD calls on warps.
#pragma once

namespace __wb {
namespace cuda {

// What a scan of `span` lanes, ending at lane `last`, holds there. Inactive lanes cannot pass a
// running value on, so each lane works all of it out for itself.
template <Op op, unsigned span, class T>
__WB_INLINE T scan_alone(T value, int last, unsigned active, unsigned peers) {
  if constexpr (span == 1) {
    const T theirs = ::__shfl_sync(active, value, last);
    return last >= 0 && peers >> last & 1 ? theirs : identity<op, T>();
  } else {
    const T upper = scan_alone<op, span / 2>(value, last, active, peers);
    return apply<op>(upper, scan_alone<op, span / 2>(value, last - int(span / 2), active, peers));
  }
}

template <unsigned width>
__WB_INLINE unsigned neighbours() {
  return everyone >> (32 - width) << (lane() & -width);
}

}  // namespace cuda

__WB_INLINE unsigned lane() {
  unsigned index;
  asm("mov.u32 %0, %%laneid;" : "=r"(index));
  return index;
}

__WB_INLINE unsigned ballot(bool vote) { return cuda::vote(cuda::active(), vote); }

__WB_INLINE unsigned shuffle(unsigned word, unsigned from) {
  const unsigned active = cuda::active();
  if (active == cuda::everyone) return ::__shfl_sync(cuda::everyone, word, from);
  const unsigned theirs = ::__shfl_sync(active, word, from);
  return active >> from & 1 ? theirs : 0;
}

template <Op op, unsigned width, class T>
__WB_INLINE T reduce(T value) {
  const unsigned active = cuda::active();
  // Keeps a product from fusing with the first sum, which would make the lanes disagree.
  if constexpr (same<T, float>) asm("" : "+f"(value));
  if (active == cuda::everyone) {
#pragma unroll
    for (unsigned distance = width / 2; distance; distance /= 2) {
      value = apply<op>(value, ::__shfl_xor_sync(cuda::everyone, value, distance));
    }
    return value;
  }
  // By each step, lanes that agree in their low bits hold one value, and any of them can give it.
  const unsigned peers = active & cuda::neighbours<width>();
  unsigned alike = 1u << (lane() & -width);
#pragma unroll 1
  for (unsigned distance = width / 2; distance; distance /= 2) {
    const unsigned holders = peers & alike << ((lane() ^ distance) & (2 * distance - 1));
    const T theirs = ::__shfl_sync(active, value, ::__ffs(holders) - 1);
    value = apply<op>(value, holders ? theirs : identity<op, T>());
    alike |= alike << distance;
  }
  return value;
}

template <Op op, unsigned width, bool inclusive, class T>
__WB_INLINE T prefix(T value) {
  const unsigned active = cuda::active(), place = lane() % width;
  if constexpr (same<T, float>) asm("" : "+f"(value));
  if (active != cuda::everyone) {
    const unsigned peers = active & cuda::neighbours<width>();
    return cuda::scan_alone<op, width>(value, int(lane()) - !inclusive, active, peers);
  }
#pragma unroll
  for (unsigned distance = 1; distance < width; distance *= 2) {
    const T below = ::__shfl_up_sync(cuda::everyone, value, distance);
    if (place >= distance) value = apply<op>(value, below);
  }
  if constexpr (inclusive) return value;
  const T below = ::__shfl_up_sync(cuda::everyone, value, 1);
  return place ? below : identity<op, T>();
}

__WB_INLINE Pair multiply_accumulate(Pair a, Pair b, Pair d) {
  // A lane's bits 1, 2 and 4 are its row, and its bits 0 and 3 its pair of columns.
  const unsigned active = cuda::active(), row = lane() & 0b10110, column = lane() & 0b01001;
#pragma unroll
  for (unsigned k = 0; k < 8; ++k) {
    const unsigned in_row = row | (k >> 1 & 1) | (k & 4) << 1;
    const unsigned in_column = column | (k & 3) << 1 | (k & 4) << 2;
    const float left = ::__shfl_sync(active, k % 2 ? a.second : a.first, in_row);
    d.first = ::fmaf(left, ::__shfl_sync(active, b.first, in_column), d.first);
    d.second = ::fmaf(left, ::__shfl_sync(active, b.second, in_column), d.second);
  }
  return d;
}

}  // namespace __wb
