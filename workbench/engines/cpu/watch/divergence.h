// Barriers that only part of a group reaches, and shuffles from lanes that are not there.
#pragma once

namespace {

bool has(const unsigned* lanes, unsigned thread) { return lanes[thread / 32] >> thread % 32 & 1; }

void diverge(Fault fault, const Group& group, unsigned first, unsigned other, unsigned other_site) {
  unsigned site = threads[first].site;
  Record& record =
      log(fault, objects[0], 0, group.threads, stamp_of(site, first), stamp_of(other_site, other));
  for (unsigned i = 0; record.count == 1 && i < group.threads; ++i) {
    record.arrived[i / 32] |= (has(group.at_barrier, i) && threads[i].site == site) << i % 32;
  }
}

// A thread that is not at a barrier has exited. That is an error if it went round this barrier on
// its way, when those here did not.
void check_barrier(const Group& group) {
  unsigned first = 0, elsewhere = max_threads, skipped = max_threads, exited = max_threads;
  while (!has(group.at_barrier, first)) ++first;
  unsigned site = threads[first].site, skips = threads[first].skips;
  for (unsigned i = group.threads; i--;) {
    Thread& thread = threads[i];
    if (has(group.at_barrier, i)) {
      if (thread.site != site) elsewhere = i;
      thread.skips = 0;
    } else if (thread.skips > skips && thread.skip_first <= site && site <= thread.skip_last) {
      skipped = i, thread.excused = true;
    } else if (!thread.excused) {
      exited = i;
    }
  }
  if (elsewhere < max_threads) {
    diverge(different_barriers, group, first, elsewhere, threads[elsewhere].site);
    for (unsigned i = 0; i < group.threads; ++i) threads[i].excused |= has(group.at_barrier, i);
  } else if (skipped < max_threads) {
    diverge(skipped_barrier, group, first, skipped, 0);
  } else if (exited < max_threads) {
    diverge(exited_before_barrier, group, first, exited, 0);
  }
}

void check_shuffle(const Group& group, unsigned first, unsigned active) {
  for (unsigned rest = active; rest; rest &= rest - 1) {
    unsigned thread = first + __builtin_ctz(rest), from = group.words[row_length + thread] % 32;
    if (active >> from & 1) continue;
    Stamp stamp = stamp_of(threads[thread].site, thread);
    Record& record = log(inactive_lane, objects[0], from, 32, stamp, stamp_of(0, first + from));
    if (record.count == 1) record.arrived[0] = active;
  }
}

}  // namespace
