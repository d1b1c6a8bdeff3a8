// Small files with the verdict that `workbench lint` gives, to hold against Apple's compiler.
// Each comes after these lines, and is valid, refused, or valid from one version on.
#include <metal_stdlib>
using namespace metal;
#define KERNEL kernel void k(device float* out, uint i [[thread_position_in_grid]])

// topic: C++

// valid: what C++ has and Metal keeps
struct Base { float v; };
struct Derived : Base { uint bits : 3; float get() const; void drop() = delete; };
float Derived::get() const { return v; }
template <class... T> float total(T... each) { return (each + ...); }
uint factorial(uint n) { return n ? n * factorial(n - 1) : 1; }
template <float (*f)(float)> float apply(float x) { return f(x); }
float twice(float x) { return x + x; }
KERNEL {
  Derived d;
  float global = 1, local = 2, generic = 3, pipe = d.get(), read_only = apply<twice>(1);
  out[i] = total(global, local, generic, pipe, read_only) + factorial(i);
}

// valid: a sequence of integers
template <int... I> int total(integer_sequence<int, I...>) { return (I + ...); }
KERNEL { out[i] = total(make_integer_sequence<int, 5>()); }

// refused: new
KERNEL { out[i] = *new float(1); }

// from 4.1: placement new
KERNEL { *new (out) device float = 1; }

// refused: delete
KERNEL { delete out; }

// refused: noexcept
float same(float x) noexcept { return x; }

// refused: virtual
struct Shape { virtual float area() { return 0; } };

// refused: register
KERNEL { register float x = 1; out[i] = x; }

// refused: thread_local
KERNEL { thread_local float x = 1; out[i] = x; }

// refused: a label
KERNEL { end: out[i] = 1; }

// refused: a static constant in a function
KERNEL { static const float ONE = 1; out[i] = ONE; }

// refused: throw
KERNEL { if (i) throw 1; }

// refused: typeid
KERNEL { typeid(i); }

// refused: restrict
void clear(device float* restrict p) { *p = 0; }

// refused: a function called main
kernel void main(device float* out) {}

// refused: a variable called half
KERNEL { uint half = i / 2; }

// refused: a variable called vertex
KERNEL { float3 vertex = 0; }

// refused: a parameter called kernel
float first(constant float* weights, int kernel) { return weights[0]; }

// from 3.2: a lambda
KERNEL { out[i] = [&](float x) { return x * i; }(2); }

// from 4.0: a template parameter of type auto
template <auto N> float get() { return N; }

// refused: printf
KERNEL { printf("%u", i); }

// from 3.2: os_log
KERNEL { os_log_default.log("%u", i); }

// topic: address spaces

// valid: copies between spaces, and methods for each
struct Cell {
  float4 v;
  float get() const { return v.x; }
  float get() const device { return v.y; }
  float get() const constant { return v.z; }
  float get() const threadgroup { return v.w; }
};
constant Cell TABLE[1] = {{float4(1)}};
constexpr sampler nearest(filter::nearest);
float sum(const thread float4& v) { return v.x + v.y; }
kernel void k(device Cell* cells, uint i [[thread_position_in_grid]]) {
  threadgroup Cell shared[2];
  threadgroup float cleared[2] = {0};
  Cell own = i ? TABLE[0] : cells[i];
  shared[0] = own;
  cells[i].v = own.get() + cells[0].get() + TABLE[0].get() + shared[0].get() + Cell().get();
  cells[i].v += sum(own.v * 2) + cleared[0];
}

// valid: aligned arrays, temporaries, and values with the name of a template's parameter
struct Number { float v; operator float() const { return v; } };
template <class T> T twice(T x) { return x + x; }
float get(const thread Number& n) { return n; }
KERNEL {
  threadgroup float row[4] __attribute__((aligned(16)));
  int B(1), T(2);
  out[i] = row[0] = Number{1} * 2 + get({1}) + twice(T * B);
}

// valid: temporaries given to templates, and members of a class template
template <class T> T first(const thread vec<T, 2>& v) { return v.x; }
template <class T> T larger(const thread T& a, const thread T& b) { return a < b ? b : a; }
template <class F> float call(thread F&& f) { return f(); }
template <class T> struct Row { T cells[2]; thread T* at; Row(); T operator()() { return *at; } };
template <class T> Row<T>::Row() { at = &cells[1]; }
KERNEL { out[i] = larger(first(float2(i) * 2), 1.0f) + call(Row<float>()); }

