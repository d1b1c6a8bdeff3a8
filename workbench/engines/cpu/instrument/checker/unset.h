// Reads of memory that nothing wrote.
//
// Kernels make such reads on purpose, and then drop the value. To tell, the launch is run again
// with poison in place of the zeros that they get, and its results are compared.
#pragma once

namespace {

// No poison is likely to equal what a value is compared with. So this one leaves the zeros, and
// turns round the test for equality, or the switch, that follows the read.
constexpr unsigned char guess = 1;
unsigned guessed;  // The site of such a read.

// Returns what to read instead. `is_set` takes an offset.
template <class IsSet>
char* read_unset(const Object& object, long offset, size_t size, Stamp stamp, IsSet is_set) {
  char* address = object.at(offset, thread_of(stamp));
  unsigned char poison = poisons[site_of(stamp)];
  bool found = false;
  for (size_t i = 0; i < size; ++i) {
    bool unset = !is_set(offset + i) && !object.is_padding(offset + i);
    spare_source[i] = !unset ? address[i] : poison == guess ? 0 : poison;
    if (unset && !found) log(unset_read, object, offset + i, size, stamp, 0);
    found |= unset;
  }
  if (found && poison == guess) guessed = site_of(stamp);
  return spare_source;
}

RARE char* read_unset_shared(const Object& object, long offset, size_t size, Stamp stamp) {
  auto is_set = [&](size_t at) { return is_written(object, at >> object.shift); };
  return read_unset(object, offset, size, stamp, is_set);
}

// A buffer that a function constant leaves out is null, and kernels read it and drop the value.
RARE char* read_nothing(size_t size, Stamp stamp) {
  log(unset_read, objects[0], 0, size, stamp, 0);
  __builtin_memset(spare_source, poisons[site_of(stamp)], size);
  return spare_source;
}

__WB_INLINE char* read_local(const Object& object, long offset, size_t size, Stamp stamp) {
  if (object.unset) {
    const unsigned char* written = object.written + thread_of(stamp) * object.size;
#pragma clang loop vectorize(disable) unroll(disable)
    for (size_t i = offset; i < offset + size; ++i) {
      if (written[i] || object.is_padding(i)) continue;
      return read_unset(object, offset, size, stamp, [=](size_t at) { return written[at]; });
    }
  }
  return object.at(offset, thread_of(stamp));
}

__WB_INLINE void write_local(const Object& object, long offset, size_t size, unsigned thread) {
  if (!object.unset) return;
  unsigned char* written = object.written + thread * object.size + offset;
  size == 4 ? __builtin_memset(written, 1, 4) : __builtin_memset(written, 1, size);
}

}  // namespace
