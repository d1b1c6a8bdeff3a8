// Stands in for the worker and its libc, so that an emulator can run the engine with no system
// libraries. It reads a launch's shape and one buffer, and writes the other buffer.
#include "runtime.cpp"

namespace {

#ifdef __aarch64__
enum { read_call = 63, write_call = 64, exit_call = 93, mmap_call = 222, mprotect_call = 226 };
#else
enum { read_call = 0, write_call = 1, exit_call = 60, mmap_call = 9, mprotect_call = 10 };
#endif

long system_call(long number, const void* a, long b = 0, long c = 0, long d = 0, long e = 0) {
#ifdef __aarch64__
  register long x8 asm("x8") = number, x0 asm("x0") = long(a), x1 asm("x1") = b, x2 asm("x2") = c;
  register long x3 asm("x3") = d, x4 asm("x4") = e, x5 asm("x5") = 0;
  asm volatile("svc 0"
               : "+r"(x0)
               : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
               : "memory");
  return x0;
#else
  register long r10 asm("r10") = d, r8 asm("r8") = e, r9 asm("r9") = 0;
  asm volatile("syscall"
               : "+a"(number)
               : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
#endif
}

struct {
  Shape shape;
  unsigned x[1024];
} input;
unsigned output[1024];

}  // namespace

extern "C" {

__attribute__((weak)) void __wb_group(Group*);
__attribute__((weak)) void __wb_thread(Fiber*);

char* mmap(void* address, size_t size, int protection, int flags, int file, long) {
  return reinterpret_cast<char*>(system_call(mmap_call, address, size, protection, flags, file));
}
int mprotect(void* address, size_t size, int protection) {
  return system_call(mprotect_call, address, size, protection);
}
int getpagesize() { return 16 << 10; }  // As on a Mac.
void _exit(int status) {
  for (;;) system_call(exit_call, reinterpret_cast<void*>(status));
}
void* memset(void* to, int byte, size_t size) {
  while (size--) static_cast<volatile char*>(to)[size] = byte;
  return to;
}
void* memcpy(void* to, const void* from, size_t size) {
  while (size--) static_cast<volatile char*>(to)[size] = static_cast<const char*>(from)[size];
  return to;
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start() {
  system_call(read_call, nullptr, long(&input), sizeof input);
  guard_before = guard_after = 2 * slack;
  Kernel kernel = {__wb_group, __wb_thread, nullptr};
  void* buffers[] = {input.x, output, nullptr, nullptr};
  if (!reserve_stacks() || !wb_launch(&kernel, &input.shape, buffers, 1, 1)) _exit(1);
  system_call(write_call, reinterpret_cast<void*>(1), long(output), sizeof output);
  _exit(0);
}

}  // extern "C"
