// Barriers that only part of a group reaches, and SIMD calls that need lanes which are not there.
#pragma once

namespace {

bool has(const unsigned* lanes, unsigned thread) { return lanes[thread / 32] >> thread % 32 & 1; }

// Whether `thread` went round the barrier that `first` waits at, when that one did not.
bool went_round(const Thread& thread, const Thread& first) {
  return thread.skips > first.skips && thread.skip_first <= first.site &&
         first.site <= thread.skip_last;
}

void diverge(Fault fault, const Group& group, unsigned first, unsigned other, unsigned other_site) {
  unsigned site = threads[first].site;
  Record& record =
      log(fault, objects[0], 0, group.threads, stamp_of(site, first), stamp_of(other_site, other));
  for (unsigned i = 0; record.count == 1 && i < group.threads; ++i) {
    bool here = has(group.at_barrier, i) && threads[i].site == site;
    record.arrived[i / 32] |= (here && !went_round(threads[i], threads[first])) << i % 32;
  }
}

// A thread that is not at a barrier has exited. One that is at the same barrier may still be in a
// later round of its loop.
void check_barrier(const Group& group) {
  constexpr unsigned none = max_threads;
  unsigned first = none, elsewhere = none, skipped = none, exited = none;
  for (unsigned i = 0; i < group.threads; ++i) {
    if (!has(group.at_barrier, i)) continue;
    if (first == none || threads[i].skips < threads[first].skips) first = i;
  }
  for (unsigned i = group.threads; i--;) {
    Thread& thread = threads[i];
    bool waiting = has(group.at_barrier, i);
    if (waiting && thread.site != threads[first].site) {
      elsewhere = i;
    } else if (went_round(thread, threads[first])) {
      skipped = i, thread.excused = true;
    } else if (!waiting && !thread.excused) {
      exited = i;
    }
  }
  if (elsewhere != none) {
    diverge(different_barriers, group, first, elsewhere, threads[elsewhere].site);
  } else if (skipped != none) {
    diverge(skipped_barrier, group, first, skipped, 0);
  } else if (exited != none) {
    diverge(exited_before_barrier, group, first, exited, 0);
  }
  for (unsigned i = 0; i < group.threads; ++i) {
    threads[i].skips = 0;
    threads[i].excused |= elsewhere != none && has(group.at_barrier, i);
  }
}

unsigned lane_poison;

// The guess is the lane's own value, which is what a neighbour's is usually compared with.
void shuffle_with_poison(unsigned* words, unsigned active) {
  for (unsigned i = 0; i < 32; ++i) {
    unsigned from = words[row_length + i] % 32;
    unsigned poison = lane_poison == guess ? words[i] : lane_poison * 0x01010101u;
    words[result_row * row_length + i] = active >> from & 1 ? words[from] : poison;
  }
}

void log_lane(Fault fault, unsigned thread, unsigned from, unsigned active) {
  Stamp stamp = stamp_of(threads[thread].site, thread);
  Record& record = log(fault, objects[0], from, 32, stamp, stamp_of(0, thread / 32 * 32 + from));
  if (record.count == 1) record.arrived[0] = active;
}

// Every lane holds a part of each matrix.
void check_product(const Group&, unsigned first, unsigned active) {
  log_lane(partial_product, first + __builtin_ctz(active), __builtin_ctz(~active), active);
}

void check_shuffle(const Group& group, unsigned first, unsigned active) {
  for (unsigned rest = active; rest; rest &= rest - 1) {
    unsigned thread = first + __builtin_ctz(rest), from = group.words[row_length + thread] % 32;
    if (!(active >> from & 1)) log_lane(inactive_lane, thread, from, active);
  }
  unsigned leader = first + __builtin_ctz(active);
  lane_poison = poisons[threads[leader].site];
  if (lane_poison) group.fibers[leader].combine = shuffle_with_poison;
}

}  // namespace
