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

// Keeps the lanes that give the same answer. uniform.py drops the line where they all must.
__WB_INLINE void part(bool answer) {
  asm volatile(
      "/* part %0 */ { .reg .pred yes, all; .reg .b32 taken;"
      " setp.ne.b32 yes, %0, 0; setp.eq.b32 all, __wb_lanes, -1; @all bra whole;"
      " vote.sync.ballot.b32 taken, yes, __wb_lanes; bra voted;"
      " whole: vote.sync.ballot.b32 taken, yes, -1;"
      " voted: @!yes not.b32 taken, taken; and.b32 __wb_lanes, __wb_lanes, taken; }" ::"r"(
          unsigned(answer)));
}

// The same, for those among `lanes` that have come to one label.
__WB_INLINE void part(unsigned label, unsigned lanes) {
  asm volatile("/* part %0 */ match.any.sync.b32 __wb_lanes, %0, %1;" ::"r"(label), "r"(lanes));
}

// Waiting for a mask that is not a constant is slow, and the lanes are nearly always together.
__WB_INLINE void join(unsigned lanes) {
  if (lanes & ~::__activemask()) ::__syncwarp(lanes);
  asm volatile("" ::: "memory");
}

// Whether the kernel has any step of steps.py. It is defined after the kernel.
__WB_INLINE bool has_steps();

// A step inside a branch waits only for the lanes that took it. The vote waits for the others, so
// their stores must stay ahead of it.
__WB_INLINE void before_parting() {
  if (has_steps()) asm volatile("" ::: "memory");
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

// widen.py drops one that has nothing to wait for.
__WB_INLINE void simd_barrier(unsigned) { asm volatile("bar.warp.sync __wb_lanes;" ::: "memory"); }

// Keeps the lanes that go the same way as this one. A vector of conditions is no branch.
template <class T>
__WB_INLINE T branch(T condition) {
  if constexpr (!__is_class(T) || narrow::is_narrow<T>) {
    cuda::before_parting();
    cuda::part(bool(condition));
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

  __WB_INLINE Scope* open() { return cuda::before_parting(), choosing = true, this; }
  __WB_INLINE void arrive(unsigned label) {
    if (choosing) cuda::part(label, lanes);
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

// The lanes that take an `else` wait for those that took its `if`.
struct Turns {
  const unsigned lanes = cuda::active();
  bool done = false;

  __WB_INLINE void wait() {
    if (!done) cuda::join(lanes);
    done = true;
  }
  __WB_INLINE ~Turns() { wait(); }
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

// `a = (Copy(), b)` reads b before the step that stands with a. C++ does so only for a scalar.
struct Copy {
  template <class T, typename narrow::Only<__is_class(T) && __is_trivially_copyable(T)>::type = 0>
  __WB_INLINE constexpr auto operator,(const T& value) const -> decltype(narrow::copy(value)) {
    return value;
  }
};

// A probe's notes to sharing.py. No access is moved, merged or dropped across a step.
template <int step>
__WB_INLINE void note() {
  asm volatile("// probe %0" ::"n"(step) : "memory");
}
#define __WB_PROBE(step) (__builtin_is_constant_evaluated() ? void() : __wb::note<step>())

struct Frame {
  __WB_INLINE Frame() { asm volatile("// probe enter" ::: "memory"); }
  __WB_INLINE ~Frame() { asm volatile("// probe leave" ::: "memory"); }
};

}  // namespace __wb

__WB_INLINE void __wb_in_step() { __wb::cuda::join(__wb::cuda::active()); }
