// SIMD calls on warps.
#pragma once

namespace __wb {
namespace cuda {

// Tensor cores have a matrix's row in bits 2 to 4 of a lane's number, and Apple in bits 1, 2 and 4.
// So a kernel with matrices gives each of Metal's lanes to the card's lane that holds the same
// elements. The masks of lanes.h stay the card's. This is defined after the kernel.
__WB_INLINE bool is_renumbered();

__WB_INLINE unsigned on_card(unsigned lane) {
  return is_renumbered() ? (lane & 0b10001) | (lane << 1 & 0b01100) | (lane >> 2 & 0b00010) : lane;
}

__WB_INLINE unsigned in_metal(unsigned lane) {
  return is_renumbered() ? (lane & 0b10001) | (lane >> 1 & 0b00110) | (lane << 2 & 0b01000) : lane;
}

__WB_INLINE unsigned mask_in_metal(unsigned lanes) {
  if (!is_renumbered()) return lanes;
  unsigned mask = 0;
#pragma unroll
  for (unsigned lane = 0; lane < 16; lane += 2) mask |= (lanes >> on_card(lane) & 0x30003) << lane;
  return mask;
}

template <class T>
__WB_INLINE T read(unsigned active, T value, unsigned lane) {
  return ::__shfl_sync(active, value, on_card(lane));
}

template <class T>
__WB_INLINE T read_below(T value, unsigned distance) {
  if (is_renumbered()) return read(everyone, value, lane() - distance);
  return ::__shfl_up_sync(everyone, value, distance);
}

// What a scan of `span` lanes, ending at lane `last`, holds there. Inactive lanes cannot pass a
// running value on, so each lane works all of it out for itself.
template <Op op, unsigned span, class T>
__WB_INLINE T scan_alone(T value, int last, unsigned active, unsigned peers) {
  if constexpr (span == 1) {
    const T theirs = read(active, value, last);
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
  return cuda::in_metal(index);
}

__WB_INLINE unsigned ballot(bool vote) {
  return cuda::mask_in_metal(cuda::vote(cuda::active(), vote));
}

__WB_INLINE unsigned shuffle(unsigned word, unsigned from) {
  const unsigned active = cuda::active();
  if (active == cuda::everyone) return cuda::read(cuda::everyone, word, from);
  const unsigned theirs = cuda::read(active, word, from);
  return active >> cuda::on_card(from) & 1 ? theirs : 0;
}

template <Op op, unsigned width, class T>
__WB_INLINE T reduce(T value) {
  const unsigned active = cuda::active();
  // Keeps a product from fusing with the first sum, which would make the lanes disagree.
  if constexpr (same<T, float>) asm("" : "+f"(value));
  if (active == cuda::everyone) {
#pragma unroll
    for (unsigned distance = width / 2; distance; distance /= 2) {
      value = apply<op>(value, ::__shfl_xor_sync(cuda::everyone, value, cuda::on_card(distance)));
    }
    return value;
  }
  // By each step, lanes that agree in their low bits hold one value, and any of them can give it.
  const unsigned peers = cuda::mask_in_metal(active) & cuda::neighbours<width>();
  unsigned alike = 1u << (lane() & -width);
#pragma unroll 1
  for (unsigned distance = width / 2; distance; distance /= 2) {
    const unsigned holders = peers & alike << ((lane() ^ distance) & (2 * distance - 1));
    const T theirs = cuda::read(active, value, ::__ffs(holders) - 1);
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
    const unsigned peers = cuda::mask_in_metal(active) & cuda::neighbours<width>();
    return cuda::scan_alone<op, width>(value, int(lane()) - !inclusive, active, peers);
  }
#pragma unroll
  for (unsigned distance = 1; distance < width; distance *= 2) {
    const T below = cuda::read_below(value, distance);
    if (place >= distance) value = apply<op>(value, below);
  }
  if constexpr (inclusive) return value;
  const T below = cuda::read_below(value, 1);
  return place ? below : identity<op, T>();
}

// matrices.py replaces the line. Until then it only keeps its operands alive.
__WB_INLINE Pair multiply_accumulate(Pair a, Pair b, Pair c) {
  Pair d;
  asm volatile(
      "/* multiply {%0, %1}, %2, %3, %4, %5, %6, %7 */ bar.warp.sync __wb_lanes;"
      " fma.rn.f32 %0, %2, %4, %6; fma.rn.f32 %1, %3, %5, %7;"
      : "=f"(d.first), "=f"(d.second)
      : "f"(a.first), "f"(a.second), "f"(b.first), "f"(b.second), "f"(c.first), "f"(c.second));
  return d;
}

}  // namespace __wb
