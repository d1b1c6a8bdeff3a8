// Textures, as rows of texels in a buffer. Only a kernel that uses one is compiled with this.
//
// __WB_FORMATS lists the format of each of the launch's textures, so that code is built for those.
#pragma once

#include "metal_sampler.h"

namespace metal {

enum class access { sample, read, write, read_write };
enum class component { x, y, z, w };
enum memory_coherence { memory_coherence_threadgroup, memory_coherence_device };

namespace __impl {

constexpr uint formats[] = {__WB_FORMATS};

// As `TextureLayout.format` numbers them.
template <uint format>
struct texel_format {
  static constexpr uint type = format / 3, channels = 1 << format % 3;
  using Channel = conditional_t<(type < 3), sized<(1 << type % 3), uchar, ushort, uint, void>,
                                conditional_t<(type < 6), sized<(1 << type % 3), char, short, int, void>,
                                              conditional_t<type == 6, half, float>>>;
  using Texel = conditional_t<channels == 1, Channel, vec<Channel, int(channels)>>;
};

// A bit for each of the launch's formats that a texture of T can have.
template <class T>
constexpr uint formats_of() {
  uint found = 0;
  for (uint format : formats) {
    const uint type = format / 3;
    const bool fits = kind<T> == 'f' ? type != 2 && type != 5 : type / 3 == (kind<T> == 's');
    if (fits && type < 8) found |= 1 << format;
  }
  return found;
}

constexpr uint lowest_bit(uint bits) { return bits & 1 ? 0 : 1 + lowest_bit(bits >> 1); }
template <uint bits>
constexpr uint first_of = lowest_bit(bits);

// A channel's number as a kernel sees it. A texture of floats normalises integers.
template <class Wide, class Channel>
__WB_INLINE Wide decoded(Channel held) {
  if constexpr (kind<Wide> == 'f' && kind<Channel> != 'f') {
    constexpr float most = numeric_limits<Channel>::max();
    const float value = float(held) / most;
    return kind<Channel> == 's' && value < -1.0f ? -1.0f : value;
  } else {
    return Wide(held);
  }
}

// Integers saturate, and a NaN becomes zero.
template <class Channel, class Wide>
__WB_INLINE Channel encoded(Wide value) {
  if constexpr (kind<Channel> == 'f') {
    return Channel(value);
  } else if constexpr (kind<Wide> == 'f') {
    constexpr float most = numeric_limits<Channel>::max(), least = kind<Channel> == 's' ? -most : 0;
    value *= most;
    value = value > most ? most : value > least ? value : value == value ? least : 0.0f;
    return Channel(int(__wb::math::rint(value)));
  } else {
    constexpr Wide most = numeric_limits<Channel>::max(), least = numeric_limits<Channel>::min();
    return Channel(value > most ? most : value < least ? least : value);
  }
}

// What texture methods take as a coordinate: uints or ushorts.
template <int N>
struct position {
  uint x, y, z;

  template <class U, enable_if_t<lanes<operand<U>> == 0, int> = 0>
  __WB_INLINE position(U all) : x(all), y(N > 1 ? x : 0), z(N > 2 ? x : 0) {}
  template <class U, enable_if_t<lanes<U> != 0, int> = 0>
  __WB_INLINE position(U v) : x(v.x), y(v.y), z(N > 2 ? lane<lanes<U> - 1>(v) : 0) {
    static_assert(lanes<U> == N && among<element<U>, uint, ushort>,
                  "a texel's coordinates are a uint or a ushort for each axis, as in uint2(p)");
  }
  template <class... U, enable_if_t<(N > 1 && sizeof...(U) == N - 1), int> = 0>
  __WB_INLINE position(uint first, U... rest) : position(vec<uint, N>(first, rest...)) {}
};

// The texels of a texture whose colours are `Wide`: float, int or uint. Layers are its last axis.
template <class Wide, int Axes>
struct texels {
  using Color = vec<Wide, 4>;
  static constexpr uint possible = formats_of<Wide>();

  void* start = nullptr;
  const uint* size = nullptr;  // Only the kernel may read it, since a check must see each read.
  uint format = 0;

  __WB_INLINE uint width() const { return size[0]; }
  __WB_INLINE uint height() const { return Axes > 1 ? size[1] : 1; }
  __WB_INLINE uint depth() const { return Axes > 2 ? size[2] : 1; }

  __WB_INLINE bool holds(uint x, uint y, uint z) const {
    return (x < width()) & (y < height()) & (z < depth());
  }

