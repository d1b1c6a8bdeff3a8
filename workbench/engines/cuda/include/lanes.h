// The lanes that are active, as an Apple SIMD group would have them. lanes.py adds the calls that
// follow them through the kernel's branches, and every SIMD call then waits for exactly those.
#pragma once

#define __WB_COLLECTIVE __attribute__((always_inline))

namespace __wb {
namespace cuda {

constexpr unsigned everyone = 0xffffffff;

// CUDA C has no variable that belongs to a thread across calls, but PTX does once all is inlined.
__WB_INLINE unsigned active() {
  unsigned lanes;
  asm volatile("mov.b32 %0, __wb_lanes;" : "=r"(lanes));
  return lanes;
}
__WB_INLINE void activate(unsigned lanes) { asm volatile("mov.b32 __wb_lanes, %0;" ::"r"(lanes)); }

// The assembler drops all of this from a kernel that never asks.
__WB_INLINE void start(unsigned threads) {
  asm volatile(".reg .b32 __wb_lanes;");
  activate(threads < 32 ? (1u << threads) - 1 : everyone);
}

__WB_INLINE unsigned vote(unsigned lanes, bool yes) {
  return lanes == everyone ? ::__ballot_sync(everyone, yes) : ::__ballot_sync(lanes, yes);
}

// A barrier on a Mac counts SIMD groups, and here it counts threads. So lanes that skip one wait
// at the end of the statement, and arrive at each barrier that the rest of their warp reaches.
// Lanes at a barrier and lanes that wait meet in these two votes, from different instructions.
struct Meeting {
  bool at_barrier;
  unsigned with_me;

  __WB_INLINE Meeting(unsigned waiting_for)
      : at_barrier(::__any_sync(everyone, !waiting_for)),
        with_me(::__match_any_sync(everyone, waiting_for)) {}
};

}  // namespace cuda

__WB_INLINE void barrier(unsigned flags) {
  // A kernel that hands data to another group relies on a device barrier to publish it.
  if (flags & 1) ::__threadfence();
  if (cuda::active() != cuda::everyone) cuda::Meeting(0);
  ::__barrier_sync(0);
}

__WB_INLINE void simd_barrier(unsigned) { ::__syncwarp(cuda::active()); }

// Keeps the lanes that go the same way as this one. A vector of conditions is no branch.
template <class T>
__WB_INLINE T branch(T condition) {
  if constexpr (!__is_class(T) || narrow::is_narrow<T>) {
    const unsigned lanes = cuda::active(), taken = cuda::vote(lanes, bool(condition));
    cuda::activate(condition ? taken : lanes & ~taken);
  }
  return condition;
}

// Every lane that enters a statement leaves through this, also by a jump, which `leaving` names.
// The statement is where jumps of kind `ends` land. It `votes` if others may cross it.
template <bool has_barrier, bool votes, int ends>
struct Scope {
  int& leaving;
  const unsigned lanes = cuda::active();
  bool choosing = false;  // In a switch, and not yet at a label.

  __WB_INLINE Scope* open() { return choosing = true, this; }
  __WB_INLINE void arrive(unsigned label) {
    if (choosing) cuda::activate(::__match_any_sync(lanes, label));
    choosing = false;
  }

  __WB_INLINE ~Scope() {
    arrive(0);
    if (has_barrier && cuda::active() != lanes) {
      while (true) {
        const cuda::Meeting meeting(lanes);
        if (meeting.at_barrier) ::__barrier_sync(0);
        if (meeting.with_me == lanes) break;
      }
    }
    if (leaving == ends) leaving = 0;
    cuda::activate(lanes);
    if (votes) branch(leaving);
  }
};

// `(Rejoin(), branch(c) ? a : b)`.
struct Rejoin {
  const unsigned lanes = cuda::active();
  bool done = false;

  template <class T>
  __WB_INLINE T operator,(T value) {
    cuda::activate(lanes);
    done = true;
    return value;
  }
  __WB_INLINE ~Rejoin() {
    if (!done) cuda::activate(lanes);  // The value was void.
  }
};

}  // namespace __wb
