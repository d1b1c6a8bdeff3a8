// The checker's state, and its log.
#pragma once

namespace {

// Who made an access, where and when. Later ones compare greater, and zero is none.
using Stamp = unsigned long;
constexpr Stamp tick = 1 << 30;
constexpr Stamp repeated = 1;  // A write that raced with one of the same value.

__WB_INLINE unsigned thread_of(Stamp stamp) { return stamp >> 2 & 1023; }
__WB_INLINE unsigned site_of(Stamp stamp) { return stamp >> 12 & (1 << 18) - 1; }

// Enough of the accesses that may overlap one another to find a race with any of them.
struct Pairing {
  Stamp first, second;
};
// `atomic_writes` has both stores and updates.
enum Sharing { plain_reads, atomic_reads, atomic_writes, atomic_stores, sharings };

// What a barrier may order: device memory, threadgroup memory and textures, as in mem_flags.
constexpr unsigned texture = 2, fences = 3;

struct alignas(128) Object : Memory {
  unsigned fence;  // Which of them it is, if it is shared.
  // Shared memory has a cell for each `1 << shift` bytes, as fine as its accesses need.
  unsigned shift;
  size_t plain_size;  // Of a cell, while there are plain reads and no atomic writes.
  Stamp* writes;
  Pairing* shared[sharings];  // Null until there is such an access.
  unsigned writer;            // The site of a write.
  unsigned char* written;     // For each byte of a local that starts unset.
  bool* dead;                 // By thread, for a local that a pointer may outlive.
}* objects;

// What stands between an atomic and the accesses on its own side.
enum Order : unsigned char { unordered, unfenced, fenced };
constexpr unsigned any_atomic = 1 << fences;
constexpr unsigned across_groups = 16;  // Among a fence's flags. See target.h.

struct Thread {
  Stamp synced[fences];  // By fence: its last simdgroup_barrier.
  Stamp wrote[16];  // Its last write at some sites.
  Stamp fenced_at[fences], released[fences];
  Stamp fenced_across_groups;
  unsigned acquired;  // `any_atomic`, and the flags of each fence that it has passed since.
  bool excused;
  unsigned loop;                          // See clock.h.
  unsigned strays;                        // Its accesses out of bounds.
  unsigned site;                          // Of the barrier or SIMD call that it waits at.
  unsigned skips, skip_first, skip_last;  // The barriers that it went round since its last.
} threads[max_threads];

// What a group did before `released` is handed over to whoever then looks at an atomic.
struct Past {
  Stamp start, released, fenced;
}* past;

Stamp now, group_start;
Stamp barrier_at[fences];  // By fence: the last barrier that named it.
Stamp bare_barrier_at;  // The last that named no memory.
Stamp met_at[32];       // By SIMD group: when its lanes last waited for each other.
Stamp unbroken_since;   // The group's start, or its last barrier of any kind.
Stamp any_simd_barrier_at, any_barrier_at;
unsigned any_barrier;  // The site of the last.

// Packed by log.py. The numbers of the groups follow it, and then the poisons.
struct Options {
  double seconds;
  size_t group_count;  // Zero runs every group.
  unsigned first_texture, end_of_textures;  // Among the objects.
  size_t admitted;     // This and the rest are for numbers.h.
  unsigned focus, of_infinities;
} options;
const unsigned char* poisons;  // By site: what it gets in place of a byte that is unknown.

// Read by log.py.
enum Fault : unsigned {
  out_of_bounds,
  read_only,
  out_of_row,
  misaligned,
  missing_lane,
  dead_local,
  race_between_groups,
  race_in_group,
  race_in_simd_group,
  race_at_once,
  race_of_same_value,
  same_value_at_once,
  race_past_atomic,
  race_past_bare_barrier,
  race_of_atomics,
  different_barriers,
  skipped_barrier,
  exited_before_barrier,
  inactive_lane,
  partial_product,
  unset_read,
  no_return,
  assertion,
  overflow,
  fast_tanh,
  not_finite,
  timeout,
  outside_texture,
};

constexpr unsigned max_examples = 32;

struct Example {
  size_t group, other_group;
  unsigned thread, other_thread;
  long offset;
};

struct Record {
  Fault fault;
  unsigned object, site, other_site;
  size_t count;
  size_t size;           // Of the first access.
  unsigned barrier;      // The site of one that lay between, but named other memory.
  short too_early;       // Whether a read came before the first write.
  short endless;         // Whether the check stopped here.
  double numbers[4];     // A result and its operands.
  unsigned arrived[32];  // By SIMD group, a bit for each lane.
  Example examples[max_examples];
};

Table<Record> faults;
bool stopped;  // A thread was cut short, so what the others then do says nothing.

[[noreturn]] void exit_for_good() {
  for (Fiber* self = fiber_at(stack_pointer());;) self->group->wait(self, Wait::exit);
}

size_t group_of(Stamp stamp) {
  size_t low = 0, high = groups_begun;
  while (high - low > 1) (past[(low + high) / 2].start <= stamp ? low : high) = (low + high) / 2;
  return low;
}

__WB_INLINE Stamp stamp_of(unsigned site, unsigned thread) {
  return now | site << 12 | thread << 2;
}

// `other` is the access or the thread that `stamp` conflicts with.
RARE Record& log(Fault fault, const Object& object, long offset, size_t size, Stamp stamp,
                 Stamp other) {
  static Record ignored;
  if (stopped) return ignored;
  unsigned long number = &object - objects;
  unsigned site = site_of(stamp), other_site = site_of(other);
  Record& record = faults[((number << 18 | site) << 18 | other_site) << 5 | fault];
  if (!record.count) record = {fault, unsigned(number), site, other_site, 0, size};
  if (record.count < max_examples) {
    record.examples[record.count] = {group_of(stamp), group_of(other), thread_of(stamp),
                                     thread_of(other), offset};
  }
  ++record.count;
  return record;
}

}  // namespace
