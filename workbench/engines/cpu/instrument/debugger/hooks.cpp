// The listener behind `debug`. It records one group, and finds who writes one element.
//
// It makes no thread wait that an ordinary run would not, so the results are the same.
#include "objects.h"

#include "events.h"

namespace {

constexpr unsigned max_depth = 250, max_bindings = 2048, max_guesses = 32;
constexpr unsigned steps_in_a_turn = 1 << 16;
constexpr size_t none = ~0ul;

// Packed by listener.py. Groups and threads go by their numbers.
struct Options {
  size_t first, last;  // The groups that run, with the guesses.
  size_t recorded;
  size_t sought_object, sought_offset, sought_size;
  size_t guesses[max_guesses];
  unsigned steps[max_threads], bytes[max_threads];  // The limits of each thread's log.
}* options;

// Read by listener.py.
struct Summary {
  size_t group, thread, step, is_atomic;  // Of the last write to what is sought.
  size_t depends;                         // Whether it read what another group may have written.
} summary;

// Who last wrote a byte: the thread's number plus one, and its step. Zero if none has.
using Stamp = unsigned;
constexpr unsigned step_bits = 21, last_step = (1 << step_bits) - 1;
constexpr Stamp of_earlier_group = 1;

struct Object : Memory {
  Stamp* stamps;
  long low, high;  // What the group has written since its last barrier lies between these.
}* objects;

// Bytes of an object, or of the stack if `object` is 0.
struct Span {
  unsigned object;
  long offset;
  size_t size;
};

// A variable that is in scope.
struct Binding : Span {
  unsigned variable, depth;
};

struct Thread {
  Log log;
  unsigned line, depth;                // A line of 0 ends the step.
  unsigned top, bases[max_depth + 1];  // Of `bindings`, in all and for each call.
  Binding bindings[max_bindings];
}* threads;

// A write is logged by the next hook, when its bytes are there.
struct {
  Span span;
  unsigned thread, site;
} pending;

bool recording;
unsigned unfinished;  // Threads that have neither ended nor filled their logs.
unsigned writes;
const Stamp* copied;  // Of what the next write copies.

Span span_of(Pointer root, Pointer pointer, size_t size) {
  unsigned object = object_of(root);
  return {object, object ? offset_in(object, pointer) : long(pointer), size};
}

bool is_sound(const Span& span) {
  return span.object ? objects[span.object].holds(span.offset, span.size) : is_address(span.offset);
}

char* bytes_at(const Span& span, unsigned thread) {
  return span.object ? objects[span.object].at(span.offset, thread) : (char*)span.offset;
}

// Null for memory that never changes, or is not watched.
Stamp* stamps_at(const Span& span, unsigned thread) {
  const Object& object = objects[span.object];
  size_t start = span.offset + (object.space == local ? thread * object.size : 0);
  return object.stamps ? object.stamps + start : nullptr;
}

// Whether a byte with no stamp holds nothing.
bool starts_unset(const Object& object) {
  return object.space == device ? object.unset : object.space != constant;
}

void add(Thread& thread, const Event& event, const char* bytes = nullptr) {
  if (thread.log.cut) return;
  thread.log.add(event, bytes);
  unfinished -= thread.log.cut;
}

// Logs the part of a variable that lies in `span`, in runs that are set and runs that are not.
void update(Kind kind, const Binding& binding, const Span& span, unsigned index, unsigned site) {
  long start = max(binding.offset, span.offset);
  long end = min<long>(binding.offset + binding.size, span.offset + span.size);
  if (binding.object != span.object || start >= end) return;
  Span part = {span.object, start, size_t(end - start)};
  const Stamp* stamps = starts_unset(objects[part.object]) ? stamps_at(part, index) : nullptr;
  for (unsigned from = 0, to; from < part.size; from = to) {
    bool is_set = !stamps || stamps[from];
    for (to = stamps ? from : part.size; to < part.size && !!stamps[to] == is_set;) ++to;
    Event event = {kind,
                   (unsigned char)binding.depth,
                   0,
                   binding.variable,
                   start - binding.offset + from,
                   to - from,
                   site};
    if (!is_set) event.kind = forget, event.other = event.size, event.size = 0;
    add(threads[index], event, bytes_at(part, index) + from);
  }
}

// Threadgroup variables are left out: their values follow from every thread's writes.
void update_variables(Kind kind, const Span& span, unsigned index, unsigned site) {
  Thread& thread = threads[index];
  if (thread.log.cut || objects[span.object].space == threadgroup) return;
  for (unsigned i = 0; i < thread.top; ++i) update(kind, thread.bindings[i], span, index, site);
}

bool is_shown(const Span& span) { return span.object && objects[span.object].space != local; }

void flush() {
  auto [span, index, site] = pending;
  if (!span.size) return;
  pending = {};
  if (is_shown(span)) {
    Event event = {write, 0, (unsigned short)span.object, 0, span.offset, unsigned(span.size)};
    event.other = ++writes;
    add(threads[index], event, bytes_at(span, index));
  }
  update_variables(assign, span, index, site);
}

// One event for each run of bytes that one write left.
void note_read(const Span& span, unsigned index) {
  const Object& object = objects[span.object];
  const Stamp* stamps = stamps_at(span, index);
  for (unsigned from = 0, to; from < span.size; from = to) {
    Stamp stamp = stamps ? stamps[from] : 0;
    for (to = stamps ? from : span.size; to < span.size && stamps[to] == stamp;) ++to;
    summary.depends |= object.space == device && stamps && !stamp;
    Event event = {read,
                   stamps && !stamp && starts_unset(object),
                   (unsigned short)span.object,
                   stamp >> step_bits,
                   span.offset + from,
                   to - from,
                   stamp & last_step};
    add(threads[index], event, bytes_at(span, index) + from);
  }
  if (stamps) update_variables(refresh, span, index, 0);
}

unsigned step_of(unsigned index) { return min(max(threads[index].log.steps, 1u) - 1, last_step); }

void note_write(const Span& span, unsigned index, unsigned site) {
  pending = {span, index, site};
  Object& object = objects[span.object];
  object.low = object.high ? min(object.low, span.offset) : span.offset;
  object.high = max<long>(object.high, span.offset + span.size);
  Stamp stamp = (index + 1) << step_bits | step_of(index);
  Stamp* stamps = stamps_at(span, index);
  const Stamp* source = objects[span.object].space == local ? copied : nullptr;
  for (size_t i = 0; stamps && i < span.size; ++i) stamps[i] = source ? source[i] : stamp;
}

RARE void record(Mode mode, const Span& span, bool good, unsigned index, unsigned site) {
  bool reads = mode != writing && mode != atomic_storing;
  bool stores = mode != reading && mode != atomic_reading;
  flush();
  if (!good) {
    add(threads[index], {stray, 0, (unsigned short)span.object, stores, span.offset});
  } else {
    if (reads && is_shown(span)) note_read(span, index);
    if (stores) note_write(span, index, site);
  }
  copied = nullptr;
}

// A bad access goes nowhere, and a bad read gives zero.
template <Mode mode>
char* access(Pointer root, Pointer pointer, size_t size, unsigned site, unsigned) {
  constexpr bool stores = mode != reading && mode != atomic_reading;
  unsigned number = object_of(root), index = running_thread();
  const Object& object = objects[number];
  long offset = number ? offset_in(number, pointer) : pointer;
  bool good =
      number ? object.holds(offset, size) && (object.writable || !stores) : is_address(root);
  if (stores && good && number == options->sought_object &&
      size_t(offset) < options->sought_offset + options->sought_size &&
      options->sought_offset < offset + size) {
    summary = {groups_begun - 1, index, step_of(index), mode != writing, summary.depends};
  }
  if (recording) {
    record(mode, {number, offset, size}, good, index, site);
  } else if (stores && good && object.unset && object.space == device && options->recorded != none) {
    for (size_t i = 0; i < size; ++i) object.stamps[offset + i] = of_earlier_group;
  }
  if (!good) return stores ? spare_target : spare_source;
  return number ? object.at(offset, index) : reinterpret_cast<char*>(pointer);
}

void run_and_finish(Fiber* self) {
  kernel(self);
  flush();
  unfinished -= !threads[running_thread()].log.cut;
}

void begin_group(Group* group) {
  size_t number = groups_begun;
  bool runs = options->first <= number && number <= options->last;
  for (size_t guess : options->guesses) runs |= guess == number;
  recording = number == options->recorded;
  if (!runs && number) return pass_over(*group);
  enter(*group, objects);
  if (!runs) --groups_begun, pass_over(*group);
  if (!recording) return;
  group->thread = run_and_finish;
  unfinished = group->threads;
  for (unsigned i = 0; i < group->threads; ++i) {
    threads[i].log.open(options->steps[i], options->bytes[i]);
  }
}

// Where threads meet, a reference into a buffer takes on what the others wrote there.
void refresh_references(unsigned index) {
  Thread& thread = threads[index];
  for (unsigned i = 0; !thread.log.cut && i < thread.top; ++i) {
    const Binding& binding = thread.bindings[i];
    const Object& object = objects[binding.object];
    if (!binding.object || object.space != device) continue;
    Span written = {binding.object, object.low, size_t(object.high - object.low)};
    update(refresh, binding, written, index, 0);
  }
}

void at_barrier(Group* group) {
  if (!recording) return;
  flush();
  for (unsigned i = 0; i < group->threads; ++i) {
    if (!(group->at_barrier[i / 32] >> i % 32 & 1)) continue;
    refresh_references(i);
    add(threads[i], {barrier});
    threads[i].line = 0;
  }
  for (unsigned i = 1; i <= settings.buffers; ++i) objects[i].low = objects[i].high = 0;
}

void at_simd_call(Group*, unsigned simd_group, unsigned active) {
  if (!recording) return;
  flush();
  for (; active; active &= active - 1) refresh_references(32 * simd_group + __builtin_ctz(active));
}

// Once every log is full there is nothing more to learn, and a loop may have no end. Until then a
// thread that has run for long lets the others have their turn.
void go_on_unrecorded(const Thread& thread) {
  Fiber* self = fiber_at(stack_pointer());
  while (!unfinished) self->group->wait(self, Wait::exit);
  if (thread.log.steps % steps_in_a_turn == 0) self->group->wait(self, Wait::turn);
}

Thread& current() { return flush(), threads[running_thread()]; }

void note_outside(Pointer texels, bool stores, int x, int y, int z) {
  if (!recording) return;
  int position[] = {x, y, z};
  Event event = {stray, 0, (unsigned short)object_of(texels), stores, 0, sizeof position};
  add(current(), event, reinterpret_cast<char*>(position));
}

}  // namespace

