// Races in device and threadgroup memory, and in textures.
//
// Groups run one after another, so a stamp from before `group_start` is another group's. Within a
// group, two threads' accesses are ordered if a barrier that names their memory lies between them.
#pragma once

extern "C" {
unsigned __wb_round_of_write;  // The kernel sets it before each write.
}

namespace {

// How far apart the threads of two unordered accesses are.
enum Gap { ordered, past_bare_barrier, in_simd_group, in_group, between_groups };

__WB_INLINE bool is_empty(const Object& object, Stamp stamp) {
  return stamp < (object.space == threadgroup ? group_start : 1);
}

__WB_INLINE Gap gap(const Object& object, Stamp earlier, unsigned thread) {
  if (earlier < group_start) return is_empty(object, earlier) ? ordered : between_groups;
  unsigned other = thread_of(earlier), fence = object.fence;
  if (earlier < barrier_at[fence] || other == thread) return ordered;
  bool same_simd_group = other / 32 == thread / 32;
  if (same_simd_group && earlier < any_simd_barrier_at &&
      earlier < min(threads[thread].synced[fence], threads[other].synced[fence])) {
    return ordered;
  }
  if (fence == threadgroup && earlier < bare_barrier_at) return past_bare_barrier;
  return same_simd_group ? in_simd_group : in_group;
}

// Keeps two unordered accesses, from different SIMD groups if there are such.
__WB_INLINE void remember(const Object& object, Pairing& pairing, Stamp stamp) {
  Gap apart = gap(object, pairing.first, thread_of(stamp));
  if (apart <= past_bare_barrier) {
    if (apart) pairing.second = pairing.first;
    pairing.first = stamp;
  } else if (apart != in_simd_group || gap(object, pairing.second, thread_of(stamp)) < in_group) {
    pairing.second = stamp;
  }
}

// What `remember` does if no barrier has followed either access, as when a group reads a tile.
__WB_INLINE bool remember_quickly(Pairing& pairing, unsigned site) {
  if (min(pairing.first, pairing.second) < unbroken_since) return false;
  unsigned thread = running_thread(), first = thread_of(pairing.first);
  if (first / 32 != thread / 32 || thread_of(pairing.second) / 32 == thread / 32) {
    (first == thread ? pairing.first : pairing.second) = stamp_of(site, thread);
    return true;
  }
  return false;
}

size_t cells(const Object& object) { return (object.size >> object.shift) + 1; }

void note_plain_size(Object& object) {
  bool plain = object.shared[plain_reads] && !object.shared[atomic_writes];
  object.plain_size = plain ? 1 << object.shift : -1;
}

RARE void share(Object& object, Sharing sharing) {
  object.shared[sharing] = pages<Pairing>(cells(object));
  note_plain_size(object);
}

template <class Cell>
void split(Cell*& old, size_t count, unsigned by) {
  if (!old) return;
  Cell* finer = pages<Cell>(count << by);
  for (size_t i = 0; i < count; ++i) {
    if (!*reinterpret_cast<Stamp*>(old + i)) continue;
    for (size_t j = i << by; j < (i + 1) << by; ++j) finer[j] = old[i];
  }
  old = finer;
}

RARE void refine(Object& object, unsigned shift) {
  split(object.writes, cells(object), object.shift - shift);
  for (Pairing*& pairings : object.shared) split(pairings, cells(object), object.shift - shift);
  object.shift = shift;
  note_plain_size(object);
}

// Whether the earlier access came before a release that this thread may have acquired, and with a
// fence on both sides or not. Which atomic carried it is not followed.
Order handed_over(const Object& object, Stamp earlier, unsigned thread) {
  unsigned fence = object.space == threadgroup, acquired = threads[thread].acquired;
  Order released = earlier < threads[thread_of(earlier)].released[fence] ? fenced : unordered;
  if (earlier < group_start) {
    const Past& group = past[group_of(earlier)];
    released = earlier < group.fenced ? fenced : earlier < group.released ? unfenced : unordered;
  }
  unsigned needed = earlier < group_start ? across_groups : 1 << fence;
  return min(released, acquired & needed ? fenced : acquired ? unfenced : unordered);
}

RARE void race(const Object& object, long offset, size_t size, Stamp stamp, Stamp earlier,
               bool too_early, bool same_value = false, bool same_round = false) {
  Gap apart = gap(object, earlier, thread_of(stamp));
  Order handed = handed_over(object, earlier, thread_of(stamp));
  if (handed == fenced) return;
  bool at_once = same_round && apart == in_simd_group &&
                 site_of(earlier) == site_of(stamp) && earlier >= met_at[thread_of(stamp) / 32];
  Fault fault = same_value                   ? at_once ? same_value_at_once : race_of_same_value
                : handed                     ? race_past_atomic
                : apart == between_groups    ? race_between_groups
                : apart == in_group          ? race_in_group
                : apart == past_bare_barrier ? race_past_bare_barrier
                : at_once                    ? race_at_once
                                             : race_in_simd_group;
  Record& record = log(fault, object, offset, size, stamp, earlier);
  if (record.count == 1 && apart != between_groups && earlier < any_barrier_at) {
    record.barrier = any_barrier;
  }
  record.too_early |= too_early;
}

// The access, among some, whose thread is furthest from this one.
struct Rival {
  Gap apart;
  Stamp stamp;
  size_t cell;

