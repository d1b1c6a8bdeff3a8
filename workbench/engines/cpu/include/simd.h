// SIMD calls. Each lane puts its operands, they meet, one function combines them, and each takes
// its result. A combining function may write the results of inactive lanes, which nobody takes.
#pragma once

#define __WB_COMBINE inline __attribute__((nodebug))

namespace __wb {
namespace cpu {

template <class T>
__WB_INLINE unsigned word_of(T value, unsigned half) {
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(unsigned, value);
  if constexpr (sizeof(T) == 8) return static_cast<unsigned long>(value) >> 32 * half;
}

template <class T>
__WB_INLINE T from_words(unsigned low, unsigned high) {
  if constexpr (sizeof(T) == 4) return __builtin_bit_cast(T, low);
  if constexpr (sizeof(T) == 8) return T(static_cast<unsigned long>(high) << 32 | low);
}

template <class T>
__WB_INLINE T exchange(Combine combine, T value) {
  __wb_put(0, word_of(value, 0));
  if constexpr (sizeof(T) == 8) __wb_put(1, word_of(value, 1));
  __wb_meet(combine, 0);
  unsigned low = __wb_take(result_row);
  return from_words<T>(low, sizeof(T) == 8 ? __wb_take(result_row + 1) : 0);
}

template <Op op, class T>
__WB_INLINE void gather(T (&values)[32], const unsigned* words, unsigned active) {
  constexpr T absent = identity<op, T>();
  for (unsigned i = 0; i < 32; ++i) {
    T value = from_words<T>(words[i], words[row_length + i]);
    values[i] = active & 1u << i ? value : absent;
  }
}

template <class T>
__WB_INLINE void answer(unsigned* words, unsigned lane, T value) {
  words[result_row * row_length + lane] = word_of(value, 0);
  if constexpr (sizeof(T) == 8) words[(result_row + 1) * row_length + lane] = word_of(value, 1);
}

template <Op op, unsigned distance, class T>
__WB_INLINE void fold(T* values) {
  for (unsigned i = 0; i < distance; ++i) values[i] = apply<op>(values[i], values[i + distance]);
  if constexpr (distance > 1) fold<op, distance / 2>(values);
}

template <Op op, unsigned width, class T>
__WB_COMBINE void combine_reduce(unsigned* words, unsigned active) {
  __wb_combines();
  T values[32];
  gather<op>(values, words, active);
  for (unsigned first = 0; first < 32; first += width) {
    fold<op, width / 2>(values + first);
    for (unsigned i = 0; i < width; ++i) answer(words, first + i, values[first]);
  }
}

template <Op op, unsigned width, bool inclusive, class T>
__WB_COMBINE void combine_prefix(unsigned* words, unsigned active) {
  __wb_combines();
  constexpr T start = identity<op, T>();
  T values[32];
  gather<op>(values, words, active);
#pragma nounroll
  for (unsigned first = 0; first < 32; first += width) {
    T* part = values + first;
#pragma nounroll
    for (unsigned distance = 1; distance < width; distance *= 2) {
      for (unsigned i = width; i-- > distance;) part[i] = apply<op>(part[i], part[i - distance]);
    }
    for (unsigned i = 0; i < width; ++i) {
      answer(words, first + i, inclusive ? part[i] : i ? part[i - 1] : start);
    }
  }
}

extern "C" __WB_COMBINE void __wb_combine_ballot(unsigned* words, unsigned active) {
  unsigned votes = 0;
  for (unsigned i = 0; i < 32; ++i) votes |= words[i] << i & 1u << i;
  for (unsigned i = 0; i < 32; ++i) answer(words, i, votes & active);
}

extern "C" __WB_COMBINE void __wb_combine_shuffle(unsigned* words, unsigned active) {
#pragma unroll 4
  for (unsigned i = 0; i < 32; ++i) {
    unsigned from = words[row_length + i] % 32;
    answer(words, i, words[from] & -(active >> from & 1));
  }
}

// A product's rows of words: two for each matrix of `d = a * b + c`. A lane's number holds its
// matrix row in bits 1, 2 and 4, and half of its first column in bits 0 and 3.
struct Product {
  float *a[2], *b[2], *c[2], *d[2];
};

typedef float Lanes2 __attribute__((ext_vector_type(2), aligned(4)));
typedef float Lanes8 __attribute__((ext_vector_type(8), aligned(4)));

// Adds column k of `a` times row k of `b`, for each k in turn. Each factor is one load on x86.
__WB_INLINE void multiply_whole(const Product& rows, unsigned long first) {
  Lanes8 sums[8];
#pragma unroll
  for (unsigned n = 0; n < 8; ++n) sums[n] = *(Lanes8*)(rows.c[n / 4] + first + n % 4 * 8);
  // In one block, the compiler would run the eight sums one after another.
#pragma nounroll
  for (unsigned long half = 0; half < 2; ++half) {
#pragma unroll
    for (unsigned k = 0; k < 4; ++k) {
#pragma unroll
      for (unsigned n = 0; n < 8; ++n) {
        Lanes8 column = *(Lanes8*)(rows.a[k % 2] + first + half * 8 + (n & 2) * 8);
        Lanes2 row = *(Lanes2*)(rows.b[n / 4] + first + half * 16 + (n & 1) * 8 + k * 2);
        Lanes8 left = k & 2 ? column.s11335577 : column.s00224466;
        sums[n] = __builtin_elementwise_fma(left, Lanes8(row.xyxyxyxy), sums[n]);
      }
    }
  }
#pragma unroll
  for (unsigned n = 0; n < 8; ++n) *(Lanes8*)(rows.d[n / 4] + first + n % 4 * 8) = sums[n];
}

// Inactive lanes give zeros. Their words must stay: they may be waiting at another product.
__WB_INLINE void multiply_part(const Product& rows, unsigned long first, unsigned active) {
  float own[8][32];
#pragma nounroll
  for (unsigned lane = 0; lane < 32; ++lane) {
    for (unsigned i = 0; i < 2; ++i) {
      own[i][lane] = active >> lane & 1 ? rows.a[i][first + lane] : 0;
      own[2 + i][lane] = active >> lane & 1 ? rows.b[i][first + lane] : 0;
      own[4 + i][lane] = active >> lane & 1 ? rows.c[i][first + lane] : 0;
    }
  }
  multiply_whole({own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]}, 0);
#pragma nounroll
  for (unsigned lane = 0; lane < 32; ++lane) {
    if (!(active >> lane & 1)) continue;
    for (unsigned i = 0; i < 2; ++i) rows.d[i][first + lane] = own[6 + i][lane];
  }
}

// As `__wb_combine`, for the lanes `among` these. Rows may lie anywhere: see loops/products.py.
extern "C" __attribute__((noinline)) __WB_COMBINE void __wb_multiply(
    float* a0, float* a1, float* b0, float* b1, float* c0, float* c1, float* d0, float* d1,
    unsigned among, unsigned threads, const int* states, int state) {
  const Product rows = {a0, a1, b0, b1, c0, c1, d0, d1};
  for (unsigned first = 0; first < threads; first += 32) {
    unsigned active = among & __wb_active(first, threads, states, state);
    if (active) ~active ? multiply_part(rows, first, active) : multiply_whole(rows, first);
  }
}

extern "C" __WB_COMBINE void __wb_combine_matrices(unsigned* words, unsigned active) {
  auto r = reinterpret_cast<float(*)[row_length]>(words);
  __wb_multiply(r[0], r[1], r[2], r[3], r[4], r[5], r[6], r[7], active, 32, nullptr, 0);
}

}  // namespace cpu

