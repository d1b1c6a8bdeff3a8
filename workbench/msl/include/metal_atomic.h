// Barriers, fences and atomics.
#pragma once

namespace metal {

enum class mem_flags {
  mem_none = 0,
  mem_device = 1,
  mem_threadgroup = 2,
  mem_device_and_threadgroup = 3,
  mem_texture = 4,
  mem_threadgroup_imageblock = 8,
  mem_object_data = 16,
};
__WB_INLINE constexpr mem_flags operator|(mem_flags a, mem_flags b) {
  return mem_flags(int(a) | int(b));
}
__WB_INLINE constexpr mem_flags operator&(mem_flags a, mem_flags b) {
  return mem_flags(int(a) & int(b));
}

enum memory_order {
  memory_order_relaxed = 0,
  memory_order_acquire = 2,
  memory_order_release = 3,
  memory_order_acq_rel = 4,
  memory_order_seq_cst = 5,
};
enum thread_scope {
  thread_scope_thread,
  thread_scope_threadgroup,
  thread_scope_device,
  thread_scope_simdgroup = 4,
};

__WB_INLINE void threadgroup_barrier(mem_flags flags) { __wb::barrier(uint(flags) & 7); }
__WB_INLINE void simdgroup_barrier(mem_flags flags) { __wb::simd_barrier(uint(flags) & 7); }
// Metal 4.1's. A barrier here is already as strong as any order asks.
__WB_INLINE void threadgroup_barrier(mem_flags flags, memory_order,
                                     thread_scope = thread_scope_threadgroup) {
  threadgroup_barrier(flags);
}
__WB_INLINE void simdgroup_barrier(mem_flags flags, memory_order,
                                   thread_scope = thread_scope_simdgroup) {
  simdgroup_barrier(flags);
}
__WB_INLINE void atomic_thread_fence(mem_flags flags, memory_order order,
                                     thread_scope scope = thread_scope_device) {
  uint named = (uint(flags) & 3) | (uint(flags) >> 2 & 1);
  if (order == memory_order_relaxed) return;
  __wb::fence(scope == thread_scope_device ? named | (named & 1) * 16 : named);
}

template <class T>
struct _atomic {
  T __value;
};
template <class T>
using atomic = _atomic<T>;
using atomic_bool = atomic<bool>;
using atomic_int = atomic<int>;
using atomic_uint = atomic<uint>;
using atomic_ulong = atomic<ulong>;
using atomic_float = atomic<float>;

namespace __impl {

// Fences an operation on both sides, which is at least as strong as any order asks.
struct ordered {
  memory_order order;
  __WB_INLINE ordered(memory_order order) : order(order) {
    atomic_thread_fence(mem_flags::mem_device_and_threadgroup, order);
  }
  template <class T>
  __WB_INLINE T after(T result) const {
    atomic_thread_fence(mem_flags::mem_device_and_threadgroup, order);
    return result;
  }
};

}  // namespace __impl

// The last parameter of each is Metal 4.1's. Both memories are fenced, whatever it says.
template <class T>
__WB_INLINE T atomic_load_explicit(const volatile _atomic<T>* object, memory_order order,
                                   mem_flags = {}) {
  return __impl::ordered(order).after(__wb::atomic_load(&object->__value));
}

template <class T, class U>
__WB_INLINE void atomic_store_explicit(volatile _atomic<T>* object, U value, memory_order order,
                                       mem_flags = {}) {
  __impl::ordered(order).after((__wb::atomic_store(&object->__value, T(value)), 0));
}

template <class T, class U>
__WB_INLINE T atomic_exchange_explicit(volatile _atomic<T>* object, U value, memory_order order,
                                       mem_flags = {}) {
  return __impl::ordered(order).after(__wb::atomic_exchange(&object->__value, T(value)));
}

template <class T, class U>
__WB_INLINE bool atomic_compare_exchange_weak_explicit(volatile _atomic<T>* object, T* expected,
                                                       U desired, memory_order order, memory_order,
                                                       mem_flags = {}) {
  return __impl::ordered(order).after(
      __wb::atomic_compare_exchange(&object->__value, expected, T(desired)));
}

#define __WB_FETCH(name, op, operand)                                                              \
  template <class T, class U>                                                                      \
  __WB_INLINE T atomic_##name##_explicit(volatile _atomic<T>* object, U value, memory_order order, \
                                         mem_flags = {}) {                                         \
    static_assert(is_integral_v<T> || __wb::Op::op == __wb::Op::add,                               \
                  "Metal has no atomic_" #name                                                     \
                  "_explicit for floats. Use a loop around "                                       \
                  "atomic_compare_exchange_weak_explicit");                                        \
    return __impl::ordered(order).after(                                                           \
        __wb::atomic_fetch<__wb::Op::op>(&object->__value, T(operand)));                           \
  }
__WB_FETCH(fetch_add, add, value)
__WB_FETCH(fetch_sub, add, -T(value))
__WB_FETCH(fetch_and, bit_and, value)
__WB_FETCH(fetch_or, bit_or, value)
__WB_FETCH(fetch_xor, bit_xor, value)
__WB_FETCH(fetch_min, min, value)
__WB_FETCH(fetch_max, max, value)
__WB_FETCH(min, min, value)
__WB_FETCH(max, max, value)
#undef __WB_FETCH

}  // namespace metal
