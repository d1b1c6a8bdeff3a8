// Spreads a launch's threadgroups over the host's cores. handlers.py calls the exported functions.
#include "target.h"
#include "abi.h"
#include "system.h"

using namespace __wb;

#include "memory.h"
#include "fibers.h"
#include "print.h"

namespace {

// Packed by program.py.
struct Shape {
  unsigned grid[3], threadgroup[3];
  unsigned memory_size;  // Of all threadgroup memory.
  unsigned band;         // How many rows of groups are swept together.
  unsigned buffer_count, offset_count;
  unsigned offsets[32];  // Of the [[threadgroup(n)]] parameters.
};

// A library has `group`, which runs a whole threadgroup, or `thread`, to run on fibers.
struct Kernel {
  void (*group)(Group*);
  void (*thread)(Fiber*);
  const Hooks* hooks;
};

constexpr unsigned max_seats = 256;
constexpr size_t memory_capacity = 64 << 10, scratch_capacity = 32 << 20;

// What one of the host's threads needs in order to take part in a launch.
struct Seat {
  Group group;
  void* host_stack;
};

struct {
  Kernel kernel;
  const Shape* shape;
  void* const* buffers;
  const size_t* sizes;
  unsigned groups[3];
  unsigned seats, seated, stacks_per_seat;
  size_t total;
  alignas(128) size_t next;
} launch;

struct {
  Opaque mutex, wanted, finished;
  unsigned threads, vacant, busy;
} pool;

Seat* seats[max_seats];
unsigned seat_count;

void run_groups(Group& group, size_t first, size_t count) {
  const Shape& shape = *launch.shape;
  Place& place = group.place;
  unsigned &x = place.group[0], &y = place.group[1], &z = place.group[2];
  const size_t width = launch.groups[0], height = launch.groups[1];
  unsigned top = first / width % height / shape.band * shape.band;
  unsigned rows = min<size_t>(shape.band, height - top);
  z = first / width / height;
  first -= (z * height + top) * width;
  x = first / rows, y = top + first % rows;
  while (count--) {
    for (int d = 0; d < 3; ++d) {
      unsigned left = shape.grid[d] - place.group[d] * shape.threadgroup[d];
      place.group_size[d] = min(shape.threadgroup[d], left);
    }
    group.threads = place.group_size[0] * place.group_size[1] * place.group_size[2];
    group.simd_groups = (group.threads + 31) / 32;
    // So that a result does not depend on which group ran here before.
    if (shape.memory_size) __builtin_memset(group.memory, 0, shape.memory_size);
    launch.kernel.group ? launch.kernel.group(&group) : run_fibers(group);
    if (++y < top + rows) continue;
    if (++x == width) {
      x = 0, top = y < height ? y : 0, z += !top;
      rows = min<size_t>(shape.band, height - top);
    }
    y = top;
  }
}

// Takes groups in order, so that one which waits for an earlier one is never stuck; and in shares
// that shrink, so that the cores finish together.
[[noreturn]] void take_groups() {
  char here;
  Fiber* self = fiber_at(&here);
  for (size_t first = 0; first < launch.total;) {
    size_t count =
        launch.seats > 1 ? (launch.total - first) / (4 * launch.seats) + 1 : launch.total;
    if (__atomic_compare_exchange_n(&launch.next, &first, first + count, true, __ATOMIC_RELAXED,
                                    __ATOMIC_RELAXED)) {
      run_groups(*self->group, first, count);
      first += count;
    }
  }
  __wb_switch(&self->stack, reinterpret_cast<Seat*>(self->group)->host_stack);
  __builtin_unreachable();
}

void take_seat(unsigned number) {
  const Shape& shape = *launch.shape;
  Group& group = seats[number]->group;
  for (int d = 0; d < 3; ++d) {
    group.place.grid[d] = shape.grid[d];
    group.place.threadgroup[d] = shape.threadgroup[d];
    group.place.groups[d] = launch.groups[d];
  }
  for (unsigned i = 0; i < shape.offset_count; ++i) {
    group.threadgroups[i] = group.memory + shape.offsets[i];
  }
  group.buffers = launch.buffers;
  group.thread = launch.kernel.thread;
  group.hooks = launch.kernel.hooks;
  Fiber& own = fibers[first_stack + number * launch.stacks_per_seat];
  own.group = &group;
  group.fibers = &own + 1;
  start_fibers(group, launch.stacks_per_seat - 1);
  rewind(own, stack_top(&own), take_groups);
  __wb_switch(&seats[number]->host_stack, own.stack);
}

// Whether the access may be tried again. A write to the page that a read was given faults twice.
bool forgive(char* address) {
  SignalStack stack;
  sigaltstack(nullptr, &stack);
  char*& opened = *static_cast<char**>(stack.base);  // This thread's own, at the far end.
  if (opened == page_of(address)) return false;
  opened = page_of(address);
  return !mprotect(opened, getpagesize(), PROT_READ);
}

void on_fault(int signal, SignalInfo* info, void*) {
  char* address = info->address;
  auto fault = Report::elsewhere;
  int number = 0;
  long offset = reinterpret_cast<long>(address);
  for (unsigned i = 0; i < seat_count; ++i) {
    Span span = {seats[i]->group.memory, memory_capacity};
    if (is_near(span, address)) fault = Report::threadgroup, offset = address - span.start;
  }
  for (unsigned i = 0; launch.shape && i < launch.shape->buffer_count; ++i) {
    Span span = {static_cast<char*>(launch.buffers[i]), launch.sizes[i]};
    bool nearer =
        fault != Report::buffer || __builtin_labs(address - span.start) < __builtin_labs(offset);
    if (is_near(span, address) && nearer) {
      fault = Report::buffer, number = i, offset = address - span.start;
    }
  }
  if (size_t(address - reinterpret_cast<char*>(fibers)) < stack_region) fault = Report::stack;
  if (signal != SIGSEGV && signal != SIGBUS) fault = Report::trap;
  bool in_guard = fault == Report::buffer || fault == Report::threadgroup;
  if (in_guard && is_wrapped(offset) && forgive(address)) return;
  static bool reported;
  while (__atomic_exchange_n(&reported, true, __ATOMIC_ACQ_REL)) pause();
  report->buffer_number = number, report->offset = offset, report->fault = fault;
  _exit(128 + signal);
}

// The handler needs a stack of its own, to be able to report that one overflowed.
void catch_faults() {
  SignalStack stack = {};
  stack.size = 256 << 10;
  stack.base = reserve(stack.size, PROT_READ | PROT_WRITE);
  sigaltstack(&stack, nullptr);
}

void* help(void*) {
  catch_faults();
  pthread_mutex_lock(&pool.mutex);
  for (;;) {
    while (!pool.vacant) pthread_cond_wait(&pool.wanted, &pool.mutex);
    unsigned number = launch.seats - pool.vacant--;
    ++launch.seated;
    __atomic_fetch_add(&pool.busy, 1, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&pool.mutex);
    take_seat(number);
    pthread_mutex_lock(&pool.mutex);
    if (__atomic_sub_fetch(&pool.busy, 1, __ATOMIC_RELEASE) == 0)
      pthread_cond_signal(&pool.finished);
  }
}

// The caller starts at once, and does not wait for helpers that wake after the work is gone.
void share_out() {
  for (void* thread; pool.threads + 1 < launch.seats; ++pool.threads) {
    if (pthread_create(&thread, nullptr, help, nullptr)) break;
  }
  pthread_mutex_lock(&pool.mutex);
  pool.vacant = launch.seats - 1;
  pthread_mutex_unlock(&pool.mutex);
  pthread_cond_broadcast(&pool.wanted);
  take_seat(0);
  // They are usually about to finish, which is sooner than a sleeper wakes.
  for (int i = 0; i < 50000 && __atomic_load_n(&pool.busy, __ATOMIC_ACQUIRE); ++i) {
  }
  pthread_mutex_lock(&pool.mutex);
  pool.vacant = 0;
  while (pool.busy) pthread_cond_wait(&pool.finished, &pool.mutex);
  pthread_mutex_unlock(&pool.mutex);
}

bool add_seats(unsigned count) {
  for (; seat_count < count; ++seat_count) {
    char* start = reserve(sizeof(Seat), PROT_READ | PROT_WRITE);
    char* scratch = map_guarded(-1, 0, scratch_capacity, true);
    char* memory = map_guarded(-1, 0, memory_capacity, true);
    if (!start || !scratch || !memory) return false;
    Group& group = (seats[seat_count] = reinterpret_cast<Seat*>(start))->group;
    group.memory = memory;
    group.scratch = scratch;
    group.wait = wait;
    group.print = print;
  }
  return true;
}

}  // namespace

