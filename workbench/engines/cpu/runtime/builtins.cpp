// The conversions of 16-bit floats that LLVM calls where the host has no instruction for them.
// Linked into every kernel, since no system library is sure to have them.

namespace {

// The nearest float, made odd if it is inexact, so that rounding it again is like rounding once.
float round_to_odd(double x) {
  float near = float(x);
  if (near == x || x != x) return near;
  unsigned bits = __builtin_bit_cast(unsigned, near);
  bits -= __builtin_fabs(near) > __builtin_fabs(x);
  return __builtin_bit_cast(float, bits | 1);
}

}  // namespace

extern "C" {

float __extendhfsf2(_Float16 x) {
  unsigned bits = __builtin_bit_cast(unsigned short, x);
  unsigned sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return __builtin_bit_cast(float, sign | rest | 0x7f800000);
  float size = __builtin_bit_cast(float, rest) * 0x1p112f;
  return __builtin_bit_cast(float, sign | __builtin_bit_cast(unsigned, size));
}

_Float16 __truncsfhf2(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x), size = bits & 0x7fffffff, result;
  if (size >= 0x47800000) {
    result = size > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (size < 0x38800000) {
    // Next to a half, a float's last place is that of the subnormals.
    result = __builtin_bit_cast(unsigned, __builtin_fabsf(x) + 0.5f) & 0x7ff;
  } else {
    result = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  }
  return __builtin_bit_cast(_Float16, static_cast<unsigned short>(bits >> 16 & 0x8000 | result));
}

__bf16 __truncsfbf2(float x) {
  unsigned bits = __builtin_bit_cast(unsigned, x);
  bits = x == x ? bits + 0x7fff + (bits >> 16 & 1) : bits | 0x400000;
  return __builtin_bit_cast(__bf16, static_cast<unsigned short>(bits >> 16));
}

_Float16 __truncdfhf2(double x) { return __truncsfhf2(round_to_odd(x)); }
__bf16 __truncdfbf2(double x) { return __truncsfbf2(round_to_odd(x)); }

}  // extern "C"