HOOK(__wb_read, reading)

extern "C" {

void __wb_place(unsigned object, char* address) { objects[object].base = address; }

void __wb_declare(unsigned number) {
  flush();
  __builtin_memset(objects[number].at(0, running_thread()), 0, objects[number].size);
}

void __wb_copies(Pointer source) {
  Span span = span_of(source, source, 1);
  if (recording && is_sound(span)) copied = stamps_at(span, running_thread());
}

void __wb_reads_outside(Pointer texels, int x, int y, int z) {
  note_outside(texels, false, x, y, z);
}

void __wb_writes_outside(Pointer texels, int x, int y, int z) {
  note_outside(texels, true, x, y, z);
}

void __wb_enter() {
  if (!recording) return;
  Thread& thread = current();
  thread.line = 0;
  if (++thread.depth <= max_depth) {
    thread.bases[thread.depth] = thread.top;
  } else if (!thread.log.cut) {
    thread.log.cut_short(), --unfinished;
  }
}

void __wb_leave() {
  if (!recording) return;
  Thread& thread = current();
  thread.line = 0;
  thread.top = thread.bases[min(thread.depth--, max_depth)];
}

void __wb_again() {
  if (recording) current().line = 0;
}

// `variables` is how many of its function's are in scope.
void __wb_line(unsigned number, unsigned line, unsigned variables) {
  if (!recording) return;
  Thread& thread = current();
  bool is_new = line != thread.line;
  thread.line = line, thread.log.steps += is_new;
  add(thread, {is_new ? step : mark, (unsigned char)thread.depth, 0, number});
  if (!thread.log.cut) {
    thread.top = min(thread.bases[thread.depth] + variables, max_bindings);
  } else if (is_new) {
    go_on_unrecorded(thread);
  }
}

// One that `is_set` is a parameter or a reference, and has its value already.
void __wb_variable(Pointer pointer, unsigned variable, unsigned slot, size_t size, bool is_set) {
  if (!recording) return;
  unsigned index = running_thread();
  Thread& thread = current();
  if (thread.log.cut) return;
  slot += thread.bases[thread.depth];
  if (slot >= max_bindings) return thread.log.cut_short(), void(--unfinished);
  Binding binding = {span_of(pointer, pointer, size), variable, thread.depth};
  const Object& object = objects[binding.object];
  // A struct that ends in an array may be longer than the buffer that it is read from.
  if (binding.object && object.holds(binding.offset, 0)) {
    binding.size = min(size, object.size - binding.offset);
  }
  if (!is_sound(binding)) binding.size = 0;
  thread.bindings[slot] = binding, thread.top = slot + 1;
  add(thread, {declare, (unsigned char)thread.depth, (unsigned short)binding.object, variable,
               binding.object ? binding.offset : 0});
  if (object.space == threadgroup) return;
  if (is_set) return update(assign, binding, binding, index, 0);
  if (Stamp* stamps = stamps_at(binding, index)) {
    __builtin_memset(stamps, 0, binding.size * sizeof(Stamp));
  }
}

}  // extern "C"