// valid: const methods and operators of a temporary
struct Field {
  uint v;
  Field squared() const { return {v * v}; }
  Field operator-() const { return {-v}; }
  Field operator-() const device { return -Field{v}; }
  explicit operator bool() const { return v; }
};
KERNEL { Field f = {i}; if (f.squared()) out[i] = (-f.squared()).squared().squared().v; }

// valid: members given to templates in a constructor, and assignment for each space
template <class T> void clear(thread T* p) { *p = 0; }
struct Cell {
  float v;
  Cell() { clear(&v); }
  thread Cell& operator=(const thread Cell&) = default;
  void operator=(const thread Cell& other) threadgroup { v = other.v; }
};
KERNEL { Cell a, b; a = b; out[i] = a.v; }

// valid: thread beside another space, and on a result
static thread float half_of(thread const float x) { return x / 2; }
KERNEL {
  thread const device float* rows[2] = {out, out + 8};
  thread auto& own = out[i];
  own = half_of(rows[1][i]);
}

// from 4.1: a reference with no space, to a texture
float4 corner(const texture2d<float>& image) { return image.read(uint2(0)); }

// from 4.1: a pointer with no space, to an enum
enum Side { LEFT };
void turn(Side* side) {}

// from 4.1: a pointer with no space, to an alias
using Pair = vec<float, 2>;
void clear(Pair* pair) {}

// from 4.1: an operator with no space, on a device object
struct Cell { float v; void operator+=(float x) { v += x; } };
KERNEL { *(device Cell*)out += 1; }

// from 4.1: a reference with no space, to a class template
float first(array<float, 2> const& values) { return values[0]; }

// from 4.1: a reference with no space, to an array
void clear(float (&values)[2]) { values[0] = 0; }

// refused: a temporary as a reference to device memory
float same(const device float& x) { return x; }
KERNEL { out[i] = same(1.0f); }

// refused: a threadgroup array with no size
KERNEL { threadgroup float row[]; }

// from 4.1: a pointer with no space
KERNEL { float value = 1; float* p = &value; out[i] = *p; }

// from 4.1: a reference with no space, to a template's parameter
template <class T> void clear(T& x) { x = 0; }
KERNEL { float value; clear(value); }

// from 4.1: a method with no space, on a device object
struct Cell { float v; float get() const { return v; } };
KERNEL { out[i] = ((device Cell*)out)->get(); }

// refused: a device method, on a local object
struct Cell { float v; float get() const device { return v; } };
KERNEL { Cell cell = {1}; out[i] = cell.get(); }

// refused: device passed as constant
float first(constant float* p) { return *p; }
KERNEL { out[i] = first(out); }

// refused: device bound to a thread reference
float sum(const thread float4& v) { return v.x + v.y; }
KERNEL { out[i] = sum(*(device float4*)out); }

// refused: pointers to two spaces in a ?:
KERNEL { threadgroup float shared[1]; *(i ? shared : out) = 1; }

// refused: a cast to a thread pointer
KERNEL { *(thread float*)out = 1; }

// refused: constexpr with no constant
constexpr float GAIN = 2;

// refused: a vector with no constant
const float3 UP(0, 1, 0);

// refused: a static member with no constant
struct Tile { static constexpr int SIZE = 8; };

// refused: a threadgroup variable outside functions
threadgroup float shared[8];

// refused: a constant with no value
constant float GAIN;

// refused: a constant in a function
KERNEL { constant float gain = 2; out[i] = gain; }

// refused: a device variable in a function
KERNEL { device float sum; }

// refused: a value parameter with a space
float twice(constant float x) { return x + x; }

// refused: a member with a space
struct Tile { threadgroup float cells[8]; };

// refused: a threadgroup variable in a helper
float stash(float x) { threadgroup float cell; cell = x; return cell; }

// from 3.2: coherent
kernel void k(coherent(device) device float* out) { *out = 1; }

// topic: kernels

