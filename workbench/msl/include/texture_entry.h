// Adds textures and samplers to entry.h. A launch gives a kernel its buffers, then its textures'
// texels, then its samplers, and last the sizes of its textures.
#pragma once

namespace __wb {
namespace entry {

// Slots in the tables of buffers, textures and samplers lie this far apart, as in lower.py.
constexpr int table = 1 << 16;

template <class P>
constexpr int table_of = 0;

// A texture's `size` is its kind.
template <template <class, metal::access, metal::memory_coherence> class Texture, class T,
          metal::access access, metal::memory_coherence coherence>
struct Memory<Texture<T, access, coherence>> : Pointee<T, true> {
  static constexpr unsigned size = Texture<T, access, coherence>::__kind;
  static constexpr bool writable = access >= metal::access::write;
};
template <template <class, metal::access, metal::memory_coherence> class Texture, class T,
          metal::access access, metal::memory_coherence coherence>
constexpr int table_of<Texture<T, access, coherence>> = table;

template <>
struct Memory<metal::sampler> : Pointee<const metal::__impl::sampling, false> {};
template <>
constexpr int table_of<metal::sampler> = 2 * table;

// In place of the binder B of a texture or a sampler.
template <class B, int start, int first_texture, int sizes_at>
struct Resource : Binder {
  static constexpr bool buffer = B::buffer;
  static constexpr int first_slot = start, slot = B::slot < 0 ? -1 : start + B::slot;

  template <class P, int position>
  static __WB_INLINE P bind(const Place&, void* const* buffers, void* const*) {
    P bound = P();
    if constexpr (buffer && start == table) {
      constexpr int number = position - first_texture;
      constexpr bool is_known = number < sizeof(metal::__impl::formats) / sizeof(unsigned);
      constexpr unsigned format = metal::__impl::formats[is_known ? number : 0];
      const unsigned* sizes = static_cast<const unsigned*>(buffers[sizes_at]);
      bound.__texels = {buffers[position], sizes + 3 * number, format};
    } else if constexpr (buffer) {
      bound.__given = static_cast<const metal::__impl::sampling*>(buffers[position]);
    }
    return bound;
  }
};

template <class Function, Function kernel, class... B>
struct WithTextures;

template <class... P, void (*kernel)(P...), class... B>
struct WithTextures<void (*)(P...), kernel, B...> {
  static constexpr int first_texture = (0 + ... + (B::buffer && table_of<P> == 0));
  static constexpr int textures = (0 + ... + (B::buffer && table_of<P> == table));
  static constexpr int sizes_at = (0 + ... + B::buffer);

  struct type
      : Entry<kernel, metal::conditional_t<table_of<P> == 0, B,
                                           Resource<B, table_of<P>, first_texture, sizes_at>>...> {
    static constexpr int buffer_count = sizes_at + (textures > 0);
  };
};

}  // namespace entry

template <auto kernel, class... B>
using TextureEntry = typename entry::WithTextures<decltype(kernel), kernel, B...>::type;

}  // namespace __wb