EXPORT const Hooks __wb_hooks = {begin_group, nullptr, at_barrier, at_simd_call};

EXPORT const char* wb_configure(const char* data, long size, long*) {
  objects = configure<Object>(data, size);
  options = pages<Options>(1);
  __builtin_memcpy(options, own_options, sizeof(Options));
  for (unsigned i = 1; i < settings.objects; ++i) {
    Object& object = objects[i];
    size_t copies = object.space == local ? max_threads : 1;
    if (object.writable) object.stamps = pages<Stamp>(object.size * copies);
  }
  threads = pages<Thread>(max_threads);
  summary = {none}, pending = {}, writes = 0, recording = false, copied = nullptr;
  return nullptr;
}

EXPORT const char* wb_summary(const char*, long, long* length) {
  *length = sizeof summary;
  return reinterpret_cast<const char*>(&summary);
}

// For each thread its count of events and whether it was cut; then all events, and then all bytes.
EXPORT const char* wb_logs(const char*, long, long* length) {
  size_t size = 2 * sizeof(size_t) * max_threads;
  for (unsigned i = 0; i < max_threads; ++i) {
    size += threads[i].log.count * sizeof(Event) + threads[i].log.size;
  }
  char *start = pages<char>(size), *end = start;
  auto append = [&](const void* bytes, size_t count) {
    __builtin_memcpy(end, bytes, count), end += count;
  };
  for (unsigned i = 0; i < max_threads; ++i) {
    size_t head[] = {threads[i].log.count, threads[i].log.cut};
    append(head, sizeof head);
  }
  for (unsigned i = 0; i < max_threads; ++i) {
    append(threads[i].log.events, threads[i].log.count * sizeof(Event));
  }
  for (unsigned i = 0; i < max_threads; ++i) append(threads[i].log.data, threads[i].log.size);
  *length = size;
  return start;
}
