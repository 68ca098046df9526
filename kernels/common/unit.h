#pragma once

// A matrix unit multiplies, across one wave, 16 lines of a row operand by 16 lines of a column operand:
//   sums[row][column] += the dot product of those two lines, over kDepth elements.
// Unit<T> is the one for operands stored as T. Only 8-bit floats can be of two types, the rows' and the columns'. This
// file has the unit made of plain multiply-adds, and each family's header adds its own. The order of a dot product is
// free, so a lane holds one run of a line, which is contiguous unless kChunkStride says otherwise.
//
//   Element                 what operands are held as
//   kWords                  32-bit words in a lane's run, which starts at first_word(lane)
//   kRowLines               lines of the row operand in a lane: row_line(lane), then evenly spaced up to 16
//   kColumnLines            the same for the column operand; they are also the lane's columns of the sums
//   kRows, row(group, r)    the lane's rows of the sums, in runs of kRowRun; group(lane) tells which
//   kGroupStride            the distance between lanes with the same columns
//   chain(sums, step)       makes sums the column operand of another product; see `chained_line` in tiles.h
//
// A unit with its own instructions for reading shared memory adds read_fragment or read_transposed, as Tile calls them.

#include "common/vectors.h"

template <class Rows, class Columns = Rows>
struct Unit {
  using Element = float;
  static constexpr int kDepth = 4, kWords = 4, kRows = 4, kRowRun = 1;
  static constexpr int kRowLines = 4, kGroupStride = kWave / 4, kColumnLines = 16 / kGroupStride;
  static constexpr unsigned group(unsigned lane) { return lane / kGroupStride; }
  static constexpr unsigned row_line(unsigned lane) { return group(lane); }
  static constexpr unsigned column_line(unsigned lane) { return lane % kGroupStride; }
  static constexpr unsigned first_word(unsigned) { return 0; }
  static constexpr unsigned row(unsigned group, unsigned r) { return group + 4 * r; }

  static INLINE void multiply(const U<4>* rows, const U<4>* columns, F<4>* sums) {
    UNROLL
    for (int k = 0; k < kDepth; ++k) {
      const F<4> a = each<4>([&](int r) { return bits<float>(rows[r])[k]; });
      UNROLL
      for (int i = 0; i < kColumnLines; ++i) sums[i] += a * bits<float>(columns[i])[k];
    }
  }

  static INLINE U<4> chain(F<4> sums, int step) {
    const unsigned holder = column_line(lane_index()) + step * kGroupStride;
    return each<4>([&](int r) { return word_of_lane(bits<unsigned>(sums)[r], holder); });
  }
};

template <class Element>
constexpr int kPerWord = 4 / sizeof(Element);

// Which of the unit's operands is meant, and how its dot product is ordered; see tiles.h.
enum class Side : unsigned char { rows, columns };
enum class Order : unsigned char { fragment, sums };

// Words from one 16-byte chunk of a lane's run to the next.
template <class M>
constexpr int kChunkStride = 4;
// What the unit's sums must be multiplied by.
template <class T>
constexpr float kCorrection = 1;

// Picks one of four instructions by the two types. Their names have fp8 for e4m3, and bf8 for e5m2.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_FLOAT8_TYPES(First, Second, call)                                        \
  (kIsSame<First, E4m3>    ? kIsSame<Second, E4m3> ? call(fp8, fp8) : call(fp8, bf8) \
   : kIsSame<Second, E4m3> ? call(bf8, fp8)                                          \
                           : call(bf8, bf8))
// NOLINTEND(bugprone-macro-parentheses)

// Two elements a word. Without an instruction for it, bf16 ties round away from zero, which takes a third of the work.
template <class T, int N>
INLINE U<N / 2> packed(F<N> x) {
  if constexpr (kIsSame<T, F16>) return __builtin_bit_cast(U<N / 2>, convert<_Float16>(x));
#ifdef ROUNDS_TO_BF16
  return __builtin_bit_cast(U<N / 2>, convert<__bf16>(x));
#else
  const U<N> u = bits<unsigned>(x) + 0x8000u;
  return each<N / 2>([&](int i) { return high_halves(u[2 * i], u[2 * i + 1]); });
#endif
}

template <class T, int N>
INLINE void store_rounded(T* place, F<N> x) {
#ifdef ROUNDS_TO_BF16
  // NVIDIA converts two numbers at once in a fraction of the time that it takes for one.
  if constexpr (sizeof(T) == 2 && N > 1) return write<N / 2>(place, packed<T>(x));
#endif
  store<N>(place, rounded<T>(x));
}

template <class To, int N>
INLINE auto words_as(U<N> words) {
  return __builtin_bit_cast(V<To, N * 4 / sizeof(To)>, words);
}
