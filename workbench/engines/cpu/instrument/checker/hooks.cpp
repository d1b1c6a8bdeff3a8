// The listener behind `check`. rewriter.py writes the calls of `__wb_*`.
#include "objects.h"
#include "faults.h"
#include "races.h"
#include "unset.h"
#include "bounds.h"
#include "divergence.h"
#include "numbers.h"
#include "clock.h"

namespace {

constexpr unsigned shuffles = 1u << 29, multiplies = 1u << 30;  // Added to a SIMD call's site.

// Memory changes only just after a hook returns, so the next hook may finish a write's work.
__WB_INLINE void settle() {
  if (straddling.target) settle_straddle();
  if (contested.object) settle_contest();
}

const size_t *next_sampled, *sample_end;

bool is_to_run() {
  if (groups_begun && !timed_out && seconds() > deadline + observed_seconds) time_out(0, 0);
  if (timed_out || !options.group_count) return !timed_out;
  bool is_next = next_sampled < sample_end && *next_sampled == groups_begun;
  next_sampled += is_next;
  return is_next;
}

void begin_group(Group* group) {
  if (!groups_begun) {
    const unsigned* groups = group->place.groups;
    past = pages<Past>(size_t(groups[0]) * groups[1] * groups[2]);
    deadline = seconds() + options.seconds;
  }
  bool runs = is_to_run();
  runs ? enter(*group, objects) : pass_over(*group);
  unbroken_since = group_start = now += tick;
  for (Stamp& last : barrier_at) last = now;
  past[groups_begun - 1].start = now;
  for (Thread* thread = threads; runs && thread < threads + group->threads; ++thread) {
    thread->acquired = 0;
    thread->excused = thread->skips = thread->strays = thread->loop = 0;
  }
}

void end_group(Group*) { settle(); }

void mark_fences(Stamp (&last)[fences], unsigned flags) {
  for (unsigned fence = 0; fence < fences; ++fence) {
    if (flags >> fence & 1) last[fence] = now;
  }
}

void barrier(Group* group) {
  settle();
  check_barrier(*group);
  unsigned flags = 7, acquired = 0;
  for (unsigned i = 0; i < group->threads; ++i) {
    if (!has(group->at_barrier, i)) continue;
    flags &= group->fibers[i].flags, any_barrier = threads[i].site;
    acquired |= threads[i].acquired;
  }
  for (unsigned i = 0; acquired && i < group->threads; ++i) threads[i].acquired = acquired;
  unbroken_since = any_barrier_at = now += tick;
  mark_fences(barrier_at, flags);
  if (!(flags & 3)) bare_barrier_at = now;
}

void step(Group*, unsigned simd_group) {
  settle();
  met_at[simd_group] = now += tick;
}

void simd(Group* group, unsigned simd_group, unsigned active) {
  unsigned first = 32 * simd_group, leader = first + __builtin_ctz(active);
  if (unsigned kind = threads[leader].site & (shuffles | multiplies)) {
    for (unsigned rest = active; rest; rest &= rest - 1) {
      threads[first + __builtin_ctz(rest)].site &= ~kind;
    }
    if (~active) (kind == shuffles ? check_shuffle : check_product)(*group, first, active);
  }
  unsigned flags = group->fibers[leader].flags;
  step(group, simd_group);
  if (!flags) return;
  unbroken_since = any_simd_barrier_at = now;
  for (unsigned rest = active; rest; rest &= rest - 1) {
    mark_fences(threads[first + __builtin_ctz(rest)].synced, flags);
  }
}

template <Mode mode>
__attribute__((noinline)) char* access(Pointer root, Pointer pointer, size_t size, unsigned site,
                                       unsigned alignment) {
  if (is_address(root)) return reinterpret_cast<char*>(pointer);
  settle();
  constexpr bool writes = mode != reading && mode != atomic_reading;
  unsigned number = object_of(root), thread = running_thread();
  Object& object = objects[number];
  long offset = offset_in(number, pointer);
  Stamp stamp = stamp_of(site, thread);
  if (!size) return spare_target;
  if (!number && !writes) return read_nothing(size, stamp);
  if (!object.holds(offset, size) || (writes && !object.writable)) {
    if (mode != writing) __builtin_memset(spare_target, 0, 8);
    return writes ? write_outside(object, offset, size, stamp)
                  : read_outside(object, offset, size, stamp);
  }
  if (!alignment) {
    log(out_of_row, object, offset, size, stamp, 0);
  } else if (offset & alignment - 1) {
    misalign(object, offset, alignment, stamp);
    if (mode >= atomic_reading) return spare_target;  // The host would fault.
  }
  if (object.space == local) {
    if (object.dead && object.dead[thread]) log(dead_local, object, offset, size, stamp, 0);
    if (!writes) return read_local(object, offset, size, stamp);
    write_local(object, offset, size, thread);
    return object.at(offset, thread);
  }
  char* address = object.base + offset;
  if (!object.writable) return address;
  fit(object, offset, size);
  if constexpr (mode == writing) {
    overwrite(object, offset, size, stamp);
  } else if constexpr (mode == reading) {
    bool written = overlap(object, offset, size, stamp, plain_reads);
    if (!written && object.unset) return read_unset_shared(object, offset, size, stamp);
  } else {
    if (mode != atomic_storing && object.unset && !is_written(object, offset >> object.shift)) {
      char* value = read_unset_shared(object, offset, size, stamp);
      writes ? void(__builtin_memcpy(address, value, size)) : void(address = value);
    }
    if (writes) order_atomic(object, offset >> object.shift, size, stamp, mode == atomic_storing);
    unsigned had_acquired = threads[thread].acquired;
    synchronise(object, offset >> object.shift, thread, writes);
    // What it acquires orders only the accesses after it.
    unsigned acquired = threads[thread].acquired;
    threads[thread].acquired = had_acquired;
    overlap(object, offset, size, stamp, writes ? atomic_writes : atomic_reads);
    threads[thread].acquired = mode == atomic_storing ? had_acquired : acquired;
    if (writes) object.writer = site;
  }
  return address;
}

__attribute__((noinline)) char* reread(const Object& object, size_t cell, size_t offset,
                                       unsigned site) {
  remember(object, object.shared[plain_reads][cell], stamp_of(site, running_thread()));
  return object.base + offset;
}

}  // namespace

