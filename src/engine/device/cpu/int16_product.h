#pragma once

// Products of f32 matrices in 16-bit integers, for processors with no bf16 unit. Each line of either operand is
// rounded under a scale of its own for every kInt16Depth elements, which keeps about 12 bits of a typical one.

#include "engine/device/cpu/simd.h"

namespace scoria::cpu {

constexpr int64_t kInt16Depth = 256, kMostInt16Columns = 256;
constexpr int64_t kInt16ScratchWords = 2 * (kInt16Depth + 2) * kMostInt16Columns;

// c[rows, columns] = a[rows, depth] b[depth, columns], all f32.
struct Int16Product {
  Lines a, b;
  int64_t rows, columns, depth;
  float* c;
  int64_t c_row;
  bool adds;      // To what c holds.
  bool is_lower;  // What lies above the diagonal may be left out.
  // In place of b: the first of its panels, as `round` has left them.
  const Word* rounded_b = nullptr;
};

// With AVX2's vectors at most. Its functions gather their operands with `floats`.
struct Int16Unit {
  Simd floats;
  void (*multiply)(const Int16Product& product, const Simd& floats, Word* scratch);
  // At most kMostInt16Columns of b, into panels of `floats.columns`.
  void (*round)(const Lines& b, int64_t columns, int64_t depth, const Simd& floats, Word* scratch, Word* panels);
  int64_t (*panel_words)(int64_t depth);
};
Int16Unit int16_unit(const Isa& isa);

}  // namespace scoria::cpu