// `mappings` is how many buffers and seats may be mapped at once.
EXPORT bool wb_start(int file, long report_offset, size_t mappings) {
  report = reinterpret_cast<Report*>(
      mmap(nullptr, sizeof(Report), PROT_READ | PROT_WRITE, MAP_SHARED, file, report_offset));
  if (reinterpret_cast<long>(report) == -1 || !reserve_stacks()) return false;
  fit_guards(mappings);
  pthread_mutex_init(&pool.mutex, nullptr);
  pthread_cond_init(&pool.wanted, nullptr);
  pthread_cond_init(&pool.finished, nullptr);
  catch_faults();
  SignalAction action = {};
  action.handler = on_fault;
  action.flags = SA_ONSTACK | SA_SIGINFO;
  for (int signal : (const int[]){SIGILL, SIGTRAP, SIGFPE, SIGBUS, SIGSEGV}) {
    sigaction(signal, &action, nullptr);
  }
  return true;
}

// The bytes that are guarded on each side of a buffer, or zero if no 32-bit index can pass them.
EXPORT long wb_short_guard() { return guard_before < full_guard_before ? guard_before : 0; }

EXPORT char* wb_map(int file, long offset, size_t size, bool writable) {
  return map_guarded(file, offset, size, writable);
}

EXPORT void wb_unmap(char* start, size_t size) { unmap_guarded(start, size); }

