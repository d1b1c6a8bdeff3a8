// The macros that Metal predefines. Only the preprocessor reads this file, together with the user's
// text, so what they expand to is Metal and not yet C++.
#define __METAL__ 1
#define __METAL_MACOS__ 1
#define __APPLE__ 1
#define __clang__ 1
#define __LP64__ 1
#define __LITTLE_ENDIAN__ 1
#define __ORDER_LITTLE_ENDIAN__ 1234
#define __ORDER_BIG_ENDIAN__ 4321
#define __BYTE_ORDER__ __ORDER_LITTLE_ENDIAN__
#if __METAL_VERSION__ >= 310
#define __HAVE_BFLOAT__ 1
#endif
#define __HAVE_SIMDGROUP_MATRIX__ 1
#define __METAL_PRECISE_MATH__ 0
#define __METAL_FAST_MATH__ 1
#define __METAL_MAYBE_FAST_MATH__ 2

#define METAL_ALWAYS_INLINE __attribute__((always_inline))
#define METAL_FUNC inline __attribute__((always_inline))
#define METAL_INTERNAL static inline __attribute__((always_inline))

#define __extension__
#define NULL nullptr
#define offsetof(type, member) __builtin_offsetof(type, member)
// As on a Mac without shader validation, it does nothing but in a check.
#define assert(...) __wb_assert(__VA_ARGS__)

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-2147483647 - 1)
#define UINT_MAX 4294967295u
#define LONG_MAX 9223372036854775807l
#define LONG_MIN (-9223372036854775807l - 1)
#define ULONG_MAX 18446744073709551615ul
#define INT8_MAX SCHAR_MAX
#define INT8_MIN SCHAR_MIN
#define UINT8_MAX UCHAR_MAX
#define INT16_MAX SHRT_MAX
#define INT16_MIN SHRT_MIN
#define UINT16_MAX USHRT_MAX
#define INT32_MAX INT_MAX
#define INT32_MIN INT_MIN
#define UINT32_MAX UINT_MAX
#define INT64_MAX LONG_MAX
#define INT64_MIN LONG_MIN
#define UINT64_MAX ULONG_MAX
#define SIZE_MAX ULONG_MAX

#define INFINITY __builtin_huge_valf()
#define NAN (as_type<float>(0x7fc00000u))
#define FP_ILOGB0 INT_MIN
#define FP_ILOGBNAN INT_MIN

#define FLT_DIG 6
#define FLT_MANT_DIG 24
#define FLT_MAX_10_EXP 38
#define FLT_MAX_EXP 128
#define FLT_MIN_10_EXP (-37)
#define FLT_MIN_EXP (-125)
#define FLT_RADIX 2
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
#define MAXFLOAT FLT_MAX
#define HUGE_VALF INFINITY

#define HALF_DIG 3
#define HALF_MANT_DIG 11
#define HALF_MAX_10_EXP 4
#define HALF_MAX_EXP 16
#define HALF_MIN_10_EXP (-4)
#define HALF_MIN_EXP (-13)
#define HALF_RADIX 2
#define HALF_MAX 65504.0h
#define HALF_MIN 6.103515625e-5h
#define HALF_EPSILON 9.765625e-4h
#define MAXHALF HALF_MAX
#define HUGE_VALH (static_cast<half>(INFINITY))

#define BFLT_DIG 2
#define BFLT_MANT_DIG 8
#define BFLT_MAX_10_EXP 38
#define BFLT_MAX_EXP 128
#define BFLT_MIN_10_EXP (-37)
#define BFLT_MIN_EXP (-125)
#define BFLT_RADIX 2
#define BFLT_MAX 3.38953139e+38bf
#define BFLT_MIN 1.175494351e-38bf
#define BFLT_EPSILON 7.8125e-3bf
#define MAXBFLOAT BFLT_MAX
#define HUGE_VALBF (static_cast<bfloat>(INFINITY))

#define M_E_F 2.718281828459f
#define M_LOG2E_F 1.442695040889f
#define M_LOG10E_F 0.434294481903f
#define M_LN2_F 0.693147180560f
#define M_LN10_F 2.302585092994f
#define M_PI_F 3.141592653590f
#define M_PI_2_F 1.570796326795f
#define M_PI_4_F 0.785398163397f
#define M_1_PI_F 0.318309886184f
#define M_2_PI_F 0.636619772368f
#define M_2_SQRTPI_F 1.128379167096f
#define M_SQRT2_F 1.414213562373f
#define M_SQRT1_2_F 0.707106781187f

#define M_E_H 2.718281828459h
#define M_LOG2E_H 1.442695040889h
#define M_LOG10E_H 0.434294481903h
#define M_LN2_H 0.693147180560h
#define M_LN10_H 2.302585092994h
#define M_PI_H 3.141592653590h
#define M_PI_2_H 1.570796326795h
#define M_PI_4_H 0.785398163397h
#define M_1_PI_H 0.318309886184h
#define M_2_PI_H 0.636619772368h
#define M_2_SQRTPI_H 1.128379167096h
#define M_SQRT2_H 1.414213562373h
#define M_SQRT1_2_H 0.707106781187h

#define M_E_BF 2.718281828459bf
#define M_LOG2E_BF 1.442695040889bf
#define M_LOG10E_BF 0.434294481903bf
#define M_LN2_BF 0.693147180560bf
#define M_LN10_BF 2.302585092994bf
#define M_PI_BF 3.141592653590bf
#define M_PI_2_BF 1.570796326795bf
#define M_PI_4_BF 0.785398163397bf
#define M_1_PI_BF 0.318309886184bf
#define M_2_PI_BF 0.636619772368bf
#define M_2_SQRTPI_BF 1.128379167096bf
#define M_SQRT2_BF 1.414213562373bf
#define M_SQRT1_2_BF 0.707106781187bf
