// Runs a threadgroup as one fiber for each thread.
//
// SIMD groups take turns. In its turn a SIMD group runs some of its lanes, one after another, until
// each waits again. When none has anything to run, those at a barrier go on.
#pragma once

// Suspends the caller, leaving its stack pointer in `from`, and resumes the stack `to`.
extern "C" void __wb_switch(void** from, void* to) asm("__wb_switch");

#if defined(__x86_64__)
constexpr int saved_words = 8, resume_word = 6;
asm(R"(
.text
.p2align 4
__wb_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
#elif defined(__aarch64__)
constexpr int saved_words = 20, resume_word = 11;
asm(R"(
.text
.p2align 4
__wb_switch:
  stp x19, x20, [sp, #-160]!
  stp x21, x22, [sp, #16]
  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]
  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x21, x22, [sp, #16]
  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]
  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x19, x20, [sp], #160
  ret
)");
#else
#error "the CPU engine runs on x86-64 and 64-bit Arm"
#endif

namespace {

// Makes the next switch to `fiber` enter `start`, which never returns.
void rewind(Fiber& fiber, char* top, void (*start)()) {
  void** stack = reinterpret_cast<void**>(top) - saved_words;
  stack[resume_word] = reinterpret_cast<void*>(start);
  fiber.stack = stack;
}

int compare_paths(const Fiber& a, const Fiber& b) {
  unsigned shared = a.path_length < b.path_length ? a.path_length : b.path_length;
#pragma clang loop unroll(disable)
  for (unsigned i = 0; i < shared; ++i) {
    if (a.path[i] != b.path[i]) return a.path[i] < b.path[i] ? -1 : 1;
  }
  return 0;
}

// Of the lanes that wait at SIMD calls, those at the earliest one. The others wait to be joined.
unsigned earliest(const Fiber* lanes, unsigned waiting) {
  unsigned chosen = waiting & -waiting;
  for (unsigned rest = waiting ^ chosen; rest; rest &= rest - 1) {
    int order = compare_paths(lanes[__builtin_ctz(rest)], lanes[__builtin_ctz(chosen)]);
    if (order < 0) chosen = 0;
    if (order <= 0) chosen |= rest & -rest;
  }
  return chosen;
}

bool finish_step(Group& group, unsigned active) {
  group.stepping[group.turn] ^= active;
  if (group.hooks && group.hooks->step) group.hooks->step(&group, group.turn);
  return true;
}

// Gives the turn to the next SIMD group that can run, if there is one.
bool pass_turn(Group& group) {
  for (unsigned tried = 0; tried < group.simd_groups; ++tried) {
    unsigned turn = group.turn = group.turn + 1 < group.simd_groups ? group.turn + 1 : 0;
    if (group.runnable[turn]) {
      group.ready = group.runnable[turn];
      group.runnable[turn] = 0;
      return true;
    }
    if (group.at_simd[turn]) {
      const Fiber* lanes = group.fibers + 32 * turn;
      unsigned active = group.ready = earliest(lanes, group.at_simd[turn]);
      group.at_simd[turn] ^= active;
      if (group.stepping[turn] & active) return finish_step(group, active);
      if (group.hooks && group.hooks->simd) group.hooks->simd(&group, turn, active);
      if (Combine combine = lanes[__builtin_ctz(active)].combine) {
        combine(group.words + 32 * turn, active);
      }
      return true;
    }
  }
  return false;
}

// Lanes that met only to stay in step go on in the same turn, as if they had never stopped.
bool take_step(Group& group) {
  unsigned turn = group.turn;
  if (turn == group.simd_groups || !group.stepping[turn] || group.runnable[turn]) return false;
  unsigned active = earliest(group.fibers + 32 * turn, group.at_simd[turn]);
  if (!(group.stepping[turn] & active)) return false;
  group.ready = active;
  group.at_simd[turn] ^= active;
  return finish_step(group, active);
}

// A barrier does not wait for threads that have exited.
bool lift_barrier(Group& group) {
  unsigned waiting = 0;
  for (unsigned i = 0; i < group.simd_groups; ++i) waiting |= group.at_barrier[i];
  if (!waiting) return false;
  if (group.hooks && group.hooks->barrier) group.hooks->barrier(&group);
  for (unsigned i = 0; i < group.simd_groups; ++i) {
    group.runnable[i] = group.at_barrier[i];
    group.at_barrier[i] = 0;
  }
  group.turn = group.simd_groups;
  return pass_turn(group);
}

__attribute__((noinline)) bool find_work(Group& group) {
  return take_step(group) || pass_turn(group) || lift_barrier(group);
}

// The host thread's own fiber comes last.
__WB_INLINE Fiber* next_fiber(Group& group) {
  if (!group.ready && !find_work(group)) return group.fibers - 1;
  unsigned lane = __builtin_ctz(group.ready);
  group.ready &= group.ready - 1;
  Fiber* next = group.fibers + 32 * group.turn + lane;
  // A group's stacks do not fit in the cache or the TLB, so fetch what is likely to run soon.
  __builtin_prefetch(next[2].stack);
  __builtin_prefetch(static_cast<char*>(next[2].stack) + 64);
  __builtin_prefetch(next + 4);
  __builtin_prefetch(&next[4].place.index);
  return next;
}

void wait(Fiber* self, Wait reason) {
  Group& group = *self->group;
  unsigned lane = 1u << self->place.index % 32;
  if (reason == Wait::barrier) group.at_barrier[group.turn] |= lane;
  if (reason == Wait::simd) group.at_simd[group.turn] |= lane;
  if (reason == Wait::simd && self->flags == in_step) group.stepping[group.turn] |= lane;
  if (reason == Wait::turn) group.runnable[group.turn] |= lane;
  Fiber* next = next_fiber(group);
  if (next != self) __wb_switch(&self->stack, next->stack);
}

// It stays to be the same thread of the next group: returns are then predicted, and starts cheap.
[[noreturn]] void run_thread() {
  char here;
  for (Fiber* self = fiber_at(&here);; wait(self, Wait::exit)) self->group->thread(self);
}

void start_fibers(Group& group, unsigned count) {
  for (Fiber* fiber = group.fibers; fiber < group.fibers + count; ++fiber) {
    fiber->group = &group;
    rewind(*fiber, stack_top(fiber), run_thread);
  }
}

void run_fibers(Group& group) {
  const Place& place = group.place;
  unsigned index = 0;
  for (unsigned z = 0; z < place.group_size[2]; ++z) {
    for (unsigned y = 0; y < place.group_size[1]; ++y) {
      for (unsigned x = 0; x < place.group_size[0]; ++x, ++index) {
        Fiber& fiber = group.fibers[index];
        fiber.place = place;
        fiber.place.thread[0] = x, fiber.place.thread[1] = y, fiber.place.thread[2] = z;
        fiber.place.index = index;
        fiber.path_length = fiber.polls = 0;
      }
    }
  }
  for (unsigned i = 0; i < group.simd_groups; ++i) {
    unsigned lanes = group.threads - 32 * i;
    group.runnable[i] = lanes < 32 ? (1u << lanes) - 1 : ~0u;
  }
  group.turn = group.simd_groups;
  if (group.hooks && group.hooks->begin_group) group.hooks->begin_group(&group);
  __wb_switch(&group.fibers[-1].stack, next_fiber(group)->stack);
  if (group.hooks && group.hooks->end_group) group.hooks->end_group(&group);
}

}  // namespace
