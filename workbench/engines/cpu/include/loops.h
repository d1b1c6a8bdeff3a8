// What the loops over a group's threads call. See loops/writer.py.
#pragma once

extern "C" {

// The size of every group along each axis, or zero where the grid's edge cuts some short.
extern const unsigned __wb_sizes[3];

// The pass puts values in their place.
__attribute__((const, nothrow)) unsigned __wb_position(unsigned axis);
__attribute__((const, nothrow)) void* __wb_buffer(unsigned number);

__WB_FOR_PASSES unsigned __wb_size(const __wb::Group& group, unsigned axis) {
  return __wb_sizes[axis] ? __wb_sizes[axis] : group.place.group_size[axis];
}

__WB_FOR_PASSES void* __wb_part(__wb::Group& group, int number) {
  if (number == -1) return group.scratch;
  return number == -2 ? group.words : group.buffers[number];
}

// The lowest of the threads' states, and whether all have it.
__WB_FOR_PASSES int __wb_earliest(const int* states, unsigned threads, bool& everyone) {
  int lowest = states[0], highest = states[0];
#pragma clang loop interleave_count(2) unroll(disable)
  for (unsigned long i = 0; i < threads; ++i) {
    lowest = states[i] < lowest ? states[i] : lowest;
    highest = states[i] > highest ? states[i] : highest;
  }
  everyone = lowest == highest;
  return lowest;
}

// Of the SIMD group that starts at `first`, the lanes in `state`, or all if there are no `states`.
__WB_INLINE unsigned __wb_active(unsigned first, unsigned threads, const int* states, int state) {
  typedef int Lanes __attribute__((ext_vector_type(32), aligned(4)));
  typedef bool Votes __attribute__((ext_vector_type(32)));
  unsigned present = threads - first < 32 ? (1u << threads - first) - 1 : ~0u;
  if (!states) return present;
  Lanes here = *reinterpret_cast<const Lanes*>(states + first) == state;
  return present & __builtin_bit_cast(unsigned, __builtin_convertvector(here, Votes));
}

// A SIMD call of those lanes, in each SIMD group.
__attribute__((noinline)) __WB_FOR_PASSES void __wb_combine(__wb::Combine combine, unsigned* words,
                                                            unsigned threads, const int* states,
                                                            int state) {
  for (unsigned first = 0; first < threads; first += 32) {
    unsigned active = __wb_active(first, threads, states, state);
    if (active) combine(words + first, active);
  }
}

}  // extern "C"
