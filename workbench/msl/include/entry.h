// Binds a kernel's parameters to a launch, and tells their types. Lowered text ends in
//   using __wb_entry = __wb::Entry<&kernel, one binder for each parameter>;
#pragma once

#include "member_or_swizzle.h"

namespace __wb {

template <class T>
__WB_INLINE void assign(T& variable, const T& value) {
  variable = value;
}
template <class T, unsigned long count>
__WB_INLINE void assign(T (&variable)[count], const T (&value)[count]) {
  for (unsigned long i = 0; i < count; ++i) assign(variable[i], value[i]);
}

// A threadgroup variable's initialiser, which every thread runs.
template <class T>
__WB_INLINE void initialize(T& variable, const T& value) {
  assign(variable, value);
}

// What a cast to T goes through.
template <class T>
using Via =
    metal::conditional_t<metal::is_same_v<T, half> || metal::is_same_v<T, bfloat>, float, T>;

// The only element in the braces of what may be a vector, whose other lanes are then zero.
template <class U>
struct FirstLane {
  U value;
  template <class T>
  __WB_INLINE constexpr operator T() const {
    if constexpr (metal::__impl::lanes<T> > 1 && metal::__impl::lanes<U> == 0) {
      return T(value, 0);
    } else {
      return T(value);
    }
  }
};
template <class U>
__WB_INLINE constexpr FirstLane<U> first_lane(U value) {
  return {value};
}

// Its type is that of the first vector among the arguments, or else of the last. Never called.
template <class A, class... Rest>
auto widest(A a, Rest... rest) {
  if constexpr (metal::__impl::lanes<A> != 0 || sizeof...(Rest) == 0) {
    return metal::__impl::operand<A>();
  } else {
    return widest(rest...);
  }
}

// `(Unpack(), v)` is `v`, as a plain vector if it is a packed one.
struct Unpack {};
template <class T, int n>
__WB_INLINE constexpr metal::vec<T, n> operator,(Unpack, const metal::__types::vec<T[n], true>& v) {
  return v;
}

namespace entry {

// Numbered as `_DTYPES` in lower.py. Zero is a struct or void.
template <class T>
struct Element {
  static constexpr unsigned code = 0;
};
#define __WB_ELEMENT(type, number)           \
  template <>                                \
  struct Element<type> {                     \
    static constexpr unsigned code = number; \
  };
// clang-format off
__WB_ELEMENT(bool, 1) __WB_ELEMENT(char, 2) __WB_ELEMENT(signed char, 2) __WB_ELEMENT(short, 3)
__WB_ELEMENT(int, 4) __WB_ELEMENT(long, 5) __WB_ELEMENT(unsigned char, 6)
__WB_ELEMENT(unsigned short, 7) __WB_ELEMENT(unsigned, 8) __WB_ELEMENT(unsigned long, 9)
__WB_ELEMENT(half, 10) __WB_ELEMENT(bfloat, 11) __WB_ELEMENT(float, 12)
#undef __WB_ELEMENT
template <class T, int n> struct Element<metal::vec<T, n>> : Element<T> {};
template <class T, int n> struct Element<metal::packed_vec<T, n>> : Element<T> {};
template <class T> struct Element<metal::_atomic<T>> : Element<T> {};
template <class T, unsigned long n> struct Element<T[n]> : Element<T> {};

template <class T> struct Plain { using type = T; static constexpr bool writable = true; };
template <class T> struct Plain<const T> { using type = T; static constexpr bool writable = false; };
template <class T> struct Plain<volatile T> : Plain<T> {};
template <class T> struct Plain<const volatile T> : Plain<const T> {};

template <class T> constexpr unsigned size_of = sizeof(T);
template <> constexpr unsigned size_of<void> = 1;
// clang-format on

template <class T, bool is_pointer>
struct Pointee {
  using Bare = typename Plain<T>::type;
  static constexpr unsigned code = Element<Bare>::code, size = size_of<Bare>;
  static constexpr bool writable = Plain<T>::writable, pointer = is_pointer, memory = true;
};

// How a parameter of type P takes an address.
template <class P>
struct Memory : Pointee<P, false> {
  static constexpr bool memory = false;
};
template <class T>
struct Memory<T*> : Pointee<T, true> {
  static __WB_INLINE T* at(void* address) { return static_cast<T*>(address); }
};
template <class T, bool = __is_enum(T)>
struct Referent : Pointee<T, false> {};
template <class T>
struct Referent<T, true> : Pointee<T, false> {
  static constexpr unsigned code = Element<__underlying_type(T)>::code;
};
template <class T>
struct Memory<T&> : Referent<T> {
  static __WB_INLINE T& at(void* address) { return *static_cast<T*>(address); }
};

// How a parameter of type P takes a position.
template <class P>
struct Position {
  static __WB_INLINE P of(unsigned x, unsigned, unsigned) { return P(x); }
};
template <class T>
struct Position<metal::vec<T, 2>> {
  static __WB_INLINE auto of(unsigned x, unsigned y, unsigned) {
    return metal::vec<T, 2>(T(x), T(y));
  }
};
template <class T>
struct Position<metal::vec<T, 3>> {
  static __WB_INLINE auto of(unsigned x, unsigned y, unsigned z) {
    return metal::vec<T, 3>(T(x), T(y), T(z));
  }
};

struct Binder {
  static constexpr bool buffer = false, threadgroup = false;
  static constexpr int slot = -1, first_slot = 0;
};

}  // namespace entry

// `index` is -1 where the text gives none. A function constant may leave the buffer out.
template <int index, bool present = true>
struct Buffer : entry::Binder {
  static constexpr bool buffer = present;
  static constexpr int slot = index;