  // A texel outside is `shade` with `alpha`. Channels that the format lacks are 0, or for alpha 1.
  template <uint left = possible>
  __WB_INLINE Color load(uint x, uint y, uint z, Wide shade = 0, Wide alpha = 0) const {
    if constexpr (left == 0) {
      return Color(0);
    } else {
      if constexpr ((left & (left - 1)) != 0) {
        if (format != first_of<left>) return load<(left & (left - 1))>(x, y, z, shade, alpha);
      }
      using Format = texel_format<first_of<left>>;
      constexpr uint channels = Format::channels;
      Wide r = shade, g = channels > 1 ? shade : 0, b = channels > 2 ? shade : 0;
      Wide a = channels > 2 ? alpha : 1;
      if (holds(x, y, z)) {
        const typename Format::Texel texel = *at<typename Format::Texel>(x, y, z);
        r = decoded<Wide>(lane<0>(texel));
        if constexpr (channels > 1) g = decoded<Wide>(texel.y);
        if constexpr (channels > 2) b = decoded<Wide>(texel.z), a = decoded<Wide>(texel.w);
      }
      return {r, g, b, a};
    }
  }

  template <uint left = possible>
  __WB_INLINE void store(uint x, uint y, uint z, const Color& color) const {
    if constexpr (left != 0) {
      if constexpr ((left & (left - 1)) != 0) {
        if (format != first_of<left>) return store<(left & (left - 1))>(x, y, z, color);
      }
      using Format = texel_format<first_of<left>>;
      using Channel = typename Format::Channel;
      typename Format::Texel texel;
      lane<0>(texel) = encoded<Channel>(color.x);
      if constexpr (Format::channels > 1) texel.y = encoded<Channel>(color.y);
      if constexpr (Format::channels > 2) {
        texel.z = encoded<Channel>(color.z), texel.w = encoded<Channel>(color.w);
      }
      if (holds(x, y, z)) *at<typename Format::Texel>(x, y, z) = texel;
    }
  }

  // As `load`, with a sampler's border.
  __WB_INLINE Color tap(const sampling& s, int x, int y, int z) const {
    constexpr uchar border = uchar(address::clamp_to_border);
    const bool is_used = (s.s == border) | (s.t == border) | (s.r == border);
    const border_color color = border_color(is_used ? s.border : 0);
    return load(x, y, z, color == border_color::opaque_white,
                color != border_color::transparent_black);
  }

  // Linear along the first N axes.
  template <int N>
  __WB_INLINE Color blend(const sampling& s, taps x, taps y, taps z) const {
    if constexpr (N == 0) {
      return tap(s, x.first, y.first, z.first);
    } else {
      const Color first = blend<N - 1>(s, x, y, z);
      taps& along = N == 1 ? x : N == 2 ? y : z;
      along.first = along.second;
      const Color second = blend<N - 1>(s, x, y, z);
      const float weight = along.weight;
      return {between(first.x, second.x, weight), between(first.y, second.y, weight),
              between(first.z, second.z, weight), between(first.w, second.w, weight)};
    }
  }

  template <class Texel>
  __WB_INLINE Texel* at(uint x, uint y, uint z) const {
    return static_cast<Texel*>(start) + ((long(z) * height() + y) * width() + x);
  }
};

// N counts its axes. An array's methods also take a `Layer`.
template <class T, access Access, int N, class... Layer>
struct texture {
  static_assert(among<T, half, float, short, ushort, int, uint>,
                "off a Mac, a texture holds half, float, short, ushort, int or uint");

 private:
  using Wide = conditional_t<kind<T> == 'f', float, conditional_t<kind<T> == 's', int, uint>>;
  using Color = vec<T, 4>;
  using Point = conditional_t<N == 1, float, vec<float, N>>;
  using Offset = conditional_t<N == 1, int, vec<int, N>>;
  static constexpr bool is_array = sizeof...(Layer) != 0;

 public:
  texels<Wide, N + is_array> __texels;

  // Lowering refuses any level but the first where it can tell. Any other is outside.
  __WB_INLINE Color read(position<N> p, Layer... layer, uint lod = 0) const {
    static_assert(Access != access::write, "a texture with access::write cannot be read");
    place(p, (layer + ... + 0), lod);
    __WB_IN_TEXTURE(__wb_reads_outside, __texels, p);
    return Color(__texels.load(p.x, p.y, p.z));
  }

  __WB_INLINE void write(Color color, position<N> p, Layer... layer, uint lod = 0) const {
    static_assert(Access >= access::write,
                  "only a texture with access::write or access::read_write can be written");
    place(p, (layer + ... + 0), lod);
    __WB_IN_TEXTURE(__wb_writes_outside, __texels, p);
    __texels.store(p.x, p.y, p.z, vec<Wide, 4>(color));
  }

