// What a kernel is also compiled with in a check. The hooks are in instrument/checker/hooks.cpp.
#pragma once

extern "C" {

// The rewriter turns these into calls that know their lines.
void __wb_assertion_fails();
void __wb_lane_is_outside(int lane);

extern long __wb_rounds_left;
void __wb_look_at_clock(unsigned site);
void __wb_wrapped(long exact, long got, long left, long right, unsigned site);

// Only the rewriter calls these. They are inlined, so that the usual case costs no call.
__WB_FOR_PASSES void __wb_round(unsigned site) {
  if (--__wb_rounds_left < 0) __wb_look_at_clock(site);
}

__WB_FOR_PASSES void __wb_may_wrap(long exact, long got, long left, long right, unsigned site) {
  if (exact != got) __wb_wrapped(exact, got, left, right, site);
}

}  // extern "C"

#undef __wb_assert
#define __wb_assert(...) ((__VA_ARGS__) ? (void)0 : __wb_assertion_fails())
#undef __WB_LANE_OF_THREE
#define __WB_LANE_OF_THREE(lane) (lane != 3 ? (void)0 : __wb_lane_is_outside(lane))
