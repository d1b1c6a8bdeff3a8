// Ends a check whose time is up, and finds the loop that a thread is stuck in.
#pragma once

extern "C" {
long __wb_rounds_left;  // Of any loops, before the clock is looked at again.
}

namespace {

constexpr long rounds_between_looks = 1 << 14;
constexpr double observed_seconds = 0.05;

double deadline;
bool timed_out;

double seconds() {
  Time time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.seconds + 1e-9 * time.nanoseconds;
}

void time_out(unsigned site, unsigned thread) {
  stopped = false;
  log(timeout, objects[0], 0, 0, stamp_of(site, thread), 0);
  stopped = timed_out = true;
}

// Past the deadline it watches for a moment. The outermost loop that still goes round is the one
// that does not end, and outer loops have the lower sites.
void look_at_clock(unsigned site) {
  double late = seconds() - deadline;
  __wb_rounds_left = late < 0 ? rounds_between_looks : 0;
  if (late < 0) return;
  unsigned& outermost = threads[running_thread()].loop;
  outermost = outermost ? min(outermost, site) : site;
  if (late < observed_seconds) return;
  if (!timed_out) time_out(outermost, running_thread());
  exit_for_good();
}

}  // namespace
