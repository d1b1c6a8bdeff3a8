// What Apple's compiler refuses, and its near neighbours that are valid.
// `few` has under eight elements, so MLX passes it in constant memory.

float first(const device float* p) { return p[0]; }
void clear(thread float& value) { value = 0; }

// case: valid neighbours
// Neither double nor std::max counts in a comment, nor in a longer name.
float doubled = 2 * x[1], std = x[3];
thread float* pointer = &doubled;
thread float& reference = std;
auto deduced = x + 1;
const device uint* words = reinterpret_cast<const device uint*>(x);
EXPECT(*pointer * reference == 6 && first(deduced) == 1 && words[1] == 0x3f800000);
clear(std);
bfloat narrowed = bfloat(0.5f * x[4]);
narrowed = narrowed * narrowed;
half implicit = 0.5f * x[4];
EXPECT(std == 0 && narrowed == 4.0f && implicit == 2);
int4 converted = int4(float4(x[2]));
EXPECT(all(converted * 2 == 4) && all(float4(x[2]) * 2 == 4));

// case: double
double wide = x[1];  // refused
scratch[0] = wide;

// case: std
scratch[0] = std::max(x[1], x[2]);  // refused

// case: pointer with no address space
float value = x[1];
float* pointer = &value;  // refused before 4.1
scratch[0] = *pointer;

// case: reference with no address space
float value = x[1];
float& reference = value;  // refused before 4.1
scratch[0] = reference;

// case: constant passed as device
scratch[0] = first(few);  // refused

// case: device passed as thread
clear(scratch[0]);  // refused

// case: threadgroup cast to device
threadgroup float cells[4];
cells[0] = x[1];
scratch[0] = first((const device float*)cells);  // refused

// case: narrowing to bfloat
bfloat narrowed = bfloat(x[1]);
narrowed = 0.5f * narrowed;  // refused
scratch[0] = narrowed;

// case: implicit vector conversion
int4 converted = float4(x[1]);  // refused
scratch[0] = converted.x;

// case: mixed vector operands
scratch[0] = (float2(x[1]) + half2(1)).x;  // refused

// case: too few components
scratch[0] = float4(float2(x[1]), x[2]).x;  // refused

// case: swizzle past the end
scratch[0] = float2(x[1]).xz[0];  // refused

// case: swizzle written twice
float2 v = x[1];
v.xx = float2(1, 2);  // refused
scratch[0] = v.x;

// case: as_type of another size
scratch[0] = as_type<half>(x[1]);  // refused

// case: writing an input
x[0] = 1;  // refused
