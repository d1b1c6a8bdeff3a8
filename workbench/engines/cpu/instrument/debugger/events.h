// What each thread of the recorded group did, kept up to a limit.
#pragma once

namespace {

// As in listeners.py, which says what the fields mean for each kind.
enum Kind : unsigned char {
  step,
  mark,
  barrier,
  declare,
  assign,
  refresh,
  forget,
  read,
  write,
  stray
};
struct Event {
  Kind kind;
  unsigned char depth;
  unsigned short object;
  unsigned number;
  long offset;
  unsigned size, other;
};

struct Log {
  Event* events;
  char* data;  // The events' bytes, end to end.
  size_t count, size, room;
  size_t whole_count, whole_size;  // Up to the end of the last step that is over.
  unsigned steps, max_steps;
  bool cut;

  void open(unsigned most, size_t bytes) {
    events = pages<Event>(bytes / sizeof(Event) + 1), data = pages<char>(bytes);
    max_steps = most, room = bytes;
  }

  // Half a step would show some values out of date.
  void cut_short() { count = whole_count, size = whole_size, cut = true; }

  void add(const Event& event, const char* bytes = nullptr) {
    if (cut) return;
    if (event.kind == step) whole_count = count, whole_size = size;
    bool is_full = (count + 1) * sizeof(Event) + size + event.size > room;
    if (is_full || steps > max_steps) return cut_short();
    events[count++] = event;
    __builtin_memcpy(data + size, bytes, event.size);
    size += event.size;
  }
};

}  // namespace
