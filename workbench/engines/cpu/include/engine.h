// The CPU's definitions of what target.h declares.
#pragma once

#include "abi.h"
#include "maths.h"

// What threads need of one another. The passes find these by name, to tell how a kernel must run.
// Their definitions are those for fibers; the loops pass puts its own code in their place.
#define __WB_PRIMITIVE inline __attribute__((nodebug))
#define __WB_FOR_PASSES __attribute__((used)) __WB_PRIMITIVE
extern "C" {

__WB_PRIMITIVE __wb::Fiber* __wb_self() { return __wb::fiber_at(__wb::stack_pointer()); }

__WB_PRIMITIVE unsigned __wb_index() { return __wb_self()->place.index; }

__WB_PRIMITIVE void __wb_barrier(unsigned flags) {
  __wb::Fiber* self = __wb_self();
  self->flags = flags;
  self->group->wait(self, __wb::Wait::barrier);
}

__WB_PRIMITIVE void __wb_put(unsigned row, unsigned word) {
  __wb::Fiber* self = __wb_self();
  self->group->words[row * __wb::row_length + self->place.index] = word;
}

__WB_FOR_PASSES void __wb_meet(__wb::Combine combine, unsigned flags) {
  __wb::Fiber* self = __wb_self();
  self->combine = combine;
  self->flags = flags;
  self->group->wait(self, __wb::Wait::simd);
}

__WB_PRIMITIVE unsigned __wb_take(unsigned row) {
  __wb::Fiber* self = __wb_self();
  return self->group->words[row * __wb::row_length + self->place.index];
}

// A thread that keeps looking at memory may be waiting for one that has not run yet.
__WB_FOR_PASSES void __wb_poll() {
  __wb::Fiber* self = __wb_self();
  if (++self->polls % 64 == 0) self->group->wait(self, __wb::Wait::turn);
}

__WB_PRIMITIVE void __wb_volatile(const volatile void*) {}

__WB_PRIMITIVE void __wb_fence(unsigned flags) {
  if (flags & 1) __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

__WB_PRIMITIVE void __wb_print(const char* format, const unsigned long* arguments, unsigned count) {
  __wb::Fiber* self = __wb_self();
  self->group->print(self, format, arguments, count);
}

// Markers, by which the passes find the templates that call them.
__WB_PRIMITIVE void __wb_combines() {}
__WB_PRIMITIVE void __wb_takes_buffers() {}

// Only the passes call the rest. A step is a meeting that adds nothing to the fiber's path.
__WB_FOR_PASSES void __wb_step() {
  __wb_self()->flags = __wb::in_step;
  __wb_self()->group->wait(__wb_self(), __wb::Wait::simd);
}

__WB_FOR_PASSES char* __wb_shared(unsigned offset) { return __wb_self()->group->memory + offset; }

__WB_FOR_PASSES unsigned __wb_depth() { return __wb_self()->path_length; }

__WB_FOR_PASSES void __wb_mark(unsigned depth, unsigned step, unsigned word) {
  __wb::Fiber* self = __wb_self();
  self->path[depth + step] = word;
  self->path_length = depth + step + 1;
}

// With no branch and no library call, so that a loop which stores bfloats vectorises.
__WB_FOR_PASSES unsigned short __wb_narrow(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  unsigned rounded = bits + 0x7fff + (bits >> 16 & 1), quiet = bits | 0x400000;
  return (x == x ? rounded : quiet) >> 16;
}

}  // extern "C"

#include "loops.h"
#include "simd.h"
#ifdef __WB_CHECKING
#include "checks.h"
#endif
#if defined(__WB_CHECKING) || defined(__WB_DEBUGGING)
#include "texture_checks.h"
#endif

namespace __wb {

// The threads of a group take turns on one core, so its own memory needs no fence.
__WB_INLINE void barrier(unsigned flags) { __wb_barrier(flags); }
__WB_INLINE void simd_barrier(unsigned flags) { __wb_meet(nullptr, flags); }
__WB_INLINE void fence(unsigned flags) { __wb_fence(flags); }
__WB_INLINE void mark_volatile(const volatile void* object) { __wb_volatile(object); }

// Acquire and release, because kernels hand data between groups with a barrier and a relaxed
// atomic.
template <class T>
__WB_INLINE T atomic_load(const volatile T* object) {
  __wb_poll();
  T value;
  __atomic_load(const_cast<T*>(object), &value, __ATOMIC_ACQUIRE);
  return value;
}

template <class T>
__WB_INLINE void atomic_store(volatile T* object, T value) {
  __atomic_store(const_cast<T*>(object), &value, __ATOMIC_RELEASE);
}

template <class T>
__WB_INLINE T atomic_exchange(volatile T* object, T value) {
  __wb_poll();
  T old;
  __atomic_exchange(const_cast<T*>(object), &value, &old, __ATOMIC_ACQ_REL);
  return old;
}

template <class T>
__WB_INLINE bool atomic_compare_exchange(volatile T* object, T* expected, T desired) {
  __wb_poll();
  return __atomic_compare_exchange(const_cast<T*>(object), expected, &desired, false,
                                   __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

template <Op op, class T>
__WB_INLINE T atomic_fetch(volatile T* object, T value) {
  T* place = const_cast<T*>(object);
  constexpr int order = __ATOMIC_ACQ_REL;
  if constexpr (op == Op::multiply || __is_same(T, bool) || __is_same(T, bfloat)) {
    T old, next;
    __atomic_load(place, &old, __ATOMIC_RELAXED);
    do {
      next = apply<op>(old, value);
    } while (!__atomic_compare_exchange(place, &old, &next, true, order, __ATOMIC_RELAXED));
    return old;
  } else if constexpr (op == Op::add) {
    return __atomic_fetch_add(place, value, order);
  } else if constexpr (op == Op::min) {
    return __atomic_fetch_min(place, value, order);
  } else if constexpr (op == Op::max) {
    return __atomic_fetch_max(place, value, order);
  } else if constexpr (op == Op::bit_and) {
    return __atomic_fetch_and(place, value, order);
  } else if constexpr (op == Op::bit_or) {
    return __atomic_fetch_or(place, value, order);
  } else {
    return __atomic_fetch_xor(place, value, order);
  }
}

__WB_INLINE void print(const char* format, const unsigned long* arguments, unsigned count) {
  __wb_print(format, arguments, count);
}

__WB_INLINE unsigned popcount(unsigned long bits) { return __builtin_popcountl(bits); }
__WB_INLINE unsigned leading_zeros(unsigned long bits) { return __builtin_clzg(bits, 64); }
__WB_INLINE unsigned long reverse_bits(unsigned long bits) { return __builtin_bitreverse64(bits); }

}  // namespace __wb