// Most reads are of an input, or of one cell that was written before the group's last barrier.
extern "C" char* __wb_read(Pointer root, Pointer pointer, size_t size, unsigned site,
                           unsigned alignment) {
  const Object& object = objects[root >> 48];
  size_t offset = offset_in(root >> 48, pointer);
  if (object.holds(offset, size) && !(offset & alignment - 1)) {
    if (!object.writable) return object.base + offset;
    size_t cell = offset >> object.shift;
    if (size == object.plain_size && !(offset & size - 1)) {
      Stamp write = object.writes[cell];
      if (write >= group_start && write < barrier_at[object.fence]) {
        if (remember_quickly(object.shared[plain_reads][cell], site)) return object.base + offset;
        return reread(object, cell, offset, site);
      }
    }
  }
  return access<reading>(root, pointer, size, site, alignment);
}

extern "C" {

void __wb_place(unsigned object, char* address) { objects[object].base = address; }

void __wb_declare(unsigned number) {
  settle();
  Object& object = objects[number];
  __builtin_memset(object.at(0, running_thread()), 0, object.size);
  if (object.unset)
    __builtin_memset(object.written + running_thread() * object.size, 0, object.size);
}

void __wb_at(unsigned site) { threads[running_thread()].site = site; }

void __wb_skip(bool skipping, unsigned first, unsigned last) {
  if (!skipping) return;
  Thread& thread = threads[running_thread()];
  thread.skip_first = thread.skips ? min(thread.skip_first, first) : first;
  thread.skip_last = thread.skips ? max(thread.skip_last, last) : last;
  ++thread.skips;
}

// A fence that names textures has the flag of device memory.
void __wb_fenced(unsigned flags) {
  settle();
  Thread& thread = threads[running_thread()];
  now += tick;
  mark_fences(thread.fenced_at, flags);
  if (flags & across_groups) thread.fenced_across_groups = now;
  if (thread.acquired) thread.acquired |= flags;
}

void __wb_alive(unsigned number, bool alive) {
  Object& object = objects[number];
  if (!object.dead) object.dead = pages<bool>(max_threads);
  object.dead[running_thread()] = !alive;
}

bool __wb_is_guess(unsigned site) {
  bool found = guessed == site;
  guessed = 0;
  return found;
}

// `marker` is numbered as in rewriter.py.
void __wb_fail(unsigned marker, unsigned site) {
  constexpr Fault of_marker[] = {assertion, missing_lane, no_return};
  log(of_marker[marker], objects[0], 0, 0, stamp_of(site, running_thread()), 0);
}

void __wb_outside_texture(Pointer texels, int x, int y, int z, unsigned site) {
  Stamp stamp = stamp_of(site, running_thread());
  Record& record = log(outside_texture, objects[object_of(texels)], 0, 0, stamp, 0);
  if (record.count == 1) record.numbers[0] = x, record.numbers[1] = y, record.numbers[2] = z;
}

void __wb_look_at_clock(unsigned site) { look_at_clock(site); }

void __wb_wrapped(long exact, long got, long left, long right, unsigned site) {
  log_numbers(overflow, site, false, {double(got), double(left), double(right), double(exact)});
}

float __wb_tanh(float result, float x, unsigned site) {
  if (!(x > fast_tanh_limit)) return result;
  log_numbers(fast_tanh, site, false, {__builtin_nan(""), x});
  return poisons[site] ? __builtin_nanf("") : result;
}

bool __wb_number(double result, double x, double y, double z, unsigned site) {
  return !__builtin_isfinite(result) && is_healed(result, x, y, z, site);
}

}  // extern "C"

