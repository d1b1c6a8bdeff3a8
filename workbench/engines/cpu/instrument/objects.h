// The memory that a watched kernel sees, and what both listeners need of a launch.
//
// A watched pointer is no address. Its top 16 bits number an object, and the rest are an offset
// from `middle`. So however it is passed, stored or indexed, it still tells what it was derived
// from.
#pragma once

#include "target.h"
#include "abi.h"
#include "system.h"

#define RARE __attribute__((noinline, cold))

using namespace __wb;

namespace {

using Pointer = unsigned long;
constexpr Pointer middle = 1ul << 47;

enum Space : unsigned { device, threadgroup, constant, local };

// Packed by session.py. Object 0 is nowhere; then come the buffers and the [[threadgroup(n)]].
struct Declared {
  size_t size, origin;
  Space space;
  unsigned writable;
  unsigned unset;         // Whether it starts with nothing in it.
  unsigned same_as;       // Itself, unless a buffer is given twice.
  unsigned mask, period;  // Where in `masks` its element is, with a zero for each padding byte.
};

struct Settings {
  unsigned objects, buffers, threadgroups, options_size;
};

Settings settings;
const Declared* declared;
const unsigned char* own_options;  // The listener's.
const unsigned char* masks;

// Zeroed pages, which cost nothing until they are touched.
struct Mapping {
  char* start;
  size_t size;
} mappings[1 << 18];
unsigned mapping_count;

template <class T>
T* pages(size_t count) {
  size_t size = count * sizeof(T) + 64;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (reinterpret_cast<long>(start) == -1) _exit(1);
  mappings[mapping_count++] = {start, size};
  return reinterpret_cast<T*>(start);
}

void release() {
  while (mapping_count--) munmap(mappings[mapping_count].start, mappings[mapping_count].size);
  mapping_count = 0;
}

unsigned first_stack;  // Of the group's, which follow one another.

__WB_INLINE unsigned stack_number(const void* stack) {
  return reinterpret_cast<size_t>(stack) % stack_region / stack_spacing;
}
__WB_INLINE unsigned running_thread() { return stack_number(stack_pointer()) - first_stack; }

// Each listener extends it.
struct Memory : Declared {
  char* base;  // A local has one copy for each thread, end to end.

  char* at(long offset, unsigned thread) const {
    return base + offset + (space == local ? thread * size : 0);
  }
  bool holds(long offset, size_t count) const {
    return size_t(offset) <= size && count <= size - offset;
  }
  bool is_padding(size_t offset) const { return period && !masks[mask + offset % period]; }
};

// `root` is what `pointer` was indexed from, where the code shows that: no index can spoil it.
__WB_INLINE unsigned object_of(Pointer root) {
  return root >> 48 < settings.objects ? root >> 48 : 0;
}
__WB_INLINE long offset_in(unsigned object, Pointer pointer) {
  return pointer - (Pointer(object) << 48 | middle);
}
// Variables that need no watching keep their addresses.
__WB_INLINE bool is_address(Pointer root) { return root >> 48 == 0 && root >> 32 != 0; }

// Where a bad access goes instead.
constexpr size_t spare_size = 64 << 20;
char *spare_source, *spare_target;

size_t groups_begun;
void (*kernel)(Fiber*);

template <class Object>
Object* configure(const char* data, long size) {
  release();
  char* kept = pages<char>(size);
  __builtin_memcpy(kept, data, size);
  settings = *reinterpret_cast<Settings*>(kept);
  declared = reinterpret_cast<Declared*>(kept + sizeof settings);
  own_options = reinterpret_cast<const unsigned char*>(declared + settings.objects);
  masks = own_options + settings.options_size;
  spare_source = pages<char>(spare_size), spare_target = pages<char>(spare_size);
  groups_begun = 0;
  Object* objects = pages<Object>(1 << 16);  // Any pointer finds one, if only an empty one.
  for (unsigned i = 0; i < settings.objects; ++i) {
    Object& object = objects[i];
    static_cast<Declared&>(object) = declared[i];
    if (object.space == local) object.base = pages<char>(object.size * max_threads);
    if (object.space == threadgroup) object.base = pages<char>(object.size);
  }
  return objects;
}

void* watched(unsigned object) {
  return reinterpret_cast<void*>((Pointer(object) << 48 | middle) + declared[object].origin);
}

// Gives the kernel watched pointers in place of the runtime's, and a group fresh memory.
template <class Object>
void enter(Group& group, Object* objects) {
  if (!groups_begun++) {
    kernel = group.thread;
    first_stack = stack_number(group.fibers->stack);
    void** buffers = pages<void*>(settings.buffers);
    for (unsigned i = 0; i < settings.buffers; ++i) {
      objects[i + 1].base = static_cast<char*>(group.buffers[i]) - declared[i + 1].origin;
      buffers[i] = watched(declared[i + 1].same_as);
    }
    group.buffers = buffers;
    for (unsigned i = 0; i < settings.threadgroups; ++i) {
      group.threadgroups[i] = watched(settings.buffers + 1 + i);
    }
  }
  group.thread = kernel;
  for (unsigned i = settings.buffers + 1; i < settings.objects; ++i) {
    if (objects[i].space != threadgroup) break;
    __builtin_memset(objects[i].base, 0, objects[i].size);
  }
}

// In place of `enter`, for any group but the first.
void pass_over(Group& group) {
  ++groups_begun;
  group.thread = [](Fiber*) {};
  for (unsigned i = 0; i < group.simd_groups; ++i) group.runnable[i] = !i;
}

// Records by key, in the order in which they first came up.
template <class Record>
struct Table {
  static constexpr unsigned capacity = 1 << 16;
  struct Slot {
    unsigned long key;
    Record* record;
  }* slots;
  Record* records;
  unsigned count;

  void clear() { *this = {pages<Slot>(2 * capacity), pages<Record>(capacity + 1), 0}; }

  // Those past the capacity share a record that is never sent.
  Record& operator[](unsigned long key) {
    for (unsigned i = key * 0x9e3779b97f4a7c15 >> 47;; i = (i + 1) % (2 * capacity)) {
      if (slots[i].record && slots[i].key == key) return *slots[i].record;
      if (slots[i].record) continue;
      if (count == capacity) return records[capacity];
      slots[i] = {key, records + count++};
      return *slots[i].record;
    }
  }

  const char* send(long* length) const {
    *length = count * sizeof(Record);
    return reinterpret_cast<const char*>(records);
  }
};

enum Mode { reading, writing, atomic_reading, atomic_storing, atomic_updating };

// Each listener's own. It returns the address to use.
template <Mode mode>
char* access(Pointer root, Pointer pointer, size_t size, unsigned site, unsigned alignment);

}  // namespace

#define HOOK(name, mode)                                                           \
  extern "C" char* name(Pointer root, Pointer pointer, size_t size, unsigned site, \
                        unsigned alignment) {                                      \
    return access<mode>(root, pointer, size, site, alignment);                     \
  }
HOOK(__wb_write, writing)
HOOK(__wb_atomic_read, atomic_reading)
HOOK(__wb_atomic_write, atomic_storing)
HOOK(__wb_atomic_update, atomic_updating)

EXPORT const char* wb_release(const char*, long, long*) { return release(), nullptr; }
