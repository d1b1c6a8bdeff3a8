// Where buffers and stacks lie in the worker, and what a fault among them means.
#pragma once

namespace {

// Kernels read a little outside a buffer and then mask the value, so there are zeros to read on
// each side. Beyond them, a guard covers every float that a 32-bit index can reach.
constexpr long slack = 1 << 20;
constexpr long full_guard_before = (8l << 30) + 3 * slack;
long guard_before = full_guard_before, guard_after = (16l << 30) + 5 * slack;

constexpr size_t stack_size = 448 << 10;
constexpr size_t first_stack = (sizeof(Fiber) * stack_count) / stack_spacing + 1;

struct Span {
  char* start;
  size_t size;
};

// In memory that the parent shares, so that it outlives a fault. Read by worker_log.py.
struct Report {
  enum : int { none, buffer, threadgroup, stack, elsewhere, trap } fault;
  int buffer_number;
  long offset;  // From the start of the buffer, or the address itself.
  unsigned printed, dropped;
  char text[64 << 10];
};

Report* report;
Fiber* fibers;
size_t stacks_ready = first_stack;

char* reserve(size_t size, int protection) {
  char* start = mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return reinterpret_cast<long>(start) == -1 ? nullptr : start;
}

char* page_of(const char* address) {
  return reinterpret_cast<char*>(reinterpret_cast<long>(address) & -long(getpagesize()));
}

// `size` bytes of a file, or of private memory if there is none, between slack and guards.
char* map_guarded(int file, long offset, size_t size, bool writable) {
  char* whole = reserve(guard_before + size + guard_after, PROT_NONE);
  if (!whole) return nullptr;
  char* start = whole + guard_before;
  int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
  if (file >= 0 && size <= 1 << 30) flags |= MAP_POPULATE;
  int protection = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  if (!mprotect(start - slack, size + 2 * slack, PROT_READ) &&
      mmap(start, size, protection, flags | MAP_FIXED, file, offset) == start) {
    return start;
  }
  munmap(whole, guard_before + size + guard_after);
  return nullptr;
}

void unmap_guarded(char* start, size_t size) {
  munmap(start - guard_before, guard_before + size + guard_after);
}

// Shrinks the guards until `count` of them fit, for hosts with a small address space.
void fit_guards(size_t count) {
  for (; guard_before > 8 * slack; guard_after = 2 * guard_before + slack) {
    size_t size = count * (guard_before + guard_after);
    if (char* trial = reserve(size, PROT_NONE)) return void(munmap(trial, size));
    guard_before = guard_before / slack / 2 * slack;
  }
}

bool reserve_stacks() {
  char* start = reserve(2 * stack_region, PROT_NONE);
  if (!start) return false;
  fibers = reinterpret_cast<Fiber*>(start + -reinterpret_cast<size_t>(start) % stack_region);
  return !mprotect(fibers, first_stack * stack_spacing, PROT_READ | PROT_WRITE);
}

// Staggered, or all of them would compete for one set of the cache and of the TLB.
char* stack_top(const Fiber* fiber) {
  size_t number = fiber - fibers;
  char* slot = reinterpret_cast<char*>(fibers) + number * stack_spacing;
  return slot + stack_spacing - (number % 127 + 8) * 4096 - number * 320 % 4096;
}

bool open_stacks(size_t count) {
  for (; stacks_ready < first_stack + count; ++stacks_ready) {
    char* end = page_of(stack_top(fibers + stacks_ready)) + getpagesize();
    if (mprotect(end - stack_size, stack_size, PROT_READ | PROT_WRITE)) return false;
  }
  return true;
}

// Whether a faulting address is one that `x[i - 1]` reaches when an unsigned `i` is zero.
bool is_wrapped(long offset) {
  for (long wrap = 1l << 32; wrap < guard_after; wrap *= 2) {
    if (offset < wrap && offset >= wrap - slack) return true;
  }
  return false;
}

bool is_near(const Span& span, const char* address) {
  return address >= span.start - guard_before && address < span.start + span.size + guard_after;
}

}  // namespace