// `buffers` holds the address of each, and then the size of each. Returns how many cores took
// part in the last repeat, or zero if there is no memory.
EXPORT unsigned wb_launch(const Kernel* kernel, const Shape* shape, void* const* buffers,
                          unsigned cores, unsigned repeats) {
  launch.kernel = *kernel;
  launch.shape = shape;
  launch.buffers = buffers;
  launch.sizes = reinterpret_cast<const size_t*>(buffers + shape->buffer_count);
  launch.total = 1;
  unsigned threads = 1;
  for (int d = 0; d < 3; ++d) {
    launch.groups[d] = (shape->grid[d] - 1) / shape->threadgroup[d] + 1;
    launch.total *= launch.groups[d];
    threads *= shape->threadgroup[d];
  }
  // Each stack costs two of the 65530 mappings that Linux allows, so fibers may leave cores idle.
  launch.stacks_per_seat = kernel->group ? 1 : threads + 1;
  size_t room = min<size_t>(max_seats, (stack_count - first_stack) / launch.stacks_per_seat);
  launch.seats = kernel->hooks ? 1 : min(min<size_t>(cores, launch.total), room);
  if (!add_seats(launch.seats) || !open_stacks(launch.seats * launch.stacks_per_seat)) return 0;
  while (repeats--) {
    launch.next = 0;
    launch.seated = 1;
    launch.seats > 1 ? share_out() : take_seat(0);
  }
  launch.shape = nullptr;
  return launch.seated;
}