// valid: every kind of parameter
enum Slot { OUT = 3 };
constant uint AT [[function_constant(0)]];
constant bool HAS [[function_constant(1)]];
typedef ushort2 Place;
[[max_total_threads_per_threadgroup(64)]] kernel void k(
    device float* out [[buffer(OUT)]], constant uint& n [[buffer(0)]], device uint& total,
    constant float* late [[buffer(AT)]], device float (&row)[4] [[buffer(5)]],
    device int* maybe [[buffer(4), function_constant(HAS)]], threadgroup float* room,
    texture2d<float> image, sampler nearest [[sampler(0)]], Place at [[thread_position_in_grid]],
    uint2 size [[threads_per_threadgroup]], ushort lane [[thread_index_in_simdgroup]]) {}

// refused: a result
kernel float k(device float* out) { return *out; }

// refused: a struct as a result
struct Sum { float v; };
kernel Sum k(device float* out) { return {*out}; }

// refused: a call of a kernel
kernel void inner(device float* out) { *out = 1; }
kernel void outer(device float* out) { inner(out); }

// refused: a number with no attribute
kernel void k(device float* out, uint n) {}

// refused: a number as a buffer
kernel void k(device float* out, uint n [[buffer(1)]]) {}

// refused: a struct as a buffer
struct Sizes { uint n; };
kernel void k(device float* out, Sizes sizes [[buffer(1)]]) {}

// refused: a struct with no attribute
struct Sizes { uint n; };
kernel void k(device float* out, Sizes sizes) {}

// refused: a thread pointer
kernel void k(thread float* out) {}

// refused: threadgroup memory as a buffer
kernel void k(threadgroup float* room [[buffer(0)]]) {}

// refused: a buffer as threadgroup memory
kernel void k(device float* room [[threadgroup(0)]]) {}

// refused: a texture as a buffer
kernel void k(texture2d<float> image [[buffer(0)]]) {}

// refused: an index that is too large
kernel void k(sampler nearest [[sampler(16)]]) {}

// refused: an index used twice
kernel void k(texture2d<float> a [[texture(1)]], texture2d<float> b [[texture(1)]]) {}

// refused: an index inside an array of textures
kernel void k(array<texture2d<float>, 4> a [[texture(0)]], texture2d<float> b [[texture(3)]]) {}

// refused: an array of samplers that ends too late
kernel void k(array<sampler, 4> samplers [[sampler(13)]]) {}

// refused: 32 buffers with no indices
#define FOUR(p) device int* p##0, device int* p##1, device int* p##2, device int* p##3
kernel void k(FOUR(a), FOUR(b), FOUR(c), FOUR(d), FOUR(e), FOUR(f), FOUR(g), FOUR(h)) {}

// refused: a signed position
kernel void k(int i [[thread_position_in_grid]]) {}

// refused: a position of four components
kernel void k(uint4 i [[thread_position_in_grid]]) {}

// refused: an index that is a vector
kernel void k(uint2 i [[thread_index_in_threadgroup]]) {}

// refused: positions of mixed widths
kernel void k(uint2 at [[thread_position_in_grid]], uint t [[thread_position_in_threadgroup]]) {}

// refused: one attribute twice
kernel void k(uint a [[thread_position_in_grid]], uint b [[thread_position_in_grid]]) {}

// refused: both names for the SIMD width
kernel void k(uint a [[threads_per_simdgroup]], uint b [[thread_execution_width]]) {}

// refused: an attribute of graphics
kernel void k(uint i [[vertex_id]]) {}

// refused: an attribute before the name
kernel void k(uint [[thread_position_in_grid]] i) {}

// refused: an attribute after the parameters
kernel void k(device float* out) [[max_total_threads_per_threadgroup(64)]] {}

// refused: an attribute after the word kernel
kernel [[max_total_threads_per_threadgroup(64)]] void k(device float* out) {}

// refused: at most no threads
[[max_total_threads_per_threadgroup(0)]] kernel void k(device float* out) {}

// refused: a thread attribute on a local variable
KERNEL { uint t [[thread_position_in_threadgroup]]; }

// refused: a function constant that is a matrix
constant float2x2 M [[function_constant(0)]];

// from 3.1: a thread attribute outside functions
uint place [[thread_position_in_grid]];
kernel void k(device float* out) { out[place] = 1; }

// valid: an attribute before a function constant
[[function_constant(0)]] constant int N;

// refused: a function constant with a value
constant int N [[function_constant(0)]] = 4;