__WB_INLINE unsigned lane() { return __wb_index() % 32; }

__WB_INLINE unsigned ballot(bool vote) {
  return cpu::exchange<unsigned>(cpu::__wb_combine_ballot, vote);
}

__WB_INLINE unsigned shuffle(unsigned word, unsigned from) {
  __wb_put(1, from);
  return cpu::exchange(cpu::__wb_combine_shuffle, word);
}

template <Op op, unsigned width, class T>
__WB_INLINE T reduce(T value) {
  return cpu::exchange(cpu::combine_reduce<op, width, T>, value);
}

template <Op op, unsigned width, bool inclusive, class T>
__WB_INLINE T prefix(T value) {
  return cpu::exchange(cpu::combine_prefix<op, width, inclusive, T>, value);
}

__WB_INLINE Pair multiply_accumulate(Pair a, Pair b, Pair d) {
  __wb_put(1, cpu::word_of(a.second, 0));
  __wb_put(2, cpu::word_of(b.first, 0));
  __wb_put(3, cpu::word_of(b.second, 0));
  __wb_put(4, cpu::word_of(d.first, 0));
  __wb_put(5, cpu::word_of(d.second, 0));
  float first = cpu::exchange(cpu::__wb_combine_matrices, a.first);
  return {first, cpu::from_words<float>(__wb_take(result_row + 1), 0)};
}

}  // namespace __wb
