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

// An element of a matrix for each lane. A lane's number holds its row in bits 1, 2 and 4, and half
// of its first column in bits 0 and 3.
typedef float Elements __attribute__((ext_vector_type(32)));
constexpr unsigned row_bits = 0b10110, column_bits = 0b01001;

// Adds column k of `a` times row k of `b`, for each k in turn. The matrices stay in their lanes.
template <class, unsigned... lane>
struct Product {
  template <unsigned k = 0>
  static __WB_INLINE void add(const Elements (&a)[2], const Elements (&b)[2], Elements (&d)[2]) {
    constexpr unsigned column = (k & 2) / 2 | (k & 4) * 2, row = (k & 3) * 2 | (k & 4) * 4;
    Elements left = __builtin_shufflevector(a[k % 2], a[k % 2], (lane & row_bits | column)...);
    for (unsigned i = 0; i < 2; ++i) {
      Elements right = __builtin_shufflevector(b[i], b[i], (lane & column_bits | row)...);
      d[i] = __builtin_elementwise_fma(left, right, d[i]);
    }
    if constexpr (k < 7) add<k + 1>(a, b, d);
  }
};

extern "C" __WB_COMBINE void __wb_combine_matrices(unsigned* words, unsigned active) {
  Elements matrices[3][2];
  for (unsigned i = 0; i < 6; ++i) {
    __builtin_memcpy(&matrices[i / 2][i % 2], words + i * row_length, sizeof(Elements));
  }
  // Inactive lanes give zeros. Their words must stay: they may be waiting at another product.
  for (unsigned lane = 0; ~active && lane < 32; ++lane) {
    for (unsigned i = 0; i < 6 && !(active >> lane & 1); ++i) matrices[i / 2][i % 2][lane] = 0;
  }
  auto& [a, b, d] = matrices;
  __make_integer_seq<Product, unsigned, 32>::add(a, b, d);
  for (unsigned i = 0; i < 2; ++i) {
    __builtin_memcpy(words + (result_row + i) * row_length, &d[i], sizeof(Elements));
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
