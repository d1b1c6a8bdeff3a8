// The listener behind `profile`.
//
// Each lane queues its accesses. At the end of every basic block the lanes that a GPU would have
// active there meet, all with the same sites in their queues, and the SIMD group's requests are
// counted.
#include "objects.h"

namespace {

constexpr unsigned line_size = 128, banks = 32, bank_width = 4;
constexpr unsigned queue_length = 128;  // As in rewriter.py.
constexpr unsigned max_samples = 512;

Memory* objects;

struct Piece {
  unsigned site, object;
  long offset;
  size_t size;
};

struct Thread {
  unsigned site, queued;
  Piece queue[queue_length];
}* threads;

struct Sample {
  size_t group;
  long offset;
  unsigned thread, size;
};

// Read by listener.py. With object 0 it counts a block or a barrier.
struct Record {
  unsigned site, object;
  size_t requests, lanes, bytes;
  size_t used, lines;  // Distinct bytes, and the lines that hold them.
  size_t conflicts;    // Passes through the banks, beyond the fewest that the words need.
  size_t worst;        // The most passes of one request.
  long stride;         // The commonest step between neighbouring lanes, if one has a majority.
  size_t votes, sample_count;
  Sample samples[max_samples];
};

Table<Record> counts;

// A sampled group stands for `weight` groups: itself and those that are passed over after it.
size_t weight, next_group, groups_run, work;
size_t budget;  // Of work. Zero runs every group.

Record& count(unsigned site, unsigned object, unsigned lanes) {
  Record& record = counts[size_t(site) << 16 | object];
  record.site = site, record.object = object;
  record.requests += weight, record.lanes += weight * lanes;
  return record;
}

void vote(Record& record, long stride) {
  if (!record.votes) record.stride = stride;
  record.votes += stride == record.stride ? 1 : -1;
}

// `pieces` are what a SIMD group asks of one object at once.
void measure(Record& record, Piece* pieces, unsigned length) {
  for (unsigned i = 1; i < length; ++i) {
    Piece piece = pieces[i];
    unsigned j = i;
    for (; j && pieces[j - 1].offset > piece.offset; --j) pieces[j] = pieces[j - 1];
    pieces[j] = piece;
  }
  bool banked = objects[record.object].space == threadgroup;
  size_t bytes = 0, used = 0, lines = 0, words = 0, passes = 0, in_bank[banks] = {};
  long covered = 0, next_line = 0, next_word = 0;
  for (Piece* piece = pieces; piece < pieces + length; ++piece) {
    long start = max(piece->offset, covered), end = piece->offset + piece->size;
    bytes += piece->size;
    if (end <= start) continue;
    used += end - start, covered = end;
    long last_line = (end - 1) / line_size;
    lines += last_line + 1 - max<long>(start / line_size, next_line);
    next_line = last_line + 1;
    for (next_word = max<long>(next_word, start / bank_width);
         banked && next_word * bank_width < end; ++next_word, ++words) {
      passes = max(passes, ++in_bank[next_word % banks]);
    }
  }
  record.bytes += weight * bytes, record.used += weight * used, record.lines += weight * lines;
  record.conflicts += weight * (passes - (words + banks - 1) / banks);
  record.worst = max(record.worst, passes);
}

// Places `from` to `to` of the queues have one site: the parts of a swizzle or of a matrix, say.
void request(unsigned first, unsigned active, unsigned from, unsigned to) {
  static Piece pieces[32 * queue_length];
  unsigned site = threads[first + __builtin_ctz(active)].queue[from].site;
  for (unsigned object = 0;; object = 0) {
    unsigned length = 0, lanes = 0;
    Record* record = nullptr;
    long previous = 0;
    for (unsigned rest = active; rest; rest &= rest - 1) {
      unsigned thread = first + __builtin_ctz(rest), start = length;
      for (Piece* piece = threads[thread].queue + from; piece < threads[thread].queue + to;
           ++piece) {
        if (!piece->object || (object && piece->object != object)) continue;
        if (!object) record = &count(site, object = piece->object, 0);
        if (record->sample_count < max_samples) {
          record->samples[record->sample_count++] = {groups_begun - 1, piece->offset, thread,
                                                     unsigned(piece->size)};
        }
        pieces[length++] = *piece;
        piece->object = 0;
      }
      if (length == start) continue;
      if (lanes++ && pieces[start].offset != previous)
        vote(*record, pieces[start].offset - previous);
      previous = pieces[start].offset;
    }
    if (!object) return;
    record->lanes += weight * lanes;
    measure(*record, pieces, length);
    work += length;
  }
}

void simd(Group*, unsigned simd_group, unsigned active) {
  unsigned first = 32 * simd_group, lanes = __builtin_popcount(active);
  const Thread& leader = threads[first + __builtin_ctz(active)];
  for (unsigned from = 0, to = 0; from < leader.queued; from = to) {
    while (to < leader.queued && leader.queue[to].site == leader.queue[from].site) ++to;
    request(first, active, from, to);
  }
  if (leader.site) count(leader.site, 0, lanes);
  for (unsigned rest = active; rest; rest &= rest - 1) {
    Thread& thread = threads[first + __builtin_ctz(rest)];
    thread.site = thread.queued = 0;
  }
  work += lanes;
}

void barrier(Group* group) {
  unsigned counted = 0;
  for (unsigned i = 0; i < group->threads; ++i) {
    if (threads[i].site && threads[i].site != counted) count(counted = threads[i].site, 0, 0);
    threads[i].site = 0;
  }
}

// Spreads what is left of the budget over the groups that are left. The last is always run, and the
// step is odd, so that it does not keep to one column of the grid.
size_t step(size_t left) {
  if (!budget || !groups_run || left < 2) return 1;
  size_t spare = max(budget - min(work, budget), budget / 8);
  size_t affordable = spare / (work / groups_run + 1) + 1;
  return left <= affordable ? 1 : min((left + affordable - 1) / affordable | 1, left - 1);
}

size_t stride;

void begin_group(Group* group) {
  const unsigned* groups = group->place.groups;
  size_t left = size_t(groups[0]) * groups[1] * groups[2] - groups_begun;
  if (groups_begun < next_group) return pass_over(*group);
  // The step is kept until the groups turn out to cost more than the first ones did.
  if (stride == 1 || work > budget) stride = max(stride, step(left));
  weight = max<size_t>(1, min(stride, left - 1));
  next_group = groups_begun + weight;
  ++groups_run;
  enter(*group, objects);
}

// Bad accesses are the checker's business. Here they go nowhere, and count for nothing.
template <Mode mode>
char* access(Pointer root, Pointer pointer, size_t size, unsigned site, unsigned) {
  constexpr bool writes = mode != reading && mode != atomic_reading;
  unsigned number = object_of(root), index = running_thread();
  const Memory& object = objects[number];
  long offset = offset_in(number, pointer);
  bool good = number && object.holds(offset, size) && (object.writable || !writes);
  if (Thread& thread = threads[index]; site) {
    thread.queue[thread.queued++] = {site, good && object.space != local ? number : 0, offset,
                                     size};
  }
  if (good) return object.at(offset, index);
  return is_address(root) ? reinterpret_cast<char*>(pointer) : writes ? spare_target : spare_source;
}

}  // namespace

HOOK(__wb_read, reading)

extern "C" {

void __wb_place(unsigned object, char* address) { objects[object].base = address; }

void __wb_declare(unsigned number) {
  __builtin_memset(objects[number].at(0, running_thread()), 0, objects[number].size);
}

void __wb_at(unsigned site) { threads[running_thread()].site = site; }

}  // extern "C"

EXPORT const Hooks __wb_hooks = {begin_group, nullptr, barrier, simd};

EXPORT const char* wb_configure(const char* data, long size, long*) {
  objects = configure<Memory>(data, size);
  budget = *reinterpret_cast<const size_t*>(own_options);
  threads = pages<Thread>(max_threads);
  next_group = groups_run = work = 0, stride = 1;
  counts.clear();
  return nullptr;
}

EXPORT const char* wb_records(const char*, long, long* length) { return counts.send(length); }

EXPORT const char* wb_groups_run(const char*, long, long* length) {
  *length = sizeof groups_run;
  return reinterpret_cast<const char*>(&groups_run);
}