// refused: a function constant that is an array
constant int N [[function_constant(0)]] [2];

// refused: two function constants of one index
constant int A [[function_constant(0)]];
constant int B [[function_constant(0)]];

// refused: an array sized by a function constant
constant int N [[function_constant(0)]];
KERNEL { float row[N]; }

// topic: conversions

// valid: constructors, braces and scalars beside vectors
constant uint2 TILE = uint2(4, 2);
KERNEL {
  float row[TILE.x];
  packed_float3 packed = float3(1, i, 2.0h);
  float4 v = float4(packed, 1), partial = {1, 2}, filled = 2;
  int2 whole = int2(v.xy) * 2 + (i ? int2(1.5f) : int2(0));
  v.zw = i ? v.xy : 0.5f;
  v += half(1) * partial + float4(half4(filled)) + float4(whole.x << 1);
  float2x2 m = float2x2(v.xy, v.zw) * float2x2(1);
  out[i] = (m * v.xy).x + as_type<half2>(i).y + (i ? packed : v.xyz).x;
}

// refused: too few scalars
KERNEL { out[i] = float4(1, 2, 3).w; }

// refused: too many scalars in braces
KERNEL { float2 v = {1, 2, 3}; }

// valid: a scalar and a pair as four
KERNEL { out[i] = uint4(i, uint2(0)).x + float4(float2(i), 0.0f).x; }

// refused: a part of another type
KERNEL { out[i] = half4(float3(1), 1).w; }

// refused: a vector of another length
KERNEL { out[i] = float3(float2(1)).x; }

// refused: narrowing in braces
KERNEL { float2 v = {i, i}; }

// refused: integers times a float
KERNEL { out[i] = (uint2(i) * 0.5f).x; }

// refused: integers or a float
KERNEL { int2 v = 1; v = i ? v : out[0]; }

// refused: the remainder of floats
KERNEL { out[i] = (float2(i) % 2).x; }

// refused: a vector as a condition
KERNEL { if (float2(i) > 1) out[i] = 1; }

// refused: a scalar as a matrix
KERNEL { float2x2 m = 1.0f; }

// refused: a reference to a component
KERNEL { float2 v = 1; out[i] = modf(out[0], v.x); }

// refused: a reference to a swizzle
KERNEL { float4 v = 1; v.zw = modf(float2(1), v.xy); }

// refused: a matrix of integers
KERNEL { matrix<int, 2, 2> m; }

// refused: a product of matrices that do not fit
KERNEL { float2x2 m(1); m *= float3x3(1); }

// refused: a pointer to a component
KERNEL { float2 v = 1; thread float* p = &v[1]; }

// refused: as_type to a struct
struct Bits { uint v; };
KERNEL { out[i] = as_type<Bits>(i).v; }

// from 3.1: bfloat
KERNEL {
  bfloat b = 0, c = bfloat(out[i]);
  struct Mask { operator bool() const { return true; } } mask;
  b = mask;
  b = i ? c * 2 : 1.5bf;
  out[i] += b + exp(c) + max(b, 0.5f) + half(b);
}

// from 3.1: one of two bfloats, assigned to
KERNEL { bfloat a = 0, b = 0; (i ? a : b) = 1.5bf; out[i] = a + b; }

// refused: a float constant as a bfloat
KERNEL { bfloat b = 1.0f; }

// refused: a bfloat or an infinity, as a bfloat
KERNEL { bfloat b = 0; b = i ? b : -INFINITY; }

// refused: a bfloat as a half
KERNEL { half h = bfloat(out[i]); }

// refused: a bfloat plus a half
KERNEL { out[i] = bfloat(out[i]) + 1.0h; }

// refused: maths as a bfloat
KERNEL { bfloat b = exp(bfloat(out[i])); }

// topic: functions

// valid: arguments that convert
KERNEL {
  float whole, x = out[i];
  float3 v = max(float3(x), 0) + mix(float3(0), float3(1), 0.5h) + clamp(float3(x), {0, 0, 0}, 1);
  int2 n = min(int2(i), 3) + select(int2(0), 1, v.xy > 0);
  out[i] = pow(x, 2) + precise::sqrt(i) + fast::exp(1.0h) + modf(x, whole) + min(i, 1u) + n.x;
}

// refused: a half and a float
KERNEL { out[i] = max(half(i), 0.0f); }

