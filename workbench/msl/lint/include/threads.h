// Barriers, atomics and the functions of SIMD groups.
#pragma once

// clang-format off
namespace metal {

enum class mem_flags {
  mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4, mem_threadgroup_imageblock = 8,
  mem_object_data = 16,
};
constexpr mem_flags operator|(mem_flags a, mem_flags b) { return mem_flags(int(a) | int(b)); }
constexpr mem_flags operator&(mem_flags a, mem_flags b) { return mem_flags(int(a) & int(b)); }
constexpr mem_flags operator^(mem_flags a, mem_flags b) { return mem_flags(int(a) ^ int(b)); }
mem_flags& operator|=(mem_flags&, mem_flags);

enum memory_order {
  memory_order_relaxed,
#if __METAL_VERSION__ >= 320
  memory_order_seq_cst,
#endif
#if __METAL_VERSION__ >= 410
  memory_order_acquire, memory_order_release, memory_order_acq_rel,
#endif
};
#if __METAL_VERSION__ >= 320
enum thread_scope { thread_scope_thread, thread_scope_simdgroup, thread_scope_threadgroup, thread_scope_device };
void atomic_thread_fence(mem_flags, memory_order, thread_scope = thread_scope_device);
#endif
void threadgroup_barrier(mem_flags);
void simdgroup_barrier(mem_flags);
#if __METAL_VERSION__ >= 410
void threadgroup_barrier(mem_flags, memory_order, thread_scope = thread_scope_threadgroup);
void simdgroup_barrier(mem_flags, memory_order, thread_scope = thread_scope_simdgroup);
#define __ORDER memory_order order, mem_flags = mem_flags::mem_none
#else
#define __ORDER memory_order order
#endif
#define __RELAXED(order) __REFUSE(__METAL_VERSION__ < 410 && order != memory_order_relaxed, \
                                  "an atomic operation takes only memory_order_relaxed")

template <class T> struct _atomic {
  T __value;
  template <class U> void operator=(U&&) volatile __REFUSE(true, "an atomic cannot be assigned");
};
template <class T> using atomic = _atomic<T>;
// dialect.py renames what OpenCL has words of its own for.
using atomic_bool = atomic<bool>;
using __wb_atomic_int = atomic<int>;
using __wb_atomic_uint = atomic<uint>;
using __wb_atomic_ulong = atomic<ulong>;
using __wb_atomic_float = atomic<float>;

namespace __impl {
template <class A> struct held {};
template <class T> struct held<_atomic<T>> : is<T> {};
template <class A> constexpr char space_of = '?';
template <class A> constexpr char space_of<__THREAD A> = 'p';
template <class A> constexpr char space_of<__THREADGROUP A> = 't';
template <class A> constexpr char space_of<__CONSTANT A> = 'p';
}

// The types after `described` are those that the operation takes. `C` is what the object holds.
#define __ATOMIC(name, parameters, writes, described, ...)                                        \
  template <class A, class C = typename __impl::held<__impl::bare<A>>::type>                      \
  name(A* object, __UNWRAP parameters __ORDER) __RELAXED(order)                                   \
      __REFUSE((!__impl::among<C, __VA_ARGS__>), "this atomic operation takes only " described)   \
      __REFUSE(__impl::space_of<A> == 'p', "an atomic must be in device or threadgroup memory")   \
      __REFUSE(writes && is_const_v<A>, "cannot change an atomic that is const")                  \
      __REFUSE((__METAL_VERSION__ < 410 && __impl::space_of<A> == 't' && is_same_v<C, float>),    \
               "an atomic_float must be in device memory")
#define __UNWRAP(...) __VA_ARGS__
#define __VALUE typename __impl::is<C>::type
#define __ACCESS(name, parameters, writes) \
  __ATOMIC(name, parameters, writes, "int, uint, bool and float", int, uint, bool, float)
__ACCESS(C atomic_load_explicit, (), false);
__ACCESS(void atomic_store_explicit, (__VALUE,), true);
__ACCESS(C atomic_exchange_explicit, (__VALUE,), true);
__ACCESS(bool atomic_compare_exchange_weak_explicit, (__THREAD __VALUE*, __VALUE, memory_order success,), true)
    __RELAXED(success);
#define __FETCH(op, ...) __ATOMIC(C atomic_fetch_##op##_explicit, (__VALUE,), true, __VA_ARGS__);
__FETCH(add, "int, uint and float", int, uint, float) __FETCH(sub, "int, uint and float", int, uint, float)
__FETCH(and, "int and uint", int, uint) __FETCH(or, "int and uint", int, uint)
__FETCH(xor, "int and uint", int, uint) __FETCH(min, "int and uint", int, uint)
__FETCH(max, "int and uint", int, uint)
#define __BOUND(op) __ATOMIC(void atomic_##op##_explicit, (__VALUE,), true, "ulong", ulong) \
    __REFUSE(__impl::space_of<A> == 't', "an atomic_ulong must be in device memory");
