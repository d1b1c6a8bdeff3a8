// Barriers, and guards that bring a warp's lanes together again as an Apple SIMD group's are.
#pragma once

namespace __wb {

// A barrier on a Mac counts SIMD groups, and here it counts threads. So lanes that skip one wait
// at the end of the statement, and arrive at each barrier that the rest of their warp reaches.
// Lanes at a barrier and lanes that wait meet in these two votes, from different instructions.
struct Meeting {
  bool at_barrier;
  unsigned with_me;

  __WB_INLINE Meeting(unsigned waiting_for)
      : at_barrier(::__any_sync(cuda::everyone, !waiting_for)),
        with_me(::__match_any_sync(cuda::everyone, waiting_for)) {}
};

__WB_INLINE void barrier(unsigned flags) {
  // A kernel that hands data to another group relies on a device barrier to publish it.
  if (flags & 1) ::__threadfence();
  if (::__activemask() != cuda::everyone) Meeting(0);
  ::__barrier_sync(0);
}

// Every lane that enters a statement leaves it through the destructor, also by a jump.
template <bool has_barrier>
struct Join {
  const unsigned lanes = ::__activemask();

  __WB_INLINE ~Join() {
    if (has_barrier && ::__activemask() != lanes) {
      while (true) {
        const Meeting meeting(lanes);
        if (meeting.at_barrier) ::__barrier_sync(0);
        if (meeting.with_me == lanes) break;
      }
    }
    ::__syncwarp(lanes);
  }
};

}  // namespace __wb