// refused: a uint and an int
KERNEL { out[i] = min(i, 1); }

// refused: a float and an int
KERNEL { out[i] = clamp(out[i], 0, 1); }

// refused: maths on an integer
KERNEL { out[i] = sqrt(i); }

// refused: maths on a vector of bfloat
KERNEL { out[i] = exp(bfloat2(1)).x; }

// refused: geometry on a scalar
KERNEL { out[i] = length(out[i]); }

// refused: geometry on integers
KERNEL { out[i] = dot(int2(1), int2(2)); }

// refused: a second result in device memory
KERNEL { out[0] = sincos(out[0], out[1]); }

// refused: a mask of integers
KERNEL { out[i] = select(float2(0), float2(1), uint2(i)).x; }

// refused: a second function of one name
using precise::sqrt;
KERNEL { out[i] = sqrt(out[i]); }

// refused: a function of one's own that the library has
float3 reflect(float3 a, float3 b) { return a - b; }
KERNEL { out[i] = reflect(float3(1), float3(2)).x; }

// from 3.1: nextafter
KERNEL { out[i] = nextafter(out[i], 1.0f); }

// from 4.0: snorm10a2
KERNEL { out[i] = unpack_snorm10a2_to_float(i).x; }

// from 4.1: interleave
KERNEL { out[i] = interleave(ushort(i), ushort(1)); }

// topic: threads

// valid: atomics and SIMD groups
KERNEL {
  threadgroup atomic_int count;
  int seen = atomic_fetch_max_explicit(&count, i, memory_order_relaxed);
  atomic_compare_exchange_weak_explicit(&count, &seen, 1, memory_order_relaxed,
                                        memory_order_relaxed);
  atomic_fetch_add_explicit((volatile device atomic_float*)out, 1, memory_order_relaxed);
  simdgroup_float8x8 m;
  simdgroup_load(m, out, 8, ulong2(0, 0), true);
  simdgroup_store(m * m, out);
  out[i] = simd_sum(half2(1)).x + simd_shuffle(char(i), 1) + quad_or(i);
}

// refused: an atomic half
KERNEL { atomic_fetch_add_explicit((device atomic<half>*)out, 1.0h, memory_order_relaxed); }

// refused: an atomic sum of ulong
KERNEL { atomic_fetch_add_explicit((device atomic_ulong*)out, 1ul, memory_order_relaxed); }

// refused: an atomic maximum of floats
KERNEL { atomic_fetch_max_explicit((device atomic_float*)out, 1.0f, memory_order_relaxed); }

// refused: an atomic operation on a plain number
KERNEL { atomic_fetch_add_explicit(out, 1.0f, memory_order_relaxed); }

// refused: one atomic assigned to another
kernel void k(device atomic_int* n) { n[0] = n[1]; }

// refused: a maximum of ulong in threadgroup memory
KERNEL { threadgroup atomic_ulong n; atomic_max_explicit(&n, 1ul, memory_order_relaxed); }

// refused: a local atomic
KERNEL { atomic_int n; atomic_store_explicit(&n, 1, memory_order_relaxed); }

// refused: an expected value in device memory
kernel void k(device atomic_int* n, device int* seen) {
  atomic_compare_exchange_weak_explicit(n, seen, 1, memory_order_relaxed, memory_order_relaxed);
}

// from 4.1: a sum of floats in threadgroup memory
KERNEL { threadgroup atomic_float x; atomic_fetch_add_explicit(&x, 1.0f, memory_order_relaxed); }

// from 4.1: acquire
KERNEL { out[i] = atomic_load_explicit((device atomic_int*)out, memory_order_acquire); }

// from 4.1: an operation in sequential order
KERNEL { out[i] = atomic_load_explicit((device atomic_int*)out, memory_order_seq_cst); }

// from 3.2: a fence
KERNEL { atomic_thread_fence(mem_flags::mem_device, memory_order_seq_cst, thread_scope_device); }

// from 4.1: a barrier with an order
KERNEL { threadgroup_barrier(mem_flags::mem_device, memory_order_seq_cst); }

// refused: a shuffle of a ulong
KERNEL { out[i] = simd_shuffle(ulong(i), 1); }

// refused: a shuffle of a bool
KERNEL { out[i] = simd_shuffle(i > 1, 1); }