__BOUND(min) __BOUND(max)

// Libraries ask this too, to choose a path for other types.
template <class T, class = void>
struct __is_valid_simdgroup_type : bool_constant<is_arithmetic_v<T> && sizeof(__impl::element<T>) <= 4 &&
                                                 !__impl::among<__impl::element<T>, bool, bfloat>> {};
namespace __impl {
template <class T> using shared = enable_if_t<__is_valid_simdgroup_type<T>::value, operand<T>>;
template <class Bits> struct vote {
  using vote_t = Bits;
  constexpr explicit vote(Bits = 0) {}
  explicit operator Bits() const;
  bool all() const;
  bool any() const;
};
}  // namespace __impl
using simd_vote = __impl::vote<ulong>;
using quad_vote = __impl::vote<ushort>;

#define __SHARE(name, ...) template <class T> __impl::shared<T> name(T __VA_OPT__(,) __VA_ARGS__);
#define __BITWISE(name) template <class T> __types::whole<__impl::shared<T>> name(T);
#define __GROUP(p)                                                                                \
  __SHARE(p##_broadcast, ushort) __SHARE(p##_broadcast_first) __SHARE(p##_shuffle, ushort)        \
  __SHARE(p##_shuffle_xor, ushort) __SHARE(p##_shuffle_down, ushort) __SHARE(p##_shuffle_up, ushort) \
  __SHARE(p##_shuffle_rotate_down, ushort) __SHARE(p##_shuffle_rotate_up, ushort)                 \
  __SHARE(p##_shuffle_and_fill_down, __impl::shared<T>, ushort, ushort = 0)                       \
  __SHARE(p##_shuffle_and_fill_up, __impl::shared<T>, ushort, ushort = 0)                         \
  __SHARE(p##_sum) __SHARE(p##_product) __SHARE(p##_min) __SHARE(p##_max)                         \
  __SHARE(p##_prefix_inclusive_sum) __SHARE(p##_prefix_exclusive_sum)                             \
  __SHARE(p##_prefix_inclusive_product) __SHARE(p##_prefix_exclusive_product)                     \
  __BITWISE(p##_and) __BITWISE(p##_or) __BITWISE(p##_xor)                                         \
  p##_vote p##_ballot(bool); p##_vote p##_active_threads_mask();                                  \
  bool p##_any(bool); bool p##_all(bool); bool p##_is_first(); bool p##_is_helper_thread();
__GROUP(simd) __GROUP(quad)

template <class T, int Columns, int Rows = Columns>
struct simdgroup_matrix {
  static_assert(Columns == 8 && Rows == 8, "a simdgroup_matrix is 8 by 8");
  static_assert(__impl::kind<T> == 'f', "a simdgroup_matrix holds half, bfloat or float");
  using storage_type = vec<T, Columns * Rows>;
  simdgroup_matrix() = default;
  template <class U> simdgroup_matrix(U, typename __types::splat<U>::type = {});
  __THREAD storage_type& thread_elements();
  const __THREAD storage_type& thread_elements() const;
  simdgroup_matrix operator*(simdgroup_matrix) const;
};
using simdgroup_half8x8 = simdgroup_matrix<half, 8>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat, 8>;
using simdgroup_float8x8 = simdgroup_matrix<float, 8>;
template <class T, int C, int R = C, class U> simdgroup_matrix<T, C, R> make_filled_simdgroup_matrix(U);
namespace __impl {
struct origin { origin(ulong); origin(const ulong2&); origin(ulong, ulong); };
}
#define __TRANSFER(name, Matrix, is_written)                                                      \
  template <class T, class P>                                                                     \
  void name(Matrix<T, 8>&, P*, ulong = 8, __impl::origin = 0, bool = false)                       \
      __REFUSE((!is_same_v<T, __impl::bare<P>>), "the matrix and the memory must have one type")  \
      __REFUSE(__impl::space_of<P> == 'p', "the memory must be device or threadgroup memory")     \
      __REFUSE(is_written && is_const_v<P>, "cannot store to read-only memory");
__TRANSFER(simdgroup_load, simdgroup_matrix, false) __TRANSFER(simdgroup_store, const simdgroup_matrix, true)
template <class D, class A, class B>
void simdgroup_multiply(simdgroup_matrix<D, 8>&, const simdgroup_matrix<A, 8>&, const simdgroup_matrix<B, 8>&);
template <class D, class A, class B, class C>
void simdgroup_multiply_accumulate(simdgroup_matrix<D, 8>&, const simdgroup_matrix<A, 8>&,
                                   const simdgroup_matrix<B, 8>&, const simdgroup_matrix<C, 8>&);

}  // namespace metal
// clang-format on
