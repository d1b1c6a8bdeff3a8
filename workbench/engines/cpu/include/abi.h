// What the runtime and a compiled kernel share. It follows target.h.
#pragma once

namespace __wb {

constexpr unsigned max_threads = 1024;
constexpr unsigned max_path = 80;

// At a SIMD call, lanes leave their operands in rows of words, a column for each thread, and find
// their results in the last two rows. Rows are padded so that they fall in different cache sets.
constexpr unsigned word_rows = 8, result_row = 6, row_length = max_threads + 16;

// Runs once for a SIMD call. `words` is lane 0's column, and `active` has a bit for each lane.
using Combine = void (*)(unsigned* words, unsigned active);

// The flags of a meeting that only keeps lanes in step. It ends no turn.
constexpr unsigned in_step = 256;

struct Group;

// A stack, and the thread that runs on it.
struct alignas(64) Fiber {
  void* stack;  // Where it was suspended.
  Group* group;
  Combine combine;  // Of the SIMD call that it waits at; null at a simd_barrier.
  unsigned flags;   // Of the barrier that it waits at.
  unsigned polls;   // How often it has looked at an atomic.
  Place place;
  // How far it has come, to be compared as a word is in a dictionary. See reconvergence.py.
  unsigned path_length, path[max_path];
};

enum class Wait : unsigned { barrier, simd, turn, exit };

// A kernel's library may export one of these as `__wb_hooks`, to follow its launches. They then run
// on one thread. Any hook may be null.
struct Hooks {
  void (*begin_group)(Group*);
  void (*end_group)(Group*);
  // The threads in `group->at_barrier` are about to go on. The rest have exited.
  void (*barrier)(Group*);
  // The `active` lanes of this SIMD group are about to have their call combined, and go on.
  void (*simd)(Group*, unsigned simd_group, unsigned active);
  // Lanes of this SIMD group met only to stay in step, and are about to go on.
  void (*step)(Group*, unsigned simd_group);
};

// The threadgroup that one of the host's threads is running.
struct Group {
  unsigned words[word_rows * row_length];
  Place place;  // Without `thread` and `index`.
  unsigned threads;
  void* const* buffers;
  void* threadgroups[32];  // The [[threadgroup(n)]] parameters, which lie in `memory`.
  char* memory;            // Threadgroup memory.
  char* scratch;           // Where loops over threads keep each thread's values.
  void (*wait)(Fiber*, Wait);
  void (*print)(Fiber*, const char* format, const unsigned long* arguments, unsigned count);

  // The scheduler's, and the hooks' to read.
  void (*thread)(Fiber*);
  const Hooks* hooks;
  Fiber* fibers;  // One for each thread. The one before them is the host thread's own.
  unsigned simd_groups;
  unsigned turn;   // The SIMD group that is running.
  unsigned ready;  // Its lanes that are still to run in this turn.
  // By SIMD group, a bit for each lane.
  unsigned runnable[32], at_simd[32], at_barrier[32];
  unsigned stepping[32];  // Those of `at_simd` whose meeting is `in_step`.
};

// All stacks lie in one aligned region, which starts with the table of their fibers. So the stack
// pointer tells which fiber is running, with no thread-local storage and no extra argument.
constexpr unsigned long stack_spacing = 1 << 20, stack_count = 1 << 14;
constexpr unsigned long stack_region = stack_spacing * stack_count;

__WB_INLINE const void* stack_pointer() {
  const void* stack;
#ifdef __aarch64__
  asm("mov %0, sp" : "=r"(stack));
#else
  asm("mov %%rsp, %0" : "=r"(stack));
#endif
  return stack;
}

__WB_INLINE Fiber* fiber_at(const void* stack) {
  auto address = reinterpret_cast<unsigned long>(stack);
  return reinterpret_cast<Fiber*>(address & -stack_region) + address % stack_region / stack_spacing;
}

}  // namespace __wb
