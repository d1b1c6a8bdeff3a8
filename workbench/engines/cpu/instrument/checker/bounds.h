// Accesses that leave their object, or are misaligned. None of them reaches other memory.
#pragma once

namespace {

// The part of an access that lies inside its object.
struct Inside {
  long offset;
  size_t size, skipped;
};

Inside inside(const Object& object, long offset, size_t size) {
  if (offset >= long(object.size) || offset <= -long(size)) return {};
  long start = max(offset, 0l), end = min<long>(offset + size, object.size);
  return {start, size_t(end - start), size_t(start - offset)};
}

constexpr unsigned max_strays = 1 << 24;

// A loop that has run off its array may never end, so past a limit its thread exits for good.
void stray(Record& record, Stamp stamp) {
  if (!stopped && ++threads[thread_of(stamp)].strays < max_strays) return;
  record.endless = stopped = true;
  exit_for_good();
}

// Zeros, but for what is inside.
RARE char* read_outside(const Object& object, long offset, size_t size, Stamp stamp) {
  stray(log(out_of_bounds, object, offset, size, stamp, 0), stamp);
  Inside part = inside(object, offset, size);
  __builtin_memset(spare_source, 0, min(size, spare_size));
  if (part.size) {
    __builtin_memcpy(spare_source + part.skipped, object.at(part.offset, thread_of(stamp)),
                     part.size);
  }
  return spare_source;
}

// What is inside is copied there once the write has been made.
struct {
  char* target;
  Inside part;
} straddling;

RARE void settle_straddle() {
  __builtin_memcpy(straddling.target, spare_target + straddling.part.skipped, straddling.part.size);
  straddling.target = nullptr;
}

RARE char* write_outside(Object& object, long offset, size_t size, Stamp stamp) {
  bool refused = !object.writable && object.holds(offset, size);
  stray(log(refused ? read_only : out_of_bounds, object, offset, size, stamp, 0), stamp);
  Inside part = inside(object, offset, size);
  if (part.size && object.writable) {
    straddling = {object.at(part.offset, thread_of(stamp)), part};
    if (object.space == local) {
      write_local(object, part.offset, part.size, thread_of(stamp));
    } else {
      fit(object, part.offset, part.size);
      overwrite(object, part.offset, part.size, stamp);
    }
  }
  return spare_target;
}

// Every object is taken to start as aligned as any access needs. Locals may live in registers.
RARE void misalign(const Object& object, long offset, unsigned alignment, Stamp stamp) {
  if (object.space != local) log(misaligned, object, offset, alignment, stamp, 0);
}

}  // namespace
