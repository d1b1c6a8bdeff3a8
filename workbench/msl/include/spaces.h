// Address spaces as clang's own, for a pass that only looks for one passed as another.
#pragma once

#define __WB_DEVICE_SPACE __attribute__((address_space(1)))
#define __WB_CONSTANT_SPACE __attribute__((address_space(2)))
#define __WB_THREADGROUP_SPACE __attribute__((address_space(3)))
#undef __WB_THREADGROUP
#define __WB_THREADGROUP static

// What a C-style cast passes through, since C++ would let it change the address space.
#define __WB_POINTER(name, space)     \
  struct name {                       \
    name(const volatile space void*); \
    name(unsigned long);              \
    template <class T>                \
    operator T*() const;              \
  };
namespace __wb {
__WB_POINTER(device_pointer, __WB_DEVICE_SPACE)
__WB_POINTER(constant_pointer, __WB_CONSTANT_SPACE)
__WB_POINTER(threadgroup_pointer, __WB_THREADGROUP_SPACE)
}  // namespace __wb
#undef __WB_POINTER