  __WB_INLINE void consider(const Object& object, Stamp other, size_t at, unsigned thread) {
    if (Gap found = gap(object, other, thread); found > apart) *this = {found, other, at};
  }
  __WB_INLINE void consider(const Object& object, Sharing sharing, size_t at, unsigned thread) {
    if (!object.shared[sharing]) return;
    consider(object, object.shared[sharing][at].first, at, thread);
    consider(object, object.shared[sharing][at].second, at, thread);
  }
};

__WB_INLINE bool is_written(const Object& object, size_t cell) {
  const Pairing* atomics = object.shared[atomic_writes];
  return !is_empty(object, object.writes[cell]) ||
         (atomics && !is_empty(object, atomics[cell].first));
}

// A write that races with another is judged once it has been made, by whether it changed anything.
struct {
  Object* object;
  long offset;
  size_t size;
  Stamp stamp;
  Rival writer, other;
  bool same_round;
} contested;
char* before;

RARE void settle_contest() {
  auto& [object, offset, size, stamp, writer, other, same_round] = contested;
  bool same = true;
  for (size_t i = 0; i < size; ++i) {
    same &= before[i] == object->base[offset + i] || object->is_padding(offset + i);
  }
  race(*object, writer.cell << object->shift, size, stamp, writer.stamp, false, same, same_round);
  if (same) {
    for (size_t i = 0; i < size >> object->shift; ++i) {
      object->writes[(offset >> object->shift) + i] |= repeated;
    }
  } else if (other.apart) {
    race(*object, other.cell << object->shift, size, stamp, other.stamp, false);
  }
  object = nullptr;
}

// Whether this thread made a write too, which others then repeated.
bool also_wrote(const Object& object, Stamp write, unsigned thread) {
  Stamp own = threads[thread].wrote[site_of(write) % 16];
  return write & repeated && site_of(own) == site_of(write) && own >= barrier_at[object.fence];
}

__WB_INLINE void fit(Object& object, long offset, size_t size) {
  if ((offset | size) & (1 << object.shift) - 1) refine(object, __builtin_ctzl(offset | size));
}

// A read, or an atomic. Returns whether all of it had been written.
__WB_INLINE bool overlap(Object& object, long offset, size_t size, Stamp stamp, Sharing sharing) {
  if (!object.shared[sharing]) share(object, sharing);
  unsigned thread = thread_of(stamp);
  Rival rival = {};
  bool written = true;
  for (size_t cell = offset >> object.shift; cell < offset + size >> object.shift; ++cell) {
    rival.consider(object, object.writes[cell], cell, thread);
    if (sharing == plain_reads) rival.consider(object, atomic_writes, cell, thread);
    if (sharing == atomic_writes) rival.consider(object, plain_reads, cell, thread);
    written &= is_written(object, cell);
    remember(object, object.shared[sharing][cell], stamp);
  }
  if (rival.apart) {
    bool same = sharing == plain_reads && also_wrote(object, rival.stamp, thread);
    if (!same) race(object, rival.cell << object.shift, size, stamp, rival.stamp, false);
  }
  return written;
}

// Lanes do not meet between their writes to device memory, so only the round of the loops around
// two writes tells whether a GPU makes them at once. Returns that of the last write here.
__WB_INLINE unsigned note_round(const Object& object, long offset) {
  static unsigned recent[1 << 16];
  unsigned& round = recent[(offset >> object.shift) + 4099 * (&object - objects) & 0xffff];
  unsigned last = round;
  round = __wb_round_of_write;
  return last;
}

// A lane may write an element many times before the next lane's turn, so what it replaces is kept.
struct Replaced {
  const char* address;
  unsigned round;
  Stamp stamp;
  char value[16];
} replaced[1 << 12];

Replaced& replaced_at(const char* address, Stamp stamp, unsigned round) {
  size_t key = reinterpret_cast<size_t>(address) ^ size_t(site_of(stamp)) << 46;
  return replaced[(key + (size_t(round) << 20)) * 0x9e3779b97f4a7c15 >> 52];
}

__WB_INLINE Stamp in_turn_since(unsigned thread) {
  return max(met_at[thread / 32], max(any_barrier_at, group_start));
}

// Another lane's write that a GPU makes at once with this one, which replaces `last`. Or null.
RARE const Replaced* twin_of(const char* address, size_t size, Stamp stamp, Stamp last,
                             unsigned last_round) {
  Replaced& kept = replaced_at(address, last, last_round) = {address, last_round, last};
  __builtin_memcpy(kept.value, address, size);
  const Replaced& twin = replaced_at(address, stamp, __wb_round_of_write);
  unsigned thread = thread_of(stamp), other = thread_of(twin.stamp);
  bool at_once = twin.address == address && twin.round == __wb_round_of_write &&
                 site_of(twin.stamp) == site_of(stamp) && other / 32 == thread / 32 &&
                 twin.stamp >= in_turn_since(thread);
  return at_once && other != thread ? &twin : nullptr;
}

__WB_INLINE void overwrite(Object& object, long offset, size_t size, Stamp stamp) {
  unsigned thread = thread_of(stamp);
  Rival writer = {}, other = {};
  bool written = true;
  Stamp last = object.writes[offset >> object.shift];
  for (size_t cell = offset >> object.shift; cell < offset + size >> object.shift; ++cell) {
    writer.consider(object, object.writes[cell], cell, thread);
    for (int i = 0; i < sharings; ++i) other.consider(object, Sharing(i), cell, thread);
    written &= is_written(object, cell);
    object.writes[cell] = stamp;
  }
  object.writer = site_of(stamp);
  threads[thread].wrote[site_of(stamp) % 16] = stamp;
  const char* value = object.base + offset;
  bool same_round = true;
  if (object.space != threadgroup) {
    unsigned last_round = note_round(object, offset);
    same_round = last_round == __wb_round_of_write;
    if (last >= in_turn_since(thread) && writer.apart <= in_simd_group &&
        size <= sizeof replaced->value) {
      if (const Replaced* twin = twin_of(value, size, stamp, last, last_round)) {
        writer = {in_simd_group, twin->stamp, size_t(offset) >> object.shift};
        value = twin->value, same_round = true;
      }
    }
  }
  if (writer.apart) {
    contested = {&object, offset, size, stamp, writer, other, same_round};
    __builtin_memcpy(before, value, size);
  } else if (other.apart) {
    race(object, other.cell << object.shift, size, stamp, other.stamp, !written);
  }
}

// A store wipes out the updates before it, so it matters which came first. A thread that has seen
// another's atomic may know.
void order_atomic(Object& object, size_t cell, size_t size, Stamp stamp, bool stores) {
  unsigned thread = thread_of(stamp);
  Rival rival = {};
  if (!threads[thread].acquired) {
    rival.consider(object, stores ? atomic_writes : atomic_stores, cell, thread);
  }
  if (rival.apart >= in_group) {
    log(race_of_atomics, object, cell << object.shift, size, stamp, rival.stamp);
  }
  if (!stores) return;
  if (!object.shared[atomic_stores]) share(object, atomic_stores);
  remember(object, object.shared[atomic_stores][cell], stamp);
}

// An atomic may pass on what its thread and its group did, and receive what others did.
void synchronise(const Object& object, size_t cell, unsigned thread, bool writes) {
  Thread& self = threads[thread];
  if (const Pairing* pairings = object.shared[atomic_writes]) {
    if (gap(object, pairings[cell].first, thread) || gap(object, pairings[cell].second, thread)) {
      self.acquired |= any_atomic;
    }
  }
  if (!writes) return;
  __builtin_memcpy(self.released, self.fenced_at, sizeof self.released);
  if (object.space != device) return;
  Past& group = past[groups_begun - 1];
  group.released = barrier_at[device];
  group.fenced = max(group.fenced, self.fenced_across_groups);
}

}  // namespace
