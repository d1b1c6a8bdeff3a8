// Each thread records, under the line's number, an integer and what it should be.
#define SAME(got, ...) record(seen + 2 * (__LINE__ * threads + i), long(got), long(__VA_ARGS__))
#define EXPECT(...) SAME(bool(__VA_ARGS__), true)

void record(device int64_t* to, long got, long expected) {
  to[0] = got;
  to[1] = expected;
}
