// Sizes, conversions, limits and traits. x[n] is n, which the compiler cannot know.

#define LAYOUT(type, size, alignment) (sizeof(type) == size && alignof(type) == alignment)
#define TYPE(expression, ...) is_same_v<decltype(expression), __VA_ARGS__>

struct Padded {
  char tag;
  float3 position;
  half weight;
};

struct Tight {
  packed_float3 position;
  float weight;
};

// case: sizes and alignments
EXPECT(LAYOUT(bool, 1, 1) && LAYOUT(char, 1, 1) && LAYOUT(uchar, 1, 1));
EXPECT(LAYOUT(short, 2, 2) && LAYOUT(ushort, 2, 2) && LAYOUT(int, 4, 4) && LAYOUT(uint, 4, 4));
EXPECT(LAYOUT(long, 8, 8) && LAYOUT(ulong, 8, 8) && LAYOUT(size_t, 8, 8));
EXPECT(LAYOUT(ptrdiff_t, 8, 8) && LAYOUT(int64_t, 8, 8) && LAYOUT(uint16_t, 2, 2));
EXPECT(LAYOUT(half, 2, 2) && LAYOUT(bfloat, 2, 2) && LAYOUT(float, 4, 4));
EXPECT(LAYOUT(bool2, 2, 2) && LAYOUT(bool3, 4, 4) && LAYOUT(bool4, 4, 4));
EXPECT(LAYOUT(char2, 2, 2) && LAYOUT(uchar3, 4, 4) && LAYOUT(char4, 4, 4));
EXPECT(LAYOUT(short2, 4, 4) && LAYOUT(ushort3, 8, 8) && LAYOUT(short4, 8, 8));
EXPECT(LAYOUT(int2, 8, 8) && LAYOUT(uint3, 16, 16) && LAYOUT(int4, 16, 16));
EXPECT(LAYOUT(long2, 16, 16) && LAYOUT(ulong3, 32, 32) && LAYOUT(long4, 32, 32));
EXPECT(LAYOUT(half2, 4, 4) && LAYOUT(half3, 8, 8) && LAYOUT(half4, 8, 8));
EXPECT(LAYOUT(bfloat2, 4, 4) && LAYOUT(bfloat3, 8, 8) && LAYOUT(bfloat4, 8, 8));
EXPECT(LAYOUT(float2, 8, 8) && LAYOUT(float3, 16, 16) && LAYOUT(float4, 16, 16));
EXPECT(LAYOUT(packed_uchar3, 3, 1) && LAYOUT(packed_short3, 6, 2) && LAYOUT(packed_int2, 8, 4));
EXPECT(LAYOUT(packed_half3, 6, 2) && LAYOUT(packed_half4, 8, 2));
EXPECT(LAYOUT(packed_float2, 8, 4) && LAYOUT(packed_float3, 12, 4));
EXPECT(LAYOUT(packed_float4, 16, 4) && LAYOUT(packed_bfloat3, 6, 2));
EXPECT(LAYOUT(float2x2, 16, 8) && LAYOUT(float2x3, 32, 16) && LAYOUT(float3x2, 24, 8));
EXPECT(LAYOUT(float3x3, 48, 16) && LAYOUT(float4x3, 64, 16) && LAYOUT(float4x4, 64, 16));
EXPECT(LAYOUT(half2x2, 8, 4) && LAYOUT(half3x3, 24, 8) && LAYOUT(half4x2, 16, 4));
EXPECT(LAYOUT(atomic_int, 4, 4) && LAYOUT(atomic_uint, 4, 4) && LAYOUT(atomic_float, 4, 4));
EXPECT(LAYOUT(Padded, 48, 16) && LAYOUT(Tight, 16, 4) && LAYOUT(complex64_t, 8, 4));
EXPECT(sizeof(array<float3, 3>) == 48);
EXPECT(char(x[1] - 2) < 0);