  // Integers are never blended.
  __WB_INLINE Color sample(sampler given, Point point, Layer... layer, Offset offset = 0) const {
    const sampling s = given.__state();
    const bool linear = kind<T> == 'f' && s.linear;
    const taps x = along<0>(s, point, offset, 0, linear);
    const taps y = along<1>(s, point, offset, (layer + ... + 0), linear);
    const taps z = along<2>(s, point, offset, (layer + ... + 0), linear);
    if constexpr (kind<T> == 'f') {
      if (linear) return Color(__texels.template blend<N>(s, x, y, z));
    }
    return Color(__texels.tap(s, x.first, y.first, z.first));
  }
  __WB_INLINE Color sample(sampler s, Point point, Layer... layer, level, Offset offset = 0) const {
    return sample(s, point, layer..., offset);
  }

  // From the lower left, against the clock.
  __WB_INLINE Color gather(sampler given, Point point, Layer... layer, Offset offset = 0,
                           component c = component::x) const {
    static_assert(N == 2, "only a 2-D texture has gather");
    const sampling s = given.__state();
    const taps x = along<0>(s, point, offset, 0, true), y = along<1>(s, point, offset, 0, true);
    const int z = along<2>(s, point, offset, (layer + ... + 0), true).first;
    return {pick(__texels.tap(s, x.first, y.second, z), c),
            pick(__texels.tap(s, x.second, y.second, z), c),
            pick(__texels.tap(s, x.second, y.first, z), c),
            pick(__texels.tap(s, x.first, y.first, z), c)};
  }

  __WB_INLINE uint get_width(uint lod = 0) const { return at_level(__texels.width(), lod); }
  __WB_INLINE uint get_height(uint lod = 0) const {
    static_assert(N > 1, "a 1-D texture has no get_height");
    return at_level(__texels.height(), lod);
  }
  __WB_INLINE uint get_depth(uint lod = 0) const {
    static_assert(N > 2, "only a 3-D texture has get_depth");
    return at_level(__texels.depth(), lod);
  }
  __WB_INLINE uint get_array_size() const {
    static_assert(is_array, "only an array of textures has get_array_size");
    return N == 1 ? __texels.height() : __texels.depth();
  }
  __WB_INLINE uint get_num_mip_levels() const { return N > 1; }

  // A thread here always reads what it has written.
  __WB_INLINE void fence() const {}

 private:
  static __WB_INLINE void place(position<N>& p, uint layer, uint lod) {
    if constexpr (is_array) (N == 1 ? p.y : p.z) = layer;
    if (lod) p.z = ~0u;
  }

  static __WB_INLINE uint at_level(uint size, uint lod) { return lod ? 0 : size; }

  static __WB_INLINE T pick(const vec<Wide, 4>& v, component c) {
    return T(c == component::x ? v.x : c == component::y ? v.y : c == component::z ? v.z : v.w);
  }

  template <int axis>
  __WB_INLINE taps along(const sampling& s, const Point& point, const Offset& offset, uint layer,
                         bool linear) const {
    static_assert(Access == access::sample, "only a texture with access::sample can be sampled");
    const uint size = axis == 0 ? __texels.width() : axis == 1 ? __texels.height() : __texels.depth();
    if constexpr (axis < N) {
      const uchar mode = axis == 0 ? s.s : axis == 1 ? s.t : s.r;
      return taps_at(lane<axis>(point), size, lane<axis>(offset), mode, s.pixel, linear);
    } else {
      return {axis == N && is_array ? int(layer < size ? layer : size - 1) : 0, 0, 0};
    }
  }
};

}  // namespace __impl

// `__kind` is numbered as `AXES` in core/textures.py.
#define __WB_TEXTURE(name, number, ...)                                      \
  template <class T, access Access = access::sample,                         \
            memory_coherence = memory_coherence_threadgroup>                 \
  struct name : __impl::texture<T, Access, __VA_ARGS__> {                    \
    static constexpr uint __kind = number;                                   \
  };
__WB_TEXTURE(texture1d, 0, 1)
__WB_TEXTURE(texture1d_array, 1, 1, uint)
__WB_TEXTURE(texture2d, 2, 2)
__WB_TEXTURE(texture2d_array, 3, 2, uint)
__WB_TEXTURE(texture3d, 4, 3)
#undef __WB_TEXTURE

template <class Texture>
__WB_INLINE bool is_null_texture(const Texture& texture) {
  return !texture.__texels.start;
}

}  // namespace metal

#include "texture_entry.h"