// refused: a sum of bfloat
KERNEL { out[i] = simd_sum(bfloat(out[i])); }

// refused: the bits of floats
KERNEL { out[i] = simd_or(out[i]); }

// refused: a matrix from constant memory
kernel void k(constant float* in) { simdgroup_float8x8 m; simdgroup_load(m, in); }

// refused: a matrix from memory of another type
KERNEL { simdgroup_half8x8 m; simdgroup_load(m, out); }

// topic: textures

// valid: reading, sampling and writing
kernel void k(texture2d<half> in, texture2d_array<float, access::read_write> both,
              uint2 at [[thread_position_in_grid]]) {
  constexpr sampler smooth(coord::pixel, filter::linear, address::clamp_to_edge);
  half4 colour = in.sample(smooth, float2(at), level(0)) + in.read(ushort2(at));
  both.write(both.read(at, 1) + float4(colour) / in.get_width(), at, 0);
}

// valid: the options of sampling, on each kind
kernel void k(texture2d_array<float> flat, texturecube<float> cube, depth2d<float> depth,
              texture2d_ms<float> many, texture_buffer<float> line, device float4* out) {
  constexpr sampler s(mip_filter::linear, lod_clamp(0, 4), compare_func::less);
  float3 at = out->xyz;
  *out = flat.sample(s, at.xy, 1, gradient2d(at.xy, at.yz), min_lod_clamp(1), int2(1, 0));
  *out += flat.gather(s, at.xy, 1, int2(0), component::y) + cube.gather(s, at, component::y);
  *out += cube.sample(s, at, level(1)) + depth.sample_compare(s, at.xy, 0.5f, int2(1));
  *out += many.read(uint2(0), many.get_num_samples() - 1) + line.read(line.get_width() - 1);
}

// from 3.1: an atomic sum in a texture
kernel void k(texture2d<uint, access::read_write> image) { image.atomic_fetch_add(uint2(0), 1); }

// from 4.0: a sampler with a bias
constexpr sampler blurred(bias(1));

// from 4.1: reading with a sampler
kernel void k(texture2d<float> image, sampler s) { image.read(s, int2(-1), int2(1), 0); }

// refused: an atomic sum in a texture of floats
kernel void k(texture2d<float, access::read_write> image) { image.atomic_fetch_add(uint2(0), 1); }

// refused: a sampler with a number
constexpr sampler smooth(1);

// refused: an offset of floats
kernel void k(texture2d<float> image, sampler s) { image.sample(s, float2(0), float2(1)); }

// refused: a level in place of a layer
kernel void k(texture2d_array<float> images, sampler s) { images.sample(s, float2(0), level(0)); }

// refused: an offset in a cube
kernel void k(texturecube<float> sky, sampler s) { sky.sample(s, float3(1), int3(0)); }

// refused: a comparison of colours
kernel void k(texture2d<float> image, sampler s) { image.sample_compare(s, float2(0), 0.5f); }

// refused: gathering in three dimensions
kernel void k(texture3d<float> volume, sampler s) { volume.gather(s, float3(0)); }

// refused: writing samples
kernel void k(texture2d_ms<float, access::write> image) { image.get_width(); }

// refused: writing with no access
kernel void k(texture2d<float> image) { image.write(float4(1), uint2(0)); }

// refused: reading with no access
kernel void k(texture2d<float, access::write> image) { image.read(uint2(0)); }

// refused: sampling with no access
kernel void k(texture2d<float, access::read> image, sampler s) { image.sample(s, float2(0)); }

// refused: a signed coordinate
kernel void k(texture2d<float> image) { image.read(int2(0)); }

// refused: a colour of another type
kernel void k(texture2d<float, access::write> image) { image.write(half4(1), uint2(0)); }

// refused: an array with no layer
kernel void k(texture2d_array<float> images) { images.read(uint2(0)); }

// refused: an index too many
kernel void k(texture2d<float> image) { image.read(uint2(0), 0, 0, 0); }

// refused: the depth of a flat texture
kernel void k(texture2d<float> image) { image.get_depth(); }

// refused: depths of half
kernel void k(depth2d<half> image) { image.read(uint2(0)); }

// refused: a texture of vectors
kernel void k(texture2d<float4> image) { image.read(uint2(0)); }