// case: literals and conversions
const half h = half(x[1]);
const bfloat b = bfloat(x[1]);
EXPECT(sizeof(1.0) == 4 && sizeof(1e3) == 4 && sizeof(.5) == 4 && sizeof(2.) == 4);
EXPECT(TYPE(1.0f, float) && TYPE(1.0F, float) && TYPE(1.0h, half) && TYPE(1.0H, half));
EXPECT(TYPE(1.0bf, bfloat) && TYPE(1u, uint) && TYPE(1l, long) && TYPE(1ul, ulong));
EXPECT(x[1] * 0.1 == 0.1f);
EXPECT(x[1] + 1e-8 == 1);
EXPECT(0x1.8p1 == x[3] && 1'000 == 1000 && 0b101 == 5 && 0x1e + 1 == 31 && 017 == 15);
SAME(as_type<ushort>(0.1h), 0x2e66);
SAME(as_type<ushort>(0.1bf), 0x3dcd);
EXPECT(TYPE(h + h, half) && TYPE(h * 2, half) && TYPE(h * 2.0f, float) && TYPE(-h, half));
EXPECT(TYPE(b + b, bfloat) && TYPE(b * 2.0f, float));
EXPECT(TYPE(exp(h), half) && TYPE(max(h, h), half) && TYPE(sqrt(half2(h)), half2));
EXPECT(TYPE(float3(1) < float3(2), bool3) && TYPE(half2(h) * h, half2));
EXPECT(TYPE(uchar(1) + uchar(1), int) && TYPE(uchar2(1) + uchar2(1), uchar2));
EXPECT(TYPE(dot(half2(h), half2(h)), half) && TYPE(abs(-1), int) && TYPE(clz(1u), uint));
// Each operation rounds to its type.
EXPECT(h * 2048.0h + h == 2048.0h);
EXPECT(b * 256.0bf + b == 256.0bf);
// Ties go to even.
EXPECT(half(x[1] + 2048) == 2048 && half(x[3] + 2048) == 2052);
EXPECT(bfloat(x[1] + 256) == 256.0f && bfloat(x[3] + 256) == 260.0f);
EXPECT(int(x[7] / 2) == 3 && int(-x[7] / 2) == -3 && uint(h * 2.5h) == 2);
EXPECT(float(x[1] > 0) == 1 && all(int2(float2(x[1], 0) > 0.0f) == int2(1, 0)));
const float widened = b, also = h;
const half narrowed = x[3];
const float4 spread = x[2];
EXPECT(widened == 1 && also == 1 && narrowed == 3 && all(spread == 2));
EXPECT(all(static_cast<int3>(float3(1.9f, -1.9f, x[2])) == int3(1, -1, 2)));
EXPECT(all((half2)float2(x[1], x[2]) == half2(1, 2)));
EXPECT(all(float4(x[1], int(2), h, 4u) == float4(1, 2, 1, 4)));
SAME(as_type<uint>(x[1]), 0x3f800000);
SAME(as_type<int>(-x[2]), -0x40000000);
SAME(as_type<uint>(half2(h, -2.0h)), 0xc0003c00);
SAME(as_type<ushort>(b), 0x3f80);
SAME(as_type<ulong>(uint2(1, uint(x[2]))), 0x200000001);
EXPECT(as_type<float>(0x40400000) == x[3] && as_type<half>(ushort(0x3c00)) == h);
EXPECT(all(as_type<uchar4>(x[1]) == uchar4(0, 0, 0x80, 0x3f)));
EXPECT(all(as_type<ushort4>(float2(x[1], x[2])) == ushort4(0, 0x3f80, 0, 0x4000)));
EXPECT(all(as_type<int3>(float3(x[2])) == 0x40000000));

// case: limits and traits
EXPECT(FLT_MAX == 0x1.fffffep127f && FLT_MIN == 0x1p-126f && FLT_EPSILON == 0x1p-23f);
EXPECT(HALF_MAX == 65504 && HALF_MIN == 0x1p-14f && HALF_EPSILON == 0x1p-10f);
EXPECT(MAXFLOAT == FLT_MAX && MAXHALF == HALF_MAX && FLT_MANT_DIG == 24 && HALF_MANT_DIG == 11);
EXPECT(isinf(INFINITY) && isinf(HUGE_VALF) && isinf(HUGE_VALH) && isnan(NAN));
EXPECT(INT_MAX == 0x7fffffff && INT_MIN == -INT_MAX - 1 && UINT_MAX == 0xffffffff);
EXPECT(SHRT_MAX == 32767 && USHRT_MAX == 65535 && CHAR_BIT == 8 && UCHAR_MAX == 255);
EXPECT(M_PI_F == 3.14159265f && M_PI_2_F == M_PI_F / 2 && M_PI_4_F == M_PI_F / 4);
EXPECT(M_E_F == 2.71828183f && M_LN2_F == 0.693147181f && M_LN10_F == 2.30258509f);
EXPECT(M_LOG2E_F == 1.44269504f && M_LOG10E_F == 0.434294482f && M_1_PI_F == 0.318309886f);
EXPECT(M_SQRT2_F == 1.41421356f && M_SQRT1_2_F == M_SQRT2_F / 2 && M_2_PI_F == 2 * M_1_PI_F);
EXPECT(M_2_SQRTPI_F == 1.12837917f && M_PI_H == 3.140625h && TYPE(M_E_H, half));
using F = numeric_limits<float>;
using H = numeric_limits<half>;
using B = numeric_limits<bfloat>;
EXPECT(F::max() == FLT_MAX && F::min() == FLT_MIN && F::lowest() == -FLT_MAX);
EXPECT(F::epsilon() == FLT_EPSILON && isinf(F::infinity()) && isnan(F::quiet_NaN()));
EXPECT(F::digits == 24 && F::max_exponent == 128 && F::min_exponent == -125 && F::has_infinity);
EXPECT(H::max() == 65504 && H::lowest() == -65504 && H::epsilon() == HALF_EPSILON);
EXPECT(H::digits == 11 && isinf(H::infinity()) && H::is_signed && !H::is_integer);
SAME(as_type<ushort>(B::max()), 0x7f7f);
SAME(as_type<ushort>(B::infinity()), 0x7f80);
SAME(as_type<ushort>(B::epsilon()), 0x3c00);
EXPECT(numeric_limits<char>::min() == -128 && numeric_limits<ushort>::max() == 65535);
EXPECT(numeric_limits<int>::lowest() == INT_MIN && numeric_limits<int>::digits == 31);
EXPECT(numeric_limits<long>::max() == 0x7fffffffffffffff && numeric_limits<ulong>::max() == ~0ul);
EXPECT(Limits<float>::min == -INFINITY && Limits<half>::finite_max == 65504);
EXPECT(is_floating_point_v<half> && is_floating_point_v<bfloat> && !is_floating_point_v<int>);
EXPECT(is_integral_v<bool> && is_integral_v<ulong> && !is_integral_v<float>);
EXPECT(is_signed_v<char> && is_signed_v<half> && is_unsigned_v<uint> && !is_signed_v<uchar>);
EXPECT(is_arithmetic_v<half> && !is_arithmetic_v<Tight> && is_scalar_v<float>);
EXPECT(is_same_v<float4, vec<float, 4>> && is_same_v<half2x3, matrix<half, 2, 3>>);
EXPECT(is_same_v<int64_t, long> && is_same_v<uint8_t, uchar> && !is_same<int, uint>::value);
EXPECT(is_same_v<conditional_t<false, int, half>, half> && is_same_v<enable_if_t<true, int>, int>);
EXPECT(is_same_v<remove_cv_t<const int>, int> && is_same_v<make_unsigned_t<short>, ushort>);
EXPECT(is_same_v<make_signed_t<uint>, int> && is_pointer_v<device float*>);
EXPECT(is_convertible_v<half, float> && is_convertible_v<bfloat, float>);
EXPECT(!is_convertible_v<float, bfloat> && !is_convertible_v<int4, float4>);
EXPECT(integral_constant<int, 3>::value == 3 && true_type::value && !bool_constant<false>::value);

// case: packed vectors and matrices
const device packed_float3* triples = (const device packed_float3*)x;
const float3 third = triples[2];
EXPECT(all(third == float3(6, 7, 8)));
EXPECT(triples[1][2] == 5 && triples[1].x == 3 && all(triples[1].zy == float2(5, 4)));
EXPECT(all(float3(triples[1]) + triples[0] == float3(3, 5, 7)));
EXPECT(all(triples[1] * 2.0f == float3(6, 8, 10)));
EXPECT(dot(float3(triples[0]), float3(triples[1])) == 14);
EXPECT(all(float4(*(const device packed_float4*)(x + 1)) == float4(1, 2, 3, 4)));
EXPECT(((const device Tight*)x)[1].weight == 7 && ((const device float3*)x)[1].z == 6);
scratch[6] = 60;
((device packed_float3*)scratch)[1] = third;
EXPECT(scratch[3] == 6 && scratch[5] == 8 && scratch[6] == 60);
packed_half4 p = packed_half4(1, 2, 3, 4);
p[1] = 7;
p.w += 1;
EXPECT(all(half4(p) == half4(1, 7, 3, 5)));
// Matrices are stored, built and indexed by column.
float2x3 m = float2x3(1, 2, 3, 4, 5, x[6]);
EXPECT(all(m[1] == float3(4, 5, 6)) && m[0][2] == 3);
m[0] = float3(7, 8, 9);
m[1][1] = 0;
m[1].xz = float2(-1, -2);
EXPECT(all(m * float2(1, 10) == float3(-3, 8, -11)));
m += m;
m *= 2.0f;
EXPECT(all(half2x3(m)[0] == half3(28, 32, 36)));
EXPECT(all(float3x3(x[2])[1] == float3(0, 2, 0)));
EXPECT(((const device float3x3*)x)[1][2][1] == 21);
float2x2 turn = float2x2(float2(0, 1), float2(-1, 0));
turn *= turn;
EXPECT(all(turn[0] == float2(-1, 0)) && all(turn[1] == float2(0, -1)));