  template <class P, int position>
  static __WB_INLINE P bind(const Place&, void* const* buffers, void* const*) {
    return entry::Memory<P>::at(present ? buffers[position] : nullptr);
  }
};

template <int number>
struct Threadgroup : entry::Binder {
  static constexpr bool threadgroup = true;

  template <class P, int>
  static __WB_INLINE P bind(const Place&, void* const*, void* const* threadgroups) {
    return entry::Memory<P>::at(threadgroups[number]);
  }
};

namespace attribute {

__WB_INLINE unsigned parts(const unsigned (&size)[3], unsigned width) {
  return (size[0] * size[1] * size[2] + width - 1) / width;
}

// An engine tells which attributes a kernel uses by the names of these functions.
#define __WB_ATTRIBUTE(name, value)                                                  \
  extern "C" __WB_INLINE unsigned __thread_attribute_##name(const Place& p, int d) { \
    return value;                                                                    \
  }                                                                                  \
  struct name : entry::Binder {                                                      \
    template <class P, int>                                                          \
    static __WB_INLINE P bind(const Place& p, void* const*, void* const*) {          \
      return entry::Position<P>::of(__thread_attribute_##name(p, 0),                 \
                                    __thread_attribute_##name(p, 1),                 \
                                    __thread_attribute_##name(p, 2));                \
    }                                                                                \
  };
__WB_ATTRIBUTE(dispatch_quadgroups_per_threadgroup, parts(p.threadgroup, 4))
__WB_ATTRIBUTE(dispatch_simdgroups_per_threadgroup, parts(p.threadgroup, 32))
__WB_ATTRIBUTE(dispatch_threads_per_threadgroup, p.threadgroup[d])
__WB_ATTRIBUTE(grid_origin, 0)
__WB_ATTRIBUTE(grid_size, p.grid[d])
__WB_ATTRIBUTE(quadgroup_index_in_threadgroup, p.index / 4)
__WB_ATTRIBUTE(quadgroups_per_threadgroup, parts(p.group_size, 4))
__WB_ATTRIBUTE(simdgroup_index_in_threadgroup, p.index / 32)
__WB_ATTRIBUTE(simdgroups_per_threadgroup, parts(p.group_size, 32))
__WB_ATTRIBUTE(thread_execution_width, 32)
__WB_ATTRIBUTE(thread_index_in_quadgroup, p.index % 4)
__WB_ATTRIBUTE(thread_index_in_simdgroup, p.index % 32)
__WB_ATTRIBUTE(thread_index_in_threadgroup, p.index)
__WB_ATTRIBUTE(thread_position_in_grid, p.group[d] * p.threadgroup[d] + p.thread[d])
__WB_ATTRIBUTE(thread_position_in_threadgroup, p.thread[d])
__WB_ATTRIBUTE(threadgroup_position_in_grid, p.group[d])
__WB_ATTRIBUTE(threadgroups_per_grid, p.groups[d])
__WB_ATTRIBUTE(threads_per_grid, p.grid[d])
__WB_ATTRIBUTE(threads_per_simdgroup, 32)
__WB_ATTRIBUTE(threads_per_threadgroup, p.group_size[d])
#undef __WB_ATTRIBUTE

}  // namespace attribute

// Attributes on global variables, which positions.py lowers.
struct Whole : entry::Binder {
  template <class P, int>
  static __WB_INLINE P bind(const Place& place, void* const*, void* const*) {
    return place;
  }
};
template <class Attribute, class T>
__WB_INLINE T global(const Place& place) {
  return Attribute::template bind<metal::remove_cv_t<T>, 0>(place, nullptr, nullptr);
}

// A parameter that is a struct of attributes.
template <class Attribute, auto member>
struct Member {
  template <class P>
  static __WB_INLINE void fill(P& whole, const Place& place) {
    whole.*member = global<Attribute, metal::remove_reference_t<decltype(whole.*member)>>(place);
  }
};
template <class... M>
struct Members : entry::Binder {
  template <class P, int>
  static __WB_INLINE P bind(const Place& place, void* const*, void* const*) {
    P whole = {};
    (M::fill(whole, place), ...);
    return whole;
  }
};

namespace entry {

template <int count>
struct Slots {
  int slot[count + 1];      // By parameter: its buffer index, or -1.
  int position[count + 1];  // By parameter: how many buffers have a lower index.
};

// A buffer with no index takes the first that is free.
template <class... B>
constexpr Slots<sizeof...(B)> assign_slots() {
  constexpr int count = sizeof...(B);
  const bool buffer[] = {B::buffer..., false};
  Slots<count> s = {{(B::buffer ? B::slot : -1)..., -1}, {}};
  const int first[] = {B::first_slot..., 0};
  for (int i = 0; i < count; ++i) {
    for (int next = first[i]; buffer[i] && s.slot[i] < 0; ++next) {
      bool taken = false;
      for (int j = 0; j < count; ++j) taken = taken || s.slot[j] == next;
      if (!taken) s.slot[i] = next;
    }
  }
  for (int i = 0; i < count; ++i) {
    for (int j = 0; j < count; ++j) s.position[i] += buffer[j] && s.slot[j] < s.slot[i];
  }
  return s;
}

template <class... B>
constexpr Slots<sizeof...(B)> slots = assign_slots<B...>();

// One word for each parameter and field, after a first word that keeps the whole from being zero.
template <int count>
struct Reflection {
  unsigned words[1 + 3 * count];
};

template <int... i>
struct Indices {};
template <int count, int... i>
struct Count : Count<count - 1, count - 1, i...> {};
template <int... i>
struct Count<0, i...> {
  using type = Indices<i...>;
};

template <class Function, Function kernel, class Numbers, class... B>
struct Call;

template <class... P, void (*kernel)(P...), int... i, class... B>
struct Call<void (*)(P...), kernel, Indices<i...>, B...> {
  static_assert(((!(B::buffer || B::threadgroup) || Memory<P>::memory) && ...),
                "a kernel's parameter must be a pointer, a reference or a thread attribute");

  static constexpr int buffer_count = (0 + ... + B::buffer);
  static constexpr int threadgroup_count = (0 + ... + B::threadgroup);
  static constexpr Reflection<sizeof...(P)> reflection = {
      {1, unsigned(slots<B...>.slot[i] + 1)..., Memory<P>::size...,
       (Memory<P>::code * 4 + Memory<P>::pointer * 2 + Memory<P>::writable)...}};

  static __WB_INLINE void run(const Place& place, void* const* buffers, void* const* threadgroups) {
    kernel(B::template bind<P, slots<B...>.position[i]>(place, buffers, threadgroups)...);
  }
};

}  // namespace entry

template <auto kernel, class... B>
using Entry =
    entry::Call<decltype(kernel), kernel, typename entry::Count<sizeof...(B)>::type, B...>;

}  // namespace __wb
