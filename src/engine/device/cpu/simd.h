#pragma once

// The vector code under matmul, convolution and attention. It multiplies words: a word is one f32, or two bf16 that are
// neighbours along the depth, the axis that is summed over.

#include <string>
#include <vector>

#include "engine/graph/types.h"

namespace scoria::cpu {

using Word = uint32_t;

// Rows that one product keeps in registers.
constexpr int kStripRows = 6;
// Of a strip whose left operand lies across.
constexpr int64_t kMostStripSteps = 256;

// A matrix as lines along the depth: the rows of a left operand, the columns of a right one. Strides count elements.
struct Lines {
  const void* data;
  DType dtype;  // f32 or bf16.
  int64_t line_stride, depth_stride;

  Lines from(int64_t line, int64_t depth) const {
    const int64_t offset = line * line_stride + depth * depth_stride;
    return {static_cast<const char*>(data) + offset * size_of(dtype), dtype, line_stride, depth_stride};
  }
};

// to[rows, columns] = from + left[rows, steps] right[steps, columns].
struct Strip {
  int64_t rows, columns, steps;
  const Word* left;
  // Rows of consecutive words; or as packed, 1 and kStripRows; or across: 1 and any other step.
  int64_t left_row, left_step;
  const Word* right;  // Packed.
  int64_t right_panel;
  const float* from;  // Null: zeros.
  int64_t from_row;
  void* to;
  int64_t to_row;
  DType to_dtype = DType::f32;
  bool fetches_ahead = false;  // The rows after these, for the strips that follow.
};

// A row of attention scores. `count` is a multiple of Simd::columns. Results are written as Simd::format.
struct ScoreRow {
  const float* scores;
  int64_t count;
  float scale;
  void* weights;
};

// Floats that a depthwise convolution takes together: so many channels of one pixel.
constexpr int64_t kCell = 32;

// sums[i] is the sum over r and c of moving[i * next + r * row + c * column] * fixed[r * columns + c]. All are cells.
struct Slide {
  int64_t count, rows, columns;
  const float* moving;
  int64_t next, row, column;
  const float* fixed;
  float* sums;
  bool adds = false;  // To what `sums` holds.
};

struct Simd {
  int64_t columns;  // Of a panel of the right operand.
  DType format;     // Of a word's elements.

  // Into panels [panel][step][line], padded with zeros, of kStripRows or of `columns` lines.
  void (*pack_left)(const Lines& source, int64_t lines, int64_t depth, Word* panels);
  void (*pack_right)(const Lines& source, int64_t lines, int64_t depth, Word* panels);
  // Whole panels of a right operand, given where its neighbouring lines lie at each depth.
  void (*pack_gathered)(const void* const* by_depth, DType dtype, int64_t lines, int64_t steps, Word* panels);
  void (*multiply)(const Strip& strip);
  // sums[rows, columns], of lines that are contiguous and not packed.
  void (*dots)(const Lines& left, int64_t rows, const Lines& right, int64_t columns, int64_t depth, float* sums);
  void (*slide)(const Slide& slide);
  // Between f32 and bf16.
  void (*convert)(const void* from, DType from_dtype, void* to, DType to_dtype, int64_t count);
  // One step of a running softmax. Updates the largest score and the sum, and scales `out` to match.
  void (*softmax)(const ScoreRow& row, float& largest, float& sum, float* out, int64_t out_count);
  // The weights again, and the scores' gradient from the weights'.
  void (*softmax_gradient)(const ScoreRow& row, float log_sum, const float* d_weights, float mean, void* d_scores);
  // Multiplies and adds in registers alone. Returns the FLOPs done.
  double (*spin)(int64_t rounds);

  int64_t per_word() const { return format == DType::bf16 ? 2 : 1; }
  int64_t steps(int64_t depth) const { return ceil_div(depth, per_word()); }
  int64_t packed_words(int64_t lines, int64_t depth) const { return round_up(lines, columns) * steps(depth); }
};

struct Isa {
  std::string name;
  std::string march;  // For generated kernels.
  int lanes;
  Simd f32, bf16;  // For operands of each type.

  const Simd& simd(DType operands) const { return operands == DType::bf16 ? bf16 : f32; }
};

// Those that this processor runs, the fastest first. The last, "avx512-emulated", has AVX-512's vector widths, tile
// shapes and bf16 pairs on the narrowest instructions, to check that code where there is no such processor.
std::vector<Isa> supported_isas();
// The one that SCORIA_CPU_ISA names, or the fastest.
Isa chosen_isa();

}  // namespace scoria::cpu
