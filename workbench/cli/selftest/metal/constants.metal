// What the compiler works out: shifts and layouts. x[n] is n, which it cannot know.

template <int bits>
constexpr uint low_mask() {
  return (1u << bits) - 1;
}

constexpr uint moved(uint value, int count) {
  value <<= count;
  return value;
}

template <uint n>
struct Number {
  enum : uint { value = n };
};

enum { WORD = 32 };
constant uint whole_word = (1u << 32) - 1;

struct Point {
  float3 a;
  float b;
};
struct Weighted : Point {
  float c;
};

struct Pairs {
  half4 a[2];
  half b, c;
  half sum() const { return b + c; }
};
struct Nested {
  Point inner;
  char tag;
};
typedef struct {
  union {
    int2 both;
    int one;
  };
  ushort low : 4, high : 4;
} Fields;
template <class T>
struct Holder {
  array<T, 2> items;
  char tag;
};
struct alignas(32) Wide {
  float2 a;
};
struct Tag {
  char tag;
};
struct Both : Point, Tag {};
template <class Base>
struct Tagged : Base {
  char last;
};

// C++ does use the padding of a base that is not plain old data.
struct Built {
  float3 a;
  float b;
  Built() {}
};
struct Preset {
  float3 a;
  float b = 1;
};
struct HoldsBuilt {
  Built inner;
  char tag;
};

// case: constant shifts past the width
const int count = int(x[33]);
SAME(1u << 33, 1u << count);
SAME(1u << 33, 2);
SAME((1u << 32) - 1, 0);
SAME(0x80u >> 36, 8);
SAME(-64 >> 33, -32);
SAME(1u << -1, 0x80000000);
SAME(1u << 30 + 3, 2);
SAME(1ul << 33, 0x200000000);
SAME(1ul << 65, 2);
SAME(-64l >> 66, -16);
SAME(ushort(1) << 17, 0x20000);
SAME(uchar(1) << 33ul, 2);
SAME(1u << WORD, 1);
SAME(1u << 8 * sizeof(uint), 1);
SAME(whole_word, 0);
const int bits = 34;
const uint folded = 3u << bits;
constexpr uint worked_out = low_mask<32>() + moved(5, 33);
SAME(folded, 12);
SAME(worked_out, 10);
SAME(low_mask<35>(), 7);
SAME(Number<(1u << 34)>::value, 4);
SAME(sizeof(char[1 << 35]), 8);
SAME(1u << 32 == 1 ? 5 : 6, 5);
EXPECT(all((uint2(1, 3) << 33) == uint2(2, 6)));
EXPECT(all((ushort2(1) << ushort2(16, 17)) == ushort2(1, 2)));
EXPECT(all((1u << uint2(32, 33)) == uint2(1, 2)));
EXPECT(all((ulong2(8) >> 1 + bits + 30) == 4));
uint running = 3;
running <<= 33;
SAME(running, 6);

// case: padding at the end of a base
struct Local {
  int3 a;
  short b;
};
struct Longer : Local {
  short c;
};
SAME(sizeof(Point), 32);
SAME(sizeof(Weighted), 48);
SAME(sizeof(Weighted[3]), 144);
SAME(sizeof(Longer), 48);
SAME(sizeof(Tagged<Pairs>), 32);
SAME(sizeof(Tagged<Nested>), 64);
SAME(sizeof(Tagged<Fields>), 24);
SAME(sizeof(Tagged<Holder<float2>>), 32);
SAME(sizeof(Tagged<Wide>), 64);
SAME(sizeof(Both), 48);
SAME(sizeof(Tagged<Weighted>), 48);
SAME(sizeof(Tagged<Built>), 32);
SAME(sizeof(Tagged<Preset>), 32);
SAME(sizeof(Tagged<HoldsBuilt>), 48);
const Weighted second = ((const device Weighted*)x)[1];
const Point listed = {float3(1), 2};
EXPECT(second.a.x == 12 && second.b == 16 && second.c == 20 && listed.b == 2);
