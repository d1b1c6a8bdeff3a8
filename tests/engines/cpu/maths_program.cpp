// Reads two arrays of COUNT floats, and writes one for each of CALLS.
#include "target.h"
#include "maths.h"

float operands[2][COUNT], results[COUNT];
void flush();

void evaluate() {
#define CALL(...)                                 \
  for (int i = 0; i < COUNT; i++) {               \
    float x = operands[0][i], y = operands[1][i]; \
    results[i] = __wb::math::__VA_ARGS__;         \
  }                                               \
  flush();
  CALLS
}

#ifndef NO_ENTRY
#ifdef __aarch64__
enum { kRead = 63, kWrite = 64, kExit = 93 };
void system_call(long number, long first, void* second, long third) {
  register long x8 asm("x8") = number, x0 asm("x0") = first;
  register long x1 asm("x1") = long(second), x2 asm("x2") = third;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
}
#else
enum { kRead = 0, kWrite = 1, kExit = 60 };
void system_call(long number, long first, void* second, long third) {
  asm volatile("syscall"
               : "+a"(number)
               : "D"(first), "S"(second), "d"(third)
               : "rcx", "r11", "memory");
}
#endif

void flush() { system_call(kWrite, 1, results, sizeof results); }

extern "C" __attribute__((force_align_arg_pointer)) void _start() {
  system_call(kRead, 0, operands, sizeof operands);
  evaluate();
  system_call(kExit, 0, nullptr, 0);
}
#endif