EXPORT const Hooks __wb_hooks = {begin_group, end_group, barrier, simd, step};

EXPORT const char* wb_configure(const char* data, long size, long*) {
  objects = configure<Object>(data, size);
  for (Object* object = objects; object < objects + settings.objects; ++object) {
    object->shift = 4;
    note_plain_size(*object);
    if (object->space == local) {
      if (object->unset) object->written = pages<unsigned char>(object->size * max_threads);
    } else if (object->writable) {
      object->writes = pages<Stamp>(cells(*object));
    }
  }
  options = *reinterpret_cast<const Options*>(own_options);
  for (unsigned i = 0; i < settings.objects; ++i) {
    bool is_texture = options.first_texture <= i && i < options.end_of_textures;
    objects[i].fence = is_texture ? texture : objects[i].space == threadgroup;
  }
  next_sampled = reinterpret_cast<const size_t*>(own_options + sizeof options);
  sample_end = next_sampled + options.group_count;
  poisons = reinterpret_cast<const unsigned char*>(sample_end);
  stopped = timed_out = false;
  __wb_rounds_left = focused = guessed = 0;
  __builtin_memset(met_at, 0, sizeof met_at);
  __builtin_memset(replaced, 0, sizeof replaced);
  before = pages<char>(spare_size);
  __builtin_memset(threads, 0, sizeof threads);
  now = bare_barrier_at = any_barrier_at = any_simd_barrier_at = 0;
  faults.clear();
  return nullptr;
}

EXPORT const char* wb_records(const char*, long, long* length) { return faults.send(length); }

// For an object and the size of its elements: the site of a write to it, and then a bit for each
// element that was not wholly written.
EXPORT const char* wb_unwritten(const char* data, long, long* length) {
  const unsigned* asked = reinterpret_cast<const unsigned*>(data);
  const Object& object = objects[asked[0]];
  size_t size = asked[1], count = object.size / size;
  char* answer = pages<char>(*length = 4 + (count + 7) / 8);
  *reinterpret_cast<unsigned*>(answer) = object.writer;
  for (size_t i = 0; i < count; ++i) {
    for (size_t cell = i * size >> object.shift; cell << object.shift < (i + 1) * size; ++cell) {
      if (!is_written(object, cell)) answer[4 + i / 8] |= 1 << i % 8;
    }
  }
  return answer;
}
