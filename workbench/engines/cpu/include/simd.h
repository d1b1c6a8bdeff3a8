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

extern "C" __WB_COMBINE void __wb_combine_matrices(unsigned* words, unsigned active) {
  typedef float Row __attribute__((ext_vector_type(8)));
  auto row_of = [](unsigned lane) { return (lane / 4 & 4) + lane / 2 % 4; };
  auto column_of = [](unsigned lane) { return (lane / 4 & 2) * 2 + lane % 2 * 2; };
  Row matrices[3][8];
  if (~active) {
    for (unsigned i = 0; i < 6 * 32; ++i) words[i / 32 * row_length + i % 32] &= -(active >> i & 1);
  }
#pragma nounroll
  for (unsigned m = 0; m < 3; ++m) {
    const unsigned* pairs = words + 2 * m * row_length;
#pragma unroll
    for (unsigned i = 0; i < 32; ++i) {
      matrices[m][row_of(i)][column_of(i)] = from_words<float>(pairs[i], 0);
      matrices[m][row_of(i)][column_of(i) + 1] = from_words<float>(pairs[row_length + i], 0);
    }
  }
  auto& [a, b, d] = matrices;
  for (unsigned row = 0; row < 8; ++row) {
    for (unsigned k = 0; k < 8; ++k) {
      d[row] = __builtin_elementwise_fma(Row(a[row][k]), b[k], d[row]);
    }
  }
#pragma unroll
  for (unsigned i = 0; i < 32; ++i) {
    answer<float>(words, i, d[row_of(i)][column_of(i)]);
    answer<float>(words + row_length, i, d[row_of(i)][column_of(i) + 1]);
  }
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
