// The little of libc that the runtime calls, for 64-bit Linux and macOS. Declared here, so that
// building it needs no system headers.
#pragma once

#define EXPORT extern "C" __attribute__((visibility("default")))

using size_t = unsigned long;

template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

#ifdef __APPLE__
constexpr int SIGBUS = 10, MAP_ANONYMOUS = 0x1000, MAP_NORESERVE = 0x40, MAP_POPULATE = 0;
constexpr int SA_ONSTACK = 1, SA_SIGINFO = 0x40, CLOCK_MONOTONIC = 6;
struct SignalInfo {
  int number, error, code, process, user, status;
  char* address;
};
struct SignalAction {
  void (*handler)(int, SignalInfo*, void*);
  unsigned mask;
  int flags;
};
struct SignalStack {
  void* base;
  size_t size;
  int flags;
};
#else
constexpr int SIGBUS = 7, MAP_ANONYMOUS = 0x20, MAP_NORESERVE = 0x4000, MAP_POPULATE = 0x8000;
constexpr int SA_ONSTACK = 0x8000000, SA_SIGINFO = 4, CLOCK_MONOTONIC = 1;
struct SignalInfo {
  int number, error, code;
  char* address;
};
struct SignalAction {
  void (*handler)(int, SignalInfo*, void*);
  unsigned long mask[16];
  int flags;
  void (*restorer)();
};
struct SignalStack {
  void* base;
  int flags;
  size_t size;
};
#endif

constexpr int SIGILL = 4, SIGTRAP = 5, SIGFPE = 8, SIGSEGV = 11;
constexpr int PROT_NONE = 0, PROT_READ = 1, PROT_WRITE = 2;
constexpr int MAP_SHARED = 1, MAP_PRIVATE = 2, MAP_FIXED = 0x10;

struct alignas(16) Opaque {  // A mutex or a condition variable.
  char bytes[128];
};

struct Time {
  long seconds, nanoseconds;
};

extern "C" {
char* mmap(void* address, size_t size, int protection, int flags, int file, long offset);
int munmap(void* address, size_t size);
int mprotect(void* address, size_t size, int protection);
int getpagesize();
int sigaction(int number, const SignalAction* action, SignalAction* old);
int sigaltstack(const SignalStack* stack, SignalStack* old);
int pthread_create(void** thread, const void* attributes, void* (*start)(void*), void* argument);
int pthread_mutex_init(Opaque* mutex, const void* attributes);
int pthread_mutex_lock(Opaque* mutex);
int pthread_mutex_unlock(Opaque* mutex);
int pthread_cond_init(Opaque* condition, const void* attributes);
int pthread_cond_wait(Opaque* condition, Opaque* mutex);
int pthread_cond_signal(Opaque* condition);
int pthread_cond_broadcast(Opaque* condition);
int snprintf(char* text, size_t size, const char* format, ...);
int clock_gettime(int clock, Time* time);
int pause();
[[noreturn]] void _exit(int status);
}
