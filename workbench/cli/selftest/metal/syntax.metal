// Vectors, and the parts of C++ that kernels use. x[n] is n, which the compiler cannot know.

constant float weights[] = {0.25, 0.5, 0.25};
constant float2 corner = float2(3, 4);
constexpr constant int kCount = 3;

// Members whose names are also swizzles.
struct Box {
  float xy, rgb;
  float4 ba;
  float2 xx() const { return ba.ww; }
};

struct Counter {
  int count = 0;
  void add(int n) thread { count += n; }
};

enum class Side : uchar { left, right = 200 };

union Word {
  uint whole;
  ushort halves[2];
};

namespace shapes {
template <typename T, int N>
T total(vec<T, N> v) {
  T sum = 0;
  for (int k = 0; k < N; k++) sum += v[k];
  return sum;
}

template <typename V>
V turned(V v) {
  v.xy = v.yx;
  return v;
}
}  // namespace shapes

float second(const device float* p) { return p[1]; }
float second(const constant float* p) { return p[1]; }
float second(const threadgroup float* p) { return p[1]; }
float second(const thread float* p) { return p[1]; }

void exchange(thread float& a, thread float& b) {
  float kept = a;
  a = b;
  b = kept;
}

template <typename... Rest>
float add_all(Rest... rest) {
  return (rest + ...);
}

#define SWIZZLE(v, a, b) v.a##b

// case: swizzles
float4 v = float4(x[1], x[2], x[3], x[4]);
EXPECT(v.x == 1 && v.y == 2 && v.z == 3 && v.w == 4 && v[int(x[2])] == 3);
EXPECT(v.r == 1 && v.g == 2 && v.b == 3 && v.a == 4);
EXPECT(all(v.wzyx == float4(4, 3, 2, 1)) && all(v.bgr == float3(3, 2, 1)));
EXPECT(all(v.xy.yyxx == float4(2, 2, 1, 1)) && v.zw.y == 4 && v.wzy[1] == 3);
EXPECT(all((v * 2).zx + v.yy == float2(8, 4)) && all(-v.xy == float2(-1, -2)));
EXPECT(all(max(v.xy, v.wx) == float2(4, 2)) && dot(v.xy, v.zw) == 11);
EXPECT(all(float4(v.zw, v.xy) == v.zwxy) && all(float4(0, v.xyz) == float4(0, 1, 2, 3)));
EXPECT(all(float4(v.x, v.ww, 9) == float4(1, 4, 4, 9)) && all(int2(v.wz) == int2(4, 3)));
EXPECT(all(SWIZZLE(v, z, x) == float2(3, 1)) && all(shapes::turned(v.xyz) == v.yxz));
EXPECT(sizeof(v.xy) == 8 && all((v > 2.0f).wx == bool2(true, false)));
auto copy = v.xy;
v.xy = v.yx;
EXPECT(all(v == float4(2, 1, 3, 4)) && all(copy == float2(1, 2)));
v.wzyx = v;
EXPECT(all(v == float4(4, 3, 1, 2)));
v.zx += float2(10, 20);
v.ga *= 2;
EXPECT(all(v == float4(24, 6, 11, 4)));
v.xyz = 0;
v.zw.x = 5;
v.wzy.xz = float2(7, 8);
EXPECT(all(v == float4(0, 8, 5, 7)));
v.xy = v.zw = float2(1, 2);
(v.yz) = float2(3, 4);
v[int(x[3])] = 9;
EXPECT(all(v == float4(1, 3, 4, 9)));
int3 n = {1, 2, 3};
n.xz++;
--n.yz;
n.xy <<= 2;
EXPECT(all(n == int3(8, 4, 3)));
device float4* stored = (device float4*)scratch;
stored[1] = 0;
stored[1].wy = float2(1, 2);
(stored + 1)->xz = float2(3, 4);
EXPECT(scratch[4] == 3 && scratch[5] == 2 && scratch[6] == 4 && scratch[7] == 1);
Box box = {1, 2, v};
box.xy += box.rgb;
box.ba.ba = box.ba.rg;
EXPECT(box.xy == 3 && all(box.ba == float4(1, 3, 1, 3)) && all(box.xx() == 3));

// case: functions and statements
threadgroup float shared[2];
float a = x[1], b = x[2];
shared[1] = x[5];
const float own[] = {a, b};
EXPECT(second(x) == 1 && second(few + 2) == 3 && second(weights) == 0.5);
EXPECT(second(shared) == 5 && second(own) == 2);
exchange(a, b);
EXPECT(a == 2 && b == 1);
EXPECT(weights[int(x[1])] == 0.5 && length_squared(corner) == 25);
EXPECT(shapes::total(int3(1, 2, kCount)) == 6 && shapes::total(half2(a, b)) == 3);
EXPECT(add_all(a, b, 4) == 7);
Counter counter;
counter.add(kCount);
SAME(counter.count, 3);
SAME(uchar(Side::right), 200);
Word word = {0x00020001u * uint(x[1])};
SAME(word.halves[1], 2);
array<int, kCount> squares = {1, 4, 9};
int sum = 0;
#pragma unroll
for (int k = 0; k < kCount; k++) sum += squares[k];
SAME(sum + squares.size(), 17);
switch (int(x[2])) {
  case 2:
    sum = 1;
    [[fallthrough]];
  default:
    sum += 10;
}
SAME(sum, 11);
float4 zero = {}, some = {1, 2, 3, 4};
EXPECT(all(zero == 0) && all(float4() == 0) && all((a > b ? some : zero) == some));
EXPECT(all(!bool2(true, false) == bool2(false, true)));
SAME(ceildiv(int(x[7]), 2), 4);
EXPECT(abs(log1p(x[1]) - M_LN2_F) < 1e-5f);

// case: what built-in vectors and address spaces allow
const float one = x[1];
float4 first = {one}, second = float4{2};
EXPECT(all(first == float4(1, 0, 0, 0)) && all(second == float4(2, 0, 0, 0)));
EXPECT(all(max(float2(-one, 4), {0, 1}) == float2(0, 4)));
packed_float3 packed = float3(one, 2, 3);
EXPECT(all(float3(one > 0 ? packed : first.xyz) == float3(1, 2, 3)));
EXPECT(!is_same_v<device float*, thread float*> && is_same_v<device float*, device float*>);
volatile device float2* shared = (volatile device float2*)scratch;
*shared = float2(one, 2);
*shared *= 3;
EXPECT(all(shared->yx == float2(6, 3)));

// case: what does not fault
// The values are unspecified, so only what follows them is checked.
const int none = int(x[0]), least = int(uint(x[1]) << 31);
scratch[0] = 7 / none + 7 % none + uint(least) / uint(none) + least / (none - 1);
scratch[1] = (int2(7) / int2(none)).y + long(least) / long(none);
SAME(none, 0);
const float past = x[64 + none], before = x[none - 1];
EXPECT(select(past + before, 1.0f, none == 0) == 1);
